"""The SQLite file and its format. Every call blocks, and a StateFile belongs to one thread.

A file that is corrupt, another program's or of a newer format is never written to or replaced: it may hold the only
count of a cap.
"""

import contextlib
import logging
import sqlite3
import time
import zlib
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from app.core.logs import log
from app.store.memory import COUNTERS_LAST, MAX_BYTES, MAX_ENTRIES, packed
from app.store.unsent import Batch

FORMAT = 1
APPLICATION = int.from_bytes(b"fwse")
LOCK_TIMEOUT = 2.0
TRIM_AFTER_ENTRIES, TRIM_AFTER_BYTES = 200, 2**20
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
        WINDOW newer AS (PARTITION BY kind ORDER BY rowid DESC)
    ) WHERE place > ? OR total > ?)"""

Entry = tuple[bytes, float]  # a value, and until when it holds, in seconds since 1970


class WrongFormat(Exception):
    """The file is sound, but not for this failwise."""


def check_format(path: Path) -> None:
    """Raises WrongFormat."""
    with _read_only(path, timeout=0) as db:
        _is_new(db)


def read_counters(path: Path, tables: Sequence[str]) -> list[dict[str, int]] | None:
    """None where the file is empty."""
    with _read_only(path, LOCK_TIMEOUT) as db:
        return None if _is_new(db) else [_counters(db, table) for table in tables]


def _read_only(path: Path, timeout: float) -> contextlib.AbstractContextManager[sqlite3.Connection]:
    """Closing any other kind of connection may write to the file."""
    return contextlib.closing(sqlite3.connect(f"{path.as_uri()}?mode=ro", uri=True, timeout=timeout))


def _counters(db: sqlite3.Connection, table: str) -> dict[str, int]:
    query = "SELECT field, amount FROM counters WHERE name = ? AND until > ?"
    return {_text(field): amount for field, amount in db.execute(query, (table, time.time()))}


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


class StateFile:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._connection: sqlite3.Connection | None = None
        self._untrimmed_entries, self._untrimmed_bytes = TRIM_AFTER_ENTRIES, 0

    def entries(self) -> list[tuple[str, bytes, float]]:
        """Packed, and the oldest first."""
        query = "SELECT key, CAST(value AS BLOB), until, crc32 FROM entries WHERE until > ? ORDER BY rowid"
        rows = self._db().execute(query, (time.time(),))
        return [(_text(key), value, until) for key, value, until, crc32 in rows if zlib.crc32(value or b"") == crc32]

    def counters(self, table: str) -> dict[str, int]:
        return _counters(self._db(), table)

    def write(self, entries: Mapping[str, Entry], batch: Batch) -> None:
        until = time.time() + COUNTERS_LAST
        with _transaction(self._db()) as db:
            for key, (value, expires) in entries.items():
                kept = packed(value)
                row = (_bytes(key), key.partition(":")[0], len(kept), expires, zlib.crc32(kept), kept)
                db.execute("REPLACE INTO entries VALUES (?, ?, ?, ?, ?, ?)", row)
                self._untrimmed_entries += 1
                self._untrimmed_bytes += len(kept)
            had = db.execute("SELECT 1 FROM batches WHERE writer = ? AND number >= ?", (batch.writer, batch.number))
            if not had.fetchall():
                db.executemany(ADD, [(name, _bytes(field), n, until) for (name, field), n in batch.amounts.items()])
                db.execute("REPLACE INTO batches VALUES (?, ?, ?)", (batch.writer, batch.number, until))
            if self._untrimmed_entries >= TRIM_AFTER_ENTRIES or self._untrimmed_bytes >= TRIM_AFTER_BYTES:
                self._trim(db)

    def add_if_at_most(self, table: str, field: str, amount: int, most: int) -> bool:
        """Only this waits for the disk itself, so that a power cut cannot undo a reservation."""
        with _transaction(self._db(), synchronous="FULL") as db:
            if self.counters(table).get(field, 0) > most:
                return False
            db.execute(ADD, (table, _bytes(field), amount, time.time() + COUNTERS_LAST))
        return True

    def close(self) -> None:
        if self._connection:
            self._connection.close()
            self._connection = None

    def _trim(self, db: sqlite3.Connection) -> None:
        for table in ("entries", "counters", "batches"):
            db.execute(f"DELETE FROM {table} WHERE until <= ?", (time.time(),))
        db.execute(TRIM, (MAX_ENTRIES, MAX_BYTES))
        self._untrimmed_entries = self._untrimmed_bytes = 0

    def _db(self) -> sqlite3.Connection:
        if self._connection is None:
            existed = self._path.exists()
            if not existed:
                self._path.touch(0o600)
            with contextlib.ExitStack() as on_failure:
                db = sqlite3.connect(self._path, timeout=LOCK_TIMEOUT, isolation_level=None)
                on_failure.callback(db.close)
                self._prepare(db, existed)
                on_failure.pop_all()
            self._connection = db
        return self._connection

    def _prepare(self, db: sqlite3.Connection, existed: bool) -> None:
        _is_new(db)
        if db.execute("PRAGMA quick_check(1)").fetchall() != [("ok",)]:
            raise sqlite3.DatabaseError("it fails SQLite's check")
        for suffix in ("", "-wal", "-shm"):  # those that SQLite makes later get the file's own mode
            with contextlib.suppress(FileNotFoundError):
                Path(f"{self._path.resolve()}{suffix}").chmod(0o600)
        for setting in ("journal_mode = WAL", f"journal_size_limit = {4 * 2**20}", "secure_delete = ON"):
            db.execute(f"PRAGMA {setting}").fetchall()
        if not _is_new(db):
            return
        with _transaction(db):
            if _is_new(db):  # another process may have been first
                for statement in SCHEMA:
                    db.execute(statement)
        level = logging.WARNING if existed else logging.INFO
        log("the state file is new; usage and caps count from zero", level, file=str(self._path))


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
