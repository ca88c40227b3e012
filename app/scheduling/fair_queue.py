"""The order in which waiting requests are admitted to one backend. No I/O.

1. Half an answer goes before everything.
2. Keys take turns by the seconds of work that they have had, over their weight. One that was idle starts level with
   the key being served, so idling earns no credit and a newcomer goes next. This is start-time fair queuing.
3. A key's own requests go in order of arrival.
4. Requests for a loaded model may pass one that needs a load, but only for a while.

Only the head of each lane is looked at, so the cost grows with the keys and models, and not with the requests.
"""

import bisect
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Generic, TypeVar

MOST_KEYS = 1024  # whose work is remembered
T = TypeVar("T")
Lane = tuple[bool, str, str]
MAX_WAITING = 256


@dataclass(frozen=True, slots=True, kw_only=True)
class Claim:
    """What a request asks of a backend."""

    model: str
    tokens: int  # its prompt, and some room for its answer
    arrived: float  # the request, so that a retry keeps its place
    seconds: float = 0  # of work, as estimated
    key: str = ""
    conversation: str = ""
    is_half_answered: bool = False
    weight: float = 1  # of its key


class FairQueue(Generic[T]):
    def __init__(self, claim_of: Callable[[T], Claim]) -> None:
        self.counts: Counter[str] = Counter()  # by key
        self._claim_of = claim_of
        self._lanes: dict[Lane, list[T]] = {}
        self._size = 0
        self._had: dict[str, float] = {}  # seconds, by key
        self._level = 0.0
        self._passed_over_since: dict[T, float] = {}

    def __len__(self) -> int:
        return self._size

    def __iter__(self) -> Iterator[T]:
        return (item for lane in self._lanes.values() for item in lane)

    def add(self, item: T) -> None:
        claim = self._claim_of(item)
        bisect.insort(self._lanes.setdefault(_lane_of(claim), []), item, key=lambda each: self._claim_of(each).arrived)
        self.counts[claim.key] += 1
        self._size += 1
        if self.counts[claim.key] == 1:
            self._had[claim.key] = max(self._had.get(claim.key, 0), self._level)

    def remove(self, item: T) -> None:
        claim = self._claim_of(item)
        lane = self._lanes[_lane_of(claim)]
        lane.remove(item)
        self._passed_over_since.pop(item, None)
        self._size -= 1
        self.counts[claim.key] -= 1
        if not lane:
            del self._lanes[_lane_of(claim)]
        if not self.counts[claim.key]:
            del self.counts[claim.key]

    def next(self, is_loaded: Callable[[str], bool], patience: float, now: float) -> T:
        heads = [lane[0] for lane in self._lanes.values()]
        fair = min(heads, key=self._turn)
        claim = self._claim_of(fair)
        if len(heads) == 1 or claim.is_half_answered or is_loaded(claim.model):
            return fair
        if now - self._passed_over_since.setdefault(fair, now) >= patience:
            return fair
        return min((head for head in heads if is_loaded(self._claim_of(head).model)), key=self._turn, default=fair)

    def admitted(self, item: T) -> None:
        claim = self._claim_of(item)
        if item is min((lane[0] for lane in self._lanes.values()), key=self._turn):
            self._level = self._level if claim.is_half_answered else max(self._level, self._had[claim.key])
        self.remove(item)
        self.charge(claim, claim.seconds)

    def charge(self, claim: Claim, seconds: float) -> None:
        """It is negative where a request took less than its estimate."""
        self._had[claim.key] = self._had.get(claim.key, self._level) + seconds / claim.weight
        if len(self._had) > MOST_KEYS:
            self._had = {key: self._had[key] for key in self.counts}

    def _turn(self, item: T) -> tuple[bool, float, float]:
        claim = self._claim_of(item)
        return not claim.is_half_answered, self._had[claim.key], claim.arrived


def _lane_of(claim: Claim) -> Lane:
    return claim.is_half_answered, claim.key, claim.model
