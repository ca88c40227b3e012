"""What one backend's answers have shown of its speed, its cache, and which models it holds."""

from collections import OrderedDict
from collections.abc import Callable
from dataclasses import dataclass, field

from msgspec.structs import replace

from app.core.speeds import Speeds, Timing, learned
from app.fleet.cache_misses import CacheMisses
from app.fleet.sizes import remember

SPEEDS_LAST = 1800  # seconds with no answer, after which a target is tried again as if it were new
OPENINGS_KEPT = 8  # for a model. Engines keep few prefixes
RECENT = 0.95  # the weight that earlier prompts keep in the share served from the cache, and in the time queued
UNKNOWN = Speeds()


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

    def is_loaded(self, model: str, surveyed: bool | None) -> bool:
        """A survey is seconds old, so what we have asked for since then counts too. Where it does not say, it is."""
        if model == self._latest and (self._has_swapped or surveyed is not False):
            return True
        return surveyed is None or (surveyed and (self._holds_several or not self._has_swapped))

    def asking_for(self, model: str, surveyed: bool | None) -> None:
        self._has_swapped |= not self.is_loaded(model, surveyed)
        self._latest = model

    def surveyed(self, loaded: int, is_busy: bool) -> None:
        """While a request runs, its model may be still loading."""
        self._holds_several |= loaded > 1
        self._has_swapped &= is_busy

    def _record(self, model: str) -> Record:
        if model not in self.records:
            remember(self.records, model, Record())
        return self.records[model]
