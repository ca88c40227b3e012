"""The timeouts of one attempt."""

import math

from app.config import TimeoutsConfig
from app.core.waiting import Timeout
from classifier import Failure, Fault

AFTER_FINISH = 3  # seconds for the usage to follow the finish reason
NO_OUTPUT = Failure(body="nothing came within timeouts.output", fault=Fault.NO_OUTPUT)
SILENCE = Failure(body="nothing came within timeouts.silence", fault=Fault.SILENCE)


class Watchdog(Timeout):
    def __init__(self, timeouts: TimeoutsConfig) -> None:
        super().__init__(timeouts.output, NO_OUTPUT)
        self.expects_bytes = True  # false where an engine may be quietly writing a tool call
        self.first_output: float | None = None  # seconds after the start
        self._began = self._now()
        self._silence = timeouts.silence
        self._tick = min(self._tick, timeouts.silence / 4)
        self._last_byte = 0.0
        self._prefilled = 0
        self._finished_at = math.inf

    @property
    def elapsed(self) -> float:
        """Less the time in which the client kept us from reading, which says nothing of the box."""
        return self._now() - self._began

    def wrote(self) -> None:
        """To the client, ever since the last byte came."""
        self._began += self._now() - self._last_byte

    def heard(self) -> None:
        self._last_byte = self._now()

    def progressed(self) -> None:
        if self.first_output is None:
            self.first_output = self.elapsed
        self._last_byte = self._since = self._now()

    def prefilled(self, tokens: int) -> None:
        """A prefill that advances gets the whole of timeouts.output again."""
        if tokens > self._prefilled:
            self._prefilled, self._since = tokens, self._now()

    def finishing(self) -> None:
        self._finished_at = min(self._finished_at, self._now())

    def _next_expiry(self) -> tuple[float, Failure]:
        silent_at = (
            self._last_byte + self._silence if self.first_output is not None and self.expects_bytes else math.inf
        )
        silent_at = min(silent_at, self._finished_at + AFTER_FINISH)
        no_output = super()._next_expiry()
        return (silent_at, SILENCE) if silent_at <= no_output[0] else no_output
