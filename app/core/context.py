"""What a request runs under: who it is for, where it may go, and the config. None of these values ever changes."""

from dataclasses import KW_ONLY, dataclass, field
from fnmatch import fnmatchcase
from typing import NamedTuple

from app.config import Config
from app.core.masking import Mask
from engines.chat.json import Json
from engines.chat.request import Endpoint, Request

WEIGHTS = {"low": 1 / 8, "normal": 1.0, "high": 8.0}
STALE = -1  # a version that the fleet never has


@dataclass(frozen=True, slots=True, kw_only=True)
class Caller:
    id: str = ""  # a digest of the key, which scopes what is remembered for it
    name: str = ""  # the config's, where the key has one
    program: str = ""  # its address, and the product in its User-Agent
    is_admin: bool = True
    weight: float = 1.0  # its share of a busy backend
    models: tuple[str, ...] | None = None  # patterns. None is every model
    may_pay: bool = True  # this request may go to a paid backend

    def may_use(self, model: str) -> bool:
        return self.models is None or any(each == model or fnmatchcase(model, each) for each in self.models)


ANYONE: Caller = Caller()


@dataclass(frozen=True, slots=True, eq=False)
class Settings:
    """A model's own fields for its requests."""

    defaults: Json = field(default_factory=dict)
    overrides: Json = field(default_factory=dict)


class Target(NamedTuple):
    backend: str
    model: str

    def __str__(self) -> str:
        return f"{self.backend}/{self.model}"


def model_name(target: Target) -> str:
    """Without a tag that goes without saying."""
    return target.model.removesuffix(":latest")


@dataclass(frozen=True, slots=True)
class Route:
    name: str
    targets: tuple[Target, ...]
    _: KW_ONLY
    fallbacks: tuple["Route", ...] = ()
    overflow_to_fallback: bool = False
    context_window: int | None = None
    hold: bool = False  # nothing of a stream is sent until it is whole
    settings: Settings | None = None
    by_speed: bool = True  # `balance: fastest`
    keeps_prefix: bool = True

    @property
    def with_fallbacks(self) -> tuple["Route", ...]:
        return self, *self.fallbacks

    @property
    def reachable(self) -> list[Target]:
        """Its own targets, and then those of its fallbacks."""
        return [target for route in (self, *self.fallbacks) for target in route.targets]

    def within_limit(self, window: int | None) -> int | None:
        """The smaller of a backend's window and the model's own `context_window`."""
        return min(window, self.context_window) if window and self.context_window else window or self.context_window


@dataclass(frozen=True, slots=True)
class Lookup:
    """A model's name, and how it is to be read."""

    name: str
    with_fallbacks: bool = True
    from_config: bool = False  # only a name that the operator wrote may mean backend/model
    caller: Caller = ANYONE


@dataclass(frozen=True, slots=True, kw_only=True)
class RequestContext:
    request: Request
    lookup: Lookup  # the model as the caller named it, which is what is resolved again after an edit
    route: Route
    config: Config
    mask: Mask  # the keys of every config that the request has run under
    version: int  # of the fleet, when the caller's rights and the route were worked out
    conversation: str = ""  # a digest, where the request is a turn of one
    allows_compression: bool = True
    is_task: bool = False  # failwise or a plugin asks, for a request that may hold its key's last place

    @property
    def caller(self) -> Caller:
        return self.lookup.caller

    @property
    def compresses(self) -> bool:
        is_chat = self.request.endpoint is Endpoint.CHAT
        return is_chat and self.allows_compression and self.config.compression.engine != "off"
