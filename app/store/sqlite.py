"""The driver for a SQLite file.

Values are read from the file once, and then from memory. Counters are always read from the file, which other processes
may share. All work on the file is done by one thread, so a disk that is slow or broken holds up only capped requests.

A file that is corrupt, another program's or of a newer format is never written to or replaced: it may hold the only
count of a cap.
"""

import asyncio
import contextlib
import logging
import sqlite3
import time
import zlib
from collections import Counter
from collections.abc import Callable, Collection, Coroutine, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, Concatenate, ParamSpec, TypeVar

from app.config import ConfigError
from app.core.logs import log
from app.store.contract import COUNTERS_LAST
from app.store.memory import MAX_BYTES, MAX_ENTRIES, Entry, kind_of, packed
from app.store.write_behind import FORGOTTEN, UNCHANGED, Batch

FORMAT = 1
APPLICATION = int.from_bytes(b"fwse")
LOCK_TIMEOUT = 2.0
TRIM_AFTER_ENTRIES = 200
TRIM_AFTER_BYTES = 2**20
# Only macOS heeds `fullfsync`. Without it, a sync there ends in the drive's cache.
SETTINGS = ("fullfsync = ON", "journal_mode = WAL", f"journal_size_limit = {4 * 2**20}", "secure_delete = ON")
SCHEMA = (
    "CREATE TABLE entries (key TEXT PRIMARY KEY, kind TEXT, size INTEGER, until REAL, crc32 INTEGER, value BLOB)",
    "CREATE TABLE counters (name TEXT, field TEXT, amount INTEGER, until REAL, PRIMARY KEY (name, field))",
    "CREATE TABLE batches (writer TEXT PRIMARY KEY, number INTEGER, until REAL)",
    f"PRAGMA application_id = {APPLICATION}",
    f"PRAGMA user_version = {FORMAT}",
)
ADD = """INSERT INTO counters VALUES (?1, ?2, max(0, ?3), ?4)
    ON CONFLICT (name, field) DO UPDATE SET amount = max(0, amount + ?3), until = ?4"""
TRIM = """DELETE FROM entries WHERE rowid IN (
    SELECT id FROM (
        SELECT rowid AS id, count(*) OVER newer AS place, sum(size) OVER newer AS total FROM entries
        WINDOW newer AS (PARTITION BY kind ORDER BY until DESC, rowid DESC)
    ) WHERE place > ? OR total > ?)"""
# For every table, how a row of a file that is gone joins the file in its place. The higher count wins.
CARRY_OVER = {
    "entries": "REPLACE INTO entries VALUES (?, ?, ?, ?, ?, ?)",
    "counters": """INSERT INTO counters VALUES (?1, ?2, ?3, ?4)
        ON CONFLICT (name, field) DO UPDATE SET amount = max(amount, ?3), until = max(until, ?4)""",
    "batches": "REPLACE INTO batches VALUES (?, ?, ?)",
}

P = ParamSpec("P")
T = TypeVar("T")


class WrongFormat(Exception):
    """The file is sound, but not for this failwise."""


def _in_thread(
    method: Callable[Concatenate["SqliteDriver", P], T],
) -> Callable[Concatenate["SqliteDriver", P], Coroutine[Any, Any, T]]:
    """Makes a method that blocks into one that is awaited, and runs in the driver's thread."""

    async def run(driver: "SqliteDriver", /, *args: P.args, **kwargs: P.kwargs) -> T:
        try:
            return await asyncio.wrap_future(driver.thread.submit(method, driver, *args, **kwargs))
        except sqlite3.Error as error:
            if _is_corruption(error):  # so that a file that is restored is read anew
                driver.thread.submit(driver.file.close)
            raise

    return run


