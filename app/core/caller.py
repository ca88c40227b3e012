"""Who a request is for, and what their key allows."""

import time
from contextvars import ContextVar
from dataclasses import dataclass, field
from fnmatch import fnmatchcase

WEIGHTS = {"low": 1 / 8, "normal": 1.0, "high": 8.0}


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


@dataclass(slots=True, eq=False)
class Origin:
    """A client's request as a place in its distributed trace. The tasks that are run for it share it."""

    traceparent: str = ""
    tracestate: str = ""
    began: float = field(default_factory=time.monotonic)
    span: object = None  # the tracer's, once it has started one


ORIGIN: ContextVar[Origin | None] = ContextVar("origin", default=None)  # of the request being handled


@dataclass(frozen=True, slots=True)
class Serving:
    """The client's request that an auxiliary task is run for."""

    route: str
    caller: Caller
    origin: Origin | None = field(default_factory=ORIGIN.get, compare=False)  # kept, as a plugin has its own thread


ANYONE = Caller()
