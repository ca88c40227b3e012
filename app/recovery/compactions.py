"""Remembered compactions. A client resends its whole history, so the shortened prefix is kept under its hash."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Annotated
from weakref import WeakValueDictionary

import msgspec

from app.fleet.store import Store, decoded
from app.recovery import fingerprint
from engines.context.contract import Message
from engines.context.roles import disorder

KEPT_FOR = 24 * 3600  # seconds after its last use
MAX_LENGTHS = 64
HASHED_IN_PLACE = 50_000  # estimated tokens; a longer history is hashed off the event loop


class Compaction(msgspec.Struct, frozen=True):
    replacement: list[Message]  # for the first `covers` messages
    covers: Annotated[int, msgspec.Meta(ge=1)]
    made_from: int  # messages; in a shorter history the latest question may be one that was folded
    engine: str
    route: str  # the model that it was made for, and that model's tokens for each estimated one
    scale: Annotated[float, msgspec.Meta(gt=0, lt=1e6)]

    @classmethod
    def of(cls, whole: list[Message], short: list[Message], engine: str, route: str, scale: float) -> "Compaction":
        """An untouched last question is left out, so that rewording it does not cost a new summary."""
        kept = len(whole) > 1 and whole[-1]["role"] == "user" and short[-1] == whole[-1]
        return cls(short[: len(short) - kept], len(whole) - kept, len(whole), engine, route, scale)

    def applied_to(self, messages: list[Message]) -> list[Message]:
        return self.replacement + messages[self.covers :]


class Compactions:
    def __init__(self, store: Store) -> None:
        self.store = store
        self.locks: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()

    def of(self, scope: str, messages: list[Message], size: float) -> "History":
        """`scope` differs with the client's key, the model and the engine."""
        return History(self, fingerprint.digest(scope, fingerprint.opening(messages)), messages, size)


class History:
    """One request's messages, and what is remembered for them."""

    def __init__(self, shared: Compactions, seed: str, messages: list[Message], size: float) -> None:
        self._store, self._locks, self._seed, self._messages = shared.store, shared.locks, seed, messages
        self._is_long = size > HASHED_IN_PLACE
        self._links: list[str] = []

    async def recall(self) -> Compaction | None:
        """The one that covers most. A conversation that was never shortened costs one look-up, and no hashing."""
        known = await self._lengths()
        lengths = sorted((n for n in known if 0 < n <= len(self._messages)), reverse=True)
        if not lengths:
            return None
        links = await self._chain()
        keys = [f"compaction:{links[n]}" for n in lengths]
        for length, value in zip(lengths, await self._store.get(keys), strict=True):
            found = decoded(value, Compaction)
            if found and found.covers == length and self._suits(found):
                self._put(found, known)
                return found
        return None

    async def remember(self, compaction: Compaction) -> None:
        await self._chain()
        self._put(compaction, await self._lengths())

    @asynccontextmanager
    async def alone(self) -> AsyncIterator[None]:
        """Requests that differ at most in their last message take turns, so that the second can reuse the work."""
        async with self._locks.setdefault((await self._chain())[max(1, len(self._messages) - 1)], asyncio.Lock()):
            yield

    def _suits(self, found: Compaction) -> bool:
        made_from = found.replacement + self._messages[found.covers : found.made_from]
        return found.made_from <= len(self._messages) and disorder(made_from) is None

    def _put(self, compaction: Compaction, lengths: list[int]) -> None:
        latest = [compaction.covers, *(n for n in lengths if n != compaction.covers)][:MAX_LENGTHS]
        self._store.put(f"compaction:{self._links[compaction.covers]}", msgspec.json.encode(compaction), KEPT_FOR)
        self._store.put(f"lengths:{self._seed}", msgspec.json.encode(latest), KEPT_FOR)

    async def _lengths(self) -> list[int]:
        """Of the prefixes that were shortened, among the histories with this opening."""
        [value] = await self._store.get([f"lengths:{self._seed}"])
        return (decoded(value, list[int]) or [])[:MAX_LENGTHS]

    async def _chain(self) -> list[str]:
        if not self._links:
            work = (fingerprint.chain, self._seed, self._messages)
            self._links = await asyncio.to_thread(*work) if self._is_long else fingerprint.chain(*work[1:])
        return self._links
