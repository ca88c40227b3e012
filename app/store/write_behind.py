"""The store over a file or a server. Writes go to memory at once, and to a driver in the background.

While the driver fails, values come from memory, writes wait, and counters cannot be read.

A write that fails may have been applied all the same. So additions to counters go in numbered batches, a batch is sent
unchanged until it is confirmed, and the driver skips a batch that it has had.
"""

import asyncio
import contextlib
import itertools
import logging
import time
import uuid
from collections import Counter
from collections.abc import Awaitable, Callable, Collection, Mapping, Sequence
from typing import NamedTuple, Protocol, TypeVar

from app.core.logs import log
from app.core.waiting import Signal, supervised, wait_for_any
from app.store.contract import Records
from app.store.memory import MAX_BYTES, BoundedEntries, Entry, MemoryStore, kind_of

CHECK_EVERY = 1.0  # seconds
FORGOTTEN = b"null"  # a missing key could mean a server that has restarted, so forgetting leaves a mark
FORGOTTEN_FOR = 600  # outlasts any copy that another replica still holds
UNCHANGED = b""  # the value of an entry that is only renewed

T = TypeVar("T")


class Batch(NamedTuple):
    writer: str
    number: int
    amounts: Mapping[tuple[str, str], int]  # by table and field


class Driver(Protocol):
    """Any error that it raises starts an outage. An entry's `until` is in seconds since 1970."""

    name: str  # in the log
    faults: Counter[str]
    timeout: float  # seconds that a caller waits
    close_timeout: float
    write_every: float  # seconds in which writes gather
    max_unsent: tuple[int, int]  # entries and bytes

    async def read(self, keys: Sequence[str]) -> Mapping[str, Entry]:
        """What memory should take before it answers for these keys."""

    async def write(self, entries: Mapping[str, Entry], batch: Batch | None) -> Collection[str]:
        """Gives the keys that it was to renew, and does not have."""

    async def add_if_at_most(self, table: str, field: str, amount: int, most: int) -> bool: ...

    async def counters(self, table: str) -> dict[str, int] | None: ...

    async def save_records(self, kind: str, values: Mapping[str, bytes], seconds: float, most_bytes: int) -> None: ...

    async def fetch_records(self, keys: Sequence[str]) -> list[bytes | None]: ...

    async def delete_records(self, keys: Sequence[str]) -> None: ...

    async def latest_records(self, kind: str, most: int) -> list[bytes]: ...

    async def check(self) -> None:
        """Called each second in which nothing is written."""

    async def reconnect(self) -> None:
        """Called each second of an outage. It raises unless the driver is fit for use again."""

    def describe(self, error: Exception) -> str: ...

    async def aclose(self) -> None: ...


