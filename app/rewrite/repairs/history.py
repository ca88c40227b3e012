"""Changes to the form of earlier messages. None loses anything."""

import hashlib
import itertools
import re
from collections.abc import Callable

from engines.chat.json import Json, arguments_of, as_json, section
from engines.chat.labels import tool_result
from engines.chat.messages import BREAK, Message, calls_of, is_media, part_text, parts_of
from engines.chat.request import Request
from engines.chat.roles import in_order

NINE_CHARACTERS = re.compile(r"[A-Za-z0-9]{9}")
RESULTS_READ = "(I have read the results.)"
NO_SIGNATURE = "skip_thought_signature_validator"  # Gemini's own value for a call that another model made


def each_message(request: Request, change: Callable[[Message], Message]) -> Request:
    messages = [change(message) for message in request.messages]
    return request.with_messages(messages) if messages != request.messages else request


def _each_call(request: Request, change: Callable[[Json], Json]) -> Request:
    return each_message(request, lambda m: {**m, "tool_calls": list(map(change, calls_of(m)))} if calls_of(m) else m)


def roles_in_order(request: Request, _: str) -> Request:
    return request.with_messages(in_order(request.messages)) if request.messages else request


def with_reply_after_results(request: Request, _: str) -> Request:
    messages: list[Message] = []
    for message in request.messages:
        if message["role"] == "user" and messages and messages[-1]["role"] == "tool":
            messages.append({"role": "assistant", "content": RESULTS_READ})
        messages.append(message)
    return request.with_messages(messages) if len(messages) > len(request.messages) else request


def with_tool_media_moved(request: Request, _: str) -> Request:
    """They follow the last result of their turn, since nothing may stand between two results."""
    messages: list[Message] = []
    for is_result, run in itertools.groupby(request.messages, lambda message: message["role"] == "tool"):
        split = [_split_result(message) if is_result else [message] for message in run]
        messages += [each[0] for each in split] + [shown for each in split for shown in each[1:]]
    return request.with_messages(messages) if len(messages) > len(request.messages) else request


def _split_result(message: Message) -> list[Message]:
    parts = [part for part in parts_of(message) if isinstance(part, dict)]
    result, *shown = tool_result(message.get("tool_call_id", ""), parts)
    return [message | result, *shown] if shown else [message]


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