class SqliteDriver:
    name = "the state file"
    timeout = close_timeout = 5.0
    write_every = 0.02
    max_unsent = (MAX_ENTRIES, MAX_BYTES)

    def __init__(self, path: Path) -> None:
        _refuse_if_unfit(path)
        self.faults: Counter[str] = Counter()
        self.file = StateFile(path)
        self.thread = ThreadPoolExecutor(1, "state")
        self._loaded: dict[str, Entry] | None = None  # kept until it is taken, as its first reader may give up
        self._untrimmed_entries = TRIM_AFTER_ENTRIES
        self._untrimmed_bytes = 0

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
        with _transaction(self.file.db()) as db:
            missing = {key for key, entry in entries.items() if not self._write_entry(db, key, entry)}
            if batch:
                _add_batch(db, batch)
            if self._untrimmed_entries >= TRIM_AFTER_ENTRIES or self._untrimmed_bytes >= TRIM_AFTER_BYTES:
                self._trim(db)
        return missing

    @_in_thread
    def add_if_at_most(self, table: str, field: str, amount: int, most: int) -> bool:
        """It waits for the disk itself, so that a power cut cannot undo a reservation."""
        with _transaction(self.file.db(), synchronous="FULL") as db:
            if _counters(db, table).get(field, 0) > most:
                return False
            db.execute(ADD, (table, _bytes(field), amount, time.time() + COUNTERS_LAST))
        return True

    @_in_thread
    def counters(self, table: str) -> dict[str, int]:
        return _counters(self.file.db(), table)

    @_in_thread
    def check(self) -> None:
        self.file.db()

    @_in_thread
    def reconnect(self) -> None:
        with _transaction(self.file.db()) as db:
            db.execute(f"PRAGMA application_id = {APPLICATION}")  # a write that changes nothing

    def describe(self, error: Exception) -> str:
        return _described(self.file.path, error)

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
        for table in ("entries", "counters", "batches"):
            db.execute(f"DELETE FROM {table} WHERE until <= ?", (time.time(),))
        db.execute(TRIM, (MAX_ENTRIES, MAX_BYTES))
        self._untrimmed_entries = self._untrimmed_bytes = 0


class StateFile:
    """The connection to the file at a path. If that file is deleted or replaced, its rows go to the next one."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._connection: sqlite3.Connection | None = None
        self._inodes: dict[Path, tuple[int, int] | None] = {}  # of the file, its -wal and its -shm, when opened
        self._rescued: dict[str, list[Any]] = {}  # rows by table, until a file has taken them

    def db(self) -> sqlite3.Connection:
        if self._connection and any(_inode(file) != inode for file, inode in self._inodes.items()):
            self._rescue(self._connection)
        self._connection = self._connection or self._open()
        return self._connection

    def close(self) -> None:
        if self._connection:
            self._connection.close()
            self._connection = None

    def _rescue(self, db: sqlite3.Connection) -> None:
        with _transaction(db):
            self._rescued = {table: db.execute(f"SELECT * FROM {table}").fetchall() for table in CARRY_OVER}
        for file, inode in self._inodes.items():
            if file != self.path and _inode(file) == inode:  # an old -wal or -shm would corrupt the next file
                file.unlink(missing_ok=True)
        self.close()
        news = "the state file was deleted or replaced; what it held is carried over"
        log(news, logging.WARNING, file=str(self.path))

    def _open(self) -> sqlite3.Connection:
        existed = self.path.exists()
        if not existed:
            self.path.parent.mkdir(0o700, parents=True, exist_ok=True)
            self.path.touch(0o600)
        files = [self.path, *(Path(f"{self.path.resolve()}{suffix}") for suffix in ("-wal", "-shm"))]
        with contextlib.ExitStack() as on_failure:
            db = sqlite3.connect(self.path, timeout=LOCK_TIMEOUT, isolation_level=None)
            on_failure.callback(db.close)
            if _prepare(db, files) and not self._rescued:
                level = logging.WARNING if existed else logging.INFO
                log("the state file is new; usage and caps count from zero", level, file=str(self.path))
            if self._rescued:
                with _transaction(db, synchronous="FULL"):
                    for table, rows in self._rescued.items():
                        db.executemany(CARRY_OVER[table], rows)
            self._inodes = {file: _inode(file) for file in files}
            self._rescued = {}
            on_failure.pop_all()
        return db


def counters_in_file(path: Path, tables: Sequence[str]) -> list[dict[str, int]]:
    """For a report, which must not make or change the file: that would hide the loss of a cap's count."""
    _refuse_if_unfit(path)
    try:
        if path.exists():
            with _read_only(path, LOCK_TIMEOUT) as db:
                if not _is_new(db):
                    return [_counters(db, table) for table in tables]
    except sqlite3.Error as error:
        raise ConfigError(f"state: {_described(path, error)}") from None
    raise ConfigError(f"state: {path} is missing or empty; `failwise serve` makes it, and counts from then on")


