"""Reading and joining chat messages, whatever shape their content has."""

from collections.abc import Sequence
from typing import Any

BREAK = "\n\n"
Message = dict[str, Any]
REASONING_FIELDS = ("reasoning_content", "reasoning")


def text_of(message: Message) -> str:
    """The text of the content, one part a line. Reasoning, calls and media are left out."""
    content = message.get("content")
    if isinstance(content, str):
        return content
    return "\n".join(text for part in parts_of(message) if (text := part_text(part)))


def parts_of(message: Message) -> list[Any]:
    content = message.get("content")
    if isinstance(content, list):
        return content
    return [text_part(content)] if content else []


def text_part(text: str) -> dict[str, str]:
    return {"type": "text", "text": text}


def part_text(part: object) -> str:
    text = part.get("text") if isinstance(part, dict) else part
    return text if isinstance(text, str) else ""


def is_media(part: object) -> bool:
    return isinstance(part, dict) and "text" not in part


def calls_of(message: Message) -> list[dict[str, Any]]:
    return message.get("tool_calls") or []


def merged(run: Sequence[Message]) -> Message:
    """Neighbours of one role as one message. A lone message comes back as it is."""
    if len(run) == 1:
        return run[0]
    message = {key: value for each in run for key, value in each.items()}
    if any(isinstance(each.get("content"), list) for each in run):
        message["content"] = [part for each in run for part in parts_of(each)]
    else:
        message["content"] = BREAK.join(each["content"] for each in run if each.get("content"))
    for field in REASONING_FIELDS:
        if thoughts := [each[field] for each in run if each.get(field) and isinstance(each[field], str)]:
            message[field] = BREAK.join(thoughts)
    if calls := [call for each in run for call in calls_of(each)]:
        message["tool_calls"] = calls
    return message


def known_role(message: Message) -> str:
    """Its role, fit to be shown. An unknown one is a client's own text."""
    return message["role"] if message["role"] in ("system", "developer", "user", "assistant", "tool") else "other"
