"""Where compactions and observations are kept. Everything in it expires, and any of it may be gone at any time."""

import zlib
from collections import Counter, OrderedDict
from collections.abc import Callable, Sequence
from typing import Protocol, TypeVar

import msgspec

MAX_ENTRIES = 5000  # of each kind, so that a flood of one cannot push out another
MAX_BYTES = 64 * 2**20
PACKED_FROM = 512  # bytes: most compactions lie unused for a day, in memory that the model could have
PACKED_UP_TO = 2**19  # packing more holds up the event loop, and what is larger is mostly media, which packs badly
PACKED = b"x"  # how zlib's output starts, and no JSON does
COUNTERS_LAST = 400 * 24 * 3600  # seconds after the last addition

T = TypeVar("T")


class Store(Protocol):
    """A key is `kind:name`, and a value is JSON. Writes never wait, and no call raises."""

    problem: str | None  # why it is not sharing
    faults: Counter[str]

    async def get(self, keys: Sequence[str]) -> list[bytes | None]: ...

    def put(self, key: str, value: bytes, seconds: float) -> None: ...

    def forget(self, key: str) -> None: ...

    def add(self, table: str, field: str, amount: int) -> None:
        """To a counter, which stops at zero. A table is `kind:day`, and is never pushed out before its time."""

    async def add_if_at_most(self, table: str, field: str, amount: int, most: int) -> bool | None:
        """In one atomic and durable step, if the counter is now at most `most`. None where the store cannot say."""

    async def counters(self, table: str) -> dict[str, int] | None:
        """None where the store cannot say."""

    async def aclose(self) -> None: ...


def decoded(value: bytes | None, kind: type[T]) -> T | None:
    """A value that is not what it should be is as good as none."""
    try:
        return None if value is None else msgspec.json.decode(value, type=kind)
    except (ValueError, RecursionError):
        return None


def packed(value: bytes) -> bytes:
    is_worth_it = PACKED_FROM < len(value) <= PACKED_UP_TO and not value.startswith(PACKED)
    return zlib.compress(value, level=1) if is_worth_it else value


class Shelf:
    """The entries of one kind, least recently used first."""

    def __init__(self) -> None:
        self.entries: OrderedDict[str, tuple[bytes, float]] = OrderedDict()
        self.size = 0

    def remove(self, key: str) -> None:
        self.size -= len(self.entries.pop(key, (b"",))[0])


class MemoryStore:
    def __init__(self, clock: Callable[[], float], max_bytes: int = MAX_BYTES) -> None:
        self.problem: str | None = None
        self.faults: Counter[str] = Counter()
        self._clock, self._max_bytes = clock, max_bytes
        self._shelves: dict[str, Shelf] = {}
        self._tables: dict[str, tuple[dict[str, int], float]] = {}

    def add(self, table: str, field: str, amount: int) -> None:
        counts, now = self._table(table), self._clock()
        if not counts:
            self._tables = {name: kept for name, kept in self._tables.items() if kept[1] > now}
        counts[field] = max(0, counts.get(field, 0) + amount)
        self._tables[table] = (counts, now + COUNTERS_LAST)

    async def add_if_at_most(self, table: str, field: str, amount: int, most: int) -> bool | None:
        if self._table(table).get(field, 0) > most:
            return False
        self.add(table, field, amount)
        return True

    async def counters(self, table: str) -> dict[str, int] | None:
        return dict(self._table(table))

    async def get(self, keys: Sequence[str]) -> list[bytes | None]:
        return [self._get(key) for key in keys]

    def put(self, key: str, value: bytes, seconds: float) -> None:
        shelf, now = self._shelf(key), self._clock()
        shelf.remove(key)
        value = packed(value)
        if len(value) > self._max_bytes:
            return
        shelf.entries[key] = (value, now + seconds)
        shelf.size += len(value)
        while shelf.entries:
            oldest, (_, expires) = next(iter(shelf.entries.items()))
            if expires > now and shelf.size <= self._max_bytes and len(shelf.entries) <= MAX_ENTRIES:
                break
            shelf.remove(oldest)

    def forget(self, key: str) -> None:
        self._shelf(key).remove(key)

    async def aclose(self) -> None:
        self._shelves.clear()

    def _get(self, key: str) -> bytes | None:
        entries = self._shelf(key).entries
        if key not in entries or entries[key][1] <= self._clock():
            return None
        entries.move_to_end(key)
        value = entries[key][0]
        return zlib.decompress(value) if value.startswith(PACKED) else value

    def _table(self, table: str) -> dict[str, int]:
        counts, expires = self._tables.get(table, ({}, 0))
        return counts if expires > self._clock() else {}

    def _shelf(self, key: str) -> Shelf:
        kind = key.partition(":")[0]
        return self._shelves.get(kind) or self._shelves.setdefault(kind, Shelf())
