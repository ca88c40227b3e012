"""Opens the store that the config names."""

import contextlib
import logging
import os
import sqlite3
import time
from collections.abc import Callable, Sequence
from pathlib import Path

from platformdirs import user_state_dir

from app.config import ConfigError
from app.config.values import IN_MEMORY
from app.core.logs import log
from app.store.contract import Store
from app.store.memory import MemoryStore
from app.store.sqlite import SqliteDriver, counters_in_file
from app.store.state_file import StateFile, WrongFormat, described
from app.store.write_behind import WriteBehindStore

KINDS_WITH_TEXT = ("compaction", "summary")
NEEDS_THE_EXTRA = (
    "state needs the extra 'valkey'. In a clone of failwise, run one of:\n"
    "  pipx install --force '.[valkey]'\n"
    "  uv tool install --force '.[valkey]'\n"
    "  pip install '.[valkey]'\n"
    "That is the package failwise[valkey]. Or add the client alone: pipx inject failwise valkey"
)


def default_state_file(port: int) -> Path:
    """One for each port, so that two set-ups do not mix, and a config may move."""
    home = os.environ.get("XDG_STATE_HOME", "")
    of_systemd = os.environ.get("STATE_DIRECTORY", "").partition(":")[0]
    folder = Path(home, "failwise") if os.path.isabs(home) else Path(of_systemd or user_state_dir("failwise"))
    return folder.absolute() / f"state-{port}.db"


def open_default_store(path: Path, clock: Callable[[], float]) -> Store:
    """Nobody asked for this file. So it holds no text of a conversation, and one that is unusable stops no start."""
    try:
        with contextlib.closing(StateFile(path)) as file:
            file.db()
        return WriteBehindStore(SqliteDriver(path), clock, only_in_memory=KINDS_WITH_TEXT)
    except (OSError, sqlite3.Error, WrongFormat, ConfigError) as error:
        store = MemoryStore(clock)
        store.problem = described(path, error)
        news = "the state file is unusable; going on from memory, and without capped backends, until a restart"
        log(news, logging.WARNING, detail=store.problem)
        return store


def open_store(state: str, clock: Callable[[], float]) -> Store:
    if state == IN_MEMORY:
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
