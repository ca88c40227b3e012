"""Remembered compactions. A client resends its whole history, so the shortened prefix is kept under its hash.

That hash leaves out the system prompt, which some clients change on every turn. Release 0.1 stored them under one that
holds it, and those are still found.
"""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from weakref import WeakValueDictionary

import msgspec
from msgspec.structs import replace

from app.compression.quoting import with_quotations
from app.rewrite import fingerprint
from app.rewrite.compaction import Compaction, CompressedHistory, digest_of_instructions
from app.store.contract import Store, decoded
from engines.chat.messages import Message
from engines.chat.request import Request
from engines.chat.roles import opening_instructions
from engines.chat.size import history_tokens, message_tokens, value_tokens

KEPT_FOR = 24 * 3600  # seconds after its last use
SUMMARY_KEPT_FOR = 3600
MAX_LENGTHS = 64
ANY_INSTRUCTIONS = {"role": "system", "content": ""}
CHANGED_CLOCK = 32  # estimated tokens by which a system prompt may shrink, and still count as the same
NEGLIGIBLE = 0.02  # windows
DENSEST = 3.3  # real tokens for each estimated one, at a token a byte


class Index:
    """The keys of one history's prefixes."""

    def __init__(self, scope: object, messages: list[Message]) -> None:
        self.seed = fingerprint.digest(scope, fingerprint.opening(messages))
        self.lengths_key = (
            f"lengths:{self.seed}"  # of the prefixes that were shortened, among histories with this opening
        )
        self.links: list[str] = []
        self._messages = messages

    async def chain(self) -> list[str]:
        if not self.links:
            self.links = await asyncio.to_thread(fingerprint.chain, self.seed, self._messages)  # images are large
        return self.links


class RememberedHistory:
    """One request's messages, and what is remembered for them."""

    def __init__(
        self, store: Store, locks: WeakValueDictionary[str, asyncio.Lock], scope: object, request: Request
    ) -> None:
        """`scope` differs with the client's key, the model and the engine. All requests share `locks`."""
        self._store = store
        self._locks = locks
        self._request = request
        self._messages = messages = request.messages
        start = opening_instructions(messages)
        self._instructions = messages[:start]
        self._index = Index(scope, [ANY_INSTRUCTIONS] * start + messages[start:])
        self._indexes = [self._index, Index(scope, messages)] if start else [self._index]

    async def find(self, window: Callable[[], int]) -> Compaction | None:
        """The one that covers most. A conversation that was never shortened costs one look-up, and no hashing."""
        values = await self._store.get([index.lengths_key for index in self._indexes])
        for index, value in zip(self._indexes, values, strict=True):
            if value and (found := await self._find_in(index, _lengths_in(value), window)):
                return found
        return None

    async def _find_in(self, index: Index, known: list[int], window: Callable[[], int]) -> Compaction | None:
        lengths = sorted((n for n in known if 0 < n <= len(self._messages)), reverse=True)
        if not lengths:
            return None
        links = await index.chain()
        keys = [f"compaction:{links[n]}" for n in lengths]
        for key, length, value in zip(keys, lengths, await self._store.get(keys), strict=True):
            if value and (found := await asyncio.to_thread(self._suitable, value, length, window())):
                self._store.touch(key, KEPT_FOR)
                self._put_first(index, length, known)
                return found
        return None

    def _suitable(self, value: bytes, length: int, window: int) -> Compaction | None:
        found = decoded(value, Compaction)
        return found if found and found.covers == length and found.suits(self._messages, window) else None

    async def remember(self, compaction: Compaction) -> None:
        """Call it only when this history has been found not to fit."""
        length = self._overflowing_prefix(compaction)
        links = await self._index.chain()
        proven = replace(
            compaction,
            overflow_length=length,
            overflow_link=links[length],
            overflow_tools=value_tokens(self._request.body.get("tools")),
            overflow_instructions=history_tokens(self._instructions),
            instructions=digest_of_instructions(self._messages),
        )
        self._store.put(f"compaction:{links[proven.covers]}", msgspec.json.encode(proven), KEPT_FOR)
        [known] = await self._store.get([self._index.lengths_key])
        self._put_first(self._index, proven.covers, _lengths_in(known))

    def proves_overflow(self, found: Compaction) -> bool:
        """The history may fit again without a long paste, with fewer tools, or under a shorter system prompt."""
        has_as_many_tools = value_tokens(self._request.body.get("tools")) >= found.overflow_tools
        has_as_long_a_start = history_tokens(self._instructions) >= found.overflow_instructions - CHANGED_CLOCK
        links = (index.links[found.overflow_length : found.overflow_length + 1] for index in self._indexes)
        return (
            has_as_many_tools and has_as_long_a_start and found.overflow_length > 0 and [found.overflow_link] in links
        )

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
        async with self._locks.setdefault((await self._index.chain())[max(1, len(self._messages) - 1)], asyncio.Lock()):
            yield

    async def once(self, prompt: list[Message], summarise: Callable[[], Awaitable[str]]) -> str:
        """A client that times out and asks again takes up the summarising where it stopped."""
        key = f"summary:{await asyncio.to_thread(fingerprint.digest, self._index.seed, prompt)}"
        text = decoded((await self._store.get([key]))[0], str) or await summarise()
        self._store.put(key, msgspec.json.encode(text), SUMMARY_KEPT_FOR)
        return text

    async def with_quotations(self, history: CompressedHistory) -> CompressedHistory:
        return await with_quotations(history, self._request, self._store, await self._index.chain())

    def _put_first(self, index: Index, covers: int, lengths: list[int]) -> None:
        latest = [covers, *(n for n in lengths if n != covers)][:MAX_LENGTHS]
        self._store.put(index.lengths_key, msgspec.json.encode(latest), KEPT_FOR)


def _lengths_in(value: bytes | None) -> list[int]:
    return (decoded(value, list[int]) or [])[:MAX_LENGTHS]
