"""What a backend's answers and errors have shown of each of its models."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import msgspec
from cachetools import LRUCache
from msgspec.structs import replace

from app.fleet.window_sizes import WindowSizes
from app.scheduling.speeds import UNKNOWN_SPEEDS, Speeds, Timing, learned
from app.store.contract import Store, decoded

MAX_TARGETS = 4096  # for one backend, more than it may list
STATED_WINDOW_LASTS = 600  # seconds
SPEEDS_LAST = 1800  # seconds with no answer, after which a target is tried again as if it were new
SPEEDS_KEPT_FOR = 30 * 24 * 3600  # in the store
MIN_SAMPLE = 200  # estimated tokens; below this the template's own markers swamp the ratio
MIN_RATIO = 0.2
MAX_RATIO = 6.0
LEAST_CAUTIOUS_RATIO = 0.6  # English prose
OPENINGS_KEPT = 8  # engines keep few prefixes
RECENT = 0.95  # the weight that earlier prompts keep in the share served from the cache, and in the time queued


class StatedWindow(NamedTuple):
    """A window that an error stated. It stands until it expires, or discovery says something new."""

    window: int
    instead_of: int | None  # what discovery said at the time
    until: float


class SavedSpeeds(msgspec.Struct, frozen=True):
    """It is stored."""

    speeds: Speeds
    measured_at: float  # seconds since 1970


@dataclass(slots=True, kw_only=True)
class TargetStats:
    clock: Callable[[], float]
    sizes: WindowSizes
    last_window: int | None = None  # an unloaded model reports none, so this stands
    stated: StatedWindow | None = None
    measured_ratio: float | None = None
    most_output: int | None = None  # tokens of one answer, as a refusal told it
    failing: int = 0  # requests in a row
    speeds: Speeds = UNKNOWN_SPEEDS
    measured_at: float = 0
    prompt_tokens: float = 0
    cached_tokens: float = 0
    attempts: float = 0
    queued_seconds: float = 0
    openings: tuple[int, ...] = ()  # hashes of the instructions and tools that it has lately read, the latest first

    def stated_window(self, reported: int | None) -> int | None:
        stated = self.stated
        return stated.window if stated and stated.instead_of == reported and self.clock() < stated.until else None

    def learn_window(self, window: int, reported: int | None) -> None:
        self.stated = StatedWindow(window, reported, self.clock() + STATED_WINDOW_LASTS)

    @property
    def token_ratio(self) -> float:
        """Real tokens for each estimated one."""
        return self.measured_ratio or 1.0

    @property
    def cautious_ratio(self) -> float:
        """For judging whether a prompt fits. One client's dense text must not get another's shortened."""
        return min(1.0, max(LEAST_CAUTIOUS_RATIO, self.token_ratio))

    def learn_ratio(self, estimated: float, counted: int) -> None:
        if ratio := believable_ratio(estimated, counted):
            self.measured_ratio = ((self.measured_ratio or ratio) + ratio) / 2

    @property
    def speeds_are_stale(self) -> bool:
        return self.speeds != UNKNOWN_SPEEDS and self.clock() - self.measured_at > SPEEDS_LAST

    def note_timing(self, assumed: Speeds, timing: Timing, opening: int) -> None:
        self.speeds = learned(self.speeds.unmeasured() if self.speeds_are_stale else self.speeds, assumed, timing)
        self.measured_at = self.clock()
        self.openings = tuple(dict.fromkeys((opening, *self.openings)))[:OPENINGS_KEPT]

    def note_load(self, seconds: float) -> None:
        self.speeds = replace(self.speeds, load=max(seconds, 0.001))

    @property
    def cache_share(self) -> float | None:
        return self.cached_tokens / self.prompt_tokens if self.prompt_tokens else None

    def note_cache(self, prompt: int, cached: int) -> None:
        self.prompt_tokens = RECENT * self.prompt_tokens + prompt
        self.cached_tokens = RECENT * self.cached_tokens + min(cached, prompt)

    @property
    def queued(self) -> float | None:
        """The mean seconds that an attempt waited in failwise."""
        return self.queued_seconds / self.attempts if self.attempts else None

    def note_queued(self, seconds: float) -> None:
        self.attempts = RECENT * self.attempts + 1
        self.queued_seconds = RECENT * self.queued_seconds + seconds


def believable_ratio(estimated: float, counted: int) -> float | None:
    """None where the sample is too small, or the count beyond belief."""
    return counted / estimated if estimated >= MIN_SAMPLE and MIN_RATIO <= counted / estimated <= MAX_RATIO else None


class StatsByModel(LRUCache[str, TargetStats]):
    """One backend's. The speeds are kept in the store too, so that they outlive a restart."""

    def __init__(self, url: str, clock: Callable[[], float]) -> None:
        super().__init__(MAX_TARGETS)
        self._key = f"speeds:{url}"
        self._clock = clock
        self._saved: dict[str, tuple[Speeds, float]] = {}

    def __missing__(self, model: str) -> TargetStats:
        self[model] = stats = TargetStats(clock=self._clock, sizes=WindowSizes(self._clock))
        return stats

    async def restore(self, store: Store) -> None:
        [value] = await store.get([self._key])
        for model, saved in (decoded(value, dict[str, SavedSpeeds]) or {}).items():
            if (stats := self[model]).speeds == UNKNOWN_SPEEDS:
                stats.speeds = saved.speeds
                stats.measured_at = self._clock() - max(0, time.time() - saved.measured_at)
        self._saved = self._measured()

    def save_if_changed(self, store: Store) -> None:
        if (measured := self._measured()) != self._saved:
            self._saved = measured
            offset = time.time() - self._clock()
            value = {model: SavedSpeeds(speeds, at + offset) for model, (speeds, at) in measured.items()}
            store.put(self._key, msgspec.json.encode(value), SPEEDS_KEPT_FOR)

    def _measured(self) -> dict[str, tuple[Speeds, float]]:
        known = ((model, each) for model, each in list(self.items()) if each.speeds != UNKNOWN_SPEEDS)
        return {model: (each.speeds, each.measured_at) for model, each in known if model.isprintable()}


class Residency:
    """Which models a backend holds. Its inventory is seconds old, so what we have asked for since then counts too."""

    def __init__(self) -> None:
        self._latest: str | None = None  # the model that was last asked for
        self._has_swapped = False  # since the last inventory
        self._holds_several = False

    def is_loaded(self, model: str, listed_as_loaded: bool | None) -> bool:
        """Where the backend does not say, it is."""
        if model == self._latest and (self._has_swapped or listed_as_loaded is not False):
            return True
        return listed_as_loaded is None or (listed_as_loaded and (self._holds_several or not self._has_swapped))

    def asking_for(self, model: str, listed_as_loaded: bool | None) -> None:
        self._has_swapped |= not self.is_loaded(model, listed_as_loaded)
        self._latest = model

    def inventoried(self, loaded: int, is_busy: bool) -> None:
        """While a request runs, its model may be still loading."""
        self._holds_several |= loaded > 1
        self._has_swapped &= is_busy
