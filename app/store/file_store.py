"""The store of one machine: memory, with a SQLite file behind it.

Values are read from the file once, and then from memory. Counters are always read from the file, which other processes
may share. All work on the file is done by one thread, so a disk that is slow or broken holds up only capped requests.
"""

import asyncio
import contextlib
import logging
import sqlite3
import time
from collections import Counter
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TypeVar

from app.config import ConfigError
from app.core.logs import log
from app.store.memory import MAX_BYTES, MAX_ENTRIES, MemoryStore
from app.store.sqlite import Entry, StateFile, WrongFormat, check_format, read_counters
from app.store.unsent import UnsentCounts

TIMEOUT = 5.0  # seconds that a caller waits for the file
WRITE_EVERY, RETRY_EVERY = 0.02, 1.0

T = TypeVar("T")


class FileStore:
    def __init__(self, path: Path, clock: Callable[[], float]) -> None:
        _refuse_if_unfit(path)
        self.problem: str | None = None
        self.faults: Counter[str] = Counter()
        self._path, self._file, self._local = path, StateFile(path), MemoryStore(clock)
        self._thread = ThreadPoolExecutor(1, "state")
        self._unsent: dict[str, Entry] = {}
        self._unsent_bytes = 0
        self._counts, self._sending = UnsentCounts(), asyncio.Lock()
        self._has_work = asyncio.Event()
        self._wants_values = self._has_values = False  # values are loaded when the first is asked for
        self._keeper = asyncio.create_task(self._keep_writing())

    async def get(self, keys: Sequence[str]) -> list[bytes | None]:
        self._wants_values = True
        if not self._has_values:
            await self._ask(lambda: None)
        return await self._local.get(keys)

    def put(self, key: str, value: bytes, seconds: float) -> None:
        self._local.put(key, value, seconds)
        self._drop_unsent(key)
        self._unsent[key] = (value, time.time() + seconds) if len(value) <= MAX_BYTES else (b"", 0)
        self._unsent_bytes += len(self._unsent[key][0])
        while len(self._unsent) > MAX_ENTRIES or self._unsent_bytes > MAX_BYTES:
            self._drop_unsent(next(iter(self._unsent)))
        self._has_work.set()

    def forget(self, key: str) -> None:
        self.put(key, b"", 0)
        self._local.forget(key)

    def add(self, table: str, field: str, amount: int) -> None:
        self._counts.add(table, field, amount)
        self._has_work.set()

    async def add_if_at_most(self, table: str, field: str, amount: int, most: int) -> bool | None:
        return await self._ask(lambda: self._file.add_if_at_most(table, field, amount, most))

    async def counters(self, table: str) -> dict[str, int] | None:
        return await self._ask(lambda: self._file.counters(table))

    async def aclose(self) -> None:
        if self._keeper.done():
            return
        self._keeper.cancel()
        await asyncio.wait([self._keeper])
        try:
            async with asyncio.timeout(TIMEOUT):
                try:
                    await self._catch_up()
                finally:
                    await self._in_thread(self._file.close)
        except Exception as error:
            log("the latest state was not saved", logging.WARNING, detail=_described(self._path, error))
        self._thread.shutdown(wait=False)

    async def _in_thread(self, work: Callable[[], T]) -> T:
        return await asyncio.get_running_loop().run_in_executor(self._thread, work)

    async def _ask(self, question: Callable[[], T]) -> T | None:
        if self.problem:
            return None
        try:
            async with asyncio.timeout(TIMEOUT):
                await self._catch_up()
                return await self._in_thread(question)
        except Exception as error:
            self._lost(error)
            return None

    async def _catch_up(self) -> None:
        """Twice, as the first batch may be one that failed before."""
        async with self._sending:
            for _ in range(2):
                if self._unsent or self._counts or self.problem:
                    await self._write()
            if self._wants_values and not self._has_values:
                for key, value, until in await self._in_thread(self._file.entries):
                    if key not in self._unsent:
                        self._local.put(key, value, until - time.time())
                self._has_values = True

    async def _write(self) -> None:
        entries, batch = dict(self._unsent), self._counts.batch()
        await self._in_thread(lambda: self._file.write(entries, batch))
        self._counts.confirm()
        for key, entry in entries.items():
            if self._unsent.get(key) is entry:
                self._drop_unsent(key)

    async def _keep_writing(self) -> None:
        while True:
            await self._has_work.wait()
            self._has_work.clear()
            had_problem = self.problem
            try:
                await self._catch_up()
            except Exception as error:
                self._lost(error)
                if _is_corruption(error):  # so that a file put in its place is found
                    await self._in_thread(self._file.close)
            else:
                if had_problem:
                    self.problem = None
                    log("the state file is back")
            await asyncio.sleep(RETRY_EVERY if self.problem else WRITE_EVERY)

    def _lost(self, error: Exception) -> None:
        self._has_work.set()
        if not self.problem:
            self.faults["outage"] += 1
            self.problem = _described(self._path, error)
            news = "the state file is unavailable; going on from memory, and without capped backends"
            log(news, logging.WARNING, detail=self.problem)

    def _drop_unsent(self, key: str) -> None:
        self._unsent_bytes -= len(self._unsent.pop(key, (b"",))[0])


def counters_in_file(path: Path, tables: Sequence[str]) -> list[dict[str, int]]:
    """For a report, which must not make or change the file: that would hide the loss of a cap's count."""
    _refuse_if_unfit(path)
    try:
        counters = read_counters(path, tables) if path.exists() else None
    except sqlite3.Error as error:
        raise ConfigError(f"state: {_described(path, error)}") from None
    if counters is None:
        raise ConfigError(f"state: {path} is missing or empty; `failwise serve` makes it, and counts from then on")
    return counters


def _described(path: Path, error: Exception) -> str:
    if _is_corruption(error):
        return f"{path} is corrupt ({error}); restore it, or move it away to count usage and caps from zero"
    if isinstance(error, TimeoutError):
        return f"{path} is too slow"
    return f"{path} cannot be used ({error}); check the disk's free space and the file's owner"


def _is_corruption(error: Exception) -> bool:
    """Every other failure of SQLite has a subclass."""
    return type(error) is sqlite3.DatabaseError


def _refuse_if_unfit(path: Path) -> None:
    """Mistakes in the config stop the start. A file that is damaged or cannot be read is an outage, and does not."""
    try:
        if not path.parent.is_dir():
            raise ConfigError(f"state: there is no folder {path.parent}")
        if path.exists() and not path.is_file():
            raise ConfigError(f"state: {path} is not a file")
        with contextlib.suppress(sqlite3.Error):
            check_format(path)
    except WrongFormat as error:
        raise ConfigError(f"state: {path} was left untouched: {error}") from None
    except OSError as error:
        raise ConfigError(f"state: cannot reach {path}: {error.strerror}") from None
