"""Shortening one request's history: the budget, the engine's turn, and what is remembered of it."""

import asyncio
import functools
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, replace

from app.compression.compactions import Compaction, History, Made
from app.recovery.chat import Chat
from app.recovery.policy import Compress
from app.recovery.state import MIN_OUTPUT
from engines.context.contract import SUMMARY_TASK, Job, Message
from engines.context.pipeline import protected

FILL = 0.65  # of the free room; the rest is for later turns
MIN_ROOM = 32  # tokens to answer in, below which compressing is pointless


@dataclass(slots=True)
class Compressor:
    chat: Chat
    engine: str  # its name
    compress: Callable[[list[Message], Job], Awaitable[tuple[str, list[Message]]]]
    run_task: Callable[[str, list[Message]], Awaitable[str]]
    summariser_window: Callable[[], int | None] = lambda: None  # None for the model's own
    history: History | None = None
    compaction: Compaction | None = None  # the one that `chat.short` comes from

    @property
    def size(self) -> float:
        """Of the shortest prompt so far."""
        return self.chat.size_with(self.chat.short) if self.chat.short else self.chat.size

    async def recall(self, window: int) -> Made | None:
        if self.history and (found := await self.history.recall(window)):
            self._use(found, found.applied_to(self.chat.messages))
            return found.made
        return None

    async def shorten(self, step: Compress) -> bool:
        """Whether `chat.short` is now shorter than it was."""
        if self.history is None:
            return await self._compact(step)
        async with self.history.alone():
            found = await self.history.recall(step.window)
            if found and found != self.compaction and self._use_if_shorter(found):
                return True  # another request has just made it
            if not await self._compact(step):
                return False
            assert self.compaction
            await self.history.remember(self.compaction)
            return True

    async def _compact(self, step: Compress) -> bool:
        whole = self.chat.messages
        job = Job(0, step.scale, self._run_task, self.summariser_window() or step.window)
        budget = await asyncio.to_thread(self._budget, step, job)
        if budget is None:
            return False
        before = self.compaction.unordered(whole) if self.compaction else whole
        engine, after = await self.compress(before, replace(job, budget=budget))
        made = Made(engine, step.candidate.route, step.window, step.candidate.window is None, step.scale)
        return self._use_if_shorter(Compaction.of(whole, after, made))

    async def _run_task(self, key: str, messages: list[Message]) -> str:
        call = functools.partial(self.run_task, key, messages)
        return await (self.history.once(messages, call) if self.history and key == SUMMARY_TASK else call())

    def _budget(self, step: Compress, job: Job) -> int | None:
        """Tokens for the messages, or None where the parts that must stay leave no room."""
        fixed = job.count(protected(self.chat.messages))
        room = step.window - int(self.chat.tools_size * step.scale) - fixed
        if room < MIN_ROOM:
            return None
        output = min(self.chat.asked_output or MIN_OUTPUT, room // 4)
        return fixed + int(FILL * (room - output))

    def _use_if_shorter(self, compaction: Compaction) -> bool:
        short = compaction.applied_to(self.chat.messages)
        if is_shorter := self.chat.size_with(short) < self.size:
            self._use(compaction, short)
        return is_shorter

    def _use(self, compaction: Compaction, short: list[Message]) -> None:
        self.compaction, self.engine, self.chat.short = compaction, compaction.made.engine, short
