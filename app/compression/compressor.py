"""Shortens one request's history: the budget, the context engine's turn, and what is remembered of it."""

import asyncio
import functools
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, replace

import msgspec

from app.compression.remembered import RememberedHistory
from app.compression.summariser import Cache, CachedPrompt, cached_prompt
from app.core.waiting import off_loop
from app.rewrite.compaction import MIN_OUTPUT, Compaction, CompactionOrigin, CompressedHistory, TokenBudget
from app.rewrite.edits import Compact
from engines.chat.messages import Message
from engines.chat.request import Request
from engines.chat.size import value_tokens
from engines.context.contract import SUMMARY_TASK, Digest, Job
from engines.context.summarize import SummarizeEngine
from engines.context.units import protected

FILL = 0.65  # of the free room; the rest is for later turns
MIN_ROOM = 32  # tokens to answer in, below which compressing is pointless


@dataclass(frozen=True, slots=True, kw_only=True)
class Compressor:
    request: Request
    engine: str  # its name
    run_engine: Callable[[list[Message], Job], Awaitable[tuple[str, list[Message]]]]
    run_task: Callable[[str, list[Message]], Awaitable[str]]
    ask_cached: Callable[[CachedPrompt], Awaitable[str]] | None = None
    summariser_window: Callable[[], int | None] = lambda: None  # None for the model's own
    remembered: RememberedHistory | None = None
    recalls: bool = False  # it needs `remembered`

    async def reuse(self, window: Callable[[], int]) -> CompressedHistory | None:
        """What an earlier turn of this conversation was shortened to."""
        return await self._quoting(await self._earlier(window))

    async def compress(
        self, budget: TokenBudget, before: CompressedHistory | None, cache: Cache | None = None
    ) -> CompressedHistory | None:
        """None unless it is shorter than `before`, or than the whole where there is none."""
        if self.remembered is None:
            return await self._compact(budget, before, cache)
        if before and before.recalled:  # quotations go before anything more is folded
            before = await self._applied(before.compaction, proves_overflow=before.proves_overflow)
            needed = before.estimated_tokens * budget.token_ratio + max(budget.reserved, MIN_ROOM)
            if budget.window_is_guessed or needed < budget.window:  # a guess comes from the prompt that had them
                return before
        async with self.remembered.alone():
            history = await self._earlier(lambda: budget.window)  # another request may have just made one
            if not (history and self._is_shorter(history, before)):
                history = await self._compact(budget, before, cache)
                if history:
                    await self.remembered.remember(history.compaction)
        return history if budget.reserved else await self._quoting(history)

    async def _earlier(self, window: Callable[[], int]) -> CompressedHistory | None:
        if self.remembered and (found := await self.remembered.find(window)):
            return await self._applied(found, proves_overflow=self.remembered.proves_overflow(found))
        return None

    async def _quoting(self, history: CompressedHistory | None) -> CompressedHistory | None:
        return (
            await self.remembered.with_quotations(history) if history and self.recalls and self.remembered else history
        )

    async def confirm(self, history: CompressedHistory, token_ratio: float) -> None:
        """A reused compaction was needed after all, so the next turn need not try the whole history."""
        if self.remembered and not history.proves_overflow:
            made = msgspec.structs.replace(history.compaction.made, token_ratio=token_ratio)
            await self.remembered.remember(msgspec.structs.replace(history.compaction, made=made))

    async def _compact(
        self, budget: TokenBudget, before: CompressedHistory | None, cache: Cache | None
    ) -> CompressedHistory | None:
        whole = self.request.messages
        digests: list[Digest] = []
        job = Job(
            budget=0,
            token_ratio=budget.token_ratio,
            run_task=self._run_task,
            task_room=self.summariser_window() or budget.window,
            report=digests.append,
        )
        tokens = await asyncio.to_thread(self._tokens_for_messages, budget, job)
        if tokens is None:
            return None
        if cache and self.engine == SummarizeEngine.name:  # a plugin runs on another loop, and has only `run_task`
            sent = Compact(before).apply(self.request) if before else self.request
            job = replace(job, ask_after=functools.partial(self._ask_after, sent, cache))
        messages = before.compaction.unordered(whole) if before else whole
        engine, shortened = await self.run_engine(messages, replace(job, budget=tokens))
        made = CompactionOrigin(
            engine=engine,
            route=budget.route,
            window=budget.window,
            window_is_guessed=budget.window_is_guessed,
            token_ratio=budget.token_ratio,
            digest=digests[-1] if digests else before.compaction.made.digest if before else "",
        )
        history = await self._applied(
            await asyncio.to_thread(Compaction.of, whole, shortened, made), proves_overflow=True
        )
        return history if self._is_shorter(history, before) else None

    async def _ask_after(self, sent: Request, cache: Cache, last: Message, instruction: str) -> str:
        prompt = await asyncio.to_thread(cached_prompt, sent, last, instruction, cache)
        if not (prompt and self.ask_cached and self.remembered):
            return ""
        return await self.remembered.once(prompt.body["messages"], functools.partial(self.ask_cached, prompt))

    async def _run_task(self, key: str, messages: list[Message]) -> str:
        call = functools.partial(self.run_task, key, messages)
        return await (self.remembered.once(messages, call) if self.remembered and key == SUMMARY_TASK else call())

    def _tokens_for_messages(self, budget: TokenBudget, job: Job) -> int | None:
        """Tokens for the messages, or None where the parts that must stay leave no room."""
        fixed = job.count(protected(self.request.messages))
        free = (
            budget.window
            - budget.reserved
            - int(value_tokens(self.request.body.get("tools")) * budget.token_ratio)
            - fixed
        )
        if free < MIN_ROOM:
            return None
        output = min(self.request.asked_output or MIN_OUTPUT, free // 4)
        return fixed + int(FILL * (free - output))

    async def _applied(self, compaction: Compaction, *, proves_overflow: bool) -> CompressedHistory:
        apply = functools.partial(CompressedHistory.of, self.request, compaction, proves_overflow=proves_overflow)
        return await off_loop(self.request.estimated_tokens, apply)

    def _is_shorter(self, history: CompressedHistory, before: CompressedHistory | None) -> bool:
        return history.estimated_tokens < (before or self.request).estimated_tokens
