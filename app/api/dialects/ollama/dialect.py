"""The answer to one of Ollama's requests: a whole object, or one on each line."""

import time
from dataclasses import replace
from datetime import UTC, datetime

import msgspec

from app.api.dialects.base import Dialect, broken_answer, calls_in, spoken, tokens_of
from app.api.dialects.ollama.request import as_context, from_chat, from_generate, turns_in
from app.api.dialects.translation import ends_in_prefill
from app.api.errors import ApiError
from engines.chat.answer import CUT_SHORT, Answer, Choice, Delta, Relayed, new_id
from engines.chat.json import Json, rows
from engines.chat.request import Endpoint, Request
from engines.chat.size import longest_input

NANOSECONDS = 1e9


class OllamaChat(Dialect):
    stream_type = "application/x-ndjson"
    cuts_after_an_error = True  # Open WebUI ignores an error line
    translate = staticmethod(from_chat)

    def __init__(self, body: Json) -> None:
        super().__init__(self.translate(body))
        self._body = body
        self._began = time.monotonic()
        self._first_output: float | None = None

    @staticmethod
    def error_body(error: ApiError) -> Json:
        return {"error": error.message}

    def as_request(self, *, streams: bool) -> Request:
        return replace(
            super().as_request(streams=streams),
            thinks=self._body.get("think") is not False,
            prefills=ends_in_prefill(self.request["messages"]),
            parses_calls=True,
        )

    def whole(self, answer: Answer) -> Json:
        choice = answer.choices[0]
        return self._line(list(choice.deltas()), _calls(choice)) | self._totals(answer)

    def opening(self) -> bytes:
        return b""

    def output(self, deltas: list[Delta]) -> bytes:
        self._first_output = self._first_output or time.monotonic()
        return _lines(*(self._line([delta]) for delta in deltas))

    def heartbeat(self) -> bytes:
        return _lines(self._line([]))  # clients fail on a blank line

    def ending(self, answer: Answer) -> bytes:
        calls = _calls(answer.choices[0])
        return _lines(*([self._line([], calls)] if calls else []), self._line([]) | self._totals(answer))

    def failure(self, error: ApiError) -> bytes:
        return _lines(self.error_body(error))

    @staticmethod
    def said(text: str, more: Json) -> Json:
        return {"message": {"role": "assistant", "content": text, **more}}

    def _line(self, deltas: list[Delta], calls: list[Json] | None = None) -> Json:
        voices = list(spoken(deltas))
        text = "".join(text for voice, text in voices if voice != "thinking")
        more = {"thinking": "".join(text for voice, text in voices if voice == "thinking"), "tool_calls": calls}
        logprobs = [row for each in deltas if isinstance(each.logprobs, dict) for row in rows(each.logprobs, "content")]
        said = self.said(text, {name: value for name, value in more.items() if value})
        return head(self._body) | said | {"done": False} | ({"logprobs": logprobs} if logprobs else {})

    def _totals(self, answer: Answer) -> Json:
        """Where the box tells no timings, they are as failwise saw them."""
        now = time.monotonic()
        first_output = self._first_output or self._began
        prompt, output = tokens_of(answer, self.request, lambda _: self.as_request(streams=False).estimated_tokens)
        seconds = {
            "total_duration": now - self._began,
            "load_duration": 0,
            "prompt_eval_duration": answer.seconds("prompt_ms") or first_output - self._began,
            "eval_duration": answer.seconds("predicted_ms") or now - first_output,
        }
        return {
            "done": True,
            "done_reason": "length" if answer.choices[0].finish_reason in CUT_SHORT else "stop",
            "prompt_eval_count": prompt,
            "eval_count": output,
            **{name: round(each * NANOSECONDS) for name, each in seconds.items()},
        }


class OllamaGenerate(OllamaChat):
    translate = staticmethod(from_generate)

    def as_request(self, *, streams: bool) -> Request:
        if "messages" in self.request:
            return super().as_request(streams=streams)
        size = longest_input(self.request["prompt"]) + longest_input(self.request.get("suffix", ""))
        return Request(Endpoint.COMPLETIONS, self.request, size, streams=streams)

    @staticmethod
    def said(text: str, more: Json) -> Json:
        return {"response": text, **more}

    def _totals(self, answer: Answer) -> Json:
        if "messages" not in self.request:
            return super()._totals(answer)
        turns = [*turns_in(self._body), self._body["prompt"], answer.choices[0].text]
        return super()._totals(answer) | {"context": as_context(turns)}


def head(body: Json) -> Json:
    """It has the name that was asked for, as clients file an answer by it."""
    return {"model": body["model"], "created_at": datetime.now(UTC).isoformat().replace("+00:00", "Z")}


def _calls(choice: Choice) -> list[Json]:
    return [
        {"id": new_id("call_"), "function": {"index": index, "name": call.name, "arguments": call.fields}}
        for index, call in enumerate(calls_in(choice))
    ]


def _lines(*lines: Json) -> bytes:
    return b"".join(msgspec.json.encode(line) + b"\n" for line in lines)


class _Vector(msgspec.Struct):
    embedding: msgspec.Raw
    index: int = 0


class _Vectors(msgspec.Struct):
    data: list[_Vector]
    usage: Json | None = None


def as_embed(model: str, began: float, reply: Relayed) -> Relayed:
    vectors, usage = _vectors_in(reply)
    timings = {"total_duration": round((time.monotonic() - began) * NANOSECONDS), "load_duration": 0}
    counted = {"prompt_eval_count": Answer([], usage).tokens("prompt_tokens") or 0}
    return Relayed(msgspec.json.encode({"model": model, "embeddings": vectors, **timings, **counted}))


def as_embedding(reply: Relayed) -> Relayed:
    return Relayed(msgspec.json.encode({"embedding": _vectors_in(reply)[0][0]}))


def _vectors_in(reply: Relayed) -> tuple[list[msgspec.Raw], Json | None]:
    try:
        told = msgspec.json.decode(reply.body, type=_Vectors)
    except msgspec.ValidationError:
        raise broken_answer("the inference host's vectors cannot be read") from None
    return [row.embedding for row in sorted(told.data, key=lambda row: row.index)], told.usage
