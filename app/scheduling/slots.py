"""How many requests a model runs at once, where its engine does not tell.

The engine's default is assumed, and one request more is let through. When that one gives output beside the others, the
figure rises. While it keeps rising, more are let through each time, so that a large box is soon full.

An answer that comes all at once cannot show whether it ran beside others, so its time is used instead. One more is let
through while such answers are as quick as they were with no crowd. A slower one has waited in the box, so one fewer is.
"""

import math

STILL_RISING = 2.0  # seconds
AS_QUICK = 1.4  # times the usual. On a box with one slot, a third request takes 1.5 times as long as a second
SMOOTHING = 0.2


class AssumedSlots:
    def __init__(self, default: int) -> None:
        self.figure = default
        self._beyond = 1
        self._rose_at = -math.inf
        self._usual_seconds = 0.0  # of an answer that came at once, with no crowd

    @property
    def most(self) -> int:
        """Time alone never lowers it, so a request that was told of room is admitted."""
        return self.figure + self._beyond

    def saw(self, together: int, sent_at: float, now: float) -> None:
        """A rise is dated by when its request was sent, so that a long prefill does not slow the learning."""
        if together <= self.figure:
            return
        is_rising = sent_at - self._rose_at < STILL_RISING
        self._beyond = min(self._beyond + together - self.figure, together) if is_rising else 1
        self.figure = together
        self._rose_at = now

    def answered_gradually(self, now: float) -> None:
        if now - self._rose_at >= STILL_RISING:
            self._beyond = 1

    def answered_at_once(self, seconds: float, ahead: int, *, others_wait: bool) -> None:
        """`ahead` requests were at the box when it was sent."""
        if ahead <= self.figure:
            usual = self._usual_seconds or seconds
            self._usual_seconds = usual + SMOOTHING * (seconds - usual)
        if seconds > AS_QUICK * self._usual_seconds:
            self._beyond = max(1, self._beyond - 1)
        elif others_wait:
            self._beyond += 1
