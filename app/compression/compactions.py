"""Remembered compactions. A client resends its whole history, so the shortened prefix is kept under its hash."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from typing import Annotated
from weakref import WeakValueDictionary

import msgspec

from app.core import fingerprint
from app.fleet.store import Store, decoded
from engines.context.contract import Message
from engines.context.messages import calls_of
from engines.context.roles import disorder
from engines.context.units import in_marked_order

KEPT_FOR = 24 * 3600  # seconds after its last use
SUMMARY_KEPT_FOR = 3600
MAX_LENGTHS = 64
MUCH_LARGER = 1.5
SOME_QUESTION = {"role": "user", "content": "?"}
HASHED_IN_PLACE = 50_000  # estimated tokens; a longer history is hashed off the event loop


class Made(msgspec.Struct, frozen=True):
    """What a compaction was made by, and for."""

    engine: str
    route: str
    window: Annotated[int, msgspec.Meta(ge=0, le=2**53)]
    window_is_guessed: bool
    scale: Annotated[float, msgspec.Meta(gt=0, lt=1e6)]  # that model's tokens for each estimated one


class Compaction(msgspec.Struct, frozen=True):
    replacement: list[Message]  # for the first `covers` messages
    covers: Annotated[int, msgspec.Meta(ge=1)]
    question: int  # the place of the user's latest message, which alone was sure to be kept
    made: Made

    @classmethod
    def of(cls, whole: list[Message], short: list[Message], made: Made) -> "Compaction":
        """An untouched end is left out, as clients reword the question or add a reminder for one turn only."""
        reply = next((i for i in range(len(whole) - 2, 0, -1) if whole[i]["role"] == "assistant"), 0)
        tail = in_marked_order([SOME_QUESTION, *whole[reply:]])[1:] if reply else []
        for skipped in (0,) if calls_of(whole[reply]) else (0, 1):
            kept = tail[skipped:]
            if kept and short[-len(kept) :] == kept:
                return cls(short[: -len(kept)], reply + skipped, _question(whole), made)
        return cls(short, len(whole), _question(whole), made)

    def applied_to(self, messages: list[Message]) -> list[Message]:
        return in_marked_order(self.unordered(messages))

    def unordered(self, messages: list[Message]) -> list[Message]:
        """For an engine: merging neighbours would make a long message part of the question that follows it."""
        return self.replacement + messages[self.covers :]

    def suits(self, messages: list[Message], window: int) -> bool:
        """One that was made for a much smaller window would lose more than it must."""
        question = _question(messages)
        # A replacement may be the system prompt alone, which is a history only once a question follows.
        is_sound = not disorder(self.replacement) or not disorder([*self.replacement, SOME_QUESTION])
        keeps_question = question >= self.covers or question == self.question
        return is_sound and keeps_question and window <= MUCH_LARGER * self.made.window


def _question(messages: list[Message]) -> int:
    return next((i for i in reversed(range(len(messages))) if messages[i]["role"] == "user"), -1)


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
        await self._chain()
        self._put(compaction, await self._lengths())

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
            work = (fingerprint.chain, self._seed, self._messages)
            self._links = await asyncio.to_thread(*work) if self._is_long else fingerprint.chain(*work[1:])
        return self._links
