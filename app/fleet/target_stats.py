"""What a backend's answers and errors have shown of each of its models."""

from collections import OrderedDict
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple, TypeVar

from msgspec.structs import replace

from app.fleet.cache_misses import CacheMisses
from app.scheduling.speeds import Speeds, Timing, learned

STATED_WINDOW_TTL = 600
MIN_SAMPLE = 200  # estimated tokens; below this the template's own markers swamp the ratio
MIN_SCALE, MAX_SCALE = 0.2, 6.0
LEAST_CAUTIOUS_SCALE = 0.6  # English prose
MAX_MODELS = 256
T = TypeVar("T")
SPEEDS_LAST = 1800  # seconds with no answer, after which a target is tried again as if it were new
OPENINGS_KEPT = 8  # for a model. Engines keep few prefixes
RECENT = 0.95  # the weight that earlier prompts keep in the share served from the cache, and in the time queued
UNKNOWN = Speeds()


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

    def token_ratio(self, model: str) -> float:
        """Real tokens for each estimated one."""
        return self._scales.get(model, 1.0)

    def cautious_ratio(self, model: str) -> float:
        """For judging whether a prompt fits. One client's dense text must not get another's shortened."""
        return min(1.0, max(LEAST_CAUTIOUS_SCALE, self.token_ratio(model)))

    def learn_ratio(self, model: str, estimated: float, counted: int) -> None:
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


@dataclass(slots=True)
class Record:
    speeds: Speeds = UNKNOWN
    measured_at: float = 0
    prompt_tokens: float = 0
    cached_tokens: float = 0
    attempts: float = 0
    queued_seconds: float = 0
    openings: OrderedDict[int, None] = field(default_factory=OrderedDict)

    @property
    def cache_share(self) -> float | None:
        return self.cached_tokens / self.prompt_tokens if self.prompt_tokens else None

    @property
    def queued(self) -> float | None:
        """The mean seconds that an attempt waited in failwise."""
        return self.queued_seconds / self.attempts if self.attempts else None


class Performance:
    def __init__(self, clock: Callable[[], float]) -> None:
        self.records: dict[str, Record] = {}
        self.misses = CacheMisses(clock)
        self._clock = clock
        self._latest: str | None = None  # the model that was last asked for
        self._has_swapped = False  # since the last survey
        self._holds_several = False

    def speeds(self, model: str) -> Speeds:
        return self.records[model].speeds if model in self.records else UNKNOWN

    def is_stale(self, model: str) -> bool:
        return model in self.records and self._clock() - self.records[model].measured_at > SPEEDS_LAST

    def has_opening(self, model: str, opening: int) -> bool:
        return model in self.records and opening in self.records[model].openings

    def answered(self, model: str, assumed: Speeds, timing: Timing, opening: int) -> None:
        before = self.speeds(model).unmeasured() if self.is_stale(model) else self.speeds(model)
        speeds, record = learned(before, assumed, timing), self._record(model)
        record.speeds, record.measured_at = speeds, self._clock()
        record.openings[opening] = None
        record.openings.move_to_end(opening)
        if len(record.openings) > OPENINGS_KEPT:
            record.openings.popitem(last=False)

    def measured(self) -> dict[str, tuple[Speeds, float]]:
        """Each model's speeds, and when they were measured."""
        return {
            model: (each.speeds, each.measured_at) for model, each in self.records.items() if each.speeds != UNKNOWN
        }

    def restore(self, model: str, speeds: Speeds, age: float) -> None:
        if (record := self._record(model)).speeds == UNKNOWN:
            record.speeds, record.measured_at = speeds, self._clock() - age

    def note_cache(self, model: str, prompt: int, cached: int) -> None:
        record = self._record(model)
        record.prompt_tokens = RECENT * record.prompt_tokens + prompt
        record.cached_tokens = RECENT * record.cached_tokens + min(cached, prompt)

    def note_queued(self, model: str, seconds: float) -> None:
        record = self._record(model)
        record.attempts = RECENT * record.attempts + 1
        record.queued_seconds = RECENT * record.queued_seconds + seconds

    def note_load(self, model: str, seconds: float) -> None:
        record = self._record(model)
        record.speeds = replace(record.speeds, load=max(seconds, 0.001))

    def is_loaded(self, model: str, inventoried: bool | None) -> bool:
        """A survey is seconds old, so what we have asked for since then counts too. Where it does not say, it is."""
        if model == self._latest and (self._has_swapped or inventoried is not False):
            return True
        return inventoried is None or (inventoried and (self._holds_several or not self._has_swapped))

    def asking_for(self, model: str, inventoried: bool | None) -> None:
        self._has_swapped |= not self.is_loaded(model, inventoried)
        self._latest = model

    def inventoried(self, loaded: int, is_busy: bool) -> None:
        """While a request runs, its model may be still loading."""
        self._holds_several |= loaded > 1
        self._has_swapped &= is_busy

    def _record(self, model: str) -> Record:
        if model not in self.records:
            remember(self.records, model, Record())
        return self.records[model]
