"""Shortens one request's history: the budget, the context engine's turn, and what is remembered of it."""

import asyncio
import functools
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, replace

import msgspec

from app.compression.remembered import RememberedHistory
from app.compression.summariser import Cache, cached_prompt
from app.rewrite.compaction import MIN_OUTPUT, Compaction, CompactionOrigin, CompressedHistory, TokenBudget
from engines.chat.messages import Message
from engines.chat.request import Request
from engines.chat.size import value_tokens
from engines.context.contract import SUMMARY_TASK, Job
from engines.context.summarize import SummarizeEngine
from engines.context.units import protected

FILL = 0.65  # of the free room; the rest is for later turns
MIN_ROOM = 32  # tokens to answer in, below which compressing is pointless


@dataclass(frozen=True, slots=True)
class Compressor:
    request: Request
    engine: str  # its name
    run_engine: Callable[[list[Message], Job], Awaitable[tuple[str, list[Message]]]]
    run_task: Callable[[str, list[Message]], Awaitable[str]]
    summariser_window: Callable[[], int | None] = lambda: None  # None for the model's own
    history: RememberedHistory | None = None

    async def recall(self, window: int) -> CompressedHistory | None:
        """What an earlier turn of this conversation was shortened to."""
        if self.history and (found := await self.history.recall(window)):
            return self._applied(found, self.history.proves_overflow(found))
        return None

    async def compress(
        self, room: TokenBudget, before: CompressedHistory | None, cache: Cache | None = None
    ) -> CompressedHistory | None:
        """None unless it is shorter than `before`, or than the whole where there is none."""
        if self.history is None:
            return await self._compact(room, before, cache)
        async with self.history.alone():
            recalled = await self.recall(room.window)
            if recalled and self._is_shorter(recalled, before):
                return recalled  # another request has just made it
            if short := await self._compact(room, before, cache):
                await self.history.remember(short.compaction)
            return short

    async def confirm(self, short: CompressedHistory, token_ratio: float) -> None:
        """A recalled compaction was needed after all, so the next turn need not try the whole history."""
        if self.history and not short.proves_overflow:
            made = msgspec.structs.replace(short.compaction.made, token_ratio=token_ratio)
            await self.history.remember(msgspec.structs.replace(short.compaction, made=made))

    async def _compact(
        self, room: TokenBudget, before: CompressedHistory | None, cache: Cache | None
    ) -> CompressedHistory | None:
        whole = self.request.messages
        job = Job(0, room.token_ratio, self._run_task, self.summariser_window() or room.window)
        budget = await asyncio.to_thread(self._budget, room, job)
        if budget is None:
            return None
        if cache and self.engine == SummarizeEngine.name:  # a plugin runs on another loop, and has only `run_task`
            sent = self.request.with_messages(before.messages) if before else self.request
            job = replace(job, ask_after=functools.partial(self._ask_after, sent, cache))
        messages = before.compaction.unordered(whole) if before else whole
        engine, after = await self.run_engine(messages, replace(job, budget=budget))
        made = CompactionOrigin(engine, room.route, room.window, room.window_is_guessed, room.token_ratio)
        short = self._applied(Compaction.of(whole, after, made), proves_overflow=True)
        return short if self._is_shorter(short, before) else None

    async def _ask_after(self, sent: Request, cache: Cache, last: Message, instruction: str) -> str:
        prompt = await asyncio.to_thread(cached_prompt, sent, last, instruction, cache)
        return await self._run_task(SUMMARY_TASK, prompt) if prompt else ""

    async def _run_task(self, key: str, messages: list[Message]) -> str:
        call = functools.partial(self.run_task, key, messages)
        return await (self.history.once(messages, call) if self.history and key == SUMMARY_TASK else call())

    def _budget(self, room: TokenBudget, job: Job) -> int | None:
        """Tokens for the messages, or None where the parts that must stay leave no room."""
        fixed = job.count(protected(self.request.messages))
        free = (
            room.window - room.reserved - int(value_tokens(self.request.body.get("tools")) * room.token_ratio) - fixed
        )
        if free < MIN_ROOM:
            return None
        output = min(self.request.asked_output or MIN_OUTPUT, free // 4)
        return fixed + int(FILL * (free - output))

    def _applied(self, compaction: Compaction, proves_overflow: bool) -> CompressedHistory:
        messages = compaction.applied_to(self.request.messages)
        return CompressedHistory(messages, self.request.with_messages(messages).size, compaction, proves_overflow)

    def _is_shorter(self, short: CompressedHistory, before: CompressedHistory | None) -> bool:
        return short.size < (before.size if before else self.request.size)
