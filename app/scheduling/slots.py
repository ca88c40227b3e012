"""How many requests a model runs at once, where its engine does not tell.

The engine's default is assumed, and one request more is let through. When that one gives output beside the others, the
figure rises. While it keeps rising, more are let through each time, so that a large box is soon full.
"""

import math

STILL_RISING = 2.0  # seconds


class AssumedSlots:
    def __init__(self, default: int) -> None:
        self.figure = default
        self._beyond = 1
        self._rose_at = -math.inf

    def most(self, now: float) -> int:
        return self.figure + (self._beyond if now - self._rose_at < STILL_RISING else 1)

    def saw(self, together: int, now: float) -> None:
        if together <= self.figure:
            return
        is_rising = now - self._rose_at < STILL_RISING
        self._beyond = min(self._beyond + together - self.figure, together) if is_rising else 1
        self.figure = together
        self._rose_at = now
