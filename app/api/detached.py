"""The work for one request, which may outlive a client that times out, so that its retry can take it over.

    ATTENDED -> DETACHED   a client that waited long, and got no output, hangs up
    DETACHED -> ATTENDED   its retry arrives
    either   -> ENDED      the work is over, its client has left for good, the grace is over, or its key has moved on

Detached work is filed under its key, so no other key can join it or end it. Its output waits for the next client.
"""

import asyncio
import contextlib
from collections.abc import Callable
from enum import Enum, auto
from typing import NamedTuple

from app.api.exchange import Exchange
from app.api.writer import Writer
from app.core.context import Caller, RequestContext
from app.recovery.runner import Runner
from engines.chat.answer import Answer


class State(Enum):
    ATTENDED = auto()
    DETACHED = auto()
    ENDED = auto()


class DetachPolicy(NamedTuple):
    least_wait: float = 20  # seconds. Whoever hangs up sooner has changed their mind
    grace: float = 15  # seconds


class Work:
    """Runs in a task of its own, and records its request's end."""

    def __init__(self, runner: Runner, writer: Writer, on_answer: Callable[[Answer], None] | None) -> None:
        self.runner = runner
        self.state = State.ATTENDED
        self.writer = writer  # of its latest client
        self._on_answer = on_answer
        self._attended = asyncio.Event()
        self._attended.set()
        self.task = asyncio.create_task(self._run())
        self.task.add_done_callback(self._record_end)  # a task that is cancelled before it starts runs none of its code

    def attach(self, writer: Writer) -> None:
        self.state = State.ATTENDED
        self.writer = writer
        self._attended.set()

    def detach(self) -> None:
        self.state = State.DETACHED
        self._attended.clear()

    def end(self) -> asyncio.Future[None]:
        """The future is done once its box is free."""
        self.state = State.ENDED
        self.task.cancel()
        return self.task

    async def _run(self) -> None:
        runner = self.runner
        try:
            async with contextlib.aclosing(runner.outputs()) as outputs:
                async for deltas in outputs:
                    if self.state is not State.ATTENDED:
                        await self._attended.wait()
                    await self.writer.output(deltas)
            await self._attended.wait()
            assert runner.answer
            await self.writer.finish(runner.answer)
        except (Exception, asyncio.CancelledError) as error:
            told = None if self.state is State.ENDED else self.writer.exchange.failed(error)
            if told and self.state is State.ATTENDED:
                await self.writer.fail(told)
        else:
            runner.record.answered()
            if self._on_answer and isinstance(runner.answer, Answer):
                self._on_answer(runner.answer)
        finally:
            self._record_end()  # with the last write, as the client may ask about it at once

    def _record_end(self, _: object = None) -> None:
        self.state = State.ENDED
        self.writer.exchange.service.observer.request_ended(self.runner.record)


class DetachedRequests:
    def __init__(self, policy: DetachPolicy) -> None:
        self._policy = policy
        self._timers: dict[Work, asyncio.TimerHandle] = {}

    def __len__(self) -> int:
        return len(self._timers)

    def keep(self, work: Work, waited: float) -> bool:
        """False if its client had output, or did not wait long enough to have timed out."""
        if work.state is State.ENDED or work.writer.has_output or waited < self._policy.least_wait:
            return False
        work.detach()
        self._timers[work] = asyncio.get_running_loop().call_later(self._policy.grace, work.end)
        work.task.add_done_callback(lambda _: self._forget(work))  # a retry gets a new try, not an old error
        return True

    def take(self, exchange: Exchange, context: RequestContext) -> Work | None:
        """The work of which this request is a retry."""
        for work in self._of(context.caller):
            first = work.runner.context
            is_same = (first.route.name, first.request) == (context.route.name, context.request)
            if is_same and work.writer.exchange.asks_the_same_way(exchange):
                self._forget(work)
                return work
        return None

    async def cancel_superseded(self, context: RequestContext, *, needs_a_place: bool) -> None:
        """Ends its key's work that would be in a new request's way: on its backends, or under the key's own limit."""
        backends = {target.backend for target in context.route.targets}
        running = (work for work in self._of(context.caller) if not work.runner.answer)
        await _end_all([work for work in running if needs_a_place or backends & _backends_of(work.runner)])

    async def aclose(self) -> None:
        await _end_all(list(self._timers))

    def _of(self, caller: Caller) -> list[Work]:
        return [
            work for work in self._timers if work.state is State.DETACHED and work.runner.context.caller.id == caller.id
        ]

    def _forget(self, work: Work) -> None:
        if timer := self._timers.pop(work, None):
            timer.cancel()


def _backends_of(runner: Runner) -> set[str]:
    """Those that it runs on or waits for."""
    return {target.backend for target in ([runner.target] if runner.target else runner.context.route.targets)}


async def _end_all(works: list[Work]) -> None:
    if works:
        await asyncio.wait([work.end() for work in works])
