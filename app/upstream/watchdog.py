"""The timeouts of one attempt, on one timer that is moved only when it fires."""

import asyncio
import math
from types import TracebackType

from app.config import TimeoutsConfig
from app.fleet.backend import Activity
from classifier import Fault
from engines.inference import Broken

AFTER_FINISH = 3  # seconds for the usage to follow the finish reason


class ClientGone(Exception):
    """The client hung up, or was cut off for not reading."""


class Watchdog:
    def __init__(self, timeouts: TimeoutsConfig, pulse: Activity) -> None:
        self.expects_bytes = True  # false where an engine may be quietly writing a tool call
        self.has_output = False
        self._timeouts, self._pulse = timeouts, pulse
        self._loop = asyncio.get_running_loop()
        self._scope = asyncio.timeout(None)
        self._last_byte = self._last_output = 0.0
        self._is_watching = False
        self._is_sending = False
        self._finished_at = math.inf
        self._alarm: Exception | None = None

    async def __aenter__(self) -> "Watchdog":
        if self._alarm:
            raise self._alarm
        await self._scope.__aenter__()
        self._last_byte = self._last_output = self._loop.time()  # time in the queue does not count
        self._is_watching = True
        self._check()
        return self

    async def __aexit__(
        self, kind: type[BaseException] | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        self._is_watching = False
        self._timer.cancel()
        try:
            await self._scope.__aexit__(kind, error, trace)
        except TimeoutError as timeout:
            raise self._alarm or timeout from None

    def heard(self) -> None:
        self._pulse.beat = True
        self._last_byte = self._loop.time()

    def progressed(self) -> None:
        self.has_output = True
        self._last_byte = self._last_output = self._loop.time()

    def sending(self) -> None:
        """A slow client holds us up, which is no silence of the backend's."""
        self._is_sending = True

    def sent(self) -> None:
        self._is_sending = False
        self.progressed()

    def finishing(self) -> None:
        if self._finished_at == math.inf:
            self._finished_at = self._loop.time()
            self._timer.cancel()
            self._check()

    def trip(self, alarm: Exception) -> None:
        if self._alarm is None:
            self._alarm = alarm
            if self._is_watching:
                self._scope.reschedule(self._loop.time())

    def _check(self) -> None:
        now, limits = self._loop.time(), self._timeouts
        due, fault = self._next_due()
        self._timer = self._loop.call_later(max(0.01, min(due - now, limits.silence, limits.output)), self._check)
        if now >= due:
            setting = "output" if fault is Fault.NO_OUTPUT else "silence"
            self.trip(Broken.by(fault, f"nothing came within timeouts.{setting}"))

    def _next_due(self) -> tuple[float, Fault]:
        if self._is_sending:
            return math.inf, Fault.SILENCE
        silence = self._last_byte + self._timeouts.silence if self.has_output and self.expects_bytes else math.inf
        silence = min(silence, self._finished_at + AFTER_FINISH)
        return min((self._last_output + self._timeouts.output, Fault.NO_OUTPUT), (silence, Fault.SILENCE))
