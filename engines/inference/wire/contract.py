"""What a wire provides: it encodes a request for one engine, and turns the reply's bytes into deltas."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

from classifier import Fault, UpstreamError
from engines.chat.answer import Answer, Delta, Relayed
from engines.chat.json import Json
from engines.chat.request import Endpoint, Request

JSON = "application/json"
MAX_ANSWER = 16 * 2**20  # bytes kept of one answer
# Output under these follows rules that we cannot check a continuation against.
GRAMMAR_FIELDS = ("grammar", "structured_outputs", "guided_json", "guided_regex", "guided_choice", "guided_grammar")


@dataclass(frozen=True, slots=True)
class Encoded:
    path: str
    data: bytes | None  # None for a GET
    content_type: str = JSON
    streams: bool = False  # the reply is asked for as a stream


class Decoder(ABC):
    """Reads the body of one 200. Its methods raise UpstreamError for what is no answer."""

    progress = 0  # counts real output, such as text or part of a call
    prefilled = 0  # tokens of the prompt that the engine says it has read
    finished = False  # the answer is whole, though its usage may follow
    done = False  # nothing more is worth reading
    usage: Json | None = None  # as the backend told it
    notices: tuple[Delta, ...] = ()  # for the client at once. Whoever sends them clears it

    @property
    def said(self) -> str:
        """All that the model has written, which an error may quote."""
        return ""

    @abstractmethod
    def feed(self, data: bytes | None) -> list[Delta]:
        """The deltas that these bytes complete. None is the end of the body."""

    def stop(self) -> None:
        """The answer is taken as it stands, though the engine has not finished."""
        raise NotImplementedError

    @abstractmethod
    def answer(self) -> Answer | Relayed: ...


class BufferingDecoder(Decoder):
    """For a reply that can be read only once it is whole."""

    limit = MAX_ANSWER

    def __init__(self) -> None:
        self._body = bytearray()

    def feed(self, data: bytes | None) -> list[Delta]:
        self._body += data or b""
        if len(self._body) > self.limit:
            raise UpstreamError.by(Fault.GARBLED, f"a reply of more than {self.limit} bytes")
        return []


class Wire(ABC):
    """One engine's way to be asked and to answer. It holds no state, so one serves every request."""

    buffers_tool_calls = True  # it may send nothing at all while it writes one
    ignores_choice: frozenset[str] = frozenset()  # of `ToolChoice.demands`
    tells_a_cut = False  # its finish reason is known to be `length` whenever a limit cut the text
    one_token_a_delta = False
    drops_leading_space = False  # of a continuation
    continues_json = False  # it takes up a response_format in the middle of the value
    strips_whole_replies = False  # of outer whitespace, which its streams keep
    repeats_cut_reasoning = False  # as text, at the end of a stream
    greedy_by_default = False  # where a request gives no temperature

    @abstractmethod
    def encode(self, request: Request, model: str, *, continues: bool = False) -> Encoded:
        """`continues` says that the model can go on from an answer that has begun."""

    @abstractmethod
    def decoder(self, request: Request, model: str, encoded: Encoded, content_type: str) -> Decoder: ...

    def can_continue(self, request: Request) -> bool:
        """Whether a model that continues answers could continue this request's."""
        return (
            request.endpoint is Endpoint.CHAT
            and (self.continues_json or not request.wants_json)
            and not any(map(request.body.get, GRAMMAR_FIELDS))
            and not request.messages[-1].get("tool_calls")
        )
