"""Reads the replies of llama-server's own routes, which are passed on as they came."""

from collections.abc import Sequence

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


class _Reply(_Counts):
    error: object = None


class OwnReplyDecoder(BufferingDecoder):
    limit = MAX_REPLY

    def answer(self) -> Relayed:
        data = bytes(self._body)
        try:
            told = msgspec.json.decode(data, type=_Reply | list[_Reply])
        except (ValueError, RecursionError):
            raise UpstreamError.by(Fault.GARBLED, "the reply is not JSON of llama-server's") from None
        if isinstance(told, _Reply) and told.error:
            decode_reply(data, 200)
        self.usage = _usage(told if isinstance(told, list) else [told])
        self.finished = True
        return Relayed(data)


class OwnStreamDecoder(Decoder):
    """Each event travels whole, in a delta's `extra`. Every completion ends in one with `stop`."""

    def __init__(self, request: Request) -> None:
        body = request.body
        self._prompts = _prompts_in(body.get("prompt"))
        self._owed = self._prompts * (count(body.get("n_cmpl")) or count(body.get("n")) or 1)
        self._picks_fields = bool(body.get("response_fields"))  # of the last event, which may then lack `stop`
        self._events = EventSplitter()
        self._begun: set[int | None] = set()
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
        owed = self._prompts if data is None else self._owed  # an older server gives one for each, whatever `n` says
        self.finished = len(self._ended) >= max(owed, len(self._begun)) and not self._failure
        return deltas

    def _read(self, event: Event) -> Json:
        if event.is_error:
            raise UpstreamError(Failure(body=event.data))
        chunk = decode_completion(event.data)
        self.progress += 1
        is_last = chunk.get("stop", self._picks_fields)
        if "index" in chunk or not is_last:
            self._begun.add(count(chunk.get("index")))
        if is_last:
            self._ended.append(_Counts(*(count(chunk.get(name)) or 0 for name in _Counts.__struct_fields__)))
            self.usage = _usage(self._ended)
        return chunk

    def answer(self) -> Answer:
        if not self.finished:
            raise self._failure or UpstreamError.by(Fault.DROPPED, "the stream ended before its last event")
        return Answer([Choice(finish_reason="stop")], self.usage)


def _prompts_in(prompt: object) -> int:
    """A list with any token in it is one prompt of mixed parts."""
    return len(prompt) if prompt and isinstance(prompt, list) and int not in map(type, prompt) else 1


def _usage(told: Sequence[_Counts]) -> Json:
    prompt = sum(each.tokens_evaluated for each in told)
    return {"prompt_tokens": prompt, "completion_tokens": sum(each.tokens_predicted for each in told)}
