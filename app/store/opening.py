"""Opens the store that the config names."""

import contextlib
import time
from collections.abc import Callable, Sequence
from pathlib import Path

from app.config import ConfigError
from app.store.contract import Store
from app.store.memory import MemoryStore
from app.store.sqlite import SqliteDriver, counters_in_file
from app.store.write_behind import WriteBehindStore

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
    if path := _file_of(state):
        return WriteBehindStore(SqliteDriver(path), clock)
    try:
        from app.store.valkey import ValkeyDriver
    except ModuleNotFoundError as error:
        if not str(error.name).startswith("valkey"):
            raise
        raise ConfigError(NEEDS_THE_EXTRA) from None
    return WriteBehindStore(ValkeyDriver(state, clock), clock)


async def stored_counters(state: str, tables: Sequence[str]) -> list[dict[str, int]]:
    """For a command: it changes nothing, may block, and raises ConfigError where the store cannot say."""
    if path := _file_of(state):
        return counters_in_file(path, tables)
    found = []
    async with contextlib.aclosing(open_store(state, time.monotonic)) as store:
        for table in tables:
            if (counters := await store.counters(table)) is None:
                raise ConfigError(f"state: cannot read {table}: {store.problem or 'it holds what is not a count'}")
            found.append(counters)
    return found


def _file_of(state: str) -> Path | None:
    return None if "://" in state else Path(state).absolute()
