"""Requests whose replies are passed on as they came, once they have come whole."""

import httpx
import msgspec

from app.fleet.backend import JSON, Backend
from app.recovery.exchange import Exchange, read_whole
from app.recovery.state import Attempt
from app.upstream.reader import MAX_ANSWER
from app.upstream.shapes import decode_reply
from app.upstream.sse import EventSplitter
from app.upstream.watchdog import Watchdog
from classifier import Failure, Fault
from engines.inference import Broken, Json

MAX_REPLY = 256 * 2**20
WAV_SIZE_UNKNOWN = 2**31 - 2**16  # from here up, a streaming encoder's placeholder
MAX_PARTS = 500_000  # objects and fields, or lines: each costs time and memory however short it is


class Relay(Exchange):
    reply, reply_type = b"", JSON
    _model = ""

    def payload(self, attempt: Attempt, backend: Backend) -> bytes:
        self._model = attempt.candidate.target.model
        return msgspec.json.encode({**self.body, "model": self._model})


class Row(msgspec.Struct):
    embedding: msgspec.Raw = msgspec.Raw(b"null")  # vectors stay unparsed


class Rows(msgspec.Struct):
    data: list[Row] | None = None
    results: list[Row] | None = None


class ListRelay(Relay):
    """Embeddings and rerank: a whole reply has a list of results."""

    async def read(self, response: httpx.Response, watchdog: Watchdog) -> None:
        data = await read_whole(response, watchdog, MAX_REPLY)
        if data.count(b"{") + data.count(b'":') > MAX_PARTS:
            raise Broken.by(Fault.GARBLED, f"a reply of more than {MAX_PARTS} parts")
        try:
            reply = msgspec.json.decode(data, type=Rows | list[Row])
        except (ValueError, RecursionError):
            raise Broken.by(Fault.GARBLED, "the reply is not a list of results") from None
        if isinstance(reply, list) and reply and "texts" in self.body:  # rerank in the style of TEI
            self.reply = data
        elif isinstance(reply, Rows) and (rows := reply.data or reply.results):
            self._check_vectors(rows)
            fields = msgspec.json.decode(data, type=dict[str, msgspec.Raw])
            self.reply = msgspec.json.encode({**fields, "model": self._model})
        else:
            raise Broken(Failure(200, body=data))

    def _check_vectors(self, rows: list[Row]) -> None:
        """A caller pairs vectors with inputs by position, so a missing one would corrupt its index."""
        if not self.path.endswith("/embeddings"):
            return
        inputs = self.body["input"]
        is_batch = isinstance(inputs, list) and not all(isinstance(each, int) for each in inputs)  # or one, as tokens
        vectors = sum(len(row.embedding) > 2 and row.embedding != Row().embedding for row in rows)
        if vectors < (len(inputs) if is_batch else 1):
            raise Broken.by(Fault.DROPPED, "there are fewer vectors than inputs")


class Speech(Relay):
    async def read(self, response: httpx.Response, watchdog: Watchdog) -> None:
        data, kind = await _read_checked(response, watchdog)
        if "json" in kind or kind.startswith("text/plain"):
            raise Broken(Failure(200, body=data))
        stated = int.from_bytes(data[4:8], "little") + 8 if (data[:4], data[8:12]) == (b"RIFF", b"WAVE") else 0
        if not data or len(data) + 8 < stated < WAV_SIZE_UNKNOWN:
            raise Broken.by(Fault.DROPPED, "the audio is empty or cut short")
        self.reply, self.reply_type = data, kind


class Transcription(Relay):
    def __init__(self, path: str, form: bytes, content_type: str, model: slice) -> None:
        super().__init__(path, {}, 0)
        self.content_type, self._form, self._model_span = content_type, memoryview(form), model

    def payload(self, attempt: Attempt, backend: Backend) -> bytes:
        form, span = self._form, self._model_span
        return b"".join((form[: span.start], attempt.candidate.target.model.encode(), form[span.stop :]))

    async def read(self, response: httpx.Response, watchdog: Watchdog) -> None:
        data, kind = await _read_checked(response, watchdog)
        if "json" in kind and not decode_reply(data).keys() & {"text", "segments"}:
            raise Broken(Failure(200, body=data))  # perhaps an error in a bare envelope
        self.reply, self.reply_type = data, kind


async def _read_checked(response: httpx.Response, watchdog: Watchdog) -> tuple[bytes, str]:
    """A body of any type, and that type. Raises for a page, or an error inside the 200."""
    data, kind = await read_whole(response, watchdog, MAX_REPLY), _media_type(response)
    if "html" in kind:
        raise Broken.by(Fault.GARBLED, "the reply is a web page")
    if "json" in kind or data[:256].lstrip().startswith(b'{"error"'):
        decode_reply(data[:MAX_ANSWER], 200)
    elif "event-stream" in kind:
        _check_events(data)
    return data, kind or "application/octet-stream"


def _media_type(response: httpx.Response) -> str:
    """In lower case, but for its parameters."""
    kind, semicolon, parameters = response.headers.get("content-type", "").partition(";")
    return f"{kind.lower()}{semicolon}{parameters}"


def _check_events(data: bytes) -> None:
    if data.count(b"\n") + data.count(b"\r") > MAX_PARTS:
        raise Broken.by(Fault.GARBLED, f"a reply of more than {MAX_PARTS} lines")
    last: Json = {}
    for event in EventSplitter().feed(data + b"\n\n"):
        if event.is_error:
            raise Broken(Failure(body=event.data))
        last = {"type": ".done"} if event.data.strip() == b"[DONE]" else decode_reply(event.data)
    if not str(last.get("type")).endswith(".done"):
        raise Broken.by(Fault.DROPPED, "the stream ended before its last event")
