"""Reads the replies of llama-server's own routes, which are passed on as they came."""

import msgspec

from classifier import Failure, Fault, UpstreamError
from engines.chat.answer import Answer, Choice, Delta, Relayed
from engines.chat.json import Json, count
from engines.chat.request import Request
from engines.inference.wire.contract import BufferingDecoder, Decoder
from engines.inference.wire.relay import MAX_REPLY
from engines.inference.wire.shapes import decode_completion, decode_reply
from engines.inference.wire.sse import Event, EventSplitter


class _Counts(msgspec.Struct):
    tokens_evaluated: int = 0
    tokens_predicted: int = 0


class OwnReplyDecoder(BufferingDecoder):
    limit = MAX_REPLY

    def answer(self) -> Relayed:
        data = bytes(self._body)
        try:
            told = msgspec.json.decode(data, type=_Counts | list[_Counts])
        except (ValueError, RecursionError):
            raise UpstreamError.by(Fault.GARBLED, "the reply is not JSON of llama-server's") from None
        if data.lstrip().startswith(b'{"error"'):
            decode_reply(data, 200)
        self.usage = _usage(told if isinstance(told, list) else [told])
        self.finished = True
        return Relayed(data)


class OwnStreamDecoder(Decoder):
    """Each event travels whole, in a delta's `extra`. Every completion ends in one with `stop`."""

    def __init__(self, request: Request) -> None:
        self._owed = request.choices_asked * (count(request.body.get("n_cmpl")) or 1)
        self._events = EventSplitter()
        self._open: set[int | None] = set()
        self._ended: list[_Counts] = []
        self._failure: UpstreamError | None = None

    def feed(self, data: bytes | None) -> list[Delta]:
        deltas = []
        try:
            for event in self._events.feed(data or b""):
                deltas.append(Delta("", "", extra=self._read(event)))
        except UpstreamError as error:
            self._failure = error
            self.done = True
        has_all = len(self._ended) >= (1 if data is None else self._owed)  # a prompt of mixed parts looks like several
        self.finished = has_all and not (self._open or self._failure)
        return deltas

    def _read(self, event: Event) -> Json:
        if event.is_error:
            raise UpstreamError(Failure(body=event.data))
        chunk = decode_completion(event.data)
        self.progress += 1
        self._open.add(index := count(chunk.get("index")))
        if chunk.get("stop"):
            self._open.remove(index)
            self._ended.append(_Counts(*(count(chunk.get(name)) or 0 for name in _Counts.__struct_fields__)))
            self.usage = _usage(self._ended)
        return chunk

    def answer(self) -> Answer:
        if not self.finished:
            raise self._failure or UpstreamError.by(Fault.DROPPED, "the stream ended before its last event")
        return Answer([Choice(finish_reason="stop")], self.usage)


def _usage(told: list[_Counts]) -> Json:
    prompt = sum(each.tokens_evaluated for each in told)
    return {"prompt_tokens": prompt, "completion_tokens": sum(each.tokens_predicted for each in told)}
