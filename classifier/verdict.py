"""What goes into the classifier, and what comes out."""

from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, field
from enum import StrEnum


class Reason(StrEnum):
    OVERLOADED = "overloaded"
    CONTEXT_OVERFLOW = "context_overflow"
    PAYLOAD_TOO_LARGE = "payload_too_large"
    RATE_LIMIT = "rate_limit"
    BILLING = "billing"
    AUTH = "auth"
    MODEL_NOT_FOUND = "model_not_found"
    UNSUPPORTED = "unsupported"
    FORMAT_ERROR = "format_error"
    CONTENT_POLICY = "content_policy"
    SERVER_ERROR = "server_error"
    CONNECTION = "connection"
    UNKNOWN = "unknown"
    TIMEOUT = "timeout"


class Cause(StrEnum):
    MEMORY_CEILING = "memory_ceiling"
    MODEL_LOADING = "model_loading"
    BUSY = "busy"
    OUTPUT_BUDGET = "output_budget"
    ROLE_ORDER = "role_order"
    LOOP = "loop"
    GARBAGE = "garbage"
    EMPTY = "empty"
    BAD_CALL = "bad_call"
    BAD_JSON = "bad_json"


class Fault(StrEnum):
    """A failure that failwise saw for itself. Its value is the name of the rule in its verdict."""

    UNREACHABLE = "unreachable"  # refused, no route, or asleep
    DROPPED = "dropped"  # the connection broke, or a stream ended with no finish reason
    GARBLED = "garbled"  # the reply cannot be parsed, has the wrong shape, or does not end
    NO_OUTPUT = "no-output"  # timeouts.output ran out
    SILENCE = "silence"  # timeouts.silence ran out
    QUEUE_FULL = "queue-full"  # too many requests wait for that backend in failwise
    CAPPED = "daily-cap"  # a paid backend's cap does not allow the request
    CAP_RESERVED = "cap-reserved"  # other requests hold the rest of the cap, and may give it back
    NO_SOCKETS = "no-sockets"  # failwise has run out of file descriptors
    LOOP = "loop"
    GARBAGE = "garbage"
    EMPTY = "empty"
    BAD_CALL = "bad-call"
    BAD_JSON = "bad-json"
    WINDOW_FULL = "window-full"  # the answer stopped because no room was left
    PROMPT_CUT = "prompt-cut"  # the count shows that the engine dropped part of the prompt


@dataclass(frozen=True, slots=True)
class Failure:
    """An upstream error. Inside a stream it has no status.

    With a `fault`, the body is a description of ours and decides nothing.
    """

    status: int | None = None
    headers: Mapping[str, str] = field(default_factory=dict)
    body: bytes | str = b""
    fault: Fault | None = None


RETRYABLE = frozenset(
    {Reason.OVERLOADED, Reason.RATE_LIMIT, Reason.SERVER_ERROR, Reason.CONNECTION, Reason.UNKNOWN, Reason.TIMEOUT}
)


@dataclass(frozen=True, slots=True)
class Verdict:
    reason: Reason
    cause: Cause | None = None
    _: KW_ONLY
    rule: str = ""  # the name of the one that decided
    fault: Fault | None = None  # where failwise saw the failure for itself
    is_operators: bool = False  # one of the config's rules gave it
    is_doubted: bool = False  # the backend called it an overflow, and was not believed
    message: str = ""  # the backend's innermost words, which may echo the prompt
    vague: bool = False  # no code or wording was recognised, so the status alone decided
    prompt_tokens: int | None = None
    window: int | None = None
    output_limit: int | None = None  # the most output tokens that the backend says it would allow
    needed_bytes: int | None = None
    limit_bytes: int | None = None
    wait: float | None = None  # seconds

    @property
    def retryable(self) -> bool:
        """The same target may answer later."""
        return self.reason in RETRYABLE

    @property
    def should_fallback(self) -> bool:
        return self.reason is not Reason.CONTENT_POLICY

    @property
    def should_compress(self) -> bool:
        return self.reason is Reason.CONTEXT_OVERFLOW and self.cause is None


class UpstreamError(Exception):
    """A call to a backend failed."""

    def __init__(self, failure: Failure) -> None:
        super().__init__()
        self.failure = failure

    @classmethod
    def by(cls, fault: Fault, description: str) -> "UpstreamError":
        return cls(Failure(body=description, fault=fault))
