"""What a request runs under: who it is for, where it may go, and the config. None of these values ever changes."""

from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from typing import NamedTuple

from app.config import Config
from app.core.masking import Mask
from engines.chat.json import Json
from engines.chat.request import OUTPUT_LIMITS, Endpoint, Request

WEIGHTS = {"low": 1 / 8, "normal": 1.0, "high": 8.0}
THINKING = ("chat_template_kwargs", "reasoning_effort")
STALE = -1  # a version that the fleet never has


@dataclass(frozen=True, slots=True)
class Caller:
    id: str = ""  # a digest of the key, which scopes what is remembered for it
    name: str = ""  # the config's, where the key has one
    is_admin: bool = True
    weight: float = 1.0  # its share of a busy backend
    max_concurrency: int | None = None
    models: tuple[str, ...] | None = None  # patterns. None is every model
    may_pay: bool = True  # this request may go to a paid backend

    def may_use(self, model: str) -> bool:
        return self.models is None or any(each == model or fnmatchcase(model, each) for each in self.models)


ANYONE = Caller()


@dataclass(frozen=True, slots=True, eq=False)
class Settings:
    defaults: Json = field(default_factory=dict)
    overrides: Json = field(default_factory=dict)

    def applied_to(self, body: Json, thinks: bool) -> Json:
        """The limit on output is one setting under several names. A null override takes a field out."""
        has_limit = any(body.get(name) is not None for name in OUTPUT_LIMITS)
        clients_own = (*(OUTPUT_LIMITS if has_limit else ()), *(() if thinks else THINKING))
        replaced = OUTPUT_LIMITS if self.overrides.keys() & OUTPUT_LIMITS else ()
        defaults = {name: value for name, value in self.defaults.items() if name not in clients_own}
        sent = {name: value for name, value in body.items() if value is not None or name not in defaults}
        below = {name: value for name, value in _merged(defaults, sent).items() if name not in replaced}
        merged = _merged(below, self.overrides)
        return {name: value for name, value in merged.items() if value is not None or name not in self.overrides}


def _merged(below: Json, above: Json) -> Json:
    """A template's options are separate settings. Any other object, such as a schema, is one value."""
    options = [each.get("chat_template_kwargs") for each in (below, above)]
    if isinstance(options[0], dict) and isinstance(options[1], dict):
        return below | above | {"chat_template_kwargs": options[0] | options[1]}
    return below | above


def under(request: Request, settings: Settings | None) -> Request:
    return (
        replace(request, body=settings.applied_to(request.body, request.thinks))
        if settings and request.generates
        else request
    )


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


@dataclass(frozen=True, slots=True)
class RequestContext:
    request: Request
    lookup: Lookup  # the model as the caller named it, which is what is resolved again after an edit
    route: Route
    config: Config
    mask: Mask  # the keys of every config that the request has run under
    version: int  # of the fleet, when the caller's rights and the route were worked out
    conversation: str = ""  # a digest, where the request is a turn of one
    allows_compression: bool = True

    @property
    def caller(self) -> Caller:
        return self.lookup.caller

    @property
    def compresses(self) -> bool:
        is_chat = self.request.endpoint is Endpoint.CHAT
        return is_chat and self.allows_compression and self.config.compression.engine != "off"
