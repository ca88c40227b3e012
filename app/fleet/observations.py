"""What earlier requests have shown: memory limits, broken targets, repairs, and where each conversation's cache is.

The store's keys are older than these names, and keep their spelling: `wall`, `aside` and `home`.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

import msgspec

from app.core.candidate import MOST_TOKENS, Fix, LastTurn
from app.core.route import Target
from app.fleet.backend import Backend
from app.fleet.store import Store, decoded

MEMORY_LIMIT_LASTS = 300  # seconds
ASIDE_FOR = 20
AFFINITY_LASTS = REPAIRS_LAST = 3600
MAX_REPAIRS = 32  # for a target


@dataclass(slots=True)
class Observations:
    """One request's view of the store. What the request learns goes into both."""

    store: Store
    backends: Mapping[str, Backend]
    conversation: str = ""
    memory_limits: dict[Target, int] = field(default_factory=dict)  # in estimated tokens
    aside: set[Target] = field(default_factory=set)
    fixes: dict[Target, list[Fix]] = field(default_factory=dict)
    last_turn: LastTurn | None = None

    async def refresh(self, targets: Iterable[Target]) -> None:
        targets = list(targets)
        keys = [self._key(kind, target) for target in targets for kind in ("wall", "aside", "repairs")]
        *values, last_turn = await self.store.get([*keys, f"home:{self.conversation}"])
        limits = zip(targets, (decoded(value, int) or 0 for value in values[::3]), strict=True)
        self.memory_limits = {target: limit for target, limit in limits if 0 < limit <= MOST_TOKENS}
        self.aside = {target for target, value in zip(targets, values[1::3], strict=True) if decoded(value, bool)}
        fixes = zip(targets, values[2::3], strict=True)
        self.fixes = {target: (decoded(value, list[Fix]) or [])[-MAX_REPAIRS:] for target, value in fixes if value}
        self.last_turn = decoded(last_turn, LastTurn)

    def last_turn_at(self, target: Target) -> LastTurn | None:
        return self.last_turn if self.last_turn and self.last_turn.place == self._place(target) else None

    def limit_memory(self, target: Target, size: float) -> None:
        self.memory_limits[target] = limit = max(1, int(min(size, self.memory_limits.get(target, size))))
        self.store.put(self._key("wall", target), b"%d" % limit, MEMORY_LIMIT_LASTS)

    def lift_memory_limit(self, target: Target) -> None:
        self.memory_limits.pop(target, None)
        self.store.forget(self._key("wall", target))

    def set_aside(self, target: Target) -> None:
        self.aside.add(target)
        self.store.put(self._key("aside", target), b"true", ASIDE_FOR)

    def take_back(self, target: Target) -> None:
        self.aside.discard(target)
        self.store.forget(self._key("aside", target))

    def note_fixes(self, target: Target, fixes: Iterable[Fix]) -> None:
        """Only a new one is written, so they expire, and a server that has been updated is found out."""
        known = self.fixes.get(target, [])
        if new := [fix for fix in fixes if fix not in known]:
            self.fixes[target] = known = [*known, *new][-MAX_REPAIRS:]
            self.store.put(self._key("repairs", target), msgspec.json.encode(known), REPAIRS_LAST)

    def note_turn(self, target: Target, size: float, tokens: int | None) -> None:
        if self.conversation:
            turn = LastTurn(self._place(target), size, tokens)
            self.store.put(f"home:{self.conversation}", msgspec.json.encode(turn), AFFINITY_LASTS)

    def _key(self, kind: str, target: Target) -> str:
        return f"{kind}:{self._place(target)}"

    def _place(self, target: Target) -> str:
        """By address, so that what is known follows the box and not the name that a config gives it."""
        return f"{self.backends[target.backend].config.url} {target.model}"
