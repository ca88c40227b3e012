"""Remembered compactions. A client resends its whole history, so the shortened prefix is kept under its hash."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from weakref import WeakValueDictionary

import msgspec
from msgspec.structs import replace

from app.rewrite import fingerprint
from app.rewrite.compaction import Compaction
from app.store.contract import Store, decoded
from engines.chat.messages import Message
from engines.chat.size import message_tokens

KEPT_FOR = 24 * 3600  # seconds after its last use
SUMMARY_KEPT_FOR = 3600
MAX_LENGTHS = 64
NEGLIGIBLE = 0.02  # windows
DENSEST = 3.3  # real tokens for each estimated one, at a token a byte


class Compactions:
    def __init__(self, store: Store) -> None:
        self.store = store
        self.locks: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()

    def of(self, scope: str, messages: list[Message], size: float) -> "RememberedHistory":
        """`scope` differs with the client's key, the model and the engine."""
        return RememberedHistory(self, fingerprint.digest(scope, fingerprint.opening(messages)), messages, size)


class RememberedHistory:
    """One request's messages, and what is remembered for them."""

    def __init__(self, shared: Compactions, seed: str, messages: list[Message], size: float) -> None:
        self._store, self._locks, self._seed, self._messages = shared.store, shared.locks, seed, messages
        self._size = size
        self._links: list[str] = []

    async def recall(self, window: int) -> Compaction | None:
        """The one that covers most. A conversation that was never shortened costs one look-up, and no hashing."""
        known = await self._lengths()
        lengths = sorted((n for n in known if 0 < n <= len(self._messages)), reverse=True)
        if not lengths:
            return None
        links = await self._chain()
        keys = [f"compaction:{links[n]}" for n in lengths]
        for length, value in zip(lengths, await self._store.get(keys), strict=True):
            found = decoded(value, Compaction)
            if found and found.covers == length and found.suits(self._messages, window):
                self._put(found, known)
                return found
        return None

    async def remember(self, compaction: Compaction) -> None:
        """Call it only when this history has been found not to fit."""
        length = self._overflowing_prefix(compaction)
        proven = replace(compaction, overflow_length=length, overflow_link=(await self._chain())[length])
        self._put(proven, await self._lengths())

    def proves_overflow(self, recalled: Compaction) -> bool:
        """A user may take a long paste back, and then the history may fit again."""
        length = recalled.overflow_length
        return 0 < length < len(self._links) and self._links[length] == recalled.overflow_link

    def _overflowing_prefix(self, compaction: Compaction) -> int:
        """The history, less those last messages that cannot have been the cause. Clients reword them."""
        made, length = compaction.made, len(self._messages)
        excess = 0 if made.window_is_guessed else (self._size * made.token_ratio - made.window) / DENSEST
        spare = max(excess, NEGLIGIBLE * made.window)
        while length > compaction.covers and (spare := spare - message_tokens(self._messages[length - 1])) >= 0:
            length -= 1
        return length

    @asynccontextmanager
    async def alone(self) -> AsyncIterator[None]:
        """Requests that differ at most in their last message take turns, so that the second can reuse the work."""
        async with self._locks.setdefault((await self._chain())[max(1, len(self._messages) - 1)], asyncio.Lock()):
            yield

    async def once(self, prompt: list[Message], summarise: Callable[[], Awaitable[str]]) -> str:
        """A client that times out and asks again takes up the summarising where it stopped."""
        key = f"summary:{fingerprint.digest(self._seed, prompt)}"
        text = decoded((await self._store.get([key]))[0], str) or await summarise()
        self._store.put(key, msgspec.json.encode(text), SUMMARY_KEPT_FOR)
        return text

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
            self._links = await asyncio.to_thread(fingerprint.chain, self._seed, self._messages)  # images are large
        return self._links
