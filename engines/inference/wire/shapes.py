"""The shapes of an OpenAI-compatible reply, and its tool calls. Any other shape is a failure of that backend."""

from dataclasses import dataclass, field
from typing import Any, TypeVar

import msgspec
from msgspec.structs import replace

from classifier import Failure, Fault, UpstreamError
from engines.chat.answer import CONTENT, Answer, Choice, Delta, joined, new_id
from engines.chat.json import MAX_DEPTH, Json, decode_object, is_too_deep
from engines.chat.messages import REASONING_FIELDS

ENVELOPE = frozenset({"id", "object", "created", "model", "choices", "usage"})
KNOWN_IN_CHOICE = frozenset({"index", "delta", "message", "text", "logprobs", "finish_reason"})
KNOWN_IN_MESSAGE = frozenset({"role", CONTENT, "tool_calls", *REASONING_FIELDS})
FAILED_FINISHES = frozenset({"error", "abort", "aborted", "cancelled", "network_error", "insufficient_system_resource"})
MAX_CHOICES = 4096
T = TypeVar("T")
MAX_CALLS = 1024


def expect(value: object, kind: type[T], name: str) -> T | None:
    if value is None or type(value) is kind:
        return value
    raise UpstreamError.by(Fault.GARBLED, f"{name} has the wrong type")


def decode_reply(data: bytes, status: int | None = None) -> Json:
    """A JSON object that is not an error."""
    try:
        reply: Json = decode_object(data)
    except (ValueError, RecursionError):
        raise UpstreamError.by(Fault.GARBLED, "the reply is not a JSON object") from None
    if reply.get("error") or reply.get("object") == "error":
        raise UpstreamError(Failure(status, body=data))
    return reply


def decode_completion(data: bytes, status: int | None = None) -> Json:
    """A reply whose parts will be encoded again, and not relayed as bytes."""
    reply = decode_reply(data, status)
    if len(data) > 2 * MAX_DEPTH and is_too_deep(reply):
        raise UpstreamError.by(Fault.GARBLED, f"the reply is nested more than {MAX_DEPTH} levels deep")
    return reply


def split_message(message: Json, index: int, logprobs: Any) -> tuple[list[Delta], list[Any] | None]:
    """The output in a message or a delta, and its tool calls."""
    text = message.get(CONTENT)
    if len(message) == 1 and text and type(text) is str:  # nearly every chunk
        return [Delta(text, CONTENT, index, logprobs)], None
    deltas = []
    for name in REASONING_FIELDS:
        if isinstance(thought := message.get(name), str) and thought:
            deltas.append(Delta(thought, name, index))
            break
    if text := expect(text, str, CONTENT):
        deltas.append(Delta(text, CONTENT, index))
    extra = {name: value for name, value in message.items() if value and name not in KNOWN_IN_MESSAGE}
    if extra or (deltas and logprobs):
        deltas.append(replace(deltas.pop() if deltas else Delta("", "", index), extra=extra or None, logprobs=logprobs))
    return deltas, expect(message.get("tool_calls"), list, "tool_calls")


def whole_reply(data: bytes, may_omit_finish_reason: bool) -> Answer:
    """A completion that came in one piece."""
    reply = decode_completion(data, 200)
    choices = expect(reply.get("choices"), list, "choices")
    if not choices:
        raise UpstreamError(Failure(200, body=data))  # perhaps an error in a bare envelope
    if len(choices) > MAX_CHOICES:
        raise UpstreamError.by(Fault.GARBLED, f"more than {MAX_CHOICES} choices")
    read = [_whole_choice(expect(c, dict, "a choice") or {}, i, may_omit_finish_reason) for i, c in enumerate(choices)]
    extra = {name: value for name, value in reply.items() if name not in ENVELOPE}
    for message in (choice.get("message") or {} for choice in choices):
        if message.get("tool_calls") == []:  # clients take it for a call to come
            del message["tool_calls"]
    return Answer(read, expect(reply.get("usage"), dict, "usage"), extra, reply)


def _whole_choice(raw: Json, index: int, may_omit_finish_reason: bool) -> Choice:
    if raw.get("error"):
        raise UpstreamError(Failure(200, body=msgspec.json.encode({"error": raw["error"]})))
    message = expect(raw.get("message"), dict, "message")
    if message is None and "text" not in raw:
        raise UpstreamError.by(Fault.GARBLED, "a choice has no message")
    deltas, fragments = split_message(message or {CONTENT: raw.get("text")}, index, None)
    calls = ToolCalls()
    calls.add([{**(expect(call, dict, "a tool call") or {}), "index": i} for i, call in enumerate(fragments or ())])
    finish = expect(raw.get("finish_reason"), str, "finish_reason")
    if finish in FAILED_FINISHES or not (finish or (may_omit_finish_reason and (deltas or fragments))):
        raise UpstreamError.by(Fault.DROPPED, "the answer did not finish")
    thoughts = [delta for delta in deltas if delta.is_reasoning]
    return Choice(
        index=index,
        text=joined(delta for delta in deltas if not delta.is_reasoning),
        reasoning=joined(thoughts),
        reasoning_field=thoughts[0].field if thoughts else REASONING_FIELDS[0],
        tool_calls=calls.whole(),
        finish_reason=finish or ("tool_calls" if fragments else "stop"),
        logprobs=expect(raw.get("logprobs"), dict, "logprobs"),
        message_extra=(deltas and deltas[-1].extra) or {},
        extra={name: value for name, value in raw.items() if name not in KNOWN_IN_CHOICE},
    )


@dataclass(slots=True)
class CallDraft:
    id: str = ""
    name: str = ""
    arguments: list[str] = field(default_factory=list)
    extra: Json = field(default_factory=dict)


class ToolCalls:
    def __init__(self) -> None:
        self._calls: list[CallDraft] = []
        self._open: dict[int, CallDraft] = {}

    def add(self, fragments: list[Any]) -> int:
        """Returns about how many bytes were kept."""
        for fragment in fragments:
            function = (fragment.get("function") or {}) if isinstance(fragment, dict) else None
            if not isinstance(function, dict) or not isinstance(fragment.get("index") or 0, int):
                raise UpstreamError.by(Fault.GARBLED, "a tool call has the wrong shape")
            self._extend(fragment, function)
        return len(msgspec.json.encode(fragments))

    def _extend(self, fragment: Json, function: Json) -> None:
        index = fragment.get("index") or 0
        call_id = str(fragment.get("id") or "")
        name = function.get("name") or ""
        call = self._open.get(index)
        # Some servers give every call the index 0, and tell them apart by id.
        if call is None or (name and call.id and call_id not in ("", call.id)):
            if len(self._calls) >= MAX_CALLS:
                raise UpstreamError.by(Fault.GARBLED, f"more than {MAX_CALLS} tool calls")
            call = self._open[index] = CallDraft()
            self._calls.append(call)
        call.id = call.id or call_id
        if name != call.name:  # some repeat the name in every fragment
            call.name += str(name)
        if (arguments := function.get("arguments")) is not None:
            call.arguments.append(arguments if isinstance(arguments, str) else msgspec.json.encode(arguments).decode())
        call.extra |= {k: v for k, v in fragment.items() if v and k not in ("index", "id", "function")}

    def whole(self) -> list[Json]:
        return [
            {
                "id": call.id or new_id("call_"),
                "type": "function",
                "function": {"name": call.name, "arguments": "".join(call.arguments)},
                **call.extra,
            }
            for call in self._calls
        ]
