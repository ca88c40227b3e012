"""Bounds on waiting for a backend.

Two rules set these apart from `asyncio.timeout`:

- Only a wait inside `with` is ever cancelled. An interruption that comes at another moment, such as during a write to
  the client, is kept for the next wait.
- Time in which this process did not run is not counted. A stall of ours is no silence of a box.
"""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager
from types import TracebackType

from classifier import Failure
from engines.inference import Broken

LONGEST_TICK = 1.0  # seconds. A stall shows as a tick that comes late, so up to one tick of it goes unseen
SHORTEST_TICK = 0.01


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
            raise Broken(self._failure)
        self._waiting = task = asyncio.current_task()
        self._cancellations = task.cancelling() if task else 0

    def __exit__(self, kind: type[BaseException] | None, error: object, trace: TracebackType | None) -> None:
        task, self._waiting = self._waiting, None
        if self._failure and task and task.uncancel() <= self._cancellations and kind is asyncio.CancelledError:
            raise Broken(self._failure) from None


class Timeout(Interruptible):
    """Interrupts with `failure`, so many seconds after `start`. Whoever starts it stops it."""

    def __init__(self, seconds: float, failure: Failure) -> None:
        super().__init__()
        self._seconds, self._on_expiry = seconds, failure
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
