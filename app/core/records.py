"""What happened to a request. No record holds a prompt or a key."""

import secrets
import time
from collections.abc import Sequence
from contextvars import ContextVar
from dataclasses import KW_ONLY, dataclass, field
from enum import StrEnum
from typing import NamedTuple, Protocol

from app.core.context import ANYONE, Caller
from classifier import Verdict

PHASES_AT_EACH_END = 20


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


def new_request_id() -> str:
    """No three digits are in a row. It ends each error's message, which clients search for "429" and "413"."""
    return "req_" + secrets.token_bytes(7).hex("f")


class Action(StrEnum):
    RETRY = "retry"
    NEXT_TARGET = "next_target"
    FALLBACK = "fallback"
    LOWER_MAX_TOKENS = "lower_max_tokens"
    COMPRESS = "compress"
    REORDER = "reorder"
    REPAIR = "repair"
    RESUME = "resume"
    EVICT = "evict"
    RESCUE_CALL = "rescue_call"
    MEND = "mend"


class Outcome(StrEnum):
    OK = "ok"
    RECOVERED = "recovered"
    FAILED = "failed"
    REJECTED = "rejected"
    CANCELLED = "cancelled"


class Tokens(NamedTuple):
    prompt: int = 0
    cached: int = 0  # of the prompt
    completion: int = 0


NO_TOKENS = Tokens()


class PromptSize(NamedTuple):
    """As it was known before it was sent."""

    estimated: float = 0  # from its text alone, so two prompts can be compared
    likely: int = 0  # in the box's tokens
    least: int = 0
    can_be_shortened: bool = True


NO_SIZE = PromptSize()


@dataclass(slots=True, kw_only=True)
class Phase:
    """A stretch of a request's time. It lasts until the next one starts."""

    number: int
    start: float  # seconds after the request arrived
    doing: str
    target: str
    attempt: int | None = None


@dataclass(frozen=True, slots=True, kw_only=True)
class CompressionReport:
    """Why a history was shortened, and what that cost."""

    model: str  # the route that it did not fit
    window: int
    window_from: str  # backend, config or guess
    tokens_before: int
    tokens_after: int
    messages: int
    lost: dict[str, int]  # by role, the messages that were not sent word for word
    lost_between: tuple[int, int] | None  # the first and the last of those, counted from 1
    digest: str | None  # whether a summary or excerpts stand for them, and why
    recalled: list[int]  # the messages that are quoted again, counted from 1
    reused: bool  # it was made for an earlier turn


@dataclass(frozen=True, slots=True, kw_only=True)
class AttemptRecord:
    number: int
    backend: str
    model: str
    seconds: float
    result: str  # ok, failed or cancelled
    status: int | None = None  # of the backend's error
    verdict: Verdict | None = None  # its message is capped and masked
    then: str = ""  # what was done about it: an action, "wait", "accept" or "give_up"
    note: str = ""
    chosen: str = ""  # why this target
    queued: float = 0  # seconds before it, in failwise
    tokens: Tokens = NO_TOKENS
    size: PromptSize = NO_SIZE
    ended: float = field(default_factory=time.monotonic, compare=False)  # listeners may hear of it later


@dataclass(slots=True)
class RequestRecord:
    """One request, filled in as it goes."""

    path: str
    _: KW_ONLY
    id: str = field(default_factory=new_request_id)
    began: float = field(default_factory=time.monotonic)
    route: str = ""  # the config's or a backend's name for the model, never the client's
    caller: Caller = ANYONE
    task: str = ""  # the key of the auxiliary task that it is
    backend: str = ""
    model: str = ""
    attempt_count: int = 0
    attempts: list[AttemptRecord] = field(default_factory=list)
    actions: list[Action] = field(default_factory=list)
    compressed: str = ""  # the context engine's name
    repaired: tuple[str, ...] = ()  # the names of the repairs
    mended: Sequence[str] = ()  # the names of the mendings
    prefix_changes: tuple[str, ...] = ()  # made before any attempt
    shortening: CompressionReport | None = None
    skipped: dict[str, str] = field(default_factory=dict)  # why, for each target that was never asked
    phases: list[Phase] = field(default_factory=list)
    message: str = ""  # what the client was told of an error, with no text of the request
    first_output: float | None = None  # seconds
    seconds: float = 0
    has_ended: bool = False
    outcome: Outcome = Outcome.CANCELLED
    status: int = 0
    reason: str = ""
    origin: Origin | None = None  # a task has that of the request that it is for

    def begin(self, doing: str, target: str = "") -> None:
        """Of a long request, only the first and the last phases are kept."""
        last = self.phases[-1] if self.phases else None
        if last and (last.doing, last.target, last.attempt) == (doing, target, None):
            return
        self.phases.append(
            Phase(
                number=last.number + 1 if last else 1, start=time.monotonic() - self.began, doing=doing, target=target
            )
        )
        if len(self.phases) > 2 * PHASES_AT_EACH_END:
            del self.phases[PHASES_AT_EACH_END]

    def count_attempt(self) -> None:
        """It belongs to the present phase, which is a probe or a queue where it fails before it is sent."""
        self.attempt_count += 1
        if self.phases:
            self.phases[-1].attempt = self.attempt_count

    def answered(self) -> None:
        self.status = 200
        self.outcome = Outcome.RECOVERED if self.actions else Outcome.OK


class Listener(Protocol):
    def attempt_ended(self, record: RequestRecord, attempt: AttemptRecord) -> None: ...

    def request_ended(self, record: RequestRecord) -> None: ...


class Observer:
    def __init__(self, *listeners: Listener) -> None:
        self._listeners = listeners

    def attempt_ended(self, record: RequestRecord, attempt: AttemptRecord) -> None:
        record.attempts.append(attempt)
        for listener in self._listeners:
            listener.attempt_ended(record, attempt)

    def request_ended(self, record: RequestRecord) -> None:
        """Only the first call counts."""
        if record.has_ended:
            return
        record.has_ended = True
        record.seconds = time.monotonic() - record.began
        for listener in self._listeners:
            listener.request_ended(record)
