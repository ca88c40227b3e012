"""The sizes that one model has been loaded with, on an engine that takes a window in each request.

failwise asks for whatever size the model is loaded with, since any other would reload it. So a larger one lasts while
the model stays loaded, and no longer.
"""

import contextlib
import math
from collections.abc import Callable, Iterator

from engines.inference.contract import ModelInfo

TOO_LARGE_FOR = 1800  # seconds, after which memory may have come free
ALL_ON_GPU = 0.99


class WindowSizes:
    def __init__(self, clock: Callable[[], float]) -> None:
        self.usual: int | None = None  # the latest that failwise did not ask for
        self._clock = clock
        self._grown: set[int] = set()
        self._loading: list[int] = []
        self._gpu_share = 0.0  # with the usual size
        self._too_large = 0
        self._too_large_until = -math.inf

    def observe(self, info: ModelInfo) -> None:
        if info.loaded_window and not self.is_grown(info):
            self.usual = info.loaded_window
            self._gpu_share = info.gpu_share

    def is_grown(self, info: ModelInfo) -> bool:
        """Then a client that bypasses failwise may reload it at any time."""
        return info.loaded_window in self._grown

    def present(self, info: ModelInfo) -> int | None:
        """The size that a request gets if it needs no more."""
        return max(self._loading, default=info.loaded_window or self.usual)

    def largest(self, limit: int | None) -> int | None:
        if self._clock() >= self._too_large_until:
            return limit
        below = max(1 << ((self._too_large - 1).bit_length() - 1), self.usual or 0)
        return min(below, limit or below)

    @contextlib.contextmanager
    def growing(self, window: int) -> Iterator[None]:
        """Other requests get this size meanwhile, or they would load the old one again."""
        self._grown.add(window)
        self._loading.append(window)
        try:
            yield
        finally:
            self._loading.remove(window)

    def has_left_the_gpu(self, info: ModelInfo) -> bool:
        """A model that was already split may move a little."""
        least = ALL_ON_GPU if self._gpu_share >= ALL_ON_GPU else self._gpu_share / 2
        return self.is_grown(info) and info.gpu_share < least

    def rule_out(self, window: int) -> None:
        self._too_large = min(window, self._too_large) if self._clock() < self._too_large_until else window
        self._too_large_until = self._clock() + TOO_LARGE_FOR
