"""The store in memory. It serves alone, and as the local copy of a file or a server."""

import zlib
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from math import inf
from typing import NamedTuple

from cachetools import TLRUCache, TTLCache

from app.store.contract import COUNTERS_LAST

MAX_ENTRIES = 5000  # of each kind, so that a flood of one cannot push out another
MAX_BYTES = 64 * 2**20
PACKED_FROM = 512  # bytes: most compactions lie unused for a day, in memory that the model could have
PACKED_UP_TO = 2**18  # more would hold up the event loop, and is mostly media, which packs badly
PACKED = b"x"  # how zlib's output starts, and no JSON does


class Entry(NamedTuple):
    value: bytes
    until: float


class BoundedEntries(TLRUCache[str, Entry]):
    """Bounded in number and in bytes. The least recently used go first."""

    def __init__(self, clock: Callable[[], float], max_entries: int, max_bytes: int) -> None:
        super().__init__(max_bytes, lambda key, entry, now: entry.until, clock, lambda entry: len(entry.value))
        self._max_entries = max_entries

    def put(self, key: str, entry: Entry) -> None:
        self.pop(key, None)
        if len(entry.value) <= self.maxsize:
            self[key] = entry
        if len(self) > self._max_entries:
            self.popitem()


class MemoryStore:
    def __init__(self, clock: Callable[[], float], max_bytes: int = MAX_BYTES) -> None:
        self.problem: str | None = None
        self.faults: Counter[str] = Counter()
        self._clock = clock
        self._kinds = defaultdict[str, BoundedEntries](lambda: BoundedEntries(clock, MAX_ENTRIES, max_bytes))
        self._tables: TTLCache[str, dict[str, int]] = TTLCache(inf, COUNTERS_LAST, clock)

    async def get(self, keys: Sequence[str]) -> list[bytes | None]:
        return [self.value(key) for key in keys]

    def value(self, key: str) -> bytes | None:
        if not (entry := self._kinds[kind_of(key)].get(key)):
            return None
        return zlib.decompress(entry.value) if entry.value.startswith(PACKED) else entry.value

    def put(self, key: str, value: bytes, seconds: float) -> None:
        self._kinds[kind_of(key)].put(key, Entry(packed(value), self._clock() + seconds))

    def touch(self, key: str, seconds: float) -> None:
        entries = self._kinds[kind_of(key)]
        if entry := entries.get(key):
            entries.put(key, Entry(entry.value, self._clock() + seconds))

    def forget(self, key: str) -> None:
        self._kinds[kind_of(key)].pop(key, None)

    def add(self, table: str, field: str, amount: int) -> None:
        counts = self._tables.get(table, {})
        counts[field] = max(0, counts.get(field, 0) + amount)
        self._tables[table] = counts

    async def add_if_at_most(self, table: str, field: str, amount: int, most: int) -> bool | None:
        if self._tables.get(table, {}).get(field, 0) > most:
            return False
        self.add(table, field, amount)
        return True

    async def counters(self, table: str) -> dict[str, int] | None:
        return dict(self._tables.get(table, {}))

    async def aclose(self) -> None:
        self._kinds.clear()


def kind_of(key: str) -> str:
    return key.partition(":")[0]


def packed(value: bytes) -> bytes:
    is_worth_it = PACKED_FROM < len(value) <= PACKED_UP_TO and not value.startswith(PACKED)
    return zlib.compress(value, level=1) if is_worth_it else value