class WriteBehindStore:
    """It is its own `records`, which go straight to the driver."""

    is_lasting = True

    def __init__(self, driver: Driver, clock: Callable[[], float], only_in_memory: Collection[str] = ()) -> None:
        """`only_in_memory` are kinds of value."""
        self._only_in_memory = only_in_memory
        self.problem: str | None = None
        self.faults = driver.faults
        self._driver = driver
        self._local = MemoryStore(clock)
        self._unsent = BoundedEntries(time.time, *driver.max_unsent)
        self._unsent_counts: Counter[tuple[str, str]] = Counter()
        self._unconfirmed: Batch | None = None
        self._writer = uuid.uuid4().hex
        self._batch_numbers = itertools.count(1)
        self._sending = asyncio.Lock()
        self._written = Signal()
        self._is_closed = False
        self._keeper = asyncio.create_task(supervised("state", self._keep_sending))

    async def get(self, keys: Sequence[str]) -> list[bytes | None]:
        unsent_before = {key: self._unsent.get(key) for key in keys}  # they may be confirmed during the read
        for key, stored in (await self._ask(lambda: self._driver.read(keys)) or {}).items():
            newer = self._unsent.get(key) or unsent_before.get(key)
            if not newer or newer.value == UNCHANGED:
                self._local.put(key, stored.value, (newer or stored).until - time.time())
        return [None if value == FORGOTTEN else value for value in await self._local.get(keys)]

    def put(self, key: str, value: bytes, seconds: float) -> None:
        if len(value) > MAX_BYTES:  # it cannot be kept, and the value before it must not come back
            self.forget(key)
        else:
            self._local.put(key, value, seconds)
            self._send_later(key, value, seconds)

    def touch(self, key: str, seconds: float) -> None:
        self._local.touch(key, seconds)
        unsent = self._unsent.get(key)
        self._send_later(key, unsent.value if unsent else UNCHANGED, seconds)

    def forget(self, key: str) -> None:
        self.put(key, FORGOTTEN, FORGOTTEN_FOR)

    def add(self, table: str, field: str, amount: int) -> None:
        self._unsent_counts[table, field] += amount
        self._written.notify()

    async def add_if_at_most(self, table: str, field: str, amount: int, most: int) -> bool | None:
        return await self._ask(lambda: self._driver.add_if_at_most(table, field, amount, most), send_first=True)

    async def counters(self, table: str) -> dict[str, int] | None:
        return await self._ask(lambda: self._driver.counters(table), send_first=True)

    @property
    def records(self) -> Records:
        return self

    async def save(self, kind: str, values: Mapping[str, bytes], seconds: float, most_bytes: int) -> bool:
        await self._ask(lambda: self._driver.save_records(kind, values, seconds, most_bytes))
        return not self.problem

    async def fetch(self, keys: Sequence[str]) -> list[bytes | None] | None:
        return await self._ask(lambda: self._driver.fetch_records(keys))

    async def delete(self, keys: Sequence[str]) -> bool:
        await self._ask(lambda: self._driver.delete_records(keys))
        return not self.problem

    async def latest(self, kind: str, most: int) -> list[bytes]:
        return await self._ask(lambda: self._driver.latest_records(kind, most)) or []

    async def aclose(self) -> None:
        if self._is_closed:
            return
        self._is_closed = True
        self._keeper.cancel()
        await asyncio.wait([self._keeper], timeout=1)
        try:
            async with asyncio.timeout(self._driver.close_timeout):
                if self._has_unsent or not self.problem:
                    await self._send_or_check()
        except Exception as error:
            log("the latest state was not saved", logging.WARNING, detail=self._driver.describe(error))
        with contextlib.suppress(Exception):
            await asyncio.wait_for(self._driver.aclose(), self._driver.close_timeout)

    @property
    def _has_unsent(self) -> bool:
        return bool(self._unsent or self._unsent_counts or self._unconfirmed)

    def _send_later(self, key: str, value: bytes, seconds: float) -> None:
        if kind_of(key) not in self._only_in_memory:
            self._unsent.put(key, Entry(value, time.time() + seconds))
            self._written.notify()

    async def _ask(self, question: Callable[[], Awaitable[T]], *, send_first: bool = False) -> T | None:
        """It is never asked twice, and not at all during an outage."""
        if self.problem:
            return None
        try:
            async with asyncio.timeout(self._driver.timeout):
                if send_first:
                    await self._send_all()
                return await question()
        except Exception as error:
            self._start_outage(error)
            return None

    async def _send_or_check(self) -> None:
        await (self._send_all() if self._has_unsent else self._driver.check())

    async def _send_all(self) -> None:
        async with self._sending:
            for _ in range(2):  # the first batch may be one that failed before
                if self._has_unsent:
                    await self._send()

    async def _send(self) -> None:
        if self._unsent_counts and not self._unconfirmed:
            self._unconfirmed = Batch(self._writer, next(self._batch_numbers), dict(self._unsent_counts))
            self._unsent_counts.clear()
        entries = {key: entry for key in list(self._unsent) if (entry := self._unsent.get(key))}
        missing = await self._driver.write(entries, self._unconfirmed)
        self._unconfirmed = None
        for key, entry in entries.items():
            if self._unsent.get(key) is entry:
                self._unsent.pop(key, None)
                if key in missing and (value := self._local.value(key)):
                    self._unsent.put(key, Entry(value, entry.until))

    async def _keep_sending(self) -> None:
        while not self._is_closed:  # Valkey's client can swallow a cancellation
            was_down = bool(self.problem)
            try:
                if was_down:
                    await self._driver.reconnect()
                await self._send_or_check()
            except Exception as error:
                self._start_outage(error)
            else:
                if was_down:
                    self.problem = None
                    log(f"{self._driver.name} is back")
            await asyncio.sleep(CHECK_EVERY if self.problem else self._driver.write_every)
            if not (self.problem or self._has_unsent or self._is_closed):
                await wait_for_any([self._written], CHECK_EVERY)

    def _start_outage(self, error: Exception) -> None:
        if not self.problem:
            self.faults["outage"] += 1
            self.problem = self._driver.describe(error)
            news = f"{self._driver.name} is unavailable; going on from memory, and without capped backends"
            log(news, logging.WARNING, detail=self.problem)
