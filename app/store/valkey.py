"""The store that replicas share, on Valkey or Redis. It is a help, never a need: local memory stands behind it."""

import asyncio
import contextlib
import logging
import os
import time
import zlib
from collections import Counter
from collections.abc import Awaitable, Callable, Sequence
from typing import Any
from urllib.parse import unquote, urlsplit

import msgspec
from valkey.asyncio import BlockingConnectionPool, Valkey

from app.config import ConfigError
from app.core.logs import log
from app.store.memory import COUNTERS_LAST, MemoryStore, decoded
from app.store.unsent import UnsentCounts

PREFIX = "failwise:v1:"  # a new format of the values gets a new number
READ_TIMEOUT, WRITE_TIMEOUT = 0.5, 3.0
SLOW, SLOW_READS = 0.2, 2  # so many reads in a row, each taking so long, and requests stop waiting for it
PING_EVERY = 1.0
CONNECTIONS = 16
MAX_UNSENT, MAX_UNSENT_BYTES = 2000, 16 * 2**20
FORGOTTEN, FORGOTTEN_FOR = b"null", 600  # outlasts any copy that another replica still holds
LONGEST_COPY = 24 * 3600
RUBBISH_LOGGED_EVERY = 3600
COUNTERS, BATCH = PREFIX + "counters:", PREFIX + "batch:"

# Both scripts begin with this. ARGV[1] is how long a table lasts.
ADD = """
local function add(key, field, amount)
    if redis.call('HINCRBY', key, field, amount) < 0 then redis.call('HSET', key, field, 0) end
    redis.call('EXPIRE', key, ARGV[1])
end
"""
# The number is written first, so a script that fails halfway is not applied again. It gives the number before.
ADD_BATCH = f"""{ADD}
local before = tonumber(redis.call('GET', KEYS[1])) or 0
if before < tonumber(ARGV[2]) then
    redis.call('SET', KEYS[1], ARGV[2], 'EX', ARGV[1])
    for i = 2, #KEYS do add(KEYS[i], ARGV[2 * i - 1], ARGV[2 * i]) end
end
return before
"""
ADD_IF_AT_MOST = f"""{ADD}
if tonumber(redis.call('HGET', KEYS[1], ARGV[2]) or 0) > tonumber(ARGV[4]) then return 0 end
add(KEYS[1], ARGV[2], ARGV[3])
return 1
"""


class Entry(msgspec.Struct, frozen=True):
    """As it is stored. The checksum covers the key too, so that nobody else's value passes for ours."""

    value: msgspec.Raw
    until: float  # seconds since 1970
    crc32: int

    @classmethod
    def of(cls, key: str, value: bytes, seconds: float) -> "Entry":
        return cls(msgspec.Raw(value), time.time() + seconds, _checksum(key, value))


