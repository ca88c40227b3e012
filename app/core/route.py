"""Where a request may go."""

from dataclasses import dataclass
from typing import NamedTuple

from app.core.caller import ANYONE, Caller
from app.core.settings import Settings


class Target(NamedTuple):
    backend: str
    model: str

    def __str__(self) -> str:
        return f"{self.backend}/{self.model}"


@dataclass(frozen=True, slots=True)
class Route:
    name: str
    targets: tuple[Target, ...]
    fallbacks: tuple["Route", ...] = ()
    overflow_to_fallback: bool = False
    context_window: int | None = None
    hold: bool = False  # nothing of a stream is sent until it is whole
    settings: Settings | None = None
    by_speed: bool = True  # `balance: fastest`
    keeps_prefix: bool = True

    @property
    def reachable(self) -> list[Target]:
        """Its own targets, and then those of its fallbacks."""
        return [target for route in (self, *self.fallbacks) for target in route.targets]


@dataclass(frozen=True, slots=True)
class Lookup:
    """A model's name, and how it is to be read."""

    name: str
    with_fallbacks: bool = True
    from_config: bool = False  # only a name that the operator wrote may mean backend/model
    caller: Caller = ANYONE
