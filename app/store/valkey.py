"""The driver for Valkey or Redis, which replicas share. Every read of a value goes to the server."""

import asyncio
import logging
import os
import time
import zlib
from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any
from urllib.parse import unquote, urlsplit

import msgspec
from valkey.asyncio import BlockingConnectionPool, Valkey

from app.config import ConfigError
from app.core.logs import log
from app.store.contract import COUNTERS_LAST, decoded
from app.store.memory import Entry, packed, unpacked
from app.store.write_behind import UNCHANGED, Batch

PREFIX = "failwise:v1:"  # a new format of the values gets a new number
COUNTERS = PREFIX + "counters:"
BATCH = PREFIX + "batch:"
RECORD = PREFIX + "record:"
RECORDS = PREFIX + "records:"
READ_TIMEOUT = 0.5
SLOW = 0.2  # seconds
SLOW_READS = 2  # so many reads in a row, each taking so long, and requests stop waiting for it
CONNECTIONS = 16
LONGEST_COPY = 24 * 3600
RUBBISH_LOGGED_EVERY = 3600

# Both scripts that count begin with this. ARGV[1] is how long a table lasts.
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
# Overwrites `until` where it stands, at the end of the JSON. It gives 0 where the key holds no entry of ours.
RENEW = """
if redis.call('TYPE', KEYS[1]).ok ~= 'string' then return 0 end
local old, rest = string.match(redis.call('GETRANGE', KEYS[1], -64, -1), '"until":([%d.]+)(,"crc32":%d+})$')
if not old or #old > #ARGV[1] then return 0 end
redis.call('SETRANGE', KEYS[1], redis.call('STRLEN', KEYS[1]) - #old - #rest, ARGV[1] .. rest)
return redis.call('PEXPIRE', KEYS[1], ARGV[2])
"""
# KEYS are a kind's index by age, its records' sizes, and its total. ARGV are the time, the seconds to last, the most
# bytes, and then each key and value. A key's size is kept apart, as the key itself may expire.
SAVE_RECORDS = """
local now, lasts = tonumber(ARGV[1]), tonumber(ARGV[2])
for i = 4, #ARGV, 2 do
    local size = #ARGV[i] + #ARGV[i + 1]
    redis.call('SET', ARGV[i], ARGV[i + 1], 'EX', lasts)
    if redis.call('HSETNX', KEYS[2], ARGV[i], size) == 1 then
        redis.call('ZADD', KEYS[1], now + i / 1e6, ARGV[i])
        redis.call('INCRBY', KEYS[3], size)
    end
end
while true do
    local oldest = redis.call('ZRANGE', KEYS[1], 0, 0, 'WITHSCORES')
    local is_over = tonumber(redis.call('GET', KEYS[3]) or 0) > tonumber(ARGV[3])
    if not oldest[1] or not (is_over or tonumber(oldest[2]) + lasts < now) then break end
    redis.call('DECRBY', KEYS[3], redis.call('HGET', KEYS[2], oldest[1]) or 0)
    redis.call('HDEL', KEYS[2], oldest[1])
    redis.call('ZREM', KEYS[1], oldest[1])
    redis.call('DEL', oldest[1])
end
for i = 1, 3 do redis.call('EXPIRE', KEYS[i], lasts) end
"""


class StoredEntry(msgspec.Struct, frozen=True):
    """The checksum covers the key too, so that nobody else's value passes for ours."""

    value: msgspec.Raw
    until: float  # seconds since 1970
    crc32: int


