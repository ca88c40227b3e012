"""What a backend's errors and usage have taught about its models' windows and tokenizers."""

from collections.abc import Callable
from typing import NamedTuple, TypeVar

STATED_WINDOW_TTL = 600
MIN_SAMPLE = 200  # estimated tokens; below this the template's own markers swamp the ratio
MIN_SCALE, MAX_SCALE = 0.2, 6.0
LEAST_CAUTIOUS_SCALE = 0.6  # English prose
MAX_MODELS = 256

T = TypeVar("T")


class Stated(NamedTuple):
    window: int
    instead_of: int | None  # what discovery said at the time
    until: float


class Sizes:
    def __init__(self, clock: Callable[[], float]) -> None:
        self._clock = clock
        self._stated: dict[str, Stated] = {}
        self._last_reported: dict[str, int] = {}
        self._scales: dict[str, float] = {}

    def window(self, model: str, reported: int | None) -> int | None:
        """An unloaded model reports no window, so the last one stands."""
        if reported:
            remember(self._last_reported, model, reported)
        return self.stated_window(model, reported) or self._last_reported.get(model)

    def stated_window(self, model: str, reported: int | None) -> int | None:
        """The window that an error stated. It stands until it expires or discovery says something new."""
        stated = self._stated.get(model)
        return stated.window if stated and stated.instead_of == reported and self._clock() < stated.until else None

    def learn_window(self, model: str, window: int, reported: int | None) -> None:
        remember(self._stated, model, Stated(window, reported, self._clock() + STATED_WINDOW_TTL))

    def scale(self, model: str) -> float:
        """Real tokens for each estimated one."""
        return self._scales.get(model, 1.0)

    def cautious_scale(self, model: str) -> float:
        """For judging whether a prompt fits. One client's dense text must not get another's shortened."""
        return min(1.0, max(LEAST_CAUTIOUS_SCALE, self.scale(model)))

    def learn_scale(self, model: str, estimated: float, counted: int) -> None:
        if seen := ratio(estimated, counted):
            remember(self._scales, model, (self._scales.get(model, seen) + seen) / 2)


def ratio(estimated: float, counted: int) -> float | None:
    """None where the sample is too small, or the count beyond belief."""
    return counted / estimated if estimated >= MIN_SAMPLE and MIN_SCALE <= counted / estimated <= MAX_SCALE else None


def remember(table: dict[str, T], model: str, value: T) -> None:
    """In a table that stays bounded while models come and go."""
    table[model] = value
    if len(table) > MAX_MODELS:
        del table[next(iter(table))]
