"""Checks the replies that are passed on as they came: vectors, ranks and audio. No I/O."""

import contextlib
import re
from collections.abc import Callable

import msgspec

from classifier import Failure, Fault, UpstreamError
from engines.chat.answer import Relayed
from engines.chat.json import Json
from engines.chat.request import Endpoint, Request, inputs_of
from engines.inference.wire.contract import MAX_ANSWER, BufferingDecoder
from engines.inference.wire.shapes import decode_reply
from engines.inference.wire.sse import EventSplitter
from engines.inference.wire.vectors import holds_numbers, in_encoding, is_all_zeros

MAX_REPLY = 256 * 2**20
NOT_A_NUMBER = re.compile(rb"[\[,:] ?-?(?:NaN|nan|Infinity|inf)[,\]}]")
WAV_SIZE_UNKNOWN = 2**31 - 2**16  # from here up, a streaming encoder's placeholder
MAX_PARTS = 500_000  # objects and fields, or lines: each costs time and memory however short it is


class Row(msgspec.Struct):
    embedding: msgspec.Raw = msgspec.Raw(b"null")  # vectors stay unparsed


class Rows(msgspec.Struct):
    data: list[Row] | None = None
    results: list[Row] | None = None


class _Usage(msgspec.Struct):
    usage: Json | None = None


class RelayDecoder(BufferingDecoder):
    limit = MAX_REPLY

    def __init__(self, request: Request, model: str, content_type: str) -> None:
        super().__init__()
        self._request = request
        self._model = model
        self._content_type = content_type

    def answer(self) -> Relayed:
        with contextlib.suppress(ValueError, RecursionError):  # audio, or plain text
            self.usage = msgspec.json.decode(self._body, type=_Usage).usage
        self.finished = True
        return checked_reply(self._request, self._model, bytes(self._body), self._content_type)


def checked_reply(request: Request, model: str, data: bytes, content_type: str) -> Relayed:
    """Raises Broken unless `data` is a whole answer."""
    if request.endpoint in (Endpoint.EMBEDDINGS, Endpoint.RERANK):
        return _results(request, model, data)
    kind, semicolon, parameters = content_type.partition(";")
    kind = f"{kind.lower()}{semicolon}{parameters}" or "application/octet-stream"
    _check_for_an_error(data, kind)
    AUDIO_CHECKS[request.endpoint](data, kind)
    return Relayed(data, kind)


def _results(request: Request, model: str, data: bytes) -> Relayed:
    if data.count(b"{") + data.count(b'":') > MAX_PARTS:
        raise UpstreamError.by(Fault.GARBLED, f"a reply of more than {MAX_PARTS} parts")
    try:
        reply = msgspec.json.decode(data, type=Rows | list[Row])
    except (ValueError, RecursionError):
        if request.guards and NOT_A_NUMBER.search(data):
            raise UpstreamError.by(Fault.GARBAGE, "the results hold NaN") from None
        raise UpstreamError.by(Fault.GARBLED, "the reply is not a list of results") from None
    if isinstance(reply, list) and reply and "texts" in request.body:  # rerank in the style of TEI
        return Relayed(data)
    if not (isinstance(reply, Rows) and (rows := reply.data or reply.results)):
        raise UpstreamError(Failure(200, body=data))
    fields: Json = msgspec.json.decode(data, type=dict[str, msgspec.Raw]) | {"model": model}
    if request.endpoint is not Endpoint.EMBEDDINGS:
        return Relayed(msgspec.json.encode(fields))
    inputs = inputs_of(request)
    _check_vectors(inputs, rows)
    vectors = [bytes(row.embedding) for row in rows]
    if request.guards and not all(map(holds_numbers, vectors)):
        raise UpstreamError.by(Fault.GARBAGE, "a vector holds null or NaN")
    if request.guards and "" not in inputs and any(map(is_all_zeros, vectors)):
        raise UpstreamError.by(Fault.GARBAGE, "a vector is all zeros")
    recoded = in_encoding(fields.get("data"), vectors, request.body.get("encoding_format") or "float")
    return Relayed(msgspec.json.encode(fields | ({"data": recoded} if recoded else {})), was_recoded=bool(recoded))


def _check_vectors(inputs: list[object], rows: list[Row]) -> None:
    """A caller pairs vectors with inputs by position, so a missing one would corrupt its index."""
    vectors = sum(len(row.embedding) > 2 and row.embedding != Row().embedding for row in rows)
    if vectors < len(inputs):
        raise UpstreamError.by(Fault.DROPPED, "there are fewer vectors than inputs")


def _check_speech(data: bytes, kind: str) -> None:
    if "json" in kind or kind.startswith("text/plain"):
        raise UpstreamError(Failure(200, body=data))
    stated = int.from_bytes(data[4:8], "little") + 8 if (data[:4], data[8:12]) == (b"RIFF", b"WAVE") else 0
    if not data or len(data) + 8 < stated < WAV_SIZE_UNKNOWN:
        raise UpstreamError.by(Fault.DROPPED, "the audio is empty or cut short")


def _check_transcription(data: bytes, kind: str) -> None:
    if "json" in kind and not decode_reply(data).keys() & {"text", "segments"}:
        raise UpstreamError(Failure(200, body=data))  # perhaps an error in a bare envelope


AUDIO_CHECKS: dict[Endpoint, Callable[[bytes, str], None]] = {
    Endpoint.SPEECH: _check_speech,
    Endpoint.TRANSCRIPTIONS: _check_transcription,
}


def _check_for_an_error(data: bytes, kind: str) -> None:
    """Raises for a web page, or an error inside the 200."""
    if "html" in kind:
        raise UpstreamError.by(Fault.GARBLED, "the reply is a web page")
    if "json" in kind or data[:256].lstrip().startswith(b'{"error"'):
        decode_reply(data[:MAX_ANSWER], 200)
    elif "event-stream" in kind:
        _check_events(data)


def _check_events(data: bytes) -> None:
    if data.count(b"\n") + data.count(b"\r") > MAX_PARTS:
        raise UpstreamError.by(Fault.GARBLED, f"a reply of more than {MAX_PARTS} lines")
    last: Json = {}
    for event in EventSplitter().feed(data + b"\n\n"):
        if event.is_error:
            raise UpstreamError(Failure(body=event.data))
        last = {"type": ".done"} if event.data.strip() == b"[DONE]" else decode_reply(event.data)
    if not str(last.get("type")).endswith(".done"):
        raise UpstreamError.by(Fault.DROPPED, "the stream ended before its last event")