def _refuse_if_unfit(path: Path) -> None:
    """Mistakes in the config stop the start. A file that is damaged or cannot be read is an outage, and does not."""
    try:
        if not path.parent.is_dir():
            raise ConfigError(f"state: there is no folder {path.parent}")
        if path.exists() and not path.is_file():
            raise ConfigError(f"state: {path} is not a file")
        with contextlib.suppress(sqlite3.Error), _read_only(path, timeout=0) as db:
            _is_new(db)
    except WrongFormat as error:
        raise ConfigError(f"state: {path} was left untouched: {error}") from None
    except OSError as error:
        raise ConfigError(f"state: cannot reach {path}: {error.strerror}") from None


def _prepare(db: sqlite3.Connection, files: Sequence[Path]) -> bool:
    """Checks the file, and gives it its mode, settings and tables. True if it had no tables."""
    _is_new(db)
    if db.execute("PRAGMA quick_check(1)").fetchall() != [("ok",)]:
        raise sqlite3.DatabaseError("it fails SQLite's check")
    for file in files:  # those that SQLite makes later get the file's own mode
        with contextlib.suppress(FileNotFoundError):
            file.chmod(0o600)
    for setting in SETTINGS:
        db.execute(f"PRAGMA {setting}").fetchall()
    if not _is_new(db):
        return False
    with _transaction(db):
        if _is_new(db):  # another process may have been first
            for statement in SCHEMA:
                db.execute(statement)
    return True


def _is_new(db: sqlite3.Connection) -> bool:
    application, version, tables = db.execute(
        "SELECT *, (SELECT count(*) FROM sqlite_master) FROM pragma_application_id, pragma_user_version"
    ).fetchone()
    if not (application or version or tables):
        return True
    if application != APPLICATION:
        raise WrongFormat("it is another program's database; name another file")
    if version > FORMAT:
        raise WrongFormat(f"it has format {version}, and this failwise reads {FORMAT}; upgrade, or name another file")
    return False


def _read_only(path: Path, timeout: float) -> contextlib.AbstractContextManager[sqlite3.Connection]:
    """Closing any other kind of connection may write to the file."""
    return contextlib.closing(sqlite3.connect(f"{path.as_uri()}?mode=ro", uri=True, timeout=timeout))


def _counters(db: sqlite3.Connection, table: str) -> dict[str, int]:
    query = "SELECT field, amount FROM counters WHERE name = ? AND until > ?"
    return {_text(field): amount for field, amount in db.execute(query, (table, time.time()))}


def _add_batch(db: sqlite3.Connection, batch: Batch) -> None:
    until = time.time() + COUNTERS_LAST
    had = db.execute("SELECT 1 FROM batches WHERE writer = ? AND number >= ?", (batch.writer, batch.number))
    if not had.fetchall():
        db.executemany(ADD, [(name, _bytes(field), n, until) for (name, field), n in batch.amounts.items()])
        db.execute("REPLACE INTO batches VALUES (?, ?, ?)", (batch.writer, batch.number, until))


def _inode(file: Path) -> tuple[int, int] | None:
    try:
        found = file.stat()
    except FileNotFoundError:
        return None
    return found.st_dev, found.st_ino


def _described(path: Path, error: Exception) -> str:
    if _is_corruption(error):
        return f"{path} is corrupt ({error}); restore it, or move it away to count usage and caps from zero"
    if isinstance(error, TimeoutError):
        return f"{path} is too slow"
    return f"{path} cannot be used ({error}); check the disk's free space and the file's owner"


def _is_corruption(error: Exception) -> bool:
    """Every other failure of SQLite has a subclass."""
    return type(error) is sqlite3.DatabaseError


@contextlib.contextmanager
def _transaction(db: sqlite3.Connection, synchronous: str = "NORMAL") -> Iterator[sqlite3.Connection]:
    db.execute(f"PRAGMA synchronous = {synchronous}")
    with db:
        db.execute("BEGIN IMMEDIATE")
        yield db


def _bytes(name: str) -> bytes:
    """A name from a backend's JSON may hold half a surrogate pair, which SQLite refuses as text."""
    return name.encode(errors="surrogatepass")


def _text(name: bytes) -> str:
    return name.decode(errors="surrogatepass")
