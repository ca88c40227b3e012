"""The driver for a SQLite file.

Values are read from the file once, and then from memory. Counters are always read from the file, which other processes
may share. All work on the file is done by one thread, so a disk that is slow or broken holds up only capped requests.
"""

import asyncio
import sqlite3
import time
import zlib
from collections import Counter
from collections.abc import Callable, Collection, Coroutine, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, Concatenate, ParamSpec, TypeVar

from app.config import ConfigError
from app.store.contract import COUNTERS_LAST
from app.store.memory import MAX_BYTES, MAX_ENTRIES, Entry, kind_of, packed, unpacked
from app.store.state_file import (
    APPLICATION,
    CARRY_OVER,
    LOCK_TIMEOUT,
    StateFile,
    described,
    format_of,
    is_corruption,
    read_only,
    refuse_if_unfit,
    transaction,
)
from app.store.write_behind import FORGOTTEN, UNCHANGED, Batch

TRIM_EVERY = 3600  # seconds
TRIM_AFTER_ENTRIES = 200
TRIM_AFTER_BYTES = 2**20
ADD = """INSERT INTO counters VALUES (?1, ?2, max(0, ?3), ?4)
    ON CONFLICT (name, field) DO UPDATE SET amount = max(0, amount + ?3), until = ?4"""
TRIM = """DELETE FROM entries WHERE rowid IN (
    SELECT id FROM (
        SELECT rowid AS id, count(*) OVER newer AS place, sum(size) OVER newer AS total FROM entries
        WINDOW newer AS (PARTITION BY kind ORDER BY until DESC, rowid DESC)
    ) WHERE place > ? OR total > ?)"""
DELETE_OLDEST = (
    "DELETE FROM records WHERE rowid = (SELECT rowid FROM records WHERE kind = ? ORDER BY until, rowid LIMIT 1)"
)

P = ParamSpec("P")
T = TypeVar("T")


def _in_thread(
    method: Callable[Concatenate["SqliteDriver", P], T],
) -> Callable[Concatenate["SqliteDriver", P], Coroutine[Any, Any, T]]:
    """Makes a method that blocks into one that is awaited, and runs in the driver's thread."""

    async def run(driver: "SqliteDriver", /, *args: P.args, **kwargs: P.kwargs) -> T:
        try:
            return await asyncio.wrap_future(driver.thread.submit(method, driver, *args, **kwargs))
        except sqlite3.Error as error:
            if is_corruption(error):  # so that a file that is restored is read anew
                driver.thread.submit(driver.file.close)
            raise

    return run


