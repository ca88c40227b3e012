"""The store in memory. It serves alone, and as the local copy of a file or a server."""

import itertools
import zlib
from collections import Counter, OrderedDict, defaultdict
from collections.abc import Callable, Mapping, Sequence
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


class MemoryRecords:
    def __init__(self, clock: Callable[[], float]) -> None:
        self._clock = clock
        self._kinds: defaultdict[str, OrderedDict[str, Entry]] = defaultdict(OrderedDict)  # the oldest first
        self._sizes: Counter[str] = Counter()

    async def save(self, kind: str, values: Mapping[str, bytes], seconds: float, most_bytes: int) -> bool:
        records = self._kinds[kind]
        for key, value in values.items():
            if key not in records:
                records[key] = Entry(packed(value), self._clock() + seconds)
                self._sizes[kind] += len(key) + len(records[key].value)
        while records and (self._sizes[kind] > most_bytes or next(iter(records.values())).until <= self._clock()):
            await self.delete([next(iter(records))])
        return True

    async def fetch(self, keys: Sequence[str]) -> list[bytes | None] | None:
        found = (next((each[key] for each in self._kinds.values() if key in each), None) for key in keys)
        return [unpacked(entry.value) if entry and entry.until > self._clock() else None for entry in found]

    async def delete(self, keys: Sequence[str]) -> bool:
        for (kind, records), key in itertools.product(self._kinds.items(), keys):
            if entry := records.pop(key, None):
                self._sizes[kind] -= len(key) + len(entry.value)
        return True

    async def latest(self, kind: str, most: int) -> list[bytes]:
        return [unpacked(entry.value) for entry in itertools.islice(reversed(self._kinds[kind].values()), most)]


class MemoryStore:
    is_lasting = False

    def __init__(self, clock: Callable[[], float], max_bytes: int = MAX_BYTES) -> None:
        self.problem: str | None = None
        self.faults: Counter[str] = Counter()
        self.records = MemoryRecords(clock)
        self._clock = clock
        self._kinds = defaultdict[str, BoundedEntries](lambda: BoundedEntries(clock, MAX_ENTRIES, max_bytes))
        self._tables: TTLCache[str, dict[str, int]] = TTLCache(inf, COUNTERS_LAST, clock)

    async def get(self, keys: Sequence[str]) -> list[bytes | None]:
        return [self.value(key) for key in keys]

    def value(self, key: str) -> bytes | None:
        if not (entry := self._kinds[kind_of(key)].get(key)):
            return None
        return unpacked(entry.value)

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
        if self.problem:  # it stands in for a file, which may hold the count
            return None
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


def unpacked(value: bytes) -> bytes:
    return zlib.decompress(value) if value.startswith(PACKED) else value
