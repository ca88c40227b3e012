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
from engines.chat.request import Request
from engines.chat.size import message_tokens, value_tokens

KEPT_FOR = 24 * 3600  # seconds after its last use
SUMMARY_KEPT_FOR = 3600
MAX_LENGTHS = 64
NEGLIGIBLE = 0.02  # windows
DENSEST = 3.3  # real tokens for each estimated one, at a token a byte


class RememberedHistory:
    """One request's messages, and what is remembered for them."""

    def __init__(
        self, store: Store, locks: WeakValueDictionary[str, asyncio.Lock], scope: object, request: Request
    ) -> None:
        """`scope` differs with the client's key, the model and the engine. All requests share `locks`."""
        self._store = store
        self._locks = locks
        self._request = request
        self._messages = request.messages
        self._seed = fingerprint.digest(scope, fingerprint.opening(request.messages))
        self._links: list[str] = []

    async def recall(self, window: Callable[[], int]) -> Compaction | None:
        """The one that covers most. A conversation that was never shortened costs one look-up, and no hashing."""
        known = await self._lengths()
        lengths = sorted((n for n in known if 0 < n <= len(self._messages)), reverse=True)
        if not lengths:
            return None
        links = await self._chain()
        keys = [f"compaction:{links[n]}" for n in lengths]
        for key, length, value in zip(keys, lengths, await self._store.get(keys), strict=True):
            if value and (found := await asyncio.to_thread(self._suitable, value, length, window())):
                self._store.touch(key, KEPT_FOR)
                self._put_first(length, known)
                return found
        return None

    def _suitable(self, value: bytes, length: int, window: int) -> Compaction | None:
        found = decoded(value, Compaction)
        return found if found and found.covers == length and found.suits(self._messages, window) else None

    async def remember(self, compaction: Compaction) -> None:
        """Call it only when this history has been found not to fit."""
        length = self._overflowing_prefix(compaction)
        links = await self._chain()
        tools = value_tokens(self._request.body.get("tools"))
        proven = replace(compaction, overflow_length=length, overflow_link=links[length], overflow_tools=tools)
        self._store.put(f"compaction:{links[proven.covers]}", msgspec.json.encode(proven), KEPT_FOR)
        self._put_first(proven.covers, await self._lengths())

    def proves_overflow(self, recalled: Compaction) -> bool:
        """A user may take a long paste back, or a client may offer fewer tools, and then the history may fit again."""
        length = recalled.overflow_length
        has_as_many_tools = value_tokens(self._request.body.get("tools")) >= recalled.overflow_tools
        return has_as_many_tools and 0 < length < len(self._links) and self._links[length] == recalled.overflow_link

    def _overflowing_prefix(self, compaction: Compaction) -> int:
        """The history, less those last messages that cannot have been the cause. Clients reword them."""
        made = compaction.made
        length = len(self._messages)
        excess = (
            0 if made.window_is_guessed else (self._request.estimated_tokens * made.token_ratio - made.window) / DENSEST
        )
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
        key = f"summary:{await asyncio.to_thread(fingerprint.digest, self._seed, prompt)}"
        text = decoded((await self._store.get([key]))[0], str) or await summarise()
        self._store.put(key, msgspec.json.encode(text), SUMMARY_KEPT_FOR)
        return text

    def _put_first(self, covers: int, lengths: list[int]) -> None:
        latest = [covers, *(n for n in lengths if n != covers)][:MAX_LENGTHS]
        self._store.put(f"lengths:{self._seed}", msgspec.json.encode(latest), KEPT_FOR)

    async def _lengths(self) -> list[int]:
        """Of the prefixes that were shortened, among the histories with this opening."""
        [value] = await self._store.get([f"lengths:{self._seed}"])
        return (decoded(value, list[int]) or [])[:MAX_LENGTHS]

    async def _chain(self) -> list[str]:
        if not self._links:
            self._links = await asyncio.to_thread(fingerprint.chain, self._seed, self._messages)  # images are large
        return self._links