class SqliteDriver:
    name = "the state file"
    timeout = close_timeout = 5.0
    write_every = 0.02
    max_unsent = (MAX_ENTRIES, MAX_BYTES)

    def __init__(self, path: Path) -> None:
        refuse_if_unfit(path)
        self.faults: Counter[str] = Counter()
        self.file = StateFile(path)
        self.thread = ThreadPoolExecutor(1, "state")
        self._loaded: dict[str, Entry] | None = None  # kept until it is taken, as its first reader may give up
        self._untrimmed_entries = TRIM_AFTER_ENTRIES
        self._untrimmed_bytes = 0
        self._next_trim = 0.0

    async def read(self, keys: Sequence[str]) -> Mapping[str, Entry]:
        """Every entry the first time, packed and the oldest first. After that, none."""
        if self._loaded is None:
            await self._load()
        loaded = self._loaded
        self._loaded = {}
        return dict(loaded or {})  # a copy, as the thread may be changing it

    @_in_thread
    def _load(self) -> None:
        if self._loaded is None:
            query = "SELECT key, CAST(value AS BLOB), until, crc32 FROM entries WHERE until > ? ORDER BY until, rowid"
            rows = self.file.db().execute(query, (time.time(),))
            self._loaded = {
                _text(key): Entry(value, until) for key, value, until, crc in rows if zlib.crc32(value or b"") == crc
            }

    @_in_thread
    def write(self, entries: Mapping[str, Entry], batch: Batch | None) -> Collection[str]:
        with transaction(self.file.db()) as db:
            missing = {key for key, entry in entries.items() if not self._write_entry(db, key, entry)}
            if batch:
                _add_batch(db, batch)
            if self._untrimmed_entries >= TRIM_AFTER_ENTRIES or self._untrimmed_bytes >= TRIM_AFTER_BYTES:
                self._trim(db)
        return missing

    @_in_thread
    def add_if_at_most(self, table: str, field: str, amount: int, most: int) -> bool:
        """It waits for the disk itself, so that a power cut cannot undo a reservation."""
        with transaction(self.file.db(), synchronous="FULL") as db:
            if _counters(db, table).get(field, 0) > most:
                return False
            db.execute(ADD, (table, _bytes(field), amount, time.time() + COUNTERS_LAST))
        return True

    @_in_thread
    def counters(self, table: str) -> dict[str, int]:
        return _counters(self.file.db(), table)

    @_in_thread
    def save_records(self, kind: str, values: Mapping[str, bytes], seconds: float, most_bytes: int) -> None:
        now = time.time()
        rows = [(key, kind, len(key) + len(value), now + seconds, value) for key, value in _packed(values)]
        with transaction(self.file.db()) as db:
            db.executemany("INSERT OR IGNORE INTO records VALUES (?, ?, ?, ?, ?)", rows)
            db.execute("DELETE FROM records WHERE kind = ? AND until <= ?", (kind, now))
            while db.execute("SELECT 1 FROM record_sizes WHERE kind = ? AND size > ?", (kind, most_bytes)).fetchall():
                db.execute(DELETE_OLDEST, (kind,))

    @_in_thread
    def fetch_records(self, keys: Sequence[str]) -> list[bytes | None]:
        db = self.file.db()
        query = "SELECT value FROM records WHERE key = ? AND until > ?"
        rows = [db.execute(query, (_bytes(key), time.time())).fetchone() for key in keys]
        return [unpacked(row[0]) if row else None for row in rows]

    @_in_thread
    def delete_records(self, keys: Sequence[str]) -> None:
        with transaction(self.file.db()) as db:
            db.executemany("DELETE FROM records WHERE key = ?", [(_bytes(key),) for key in keys])
        db.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchall()  # its text would linger in the journal

    @_in_thread
    def latest_records(self, kind: str, most: int) -> list[bytes]:
        query = "SELECT value FROM records WHERE kind = ? AND until > ? ORDER BY until DESC, rowid DESC LIMIT ?"
        return [unpacked(value) for (value,) in self.file.db().execute(query, (kind, time.time(), most))]

    @_in_thread
    def check(self) -> None:
        db = self.file.db()
        if time.monotonic() >= self._next_trim:  # what has expired leaves the disk even while nothing is written
            with transaction(db):
                self._trim(db)

    @_in_thread
    def reconnect(self) -> None:
        with transaction(self.file.db()) as db:
            db.execute(f"PRAGMA application_id = {APPLICATION}")  # a write that changes nothing

    def describe(self, error: Exception) -> str:
        return described(self.file.path, error)

    @_in_thread
    def aclose(self) -> None:
        self.file.close()
        self.thread.shutdown(wait=False)

    def _write_entry(self, db: sqlite3.Connection, key: str, entry: Entry) -> bool:
        """False where there is nothing to renew."""
        if entry.value == UNCHANGED:
            renew = "UPDATE entries SET until = ? WHERE key = ? AND until > ?"
            return db.execute(renew, (entry.until, _bytes(key), time.time())).rowcount > 0
        if loaded := self._loaded:  # what was loaded and not yet taken is now outdated
            loaded.pop(key, None)
        if entry.value == FORGOTTEN:
            db.execute("DELETE FROM entries WHERE key = ?", (_bytes(key),))
            return True
        value = packed(entry.value)
        row = (_bytes(key), kind_of(key), len(value), entry.until, zlib.crc32(value), value)
        db.execute("REPLACE INTO entries VALUES (?, ?, ?, ?, ?, ?)", row)
        self._untrimmed_entries += 1
        self._untrimmed_bytes += len(value)
        return True

    def _trim(self, db: sqlite3.Connection) -> None:
        self._next_trim = time.monotonic() + TRIM_EVERY
        for table in CARRY_OVER:
            db.execute(f"DELETE FROM {table} WHERE until <= ?", (time.time(),))
        db.execute(TRIM, (MAX_ENTRIES, MAX_BYTES))
        self._untrimmed_entries = self._untrimmed_bytes = 0


def counters_in_file(path: Path, tables: Sequence[str]) -> list[dict[str, int]]:
    """For a report, which must not make or change the file: that would hide the loss of a cap's count."""
    try:
        if path.exists():
            refuse_if_unfit(path)
            with read_only(path, LOCK_TIMEOUT) as db:
                if format_of(db):
                    return [_counters(db, table) for table in tables]
    except sqlite3.Error as error:
        raise ConfigError(f"state: {described(path, error)}") from None
    raise ConfigError(f"state: {path} is missing or empty; `failwise serve` makes it, and counts from then on")


def _counters(db: sqlite3.Connection, table: str) -> dict[str, int]:
    query = "SELECT field, amount FROM counters WHERE name = ? AND until > ?"
    return {_text(field): amount for field, amount in db.execute(query, (table, time.time()))}


def _packed(values: Mapping[str, bytes]) -> list[tuple[bytes, bytes]]:
    return [(_bytes(key), packed(value)) for key, value in values.items()]


def _add_batch(db: sqlite3.Connection, batch: Batch) -> None:
    until = time.time() + COUNTERS_LAST
    had = db.execute("SELECT 1 FROM batches WHERE writer = ? AND number >= ?", (batch.writer, batch.number))
    if not had.fetchall():
        db.executemany(ADD, [(name, _bytes(field), n, until) for (name, field), n in batch.amounts.items()])
        db.execute("REPLACE INTO batches VALUES (?, ?, ?)", (batch.writer, batch.number, until))


def _bytes(name: str) -> bytes:
    """A name from a backend's JSON may hold half a surrogate pair, which SQLite refuses as text."""
    return name.encode(errors="surrogatepass")


def _text(name: bytes) -> str:
    return name.decode(errors="surrogatepass")
