"""The answer to one Messages request: its whole reply, or the events of its stream."""

from collections.abc import Iterable
from dataclasses import replace

from app.api.dialects.base import Dialect, ToolCall, calls_in, spoken, tokens_of
from app.api.dialects.messages.request import to_chat, wants_thinking
from app.api.dialects.translation import ends_in_prefill, named_event
from app.api.errors import ApiError
from engines.chat.answer import CUT_SHORT, Answer, Choice, Delta, new_id
from engines.chat.json import Json, as_json
from engines.chat.request import Request

STOP_REASONS = {"length": "max_tokens", "content_filter": "refusal"}
BLOCK_TYPES = {"thinking": "thinking", "text": "text", "refusal": "text"}
MATCHED_STOP = ("stop_reason", "matched_stop")  # where vLLM and SGLang name the stop string
ERROR_TYPES = {
    401: "authentication_error",
    402: "billing_error",
    403: "permission_error",
    404: "not_found_error",
    413: "request_too_large",
    429: "rate_limit_error",
    503: "overloaded_error",
    504: "timeout_error",
}


def error_of(error: ApiError) -> Json:
    kind = ERROR_TYPES.get(error.status, "api_error" if error.status >= 500 else "invalid_request_error")
    # On this code Claude Code sends the turn again in full, and stops using threads.
    details = {"details": {"error_code": "thread_unsupported_request"}} if error.param == "thread.type" else {}
    return {"type": "error", "error": {"type": kind, "message": error.message, **details}}


def prose_block(kind: str, text: str) -> Json:
    return {"type": kind, kind: text} | ({"signature": ""} if kind == "thinking" else {})


def tool_block(call: ToolCall) -> Json:
    return {"type": "tool_use", "id": new_id("toolu_"), "name": call.name, "input": call.fields}


def stop_of(choice: Choice, request: Json) -> Json:
    reason = STOP_REASONS.get(choice.finish_reason) or ("tool_use" if choice.tool_calls else None)
    told = [choice.extra.get(name) for name in MATCHED_STOP]
    matched = None if reason else next((stop for stop in request.get("stop", ()) if stop in told), None)
    return {"stop_reason": reason or ("stop_sequence" if matched else "end_turn"), "stop_sequence": matched}


def usage_of(answer: Answer, request: Json) -> Json:
    prompt, output = tokens_of(answer, request)
    return usage(prompt - answer.cached_tokens, answer.cached_tokens, output)


def usage(fresh: int = 0, cached: int = 0, output: int = 0) -> Json:
    cache = {"cache_creation_input_tokens": 0, "cache_read_input_tokens": cached}
    return {"input_tokens": fresh, **cache, "output_tokens": output}


class MessagesDialect(Dialect):
    def __init__(self, body: Json) -> None:
        super().__init__(to_chat(body))
        self._thinks = wants_thinking(body)
        self._compacts = body.get("compaction") is not None
        self._only_warms = body["max_tokens"] == 0
        self._id = new_id("msg_")
        self._index = -1  # of the latest block
        self._open = ""  # its type, until it is stopped

    @staticmethod
    def error_body(error: ApiError) -> Json:
        return error_of(error)

    def as_request(self, *, streams: bool) -> Request:
        request = super().as_request(streams=streams)
        prefills = ends_in_prefill(self.request["messages"])
        return replace(
            request,
            holds=self._compacts,
            thinks=self._thinks,
            prefills=prefills,
            strict_format=True,
            parses_calls=True,
        )

    def whole(self, answer: Answer) -> Json:
        choice = answer.choices[0]
        content = [prose_block(BLOCK_TYPES[voice], text) for voice, text in self._spoken(choice.deltas())]
        return self._message(content + self._last_blocks(choice), self._stop(choice), usage_of(answer, self.request))

    def opening(self) -> bytes:
        message = self._message([], {"stop_reason": None, "stop_sequence": None}, usage())
        return named_event({"type": "message_start", "message": message})

    def output(self, deltas: list[Delta]) -> bytes:
        events = []
        for voice, text in self._spoken(deltas):
            kind = BLOCK_TYPES[voice]
            if kind != self._open:
                events += [self._stop_block(), self._start_block(prose_block(kind, ""))]
            events.append(self._delta({"type": f"{kind}_delta", kind: text}))
        return b"".join(events)

    def heartbeat(self) -> bytes:
        return named_event({"type": "ping"})

    def ending(self, answer: Answer) -> bytes:
        events = []
        for block in self._last_blocks(answer.choices[0]):
            if block["type"] == "compaction":
                empty: Json = {"content": None}
                delta = block | {"type": "compaction_delta"}
            else:
                empty = {"input": {}}
                delta = {"type": "input_json_delta", "partial_json": as_json(block["input"])}
            events += [self._stop_block(), self._start_block(block | empty), self._delta(delta)]
        stop = self._stop(answer.choices[0])
        end = {"type": "message_delta", "delta": stop, "usage": usage_of(answer, self.request)}
        return b"".join([*events, self._stop_block(), named_event(end), named_event({"type": "message_stop"})])

    def failure(self, error: ApiError) -> bytes:
        return named_event(error_of(error))  # the block stays open: Claude Code does not retry after a finished one

    def _spoken(self, deltas: Iterable[Delta]) -> Iterable[tuple[str, str]]:
        return () if self._compacts or self._only_warms else spoken(deltas)

    def _last_blocks(self, choice: Choice) -> list[Json]:
        """A summary that is empty or cut is given as null, so that the client keeps its history."""
        if not self._compacts:
            return [] if self._only_warms else list(map(tool_block, calls_in(choice)))
        summary = None if choice.finish_reason in CUT_SHORT else choice.text.strip() or None
        return [{"type": "compaction", "content": summary, "encrypted_content": None}]

    def _stop(self, choice: Choice) -> Json:
        reason = "compaction" if self._compacts else "max_tokens" if self._only_warms else None
        return {"stop_reason": reason, "stop_sequence": None} if reason else stop_of(choice, self.request)

    def _message(self, content: list[Json], stop: Json, used: Json) -> Json:
        envelope = {"id": self._id, "type": "message", "role": "assistant", "model": self.model}
        return {**envelope, "content": content, **stop, "usage": used}

    def _start_block(self, block: Json) -> bytes:
        self._index = self._index + 1
        self._open = block["type"]
        return named_event({"type": "content_block_start", "index": self._index, "content_block": block})

    def _delta(self, delta: Json) -> bytes:
        return named_event({"type": "content_block_delta", "index": self._index, "delta": delta})

    def _stop_block(self) -> bytes:
        was_open = self._open
        self._open = ""
        return named_event({"type": "content_block_stop", "index": self._index}) if was_open else b""
