"""Opens the store that the config names."""

from collections.abc import Callable
from pathlib import Path

from app.config import ConfigError
from app.fleet.file_store import FileStore
from app.fleet.store import MemoryStore, Store

NEEDS_THE_EXTRA = (
    "state needs the extra 'valkey'. In a clone of failwise, run one of:\n"
    "  pipx install --force '.[valkey]'\n"
    "  uv tool install --force '.[valkey]'\n"
    "  pip install '.[valkey]'\n"
    "That is the package failwise[valkey]. Or add the client alone: pipx inject failwise valkey"
)


def open_store(state: str | None, clock: Callable[[], float]) -> Store:
    if state is None:
        return MemoryStore(clock)
    if "://" not in state:
        return FileStore(Path(state).absolute(), clock)
    try:
        from app.fleet.shared_store import SharedStore
    except ModuleNotFoundError as error:
        if not str(error.name).startswith("valkey"):
            raise
        raise ConfigError(NEEDS_THE_EXTRA) from None
    return SharedStore(state, clock)
