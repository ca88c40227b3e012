"""The SQLite file itself: its format, its migrations, and what is done when it is deleted or damaged.

A file that is corrupt, another program's or of a newer format is never written to or replaced: it may hold the only
count of a cap.
"""

import contextlib
import logging
import sqlite3
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from app.config import ConfigError
from app.core.logs import log

APPLICATION = int.from_bytes(b"fwse")
# The statements that make each format out of the one before. The first make format 1 out of an empty file.
MIGRATIONS = (
    (
        "CREATE TABLE entries (key TEXT PRIMARY KEY, kind TEXT, size INTEGER, until REAL, crc32 INTEGER, value BLOB)",
        "CREATE TABLE counters (name TEXT, field TEXT, amount INTEGER, until REAL, PRIMARY KEY (name, field))",
        "CREATE TABLE batches (writer TEXT PRIMARY KEY, number INTEGER, until REAL)",
        f"PRAGMA application_id = {APPLICATION}",
    ),
    (
        "CREATE TABLE records (key TEXT PRIMARY KEY, kind TEXT, size INTEGER, until REAL, value BLOB)",
        "CREATE INDEX records_by_age ON records (kind, until)",
        # So that no save has to add up the sizes.
        "CREATE TABLE record_sizes (kind TEXT PRIMARY KEY, size INTEGER)",
        """CREATE TRIGGER record_added AFTER INSERT ON records BEGIN
            INSERT INTO record_sizes VALUES (new.kind, new.size)
                ON CONFLICT (kind) DO UPDATE SET size = size + new.size;
        END""",
        """CREATE TRIGGER record_removed AFTER DELETE ON records BEGIN
            UPDATE record_sizes SET size = size - old.size WHERE kind = old.kind;
        END""",
    ),
)
FORMAT = len(MIGRATIONS)
LOCK_TIMEOUT = 2.0
# Only macOS heeds `fullfsync`. Without it, a sync there ends in the drive's cache.
SETTINGS = ("fullfsync = ON", "journal_mode = WAL", f"journal_size_limit = {4 * 2**20}", "secure_delete = ON")
# For every table, how a row of a file that is gone joins the file in its place. The higher count wins.
CARRY_OVER = {
    "entries": "REPLACE INTO entries VALUES (?, ?, ?, ?, ?, ?)",
    "counters": """INSERT INTO counters VALUES (?1, ?2, ?3, ?4)
        ON CONFLICT (name, field) DO UPDATE SET amount = max(amount, ?3), until = max(until, ?4)""",
    "batches": "REPLACE INTO batches VALUES (?, ?, ?)",
    "records": "INSERT OR IGNORE INTO records VALUES (?, ?, ?, ?, ?)",
}


class WrongFormat(Exception):
    """The file is sound, but not for this failwise."""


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
        with transaction(db):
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
                with transaction(db, synchronous="FULL"):
                    for table, rows in self._rescued.items():
                        db.executemany(CARRY_OVER[table], rows)
            self._inodes = {file: _inode(file) for file in files}
            self._rescued = {}
            on_failure.pop_all()
        return db


def refuse_if_unfit(path: Path) -> None:
    """Mistakes in the config stop the start. A file that is damaged or cannot be read is an outage, and does not."""
    try:
        if not path.parent.is_dir():
            raise ConfigError(f"state: there is no folder {path.parent}")
        if path.exists() and not path.is_file():
            raise ConfigError(f"state: {path} is not a file")
        with contextlib.suppress(sqlite3.Error), read_only(path, timeout=0) as db:
            format_of(db)
    except WrongFormat as error:
        raise ConfigError(f"state: {path} was left untouched: {error}") from None
    except OSError as error:
        raise ConfigError(f"state: cannot reach {path}: {error.strerror}") from None


def _prepare(db: sqlite3.Connection, files: Sequence[Path]) -> bool:
    """Checks the file, and gives it its mode, settings and tables. True if it had no tables."""
    format_of(db)
    if db.execute("PRAGMA quick_check(1)").fetchall() != [("ok",)]:
        raise sqlite3.DatabaseError("it fails SQLite's check")
    for file in files:  # those that SQLite makes later get the file's own mode
        with contextlib.suppress(FileNotFoundError):
            file.chmod(0o600)
    for setting in SETTINGS:
        db.execute(f"PRAGMA {setting}").fetchall()
    if (found := format_of(db)) < FORMAT:
        with transaction(db, synchronous="FULL"):
            for statements in MIGRATIONS[format_of(db) :]:  # another process may have been first
                for statement in statements:
                    db.execute(statement)
            db.execute(f"PRAGMA user_version = {FORMAT}")
    return not found


def format_of(db: sqlite3.Connection) -> int:
    """0 for an empty file."""
    application, version, tables = db.execute(
        "SELECT *, (SELECT count(*) FROM sqlite_master) FROM pragma_application_id, pragma_user_version"
    ).fetchone()
    if not (application or version or tables):
        return 0
    if application != APPLICATION:
        raise WrongFormat("it is another program's database; name another file")
    if version > FORMAT:
        raise WrongFormat(f"it has format {version}, and this failwise reads {FORMAT}; upgrade, or name another file")
    return int(version)


def read_only(path: Path, timeout: float) -> contextlib.AbstractContextManager[sqlite3.Connection]:
    """Closing any other kind of connection may write to the file."""
    return contextlib.closing(sqlite3.connect(f"{path.as_uri()}?mode=ro", uri=True, timeout=timeout))


def _inode(file: Path) -> tuple[int, int] | None:
    try:
        found = file.stat()
    except FileNotFoundError:
        return None
    return found.st_dev, found.st_ino


def described(path: Path, error: Exception) -> str:
    if is_corruption(error):
        return f"{path} is corrupt ({error}); restore it, or move it away to count usage and caps from zero"
    if isinstance(error, TimeoutError):
        return f"{path} is too slow"
    return f"{path} cannot be used ({error}); check the disk's free space and the file's owner"


def is_corruption(error: Exception) -> bool:
    """Every other failure of SQLite has a subclass."""
    return type(error) is sqlite3.DatabaseError


@contextlib.contextmanager
def transaction(db: sqlite3.Connection, synchronous: str = "NORMAL") -> Iterator[sqlite3.Connection]:
    db.execute(f"PRAGMA synchronous = {synchronous}")
    with db:
        db.execute("BEGIN IMMEDIATE")
        yield db