class ValkeyDriver:
    name = "shared state"
    timeout = 3.0
    close_timeout = 1.0
    write_every = 0.0  # the next turn may reach another replica at once
    max_unsent = (2000, 16 * 2**20)

    def __init__(self, url: str, clock: Callable[[], float]) -> None:
        self.faults: Counter[str] = Counter()
        self._client = _client_for(url)
        self._password = urlsplit(url).password
        self._clock = clock
        self._slow_reads = 0
        self._rubbish_logged = -float("inf")

    async def read(self, keys: Sequence[str]) -> Mapping[str, Entry]:
        began = time.monotonic()
        async with asyncio.timeout(READ_TIMEOUT):
            found = zip(keys, await self._client.mget([PREFIX + key for key in keys]), strict=True)
        self._slow_reads = self._slow_reads + 1 if time.monotonic() - began > SLOW else 0
        if self._slow_reads >= SLOW_READS:
            raise TimeoutError
        return {key: entry for key, stored in found if stored is not None and (entry := self._verified(key, stored))}

    async def write(self, entries: Mapping[str, Entry], batch: Batch | None) -> Collection[str]:
        pipeline = self._client.pipeline(transaction=False)
        for command in (_write_command(key, entry) for key, entry in entries.items()):
            pipeline.execute_command(*command)
        if batch:
            pipeline.execute_command(*_batch_command(batch))
        async with asyncio.timeout(self.timeout):
            replies = await pipeline.execute()
        if batch and replies.pop() < batch.number - 1:
            log("shared state has lost counts; usage and caps are lower than what was spent", logging.WARNING)
        return {key for key, is_stored in zip(entries, replies, strict=True) if not is_stored}

    async def add_if_at_most(self, table: str, field: str, amount: int, most: int) -> bool:
        return bool(await self._run("EVAL", ADD_IF_AT_MOST, 1, COUNTERS + table, COUNTERS_LAST, field, amount, most))

    async def counters(self, table: str) -> dict[str, int] | None:
        counts = await self._run("HGETALL", COUNTERS + table)
        if not all(amount.isdigit() for amount in counts.values()):
            return None
        return {field.decode(errors="replace"): int(amount) for field, amount in counts.items()}

    async def save_records(self, kind: str, values: Mapping[str, bytes], seconds: float, most_bytes: int) -> None:
        keys = [f"{RECORDS}{kind}:{part}" for part in ("ages", "sizes", "total")]
        pairs = [each for key, value in values.items() for each in (RECORD + key, packed(value))]
        await self._run("EVAL", SAVE_RECORDS, len(keys), *keys, repr(time.time()), int(seconds), most_bytes, *pairs)

    async def fetch_records(self, keys: Sequence[str]) -> list[bytes | None]:
        return [value and unpacked(value) for value in await self._run("MGET", *(RECORD + key for key in keys))]

    async def delete_records(self, keys: Sequence[str]) -> None:
        """Their sizes count until they are the oldest."""
        await self._run("DEL", *(RECORD + key for key in keys))

    async def latest_records(self, kind: str, most: int) -> list[bytes]:
        keys = await self._run("ZREVRANGE", f"{RECORDS}{kind}:ages", 0, most - 1)
        return [unpacked(value) for value in await self._run("MGET", *keys) if value] if keys else []

    async def check(self) -> None:
        await self._run("PING")

    async def reconnect(self) -> None:
        await self._client.connection_pool.disconnect(inuse_connections=False)
        await self.check()  # so that connecting is not timed
        async with asyncio.timeout(SLOW / 2):
            await self._client.mget([PREFIX])
        self._slow_reads = 0

    def describe(self, error: Exception) -> str:
        if isinstance(error, TimeoutError):
            return "it is too slow"
        text = str(error).rpartition(" of pipeline caused error: ")[2]  # before that it quotes the value
        for secret in {self._password, unquote(self._password)} if self._password else ():
            text = text.replace(secret, "[password]")
        return f"{type(error).__name__}: {text.partition(', with args')[0][:200]}"

    async def aclose(self) -> None:
        await self._client.connection_pool.disconnect()

    async def _run(self, *command: str | int | bytes) -> Any:
        async with asyncio.timeout(self.timeout):
            return await self._client.execute_command(*command)  # type: ignore[no-untyped-call]

    def _verified(self, key: str, stored: bytes) -> Entry | None:
        entry = decoded(stored, StoredEntry)
        now = time.time()
        if entry and entry.crc32 == _checksum(key, value := bytes(entry.value)):
            # It lasts a second at least, as the writer's clock may be behind ours.
            return Entry(value, min(max(now + 1, entry.until), now + LONGEST_COPY))
        self.faults["rubbish"] += 1
        if self._clock() > self._rubbish_logged + RUBBISH_LOGGED_EVERY:
            self._rubbish_logged = self._clock()
            log("shared state holds values that are not ours; they are ignored", logging.WARNING)
        return None


def _write_command(key: str, entry: Entry) -> tuple[object, ...]:
    milliseconds = max(1, int(1000 * (entry.until - time.time())))
    if entry.value == UNCHANGED:  # seven decimals are as many as JSON gives a time, so the old one is covered
        return "EVAL", RENEW, 1, PREFIX + key, f"{entry.until:.7f}", milliseconds
    stored = StoredEntry(msgspec.Raw(entry.value), entry.until, _checksum(key, entry.value))
    return "SET", PREFIX + key, msgspec.json.encode(stored), "PX", milliseconds


def _batch_command(batch: Batch) -> tuple[object, ...]:
    keys = [BATCH + batch.writer, *(COUNTERS + table for table, _ in batch.amounts)]
    pairs = [each for (_, field), n in batch.amounts.items() for each in (field.encode(errors="replace"), b"%d" % n)]
    return "EVAL", ADD_BATCH, len(keys), *keys, COUNTERS_LAST, batch.number, *pairs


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
