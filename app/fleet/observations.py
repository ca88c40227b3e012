"""What earlier requests have shown: memory limits, broken targets, repairs, and where each conversation's cache is.

The store's keys are older than these names, and keep their spelling: `wall`, `aside` and `home`.
"""

from collections.abc import Iterable, Mapping
from dataclasses import KW_ONLY, dataclass, field

import msgspec

from app.core.context import Route, Target
from app.fleet.backend import Backend
from app.rewrite.repairs.table import Repair
from app.scheduling.candidate import MOST_TOKENS, LastTurn
from app.store.contract import Store, decoded

MEMORY_LIMIT_LASTS = 300  # seconds
EJECTED_FOR = 20
AFFINITY_LASTS = REPAIRS_LAST = 3600
MAX_REPAIRS = 32  # for a target


@dataclass(slots=True)
class Observations:
    """One request's view of the store. What the request learns goes into both."""

    store: Store
    backends: Mapping[str, Backend]
    conversation: str = ""
    _: KW_ONLY
    memory_limits: dict[Target, int] = field(default_factory=dict)  # in estimated tokens
    ejected: set[Target] = field(default_factory=set)
    repairs: dict[Target, list[Repair]] = field(default_factory=dict)
    refusals: dict[Target, list[Repair]] = field(default_factory=dict)  # repairs that a refused request could not have
    last_turn: LastTurn | None = None

    async def refresh(self, targets: Iterable[Target]) -> None:
        targets = list(targets)
        keys = [self._key(kind, target) for target in targets for kind in ("wall", "aside", "repairs", "refuses")]
        *values, last_turn = await self.store.get([*keys, f"home:{self.conversation}"])
        limits = zip(targets, (decoded(value, int) or 0 for value in values[::4]), strict=True)
        self.memory_limits = {target: limit for target, limit in limits if 0 < limit <= MOST_TOKENS}
        self.ejected = {target for target, value in zip(targets, values[1::4], strict=True) if decoded(value, bool)}
        self.repairs = _repairs_in(targets, values[2::4])
        self.refusals = _repairs_in(targets, values[3::4])
        self.last_turn = decoded(last_turn, LastTurn)

    def best_window(self, route: Route) -> int:
        """The largest among the model's own targets that are in working order, or 0."""
        working = (
            each for each in route.targets if self.backends[each.backend].takes_work and each not in self.ejected
        )
        largest = max((self.backends[each.backend].window(each.model) or 0 for each in working), default=0)
        return largest and (route.within_limit(largest) or 0)

    def last_turn_at(self, target: Target) -> LastTurn | None:
        return self.last_turn if self.last_turn and self.last_turn.place == self._place(target) else None

    def limit_memory(self, target: Target, size: float) -> None:
        self.memory_limits[target] = limit = max(1, int(min(size, self.memory_limits.get(target, size))))
        self.store.put(self._key("wall", target), b"%d" % limit, MEMORY_LIMIT_LASTS)

    def lift_memory_limit(self, target: Target) -> None:
        self.memory_limits.pop(target, None)
        self.store.forget(self._key("wall", target))

    def eject(self, target: Target) -> None:
        self.ejected.add(target)
        self.store.put(self._key("aside", target), b"true", EJECTED_FOR)

    def readmit(self, target: Target) -> None:
        self.ejected.discard(target)
        self.store.forget(self._key("aside", target))

    def note_repairs(self, target: Target, repairs: Iterable[Repair]) -> None:
        self._add("repairs", self.repairs, target, repairs)

    def note_refusal(self, target: Target, repairs: Iterable[Repair]) -> None:
        self._add("refuses", self.refusals, target, repairs)

    def _add(self, kind: str, table: dict[Target, list[Repair]], target: Target, repairs: Iterable[Repair]) -> None:
        """Only a new one is written, so they expire, and a server that has been updated is found out."""
        known = table.get(target, [])
        if new := [each for each in repairs if each not in known]:
            table[target] = known = [*known, *new][-MAX_REPAIRS:]
            self.store.put(self._key(kind, target), msgspec.json.encode(known), REPAIRS_LAST)

    def note_turn(self, target: Target, size: float, tokens: int | None) -> None:
        if self.conversation:
            turn = LastTurn(self._place(target), size, tokens)
            self.store.put(f"home:{self.conversation}", msgspec.json.encode(turn), AFFINITY_LASTS)

    def _key(self, kind: str, target: Target) -> str:
        return f"{kind}:{self._place(target)}"

    def _place(self, target: Target) -> str:
        """By address, so that what is known follows the box and not the name that a config gives it."""
        return f"{self.backends[target.backend].config.url} {target.model}"


def _repairs_in(targets: list[Target], values: list[bytes | None]) -> dict[Target, list[Repair]]:
    stored = zip(targets, values, strict=True)
    return {target: (decoded(value, list[Repair]) or [])[-MAX_REPAIRS:] for target, value in stored if value}
