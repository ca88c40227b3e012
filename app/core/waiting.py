"""Waiting: for a backend within a time limit, or for a signal that something has changed.

Two rules set the time limits apart from `asyncio.timeout`:

- Only a wait inside `with` is ever cancelled. An interruption that comes at another moment, such as during a write to
  the client, is kept for the next wait.
- Time in which this process did not run is not counted. A stall of ours is no silence of a box.
"""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Collection, Iterator
from contextlib import contextmanager
from itertools import islice
from types import TracebackType
from typing import TypeVar

from app.core.logs import log
from classifier import Failure, UpstreamError

LONGEST_TICK = 1.0  # seconds. A stall shows as a tick that comes late, so up to one tick of it goes unseen
SHORTEST_TICK = 0.01
LARGE_PROMPT = 8000  # estimated tokens
T = TypeVar("T")
RESTART_AFTER = 1.0  # seconds, so that a task which always crashes does not fill the log


class Interruptible:
    """Put `with` around each wait. After `interrupt`, the present wait or the next one raises Broken."""

    def __init__(self) -> None:
        # A failure is kept and not an exception, whose traceback would hold the request's body in a cycle.
        self._failure: Failure | None = None
        self._waiting: asyncio.Task[object] | None = None
        self._cancellations = 0

    @property
    def is_waiting(self) -> bool:
        return self._waiting is not None

    def interrupt(self, failure: Failure) -> None:
        if self._failure is None:
            self._failure = failure
            if self._waiting:
                self._waiting.cancel()

    def __enter__(self) -> None:
        if self._failure:
            raise UpstreamError(self._failure)
        self._waiting = task = asyncio.current_task()
        self._cancellations = task.cancelling() if task else 0

    def __exit__(self, kind: type[BaseException] | None, error: object, trace: TracebackType | None) -> None:
        task = self._waiting
        self._waiting = None
        if self._failure and task and task.uncancel() <= self._cancellations and kind is asyncio.CancelledError:
            raise UpstreamError(self._failure) from None


class Timeout(Interruptible):
    """Interrupts with `failure`, so many seconds after `start`. Whoever starts it stops it."""

    def __init__(self, seconds: float, failure: Failure) -> None:
        super().__init__()
        self._seconds = seconds
        self._on_expiry = failure
        self._loop = asyncio.get_running_loop()
        self._timer: asyncio.TimerHandle | None = None
        self._tick = min(LONGEST_TICK, seconds / 4)
        self._stalled = self._since = 0.0

    @property
    def is_running(self) -> bool:
        """From `start` to `stop`, even once it has expired."""
        return self._timer is not None

    def start(self, extra: float = 0) -> None:
        self.stop()
        self._since = self._now() + extra
        self._check_in(self._tick)

    def stop(self) -> None:
        if self._timer:
            self._timer.cancel()
            self._timer = None

    def _now(self) -> float:
        return self._loop.time() - self._stalled

    def _next_expiry(self) -> tuple[float, Failure]:
        return self._since + self._seconds, self._on_expiry

    def _check_in(self, seconds: float) -> None:
        seconds = max(SHORTEST_TICK, seconds)
        self._timer = self._loop.call_later(seconds, self._check, self._loop.time() + seconds)

    def _check(self, planned: float) -> None:
        self._stalled += max(0, self._loop.time() - planned)
        due, failure = self._next_expiry()
        left = due - self._now()
        if left > 0:
            self._check_in(min(left, self._tick))
        elif self._waiting:
            self.interrupt(failure)
        else:  # we are busy with the client, so the box is not being waited for
            self._check_in(self._tick)


@contextmanager
def time_limit(seconds: float, failure: Failure) -> Iterator[None]:
    """For one wait."""
    timeout = Timeout(seconds, failure)
    timeout.start()
    try:
        with timeout:
            yield
    finally:
        timeout.stop()


class Signal:
    def __init__(self) -> None:
        self.listeners: dict[asyncio.Future[bool], None] = {}  # in order, so that the oldest wakes first

    def notify(self, most: int | None = None) -> None:
        for listener in list(islice(self.listeners, most)):
            del self.listeners[listener]
            _wake(listener, True)


async def wait_for_any(signals: Collection[Signal], seconds: float | None = None) -> bool:
    """True at the first notice, or False after so many seconds."""
    loop = asyncio.get_running_loop()
    woken: asyncio.Future[bool] = loop.create_future()
    timer = None if seconds is None else loop.call_later(seconds, _wake, woken, False)
    for signal in signals:
        signal.listeners[woken] = None
    try:
        return await woken
    finally:
        if timer:
            timer.cancel()
        for signal in signals:
            signal.listeners.pop(woken, None)


def _wake(listener: asyncio.Future[bool], is_notice: bool) -> None:
    if not listener.done():
        listener.set_result(is_notice)


async def supervised(name: str, work: Callable[[], Awaitable[None]]) -> None:
    """Runs background work until it returns or is cancelled. If it raises, that is logged, and it is started again."""
    while True:
        try:
            return await work()
        except Exception:
            log("a background task crashed, and is started again", logging.ERROR, trace=True, task=name)
        await asyncio.sleep(RESTART_AFTER)


async def off_loop(estimated_tokens: float, work: Callable[..., T], *arguments: object) -> T:
    """Work that grows with a prompt goes to a thread where the prompt is large, so that other streams do not stall."""
    return await asyncio.to_thread(work, *arguments) if estimated_tokens > LARGE_PROMPT else work(*arguments)
