"""What earlier requests have taught: memory walls, broken targets, and where each conversation's cache is."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Annotated

import msgspec

from app.core.route import Target
from app.fleet.backend import Backend
from app.fleet.store import Store, decoded

WALL_LASTS = 300  # seconds
ASIDE_FOR = 20
HOME_LASTS = 3600
MOST_TOKENS = 2**40
NEARLY = 0.95  # a prompt this close to a wall meets it too


class LastTurn(msgspec.Struct, frozen=True):
    """A conversation's last answered turn."""

    place: str
    size: Annotated[float, msgspec.Meta(ge=0, le=MOST_TOKENS)]  # its prompt, as estimated
    tokens: Annotated[int, msgspec.Meta(ge=0, le=MOST_TOKENS)] | None  # and as the backend counted it


@dataclass(slots=True)
class Observations:
    """One request's view of the store. What the request learns goes into both."""

    store: Store
    backends: Mapping[str, Backend]
    conversation: str = ""
    walls: dict[Target, int] = field(default_factory=dict)  # in estimated tokens
    aside: set[Target] = field(default_factory=set)
    home: LastTurn | None = None

    async def refresh(self, targets: Iterable[Target]) -> None:
        targets = list(targets)
        keys = [self._key(kind, target) for target in targets for kind in ("wall", "aside")]
        *values, home = await self.store.get([*keys, f"home:{self.conversation}"])
        walls = (decoded(value, int) or 0 for value in values[::2])
        self.walls = {target: wall for target, wall in zip(targets, walls, strict=True) if 0 < wall <= MOST_TOKENS}
        self.aside = {target for target, value in zip(targets, values[1::2], strict=True) if decoded(value, bool)}
        self.home = decoded(home, LastTurn)

    def meets_wall(self, target: Target, size: float) -> bool:
        return target in self.walls and size >= NEARLY * self.walls[target]

    def is_home(self, target: Target) -> bool:
        return self.home is not None and self.home.place == self._place(target)

    def hit_wall(self, target: Target, size: float) -> None:
        self.walls[target] = wall = max(1, int(min(size, self.walls.get(target, size))))
        self.store.put(self._key("wall", target), b"%d" % wall, WALL_LASTS)

    def drop_wall(self, target: Target) -> None:
        self.walls.pop(target, None)
        self.store.forget(self._key("wall", target))

    def set_aside(self, target: Target) -> None:
        self.aside.add(target)
        self.store.put(self._key("aside", target), b"true", ASIDE_FOR)

    def take_back(self, target: Target) -> None:
        self.aside.discard(target)
        self.store.forget(self._key("aside", target))

    def settle(self, target: Target, size: float, tokens: int | None) -> None:
        if self.conversation:
            home = LastTurn(self._place(target), size, tokens)
            self.store.put(f"home:{self.conversation}", msgspec.json.encode(home), HOME_LASTS)

    def _key(self, kind: str, target: Target) -> str:
        return f"{kind}:{self._place(target)}"

    def _place(self, target: Target) -> str:
        """By address, so that a lesson follows the box and not the name that a config gives it."""
        return f"{self.backends[target.backend].config.url} {target.model}"
