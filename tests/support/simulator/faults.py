"""The ways in which a box can be told to fail, and the script that deals them out."""

from collections.abc import AsyncIterator, Callable, Mapping
from dataclasses import dataclass, field
from typing import Literal

from tests.support.simulator.state import Json, Received


@dataclass(frozen=True)
class Reply:
    """Any HTTP reply. A callable body is streamed, and may be endless."""

    status: int
    body: Json | str | bytes | Callable[[], AsyncIterator[bytes]] = b""
    headers: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class MemoryRefusal:
    """The engine's own way of saying that it is short of memory, before any output."""


@dataclass(frozen=True)
class ErrorIn200:
    """Status 200, then this error as the body or as the first event. By default, the engine's memory refusal."""

    body: Json | None = None


@dataclass(frozen=True)
class SlowPrefill:
    """A wait before the first token, with whatever the engine sends meanwhile."""

    seconds: float


@dataclass(frozen=True)
class Raw:
    """These bytes on the socket in place of HTTP, then a close."""

    data: bytes = b""


@dataclass(frozen=True)
class Frozen:
    """The request is read, and nothing ever comes back."""


@dataclass(frozen=True)
class Break:
    """A fault in mid-answer, after this many deltas of output or after the last one."""

    after: int = 0


@dataclass(frozen=True)
class Abort(Break):
    """The engine gives up and says so in its own way. By default, for lack of memory."""

    message: str | None = None


@dataclass(frozen=True)
class Cut(Break):
    """The connection drops, as when the process is killed."""


@dataclass(frozen=True)
class CleanEnd(Break):
    """The HTTP body ends properly, with no finish reason."""

    done: bool = False  # send [DONE] first


@dataclass(frozen=True)
class Stall(Break):
    """No output for a while or for good."""

    seconds: float = float("inf")
    keepalives: bool = False  # let an engine that has keep-alives go on sending them


@dataclass(frozen=True)
class Garbage(Break):
    """These bytes take the place of one delta, and the stream goes on."""

    data: bytes = b'data: {"choices": [{"del\n\n'


@dataclass(frozen=True)
class BadAnswer:
    """The reply is sound, and what the model says is not. A fault in a call leaves an answer with no call as it is."""


@dataclass(frozen=True)
class Loop(BadAnswer):
    """The model repeats this unit until `max_tokens` or the end of the window."""

    where: Literal["text", "reasoning", "arguments"] = "text"
    unit: str = " Perhaps something remains unchecked, therefore reconsider everything."


@dataclass(frozen=True)
class OneToken(BadAnswer):
    """The garbage that follows a numerical fault: this token until `max_tokens` or the end of the window."""

    token: str = "!"


@dataclass(frozen=True)
class EmptyTurn(BadAnswer):
    """The model stops with no text and no call, after this reasoning."""

    reasoning: str = ""


@dataclass(frozen=True)
class LeakedCall(BadAnswer):
    """The engine's parser misses the calls, so they arrive as text in the Hermes format."""


@dataclass(frozen=True)
class CutCall(BadAnswer):
    """The last call has half of its arguments, though the finish reason is `tool_calls`."""


Fault = Reply | MemoryRefusal | ErrorIn200 | SlowPrefill | Raw | Frozen | Break | BadAnswer


@dataclass
class _Entry:
    fault: Fault
    left: int | None
    when: Callable[[Received], bool] | None


class Script:
    """Each request takes the earliest fault that applies to it and is not used up."""

    def __init__(self) -> None:
        self._entries: list[_Entry] = []

    def add(self, fault: Fault, times: int | None, when: Callable[[Received], bool] | None) -> None:
        self._entries.append(_Entry(fault, times, when))

    def clear(self) -> None:
        self._entries.clear()

    def take(self, request: Received) -> Fault | None:
        for entry in self._entries:
            if entry.left != 0 and (entry.when is None or entry.when(request)):
                if entry.left is not None:
                    entry.left -= 1
                return entry.fault
        return None