class SharedStore:
    def __init__(self, url: str, clock: Callable[[], float]) -> None:
        self.problem: str | None = None
        self.faults: Counter[str] = Counter()
        self._client, self._password = _client_for(url), urlsplit(url).password
        self._local, self._clock = MemoryStore(clock), clock
        self._unsent: dict[str, Entry] = {}
        self._unsent_bytes = self._slow_reads = 0
        self._rubbish_logged = -float("inf")
        self._counts, self._counting = UnsentCounts(), asyncio.Lock()
        self._has_work = asyncio.Event()
        self._keeper = asyncio.create_task(self._keep_in_touch())

    async def get(self, keys: Sequence[str]) -> list[bytes | None]:
        newer_here = self._unsent.keys() & keys
        for key, stored in zip(keys, await self._read(keys), strict=False):
            if stored is not None and key not in newer_here and key not in self._unsent:
                self._take(key, stored)
        return [None if value == FORGOTTEN else value for value in await self._local.get(keys)]

    def put(self, key: str, value: bytes, seconds: float) -> None:
        self._local.put(key, value, seconds)
        self._drop_unsent(key)
        if len(value) > MAX_UNSENT_BYTES:  # it would push out every other unsent value, and then itself
            return
        self._unsent[key] = Entry.of(key, value, seconds)
        self._unsent_bytes += len(value)
        while len(self._unsent) > MAX_UNSENT or self._unsent_bytes > MAX_UNSENT_BYTES:
            self._drop_unsent(next(iter(self._unsent)))
        self._has_work.set()

    def forget(self, key: str) -> None:
        """A missing key could mean a store that has restarted, so forgetting leaves a mark."""
        self.put(key, FORGOTTEN, FORGOTTEN_FOR)

    def add(self, table: str, field: str, amount: int) -> None:
        self._counts.add(table, field, amount)
        self._has_work.set()

    async def add_if_at_most(self, table: str, field: str, amount: int, most: int) -> bool | None:
        added = await self._ask("EVAL", ADD_IF_AT_MOST, 1, COUNTERS + table, COUNTERS_LAST, field, amount, most)
        return None if added is None else bool(added)

    async def counters(self, table: str) -> dict[str, int] | None:
        counts = await self._ask("HGETALL", COUNTERS + table)
        if counts is None or not all(amount.isdigit() for amount in counts.values()):
            return None
        return {field.decode(errors="replace"): int(amount) for field, amount in counts.items()}

    async def aclose(self) -> None:
        self._keeper.cancel()
        await asyncio.wait([self._keeper], timeout=1)
        with contextlib.suppress(Exception):
            async with asyncio.timeout(1):
                if not self.problem:
                    await self._send()
                await self._client.connection_pool.disconnect()

    async def _ask(self, *command: str | int) -> Any:
        """After this replica's own additions. It is never sent twice. None where the store cannot say."""
        if self.problem:
            return None
        try:
            async with asyncio.timeout(WRITE_TIMEOUT):
                await self._send_counts()
                return await self._execute(*command)
        except Exception as error:
            self._lost(error)
            return None

    def _execute(self, *command: str | bytes | int) -> Awaitable[Any]:
        return self._client.execute_command(*command)  # type: ignore[no-untyped-call]

    async def _send_counts(self) -> None:
        async with self._counting:
            for _ in range(2):  # the first batch may be one that failed before
                if self._counts:
                    await self._send_batch()

    async def _send_batch(self) -> None:
        batch = self._counts.batch()
        keys = [BATCH + batch.writer, *(COUNTERS + table for table, _ in batch.amounts)]
        pairs = [
            each for (_, field), n in batch.amounts.items() for each in (field.encode(errors="replace"), b"%d" % n)
        ]
        before = await self._execute("EVAL", ADD_BATCH, len(keys), *keys, COUNTERS_LAST, batch.number, *pairs)
        self._counts.confirm()
        if before < batch.number - 1:
            log("shared state has lost counts; usage and caps are lower than what was spent", logging.WARNING)

    async def _read(self, keys: Sequence[str]) -> list[bytes | None]:
        if self.problem:
            return []
        began = time.monotonic()
        try:
            async with asyncio.timeout(READ_TIMEOUT):
                values: list[bytes | None] = await self._client.mget([PREFIX + key for key in keys])
        except Exception as error:
            self._lost(error)
            return []
        self._slow_reads = self._slow_reads + 1 if time.monotonic() - began > SLOW else 0
        if self._slow_reads >= SLOW_READS:
            self._lost(TimeoutError())
        return values

    def _take(self, key: str, stored: bytes) -> None:
        entry = decoded(stored, Entry)
        if entry and entry.crc32 == _checksum(key, bytes(entry.value)):
            # Kept here too, for an outage. A second at least, as the writer's clock may be behind ours.
            self._local.put(key, bytes(entry.value), min(max(1, entry.until - time.time()), LONGEST_COPY))
            return
        self.faults["rubbish"] += 1
        if self._clock() > self._rubbish_logged + RUBBISH_LOGGED_EVERY:
            self._rubbish_logged = self._clock()
            log("shared state holds values that are not ours; they are ignored", logging.WARNING)

    async def _keep_in_touch(self) -> None:
        while True:
            try:
                async with asyncio.timeout(WRITE_TIMEOUT):
                    await (self._reconnect() if self.problem else self._send())
            except Exception as error:
                self._lost(error)
            if self.problem:
                await asyncio.sleep(PING_EVERY)
            elif not (self._unsent or self._counts):
                self._has_work.clear()
                with contextlib.suppress(TimeoutError):
                    async with asyncio.timeout(PING_EVERY):
                        await self._has_work.wait()

    async def _send(self) -> None:
        batch, now = dict(self._unsent), time.time()
        pipeline = self._client.pipeline(transaction=False)
        pipeline.ping()
        for key, entry in batch.items():
            if (milliseconds := int(1000 * (entry.until - now))) > 0:
                pipeline.set(PREFIX + key, msgspec.json.encode(entry), px=milliseconds)
        await pipeline.execute()
        for key, entry in batch.items():
            if self._unsent.get(key) is entry:
                self._drop_unsent(key)
        await self._send_counts()

    async def _reconnect(self) -> None:
        """It counts as back once it has taken what was learned meanwhile, and reads quickly."""
        await self._client.connection_pool.disconnect(inuse_connections=False)
        await self._send()
        async with asyncio.timeout(SLOW / 2):
            await self._client.mget([PREFIX])
        self.problem, self._slow_reads = None, 0
        log("shared state is back")

    def _lost(self, error: Exception) -> None:
        if not self.problem:
            self.faults["outage"] += 1
            self.problem = "it is too slow" if isinstance(error, TimeoutError) else self._described(error)
            log("shared state is unavailable; going on from local memory", logging.WARNING, detail=self.problem)

    def _described(self, error: Exception) -> str:
        text = str(error).rpartition(" of pipeline caused error: ")[2]  # before that it quotes the value
        for secret in {self._password, unquote(self._password)} if self._password else ():
            text = text.replace(secret, "[password]")
        return f"{type(error).__name__}: {text.partition(', with args')[0][:200]}"

    def _drop_unsent(self, key: str) -> None:
        if entry := self._unsent.pop(key, None):
            self._unsent_bytes -= len(entry.value)


def _client_for(url: str) -> Valkey:
    tls = {"ssl_check_hostname": True} if urlsplit(url).scheme in ("rediss", "valkeys") else {}
    try:
        pool = BlockingConnectionPool.from_url(url, max_connections=CONNECTIONS, **tls)
        # It connects to nothing yet, but refuses an option that it does not know.
        pool.make_connection()  # type: ignore[no-untyped-call]
    except (TypeError, ValueError):
        raise ConfigError("state: the URL has an option that is unknown, or a value that does not suit it") from None
    for option in ("ssl_ca_certs", "ssl_certfile", "ssl_keyfile"):
        if (file := pool.connection_kwargs.get(option)) and not os.access(file, os.R_OK):
            raise ConfigError(f"state: cannot read {file}, the URL's {option}")
    return Valkey(connection_pool=pool)


def _checksum(key: str, value: bytes) -> int:
    return zlib.crc32(value, zlib.crc32(key.encode()))
