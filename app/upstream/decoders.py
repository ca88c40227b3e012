"""From the body of a 200 to the client's output, and then to a whole answer. No I/O."""

import dataclasses
from abc import ABC, abstractmethod

from msgspec.structs import replace

from app.upstream.output import AttemptCompleted, Output
from app.upstream.payload import UpstreamRequest
from classifier import Fault, UpstreamError
from engines.chat.answer import Answer, Delivered, Delta
from engines.chat.json import Json
from engines.inference.wire.relay import MAX_REPLY, checked_reply
from engines.inference.wire.shapes import whole_reply
from engines.inference.wire.stream import MAX_ANSWER, StreamReader


class Decoder(ABC):
    """Its methods raise Broken for what is no answer."""

    progress = 0  # counts real output, also what is held back
    finished = False  # the answer is whole, though its usage may follow
    done = False  # nothing more is worth reading
    usage: Json | None = None  # once the answer has come to its end

    def __init__(self, dispatch: UpstreamRequest) -> None:
        self._dispatch = dispatch

    @property
    def delivered(self) -> Delivered:
        return self._dispatch.delivered

    @property
    def said(self) -> str:
        return ""

    @abstractmethod
    def feed(self, data: bytes | None) -> list[Delta]:
        """The pieces that go to the client now. None is the end of the body."""

    @abstractmethod
    def whole(self) -> AttemptCompleted: ...


def decoder_for(dispatch: UpstreamRequest, content_type: str) -> Decoder:
    if not dispatch.request.generates:
        return RelayDecoder(dispatch, content_type)
    is_json = "json" in content_type and "ndjson" not in content_type
    if "event-stream" in content_type or (dispatch.asks_for_stream and not is_json):
        return StreamDecoder(dispatch)
    return CompletionDecoder(dispatch)


class BufferingDecoder(Decoder):
    limit = MAX_ANSWER

    def __init__(self, dispatch: UpstreamRequest) -> None:
        super().__init__(dispatch)
        self._body = bytearray()

    def feed(self, data: bytes | None) -> list[Delta]:
        self._body += data or b""
        if len(self._body) > self.limit:
            raise UpstreamError.by(Fault.GARBLED, f"a reply of more than {self.limit} bytes")
        return []


class RelayDecoder(BufferingDecoder):
    limit = MAX_REPLY

    def __init__(self, dispatch: UpstreamRequest, content_type: str) -> None:
        super().__init__(dispatch)
        self._content_type = content_type

    def whole(self) -> AttemptCompleted:
        dispatch = self._dispatch
        return AttemptCompleted(
            checked_reply(dispatch.request, dispatch.model, bytes(self._body), self._content_type), []
        )


class CompletionDecoder(BufferingDecoder):
    """A completion that comes in one piece, even if a stream was asked for."""

    def whole(self) -> AttemptCompleted:
        answer = whole_reply(bytes(self._body), self._dispatch.engine.may_omit_finish_reason)
        self.usage = answer.usage
        return Output(self._dispatch).finish(answer, whole_reply=True)


class StreamDecoder(Decoder):
    def __init__(self, dispatch: UpstreamRequest) -> None:
        super().__init__(dispatch)
        request, engine = dispatch.request, dispatch.engine
        self._reader = StreamReader(
            request.choices_asked,
            errors_as_text=engine.writes_errors_as_text,
            assembles=not request.streams,
            skips=engine.is_own_notice,
        )
        self._output = Output(dispatch)

    @property
    def delivered(self) -> Delivered:
        return self._output.delivered

    @property
    def said(self) -> str:
        return self._reader.said

    def feed(self, data: bytes | None) -> list[Delta]:
        reader = self._reader
        pieces = reader.feed(data)
        self.progress, self.finished, self.done = reader.progress, reader.finished, reader.done
        self.usage = reader.usage if reader.finished else None
        return self._output.take(pieces, reader.arguments)

    def whole(self) -> AttemptCompleted:
        whole, dispatch = self._output.finish(self._reader.answer()), self._dispatch
        if dispatch.request.body.get("stream") or not dispatch.engine.strips_whole_replies:
            return whole
        assert isinstance(whole.answer, Answer)
        choices = [replace(c, text=c.text.strip(), reasoning=c.reasoning.strip()) for c in whole.answer.choices]
        return dataclasses.replace(whole, answer=replace(whole.answer, choices=choices))
