"""From the body of a 200 to the client's output, and then to a whole answer. No I/O."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

from msgspec.structs import replace

from app.core.answer import Answer, Delivered, Piece, Relayed
from app.core.request import Endpoint, Request
from app.upstream.holdback import Holdback
from app.upstream.payload import Dispatch
from app.upstream.reader import MAX_ANSWER, StreamReader
from app.upstream.relay import MAX_REPLY, checked_reply
from app.upstream.shapes import whole_reply
from classifier import Fault
from engines.context.messages import text_of
from engines.inference import Broken

MAX_STOPS = 64


@dataclass(frozen=True, slots=True)
class Whole:
    answer: Answer | Relayed
    owed: list[Piece]  # the end of the text, which a streaming client has not been sent


class Decoder(ABC):
    """Its methods raise Broken for what is no answer."""

    progress = 0  # counts real output, also what is held back
    finished = False  # the answer is whole, though its usage may follow
    done = False  # nothing more is worth reading

    def __init__(self, dispatch: Dispatch) -> None:
        self._dispatch = dispatch

    @property
    def delivered(self) -> Delivered:
        return self._dispatch.delivered

    @property
    def said(self) -> str:
        return ""

    @abstractmethod
    def feed(self, data: bytes | None) -> list[Piece]:
        """The pieces that go to the client now. None is the end of the body."""

    @abstractmethod
    def whole(self) -> Whole: ...


def decoder_for(dispatch: Dispatch, content_type: str) -> Decoder:
    if not dispatch.request.generates:
        return RelayDecoder(dispatch, content_type)
    is_json = "json" in content_type and "ndjson" not in content_type
    if "event-stream" in content_type or (dispatch.asks_for_stream and not is_json):
        return StreamDecoder(dispatch)
    return CompletionDecoder(dispatch)


class BufferingDecoder(Decoder):
    limit = MAX_ANSWER

    def __init__(self, dispatch: Dispatch) -> None:
        super().__init__(dispatch)
        self._body = bytearray()

    def feed(self, data: bytes | None) -> list[Piece]:
        self._body += data or b""
        if len(self._body) > self.limit:
            raise Broken.by(Fault.GARBLED, f"a reply of more than {self.limit} bytes")
        return []


class RelayDecoder(BufferingDecoder):
    limit = MAX_REPLY

    def __init__(self, dispatch: Dispatch, content_type: str) -> None:
        super().__init__(dispatch)
        self._content_type = content_type

    def whole(self) -> Whole:
        dispatch = self._dispatch
        return Whole(checked_reply(dispatch.request, dispatch.model, bytes(self._body), self._content_type), [])


class CompletionDecoder(BufferingDecoder):
    """A completion that comes in one piece, even if a stream was asked for."""

    def whole(self) -> Whole:
        answer = whole_reply(bytes(self._body), self._dispatch.engine.may_omit_finish_reason)
        output = Output(self._dispatch)
        owed = output.take([piece for choice in answer.choices for piece in choice.pieces()])
        whole = output.finish(answer)
        return Whole(whole.answer, owed + whole.owed)


class StreamDecoder(Decoder):
    def __init__(self, dispatch: Dispatch) -> None:
        super().__init__(dispatch)
        request, as_text = dispatch.request, dispatch.engine.writes_errors_as_text
        self._reader = StreamReader(_choices_asked(request), errors_as_text=as_text, assembles=not request.streams)
        self._output = Output(dispatch)

    @property
    def delivered(self) -> Delivered:
        return self._output.delivered

    @property
    def said(self) -> str:
        return self._reader.said

    def feed(self, data: bytes | None) -> list[Piece]:
        reader = self._reader
        pieces = reader.feed(data)
        self.progress, self.finished, self.done = reader.progress, reader.finished, reader.done
        return self._output.take(pieces)

    def whole(self) -> Whole:
        answer, dispatch = self._reader.answer(), self._dispatch
        if dispatch.engine.strips_whole_replies and not dispatch.request.body.get("stream"):
            trimmed = [replace(c, text=c.text.strip(), reasoning=c.reasoning.strip()) for c in answer.choices]
            answer = replace(answer, choices=trimmed)
        return self._output.finish(answer)


class Output:
    """The way from one attempt's pieces to the client."""

    def __init__(self, dispatch: Dispatch) -> None:
        self._request, self._before = dispatch.request, dispatch.delivered
        self._holdback = _holdback_for(dispatch)
        self._has_sent = False

    @property
    def delivered(self) -> Delivered:
        if self._holdback:
            return self._holdback.delivered
        return Delivered(started=True, is_exact=False) if self._has_sent else self._before

    def take(self, pieces: list[Piece]) -> list[Piece]:
        if not (pieces and self._request.streams):
            return []
        self._has_sent = True
        return self._holdback.take(pieces) if self._holdback else pieces

    def finish(self, answer: Answer) -> Whole:
        request = self._request
        if request.check:
            request.check(answer)
        owed, answer = self._holdback.finish(answer) if self._holdback else ([], answer)
        if self._before.text and (limit := request.asked_output):  # the first half's count is only an estimate
            answer = answer.with_more_tokens(completion=min(0, limit - (answer.tokens("completion_tokens") or 0)))
        return Whole(answer, owed)


def _holdback_for(dispatch: Dispatch) -> Holdback | None:
    """None where nothing may follow the client's first output."""
    request = dispatch.request
    is_one_chat = request.endpoint is Endpoint.CHAT and _choices_asked(request) == 1
    if not (dispatch.resumes and request.streams and is_one_chat):
        return None
    last, stop = request.messages[-1], request.body.get("stop")
    return Holdback(
        dispatch.delivered,
        dispatch.engine,
        holds=dispatch.continuable,
        stops=[each for each in (stop if isinstance(stop, list) else [stop])[:MAX_STOPS] if isinstance(each, str)],
        prefill=text_of(last) if last["role"] == "assistant" else "",
        is_json=request.wants_json,
    )


def _choices_asked(request: Request) -> int:
    prompt, each = request.body.get("prompt"), request.body.get("n")
    is_batch = not request.messages and isinstance(prompt, list) and bool(prompt) and type(prompt[0]) is not int
    return (len(request.body["prompt"]) if is_batch else 1) * (each if type(each) is int and each > 0 else 1)
