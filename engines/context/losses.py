"""Ways to make one message smaller. Each saves about `excess` bytes if it can, and no more than it must."""

import json
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from engines.chat.messages import REASONING_FIELDS, Message, calls_of, is_media, part_text, parts_of, text_part
from engines.chat.size import BYTES_PER_TOKEN, MEDIA_TOKENS
from engines.context.cuts import fair_share, size_of, tail, without_middle

NO_MEDIA = "[An attachment was removed.]"
ARGUMENT_SIZE = 240  # a string up to this size is a path or a command, which is worth more than it costs
LISTING_SIZE = 400  # a stub may always list this many bytes of identifiers
_JSON = json.JSONDecoder()


@dataclass(frozen=True, slots=True)
class Reduction:
    excess: int
    tool: str = ""  # whose result the message is
    listing_limit: int = 0  # bytes of identifiers that a stub may keep even though the excess is not met


Loss = Callable[[Message, Reduction], Message]


def drop_reasoning(message: Message, cut: Reduction) -> Message:
    excess = cut.excess
    for field in REASONING_FIELDS:
        if excess > 0 and message["role"] == "assistant" and (thought := message.get(field)):
            text = thought if isinstance(thought, str) else ""
            message = {key: value for key, value in message.items() if key != field}
            message["content"] = message.get("content") or ("" if not calls_of(message) else None)
            if conclusion := tail(text, size_of(text) - excess):
                message[field] = conclusion
            excess -= size_of(text) - size_of(conclusion)
    return message


def drop_media(message: Message, cut: Reduction) -> Message:
    excess, parts = cut.excess, []
    for part in parts_of(message):
        if excess > 0 and is_media(part):
            part = text_part(NO_MEDIA)
            excess -= int(MEDIA_TOKENS * BYTES_PER_TOKEN) - len(NO_MEDIA)
        parts.append(part)
    return message if excess == cut.excess else {**message, "content": parts}


def stub_result(message: Message, cut: Reduction) -> Message:
    return cut_text(message, cut) if message["role"] == "tool" else message


def cut_text(message: Message, cut: Reduction) -> Message:
    parts = parts_of(message)
    text = "\n".join(filter(None, map(part_text, parts)))
    size = sum(size_of(part_text(part)) for part in parts)
    listing_size = min(max(LISTING_SIZE, size // 3), cut.listing_limit)
    short = without_middle(text, size - cut.excess, re.sub(r"[^\w.-]", "", cut.tool[:64]), listing_size)
    if size_of(short) >= size:
        return message
    if isinstance(message["content"], str):
        return {**message, "content": short}
    return {**message, "content": [text_part(short), *(part for part in parts if not part_text(part))]}


def cut_arguments(message: Message, cut: Reduction) -> Message:
    if message["role"] != "assistant":
        return message
    calls = calls_of(message)
    spans = [_long_strings(call["function"]["arguments"]) for call in calls]
    sizes = [size for found in spans for _, _, size in found]
    if not sizes:
        return message
    cap = max(fair_share(sizes, sum(sizes) - cut.excess), ARGUMENT_SIZE)
    shorter = [_with_capped_strings(call, found, cap, cut) for call, found in zip(calls, spans, strict=True)]
    return {**message, "tool_calls": shorter}


def _long_strings(arguments: str) -> list[tuple[int, int, int]]:
    """Start, end and size of each. Scanning keeps the rest as it was spelled, and never holds the GIL for long."""
    spans, end = [], 0
    while (start := arguments.find('"', end)) >= 0:
        end = _JSON.raw_decode(arguments, start)[1]
        if (size := size_of(arguments[start:end])) > ARGUMENT_SIZE:
            spans.append((start, end, size))
    return spans


def _with_capped_strings(
    call: dict[str, Any], spans: list[tuple[int, int, int]], cap: int, cut: Reduction
) -> dict[str, Any]:
    arguments, pieces, done = call["function"]["arguments"], [], 0
    for start, end, size in spans:
        if size > cap:
            spelled = arguments[start:end]
            value = json.loads(spelled)
            target = size_of(value) * (cap - 6) // size  # escapes take room too, the note's two among them
            short = without_middle(value, target, listing_size=min(size // 3, cut.listing_limit))
            pieces += [arguments[done:start], json.dumps(short, ensure_ascii=spelled.isascii())]
            done = end
    return {**call, "function": {**call["function"], "arguments": "".join([*pieces, arguments[done:]])}}
