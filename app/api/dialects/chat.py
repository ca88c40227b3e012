"""OpenAI's chat completions and text completions. Requests go upstream as they are."""

import time
from typing import Any

import msgspec

from app.api.body import check_shape, optional, required
from app.api.dialects.base import Dialect, data_event, tokens_of
from app.api.errors import ApiError, bad_request
from engines.chat.answer import CONTENT, NOTICE, Answer, Choice, Delta, new_id
from engines.chat.json import Json
from engines.chat.request import Endpoint, Request, chat_size
from engines.chat.size import longest_input


class CallShape(msgspec.Struct):
    function: dict[str, Any] = msgspec.field(default_factory=dict)


class MessageShape(msgspec.Struct):
    """Only what failwise itself reads."""

    role: str
    content: str | list[Any] | None = None
    tool_calls: list[CallShape] | None = None


class ChatDialect(Dialect):
    id_prefix = "chatcmpl-"
    chunk_object = "chat.completion.chunk"
    whole_object = "chat.completion"

    def __init__(self, body: Json) -> None:
        super().__init__(body)
        self._check(body)
        self._wants_usage = (optional(body, "stream_options", dict) or {}).get("include_usage")
        self._id = new_id(self.id_prefix)
        self._created = int(time.time())
        self._opened = {0}
        self._timings: Json = {}  # the latest, where the client asked for them with each token
        self._text_chunk: tuple[str | None, bytes, bytes] = None, b"", b""  # its model, and what is around its text

    def _check(self, body: Json) -> None:
        messages = required(body, "messages", list)
        if not messages:
            raise bad_request("messages must not be empty.", "messages")
        optional(body, "tools", list)
        check_shape(messages, list[MessageShape], "messages")

    def whole(self, answer: Answer) -> Json:
        usage = {"usage": self._usage(answer)} if answer.usage or not answer.original else {}
        if answer.original and all(each.whole_calls == each.tool_calls for each in answer.choices):
            for choice in answer.original["choices"]:
                self._make_ids_new((choice.get("message") or {}).get("tool_calls") or [])
            return {**answer.original, "id": self._id, "model": self.model, **usage}
        for each in answer.choices:
            self._make_ids_new(each.tool_calls)
        choices = [self._whole_choice(choice) for choice in answer.choices]
        return {**answer.extra, **self._envelope(choices), "object": self.whole_object, **usage}

    def _make_ids_new(self, calls: list[Json]) -> None:
        """Some boxes count from 1 in each answer. An id that is new stays: a template may demand its own format."""
        if not calls:
            return
        earlier = (call for message in self._history() for call in message.get("tool_calls") or ())
        taken = {str(call.get("id")) for call in earlier}
        for call in filter(None, calls):
            if not call.get("id") or str(call["id"]) in taken:
                call["id"] = new_id("call_")
            taken.add(str(call["id"]))

    def _history(self) -> list[Json]:
        return list(self.request["messages"])

    def _whole_choice(self, choice: Choice) -> Json:
        ending = {"logprobs": choice.logprobs, "finish_reason": choice.finish_reason}
        return {**choice.extra, "index": choice.index, **self._said(choice), **ending}

    def _said(self, choice: Choice) -> Json:
        message = {"role": "assistant", CONTENT: choice.text or (None if choice.whole_calls else "")}
        known = {choice.reasoning_field: choice.reasoning, "tool_calls": choice.whole_calls}
        return {"message": {**choice.message_extra, **message, **{k: v for k, v in known.items() if v}}}

    def opening(self) -> bytes:
        return self._chunk({"role": "assistant", CONTENT: ""})

    def output(self, deltas: list[Delta]) -> bytes:
        return b"".join([self._delta_chunk(delta) for delta in deltas])

    def _delta_chunk(self, delta: Delta) -> bytes:
        if delta.field == NOTICE and (told := delta.extra):
            self._timings = {"timings": told["timings"]} if "timings" in told else {}
            return self._chunk({}, top=told) if told != self._timings else b""
        if delta.field != CONTENT or delta.index or delta.extra or delta.logprobs or self._timings or not delta.text:
            return self._any_delta_chunk(delta)
        if self._text_chunk[0] is not self.model:  # nearly every chunk differs from the last only in its text
            before, _, after = self._any_delta_chunk(Delta("\0")).rpartition(b'"\\u0000"')
            self._text_chunk = self.model, before, after
        return self._text_chunk[1] + msgspec.json.encode(delta.text) + self._text_chunk[2]

    def _any_delta_chunk(self, delta: Delta) -> bytes:
        fields = {delta.field: delta.text} if delta.text else {}
        if delta.extra:
            fields.update(delta.extra)
        return self._chunk(fields, delta.index, {"logprobs": delta.logprobs} if delta.logprobs else None, self._timings)

    def heartbeat(self) -> bytes:
        return self._chunk({CONTENT: ""})  # a comment would not reset every client's timer

    def ending(self, answer: Answer) -> bytes:
        events = []
        for choice in answer.choices:
            self._make_ids_new(choice.tool_calls)
            calls = enumerate(choice.whole_calls)
            events += [
                self._chunk({"tool_calls": [{"index": i, **call}]}, choice.index, None, self._timings)
                for i, call in calls
            ]
            finish = {**choice.extra, "finish_reason": choice.finish_reason}
            events.append(self._chunk({}, choice.index, finish, answer.extra))
        if self._wants_usage:
            events.append(data_event({**answer.extra, **self._envelope([]), "usage": self._usage(answer)}))
        return b"".join(events) + b"data: [DONE]\n\n"

    def _usage(self, answer: Answer) -> Json:
        prompt, output = tokens_of(answer, self.request, self._prompt_size)
        counts = {"prompt_tokens": prompt, "completion_tokens": output}
        told = answer.usage or {}
        if told.get("total_tokens") and counts.items() <= told.items():
            return told
        return told | counts | {"total_tokens": prompt + output}

    def _prompt_size(self, request: Json) -> float:
        return chat_size(request)

    def failure(self, error: ApiError) -> bytes:
        return data_event(error.openai_body())

    def _chunk(self, delta: Json, index: int = 0, more: Json | None = None, top: Json | None = None) -> bytes:
        choice = self._choice(delta, index)
        chunk = self._envelope([choice | more if more else choice])
        return data_event(top | chunk if top else chunk)

    def _choice(self, delta: Json, index: int) -> Json:
        if index not in self._opened:
            self._opened.add(index)
            delta["role"] = "assistant"
        return {"index": index, "delta": delta, "finish_reason": None}

    def _envelope(self, choices: list[Json]) -> Json:
        kind = self.chunk_object
        return {"id": self._id, "object": kind, "created": self._created, "model": self.model, "choices": choices}


class CompletionsDialect(ChatDialect):
    id_prefix = "cmpl-"
    chunk_object = "text_completion"
    whole_object = "text_completion"

    def _check(self, body: Json) -> None:
        if not isinstance(body.get("prompt"), str | list):
            raise bad_request("prompt must be a string or an array.", "prompt")

    def as_request(self, *, streams: bool) -> Request:
        return Request(Endpoint.COMPLETIONS, self.request, longest_input(self.request["prompt"]), streams=streams)

    def _history(self) -> list[Json]:
        return []

    def _prompt_size(self, request: Json) -> float:
        prompt = request["prompt"]
        is_batch = isinstance(prompt, list) and bool(prompt) and type(prompt[0]) is not int
        return sum(map(longest_input, prompt if is_batch else [prompt]))

    def _said(self, choice: Choice) -> Json:
        return {"text": choice.text}

    def opening(self) -> bytes:
        return b""

    def _choice(self, delta: Json, index: int) -> Json:
        return {"index": index, "text": delta.get(CONTENT, ""), "finish_reason": None}
