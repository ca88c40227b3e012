"""Changes to the form of earlier messages. None loses anything."""

import hashlib
import re
from collections.abc import Callable

from engines.chat.json import Json, arguments_of, as_json, section
from engines.chat.messages import BREAK, Message, calls_of, is_media, part_text
from engines.chat.request import Request
from engines.chat.roles import in_order

NINE_CHARACTERS = re.compile(r"[A-Za-z0-9]{9}")
NO_SIGNATURE = "skip_thought_signature_validator"  # Gemini's own value for a call that another model made


def each_message(request: Request, change: Callable[[Message], Message]) -> Request:
    messages = [change(message) for message in request.messages]
    return request.with_messages(messages) if messages != request.messages else request


def _each_call(request: Request, change: Callable[[Json], Json]) -> Request:
    return each_message(request, lambda m: {**m, "tool_calls": list(map(change, calls_of(m)))} if calls_of(m) else m)


def roles_in_order(request: Request, _: str) -> Request:
    return request.with_messages(in_order(request.messages)) if request.messages else request


def developer_as_system(request: Request, _: str) -> Request:
    return each_message(request, lambda m: {**m, "role": "system"} if m["role"] == "developer" else m)


def arguments_as_objects(request: Request, _: str) -> Request:
    """Text that is no JSON object is kept inside one, so the model still sees what it wrote."""

    def mended(call: Json) -> Json:
        if not (function := section(call, "function")):
            return call
        arguments = function.get("arguments") or ""
        text = arguments if isinstance(arguments, str) else as_json(arguments)
        if arguments_of(text) is None:
            text = as_json({"input": text})
        return {**call, "function": {**function, "arguments": text if text.strip() else "{}"}}

    return _each_call(request, mended)


def content_not_null(request: Request, _: str) -> Request:
    return each_message(request, lambda m: {**m, "content": ""} if m.get("content") is None else m)


def content_as_strings(request: Request, _: str) -> Request:
    def joined(message: Message) -> Message:
        parts = message.get("content")
        if not isinstance(parts, list) or any(map(is_media, parts)):
            return message
        return {**message, "content": BREAK.join(map(part_text, parts))}

    return each_message(request, joined)


def with_reasoning_content(request: Request, _: str) -> Request:
    def completed(message: Message) -> Message:
        if message["role"] != "assistant" or message.get("reasoning_content"):
            return message
        thought = message.get("reasoning")
        return {**message, "reasoning_content": thought if thought and isinstance(thought, str) else " "}

    return each_message(request, completed)


def with_thought_signatures(request: Request, _: str) -> Request:
    signature = {"extra_content": {"google": {"thought_signature": NO_SIGNATURE}}}
    return _each_call(request, lambda call: signature | call)


def with_short_call_ids(request: Request, _: str) -> Request:
    """An id always becomes the same one, so the box's cache holds from turn to turn."""

    def short(call_id: object) -> str:
        text = str(call_id)
        return text if NINE_CHARACTERS.fullmatch(text) else hashlib.sha256(text.encode()).hexdigest()[:9]

    request = _each_call(request, lambda call: {**call, "id": short(call.get("id"))})
    return each_message(
        request, lambda m: {**m, "tool_call_id": short(m["tool_call_id"])} if "tool_call_id" in m else m
    )


def with_prefix_flag(request: Request, _: str) -> Request:
    return (
        request.with_messages([*request.messages[:-1], {**request.messages[-1], "prefix": True}])
        if request.prefill
        else request
    )
