"""The order in which waiting requests are admitted to one backend. No I/O.

1. Half an answer goes before everything.
2. Keys take turns by the seconds of work that they have had, over their weight. One that was idle starts level with
   the key being served, so idling earns no credit and a newcomer goes next. This is start-time fair queuing.
3. Within a key, programs take turns in the same way. A program's own requests go in order of arrival.
4. Requests for a loaded model may pass one that needs a load, but only for a while.

Only the head of each lane is looked at, so the cost grows with the keys and models, and not with the requests.
"""

import bisect
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Generic, TypeVar

MOST_PARTIES = 1024  # keys, or programs of one, whose work is remembered
T = TypeVar("T")
Lane = tuple[bool, str, str, str, bool]
MAX_WAITING = 256


@dataclass(frozen=True, slots=True, kw_only=True)
class Claim:
    """What a request asks of a backend."""

    model: str
    tokens: int  # its prompt, and some room for its answer
    arrived: float  # the request, so that a retry keeps its place
    seconds: float = 0  # of work, as estimated
    key: str = ""
    program: str = ""
    takes_a_slot: bool = True  # of its model. Other work is too short to be worth holding back
    conversation: str = ""
    is_half_answered: bool = False
    weight: float = 1  # of its key


class Shares:
    """The seconds of work that each party has had, and how many of its requests wait."""

    def __init__(self) -> None:
        self.waiting: Counter[str] = Counter()
        self.had: dict[str, float] = {}
        self._level = 0.0

    def join(self, party: str) -> None:
        self.waiting[party] += 1
        if self.waiting[party] == 1:
            self.had[party] = max(self.had.get(party, 0), self._level)

    def leave(self, party: str) -> None:
        self.waiting[party] -= 1
        if not self.waiting[party]:
            del self.waiting[party]

    def serve(self, party: str) -> None:
        self._level = max(self._level, self.had[party])

    def charge(self, party: str, seconds: float) -> None:
        self.had[party] = self.had.get(party, self._level) + seconds
        if len(self.had) > MOST_PARTIES:
            self.had = {each: self.had[each] for each in self.waiting}


class FairQueue(Generic[T]):
    def __init__(self, claim_of: Callable[[T], Claim]) -> None:
        self._keys = Shares()
        self._programs: defaultdict[str, Shares] = defaultdict(Shares)  # by key
        self.counts = self._keys.waiting
        self._claim_of = claim_of
        self._lanes: dict[Lane, list[T]] = {}
        self._size = 0
        self._passed_over_since: dict[T, float] = {}

    def __len__(self) -> int:
        return self._size

    def __iter__(self) -> Iterator[T]:
        return (item for lane in self._lanes.values() for item in lane)

    def heads(self) -> Iterator[T]:
        return (lane[0] for lane in self._lanes.values())

    def add(self, item: T) -> None:
        claim = self._claim_of(item)
        bisect.insort(self._lanes.setdefault(_lane_of(claim), []), item, key=lambda each: self._claim_of(each).arrived)
        self._size += 1
        self._keys.join(claim.key)
        self._programs[claim.key].join(claim.program)

    def remove(self, item: T) -> None:
        claim = self._claim_of(item)
        lane = self._lanes[_lane_of(claim)]
        lane.remove(item)
        if not lane:
            del self._lanes[_lane_of(claim)]
        self._passed_over_since.pop(item, None)
        self._size -= 1
        self._keys.leave(claim.key)
        self._programs[claim.key].leave(claim.program)

    def next(
        self, is_loaded: Callable[[str], bool], patience: float, now: float, may_start: Callable[[T], bool] = bool
    ) -> T | None:
        heads = list(filter(may_start, self.heads()))
        if len(heads) < 2:
            return heads[0] if heads else None
        fair = self._first(heads)
        claim = self._claim_of(fair)
        if claim.is_half_answered or is_loaded(claim.model):
            return fair
        if now - self._passed_over_since.setdefault(fair, now) >= patience:
            return fair
        return self._first([head for head in heads if is_loaded(self._claim_of(head).model)] or [fair])

    def admitted(self, item: T) -> None:
        claim = self._claim_of(item)
        if not claim.is_half_answered and item is self._first(list(self.heads())):
            self._keys.serve(claim.key)
            self._programs[claim.key].serve(claim.program)
        self.remove(item)
        self.charge(claim, claim.seconds)

    def charge(self, claim: Claim, seconds: float) -> None:
        """It is negative where a request took less than its estimate."""
        self._keys.charge(claim.key, seconds / claim.weight)
        self._programs[claim.key].charge(claim.program, seconds)
        if len(self._programs) > MOST_PARTIES:
            self._programs = defaultdict(Shares, {key: self._programs[key] for key in self.counts})

    def _first(self, items: list[T]) -> T:
        def turn(item: T, had: float) -> tuple[bool, float, float]:
            return not claims[item].is_half_answered, had, claims[item].arrived

        claims = {item: self._claim_of(item) for item in items}
        key = claims[min(items, key=lambda item: turn(item, self._keys.had[claims[item].key]))].key
        own = (item for item in items if claims[item].key == key)
        return min(own, key=lambda item: turn(item, self._programs[key].had[claims[item].program]))


def _lane_of(claim: Claim) -> Lane:
    return claim.is_half_answered, claim.key, claim.program, claim.model, claim.takes_a_slot
