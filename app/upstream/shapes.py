"""The shapes of a backend's replies. Anything else is a failure of that backend."""

import gc
from typing import Any, TypeVar

import msgspec
from msgspec.structs import replace

from app.core.answer import CONTENT, Answer, Choice, Piece, joined
from app.upstream.tool_calls import ToolCalls
from classifier import Failure, Fault
from engines.context.size import REASONING_FIELDS
from engines.inference import Broken, Json

ENVELOPE = frozenset({"id", "object", "created", "model", "choices", "usage"})
KNOWN_IN_CHOICE = frozenset({"index", "delta", "message", "text", "logprobs", "finish_reason"})
KNOWN_IN_MESSAGE = frozenset({"role", CONTENT, "tool_calls", *REASONING_FIELDS})
FAILED_FINISHES = frozenset({"error", "abort", "aborted", "cancelled", "network_error", "insufficient_system_resource"})
MAX_DEPTH = 128  # a value that only just decodes would overflow the stack when it is wrapped and encoded again
MAX_CHOICES = 4096

T = TypeVar("T")

_decode_object = msgspec.json.Decoder(dict).decode


def expect(value: object, kind: type[T], name: str) -> T | None:
    if value is None or type(value) is kind:
        return value
    raise Broken.by(Fault.GARBLED, f"{name} has the wrong type")


def decode_reply(data: bytes, status: int | None = None) -> Json:
    """A JSON object that is not an error."""
    try:
        reply: Json = _decode_object(data)
    except (ValueError, RecursionError):
        raise Broken.by(Fault.GARBLED, "the reply is not a JSON object") from None
    if reply.get("error") or reply.get("object") == "error":
        raise Broken(Failure(status, body=data))
    return reply


def decode_completion(data: bytes, status: int | None = None) -> Json:
    """A reply whose parts will be encoded again, and not relayed as bytes."""
    reply = decode_reply(data, status)
    if len(data) > 2 * MAX_DEPTH and is_too_deep(reply):
        raise Broken.by(Fault.GARBLED, f"the reply is nested more than {MAX_DEPTH} levels deep")
    return reply


def is_too_deep(value: object) -> bool:
    level, depth = [value], 0
    while level := gc.get_referents(*level):  # the next level down, found in C
        depth += 1
    return depth > MAX_DEPTH


def arguments_of(text: str) -> Json | None:
    """A call's arguments, if they are a JSON object. Some servers send nothing for none."""
    try:
        fields: Json = _decode_object(text) if text.strip() else {}
    except (ValueError, RecursionError):
        return None
    return None if is_too_deep(fields) else fields


def split_message(message: Json, index: int, logprobs: Any) -> tuple[list[Piece], list[Any] | None]:
    """The output in a message or a delta, and its tool calls."""
    text = message.get(CONTENT)
    if len(message) == 1 and text and type(text) is str:  # nearly every chunk
        return [Piece(text, CONTENT, index, logprobs)], None
    pieces = []
    for name in REASONING_FIELDS:
        if isinstance(thought := message.get(name), str) and thought:
            pieces.append(Piece(thought, name, index))
            break
    if text := expect(text, str, CONTENT):
        pieces.append(Piece(text, CONTENT, index))
    extra = {name: value for name, value in message.items() if value and name not in KNOWN_IN_MESSAGE}
    if extra or (pieces and logprobs):
        pieces.append(replace(pieces.pop() if pieces else Piece("", "", index), extra=extra or None, logprobs=logprobs))
    return pieces, expect(message.get("tool_calls"), list, "tool_calls")


def whole_reply(data: bytes, may_omit_finish_reason: bool) -> Answer:
    """A completion that came in one piece."""
    reply = decode_completion(data, 200)
    choices = expect(reply.get("choices"), list, "choices")
    if not choices:
        raise Broken(Failure(200, body=data))  # perhaps an error in a bare envelope
    if len(choices) > MAX_CHOICES:
        raise Broken.by(Fault.GARBLED, f"more than {MAX_CHOICES} choices")
    read = [_whole_choice(expect(c, dict, "a choice") or {}, i, may_omit_finish_reason) for i, c in enumerate(choices)]
    extra = {name: value for name, value in reply.items() if name not in ENVELOPE}
    return Answer(read, expect(reply.get("usage"), dict, "usage"), extra, reply)


def _whole_choice(raw: Json, index: int, may_omit_finish_reason: bool) -> Choice:
    if raw.get("error"):
        raise Broken(Failure(200, body=msgspec.json.encode({"error": raw["error"]})))
    message = expect(raw.get("message"), dict, "message")
    if message is None and "text" not in raw:
        raise Broken.by(Fault.GARBLED, "a choice has no message")
    pieces, fragments = split_message(message or {CONTENT: raw.get("text")}, index, None)
    calls = ToolCalls()
    calls.add([{**(expect(call, dict, "a tool call") or {}), "index": i} for i, call in enumerate(fragments or ())])
    finish = expect(raw.get("finish_reason"), str, "finish_reason")
    if finish in FAILED_FINISHES or not (finish or (may_omit_finish_reason and (pieces or fragments))):
        raise Broken.by(Fault.DROPPED, "the answer did not finish")
    thoughts = [piece for piece in pieces if piece.is_reasoning]
    return Choice(
        index,
        text=joined(piece for piece in pieces if not piece.is_reasoning),
        reasoning=joined(thoughts),
        reasoning_field=thoughts[0].field if thoughts else REASONING_FIELDS[0],
        tool_calls=calls.whole(),
        finish_reason=finish or ("tool_calls" if fragments else "stop"),
        logprobs=expect(raw.get("logprobs"), dict, "logprobs"),
        message_extra=(pieces and pieces[-1].extra) or {},
        extra={name: value for name, value in raw.items() if name not in KNOWN_IN_CHOICE},
    )
