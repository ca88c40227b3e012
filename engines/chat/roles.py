"""The order of roles that a strict chat template demands: making it, and checking it."""

from collections import Counter, defaultdict, deque
from collections.abc import Iterator
from itertools import groupby
from typing import Any

import msgspec

from engines.chat.json import as_json
from engines.chat.messages import BREAK, Message, calls_of, merged, text_part

INSTRUCTION_ROLES = ("system", "developer")
RESULT_ROLES = ("tool", "function")
OPENING = "(Start.)"
NO_RESULT = "[No result was recorded.]"
ORPHAN_LABEL = "[Tool output, for reference]"


def in_order(messages: list[Message]) -> list[Message]:
    """The same conversation as a strict template takes it. Messages that were fine stay the same objects."""
    start = opening_instructions(messages)
    turns: list[Message] = []
    rest = (_as_turn(unit[0]) if len(unit) == 1 else unit for unit in units_of(messages[start:]))
    for role, run in groupby((message for unit in rest for message in unit), lambda message: message["role"]):
        neighbours = list(run)
        turns += neighbours if role == "tool" else [merged(neighbours)]
    if not turns or turns[0]["role"] != "user":
        turns.insert(0, {"role": "user", "content": OPENING})
    system = [_with_role(message, "system") for message in messages[:start]]
    return [merged(system), *turns] if system else turns


def opening_instructions(messages: list[Message]) -> int:
    """How many system and developer messages lead the history."""
    return next((i for i, message in enumerate(messages) if message["role"] not in INSTRUCTION_ROLES), len(messages))


def units_of(messages: list[Message]) -> Iterator[list[Message]]:
    """What can be taken out whole: a reply with one result for each of its calls, or any other single message.

    A result is looked for only until the next reply, because ids get reused, and earlier turns must not change.
    """
    reply: Message | None = None
    for is_reply, run in groupby(messages, lambda message: message["role"] == "assistant"):
        if is_reply:
            reply = _with_sound_calls(merged(list(run)))
        else:
            yield from _answered(reply, list(run)) if reply else ([message] for message in run)
            reply = None
    if reply:
        yield from _answered(reply, [])


def _answered(reply: Message, following: list[Message]) -> Iterator[list[Message]]:
    calls = calls_of(reply)
    waiting: defaultdict[str, deque[int]] = defaultdict(deque)
    for place, call in enumerate(calls):
        waiting[call["id"]].append(place)
    results: dict[int, Message] = {}
    others = dict(enumerate(following))
    for i, message in enumerate(following):
        if message["role"] in RESULT_ROLES and (places := waiting.get(_id_text(message.get("tool_call_id")))):
            results[places.popleft()] = others.pop(i)
    unnamed = [i for i, each in others.items() if each["role"] in RESULT_ROLES and not each.get("tool_call_id")]
    for place, i in zip([place for place in range(len(calls)) if place not in results], unnamed, strict=False):
        results[place] = others.pop(i)
    yield [reply, *(_as_result(results.get(place), call["id"]) for place, call in enumerate(calls))]
    yield from ([message] for message in others.values())


def _id_text(value: object) -> str:
    return str(value) if value else ""


def _as_result(message: Message | None, call_id: str) -> Message:
    result = _with_role(message or {"role": "tool", "content": NO_RESULT}, "tool")
    return result if result.get("tool_call_id") == call_id else {**result, "tool_call_id": call_id}


def _as_turn(message: Message) -> list[Message]:
    if message["role"] == "assistant":
        return [message]
    if message["role"] in RESULT_ROLES:
        return [_with_role(_with_text(message, before=ORPHAN_LABEL), "user", without=("tool_call_id", "name"))]
    return [_with_role(message, "user")]


def _with_role(message: Message, role: str, without: tuple[str, ...] = ()) -> Message:
    """For any role but the assistant's, which alone may make calls."""
    if calls := calls_of(message):
        message = _with_text(message, after=as_json(calls))
        without = (*without, "tool_calls")
    if message["role"] == role and not without:
        return message
    return {key: value for key, value in message.items() if key not in without} | {"role": role}


def _with_text(message: Message, before: str = "", after: str = "") -> Message:
    content = message.get("content")
    if isinstance(content, list):
        first, last = ([text_part(text)] if text else [] for text in (before, after))
        return {**message, "content": [*first, *content, *last]}
    return {**message, "content": BREAK.join(filter(None, (before, content, after)))}


def _with_sound_calls(reply: Message) -> Message:
    calls = calls_of(reply)
    if not any(map(_call_fault, calls)):
        return reply
    return {**reply, "tool_calls": [_mended(call, i) if _call_fault(call) else call for i, call in enumerate(calls)]}


def _mended(call: dict[str, Any], place: int) -> dict[str, Any]:
    function = call.get("function") or {}
    name = function.get("name")
    arguments = function.get("arguments")
    if not _is_json(arguments):
        arguments = as_json(arguments if isinstance(arguments, dict) else {"input": arguments} if arguments else {})
    function = {**function, "name": name if isinstance(name, str) else "unknown", "arguments": arguments}
    return {**call, "id": _id_text(call.get("id")) or f"call{place:05}", "type": "function", "function": function}


def _is_json(text: object) -> bool:
    if not isinstance(text, str):
        return False
    try:
        msgspec.json.decode(text.encode(errors="replace"), type=msgspec.Raw)  # checks it, and builds nothing
    except (msgspec.DecodeError, RecursionError):
        return False
    return True


def disorder(messages: object) -> str | None:
    """Why this value is not a history that a strict template takes, or None. It never quotes the content."""
    if not isinstance(messages, list) or not messages:
        return "the history is not a list of one or more messages"
    previous = None
    waiting: Counter[str] = Counter()
    for i, message in enumerate(messages):
        if fault := _shape_fault(message) or _turn_fault(message["role"], previous):
            return f"message {i} {fault}"
        previous = message["role"]
        if previous == "tool":
            call_id = message.get("tool_call_id")
            if not isinstance(call_id, str) or not waiting[call_id]:
                return f"message {i} is a tool result without its call"
            waiting[call_id] -= 1
        elif waiting.total():
            return f"message {i} follows a tool call that has no result"
        else:
            waiting = Counter(call["id"] for call in calls_of(message))
    if previous == "system":
        return "the history has no user message"
    return "the last tool call has no result" if waiting.total() else None


def _turn_fault(role: str, previous: str | None) -> str | None:
    if role == "system":
        return "is a system message that does not come first" if previous else None
    if previous in (None, "system") and role != "user":
        return "opens the conversation but is not from the user"
    return f"is a second {role} message in a row" if role == previous != "tool" else None


def _shape_fault(message: object) -> str | None:
    if not isinstance(message, dict):
        return "is not an object"
    if message.get("role") not in ("system", "user", "assistant", "tool"):
        return "has a role other than system, user, assistant or tool"
    if not isinstance(message.get("content"), str | list | None):
        return "has content that is neither text nor a list"
    if not isinstance(message.get("tool_calls"), list | None):
        return "has tool_calls that are not a list"
    if calls_of(message) and message["role"] != "assistant":
        return "has tool calls but is not from the assistant"
    return next(filter(None, map(_call_fault, calls_of(message))), None)


def _call_fault(call: object) -> str | None:
    if not isinstance(call, dict) or not isinstance(call.get("id"), str) or not call["id"]:
        return "has a tool call without an id"
    function = call.get("function")
    if not isinstance(function, dict) or not isinstance(function.get("name"), str):
        return "has a tool call without a function name"
    return None if _is_json(function.get("arguments")) else "has a tool call whose arguments are not JSON"
