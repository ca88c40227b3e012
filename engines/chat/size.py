"""A quick token estimate. It is only a first guess: callers scale it by the counts that backends report."""

from collections.abc import Iterable
from typing import Any

import msgspec

from engines.chat.messages import REASONING_FIELDS

BYTES_PER_TOKEN = 3.3  # between JSON (2.5) and English prose (5)
MESSAGE_TOKENS = 4  # the template's markers around a turn
MEDIA_TOKENS = 800  # an image or a sound costs what its encoder says, not what its base64 weighs


def text_tokens(text: str) -> float:
    return (len(text) if text.isascii() else len(text.encode(errors="replace"))) / BYTES_PER_TOKEN


def value_tokens(value: object) -> float:
    """Of any JSON value, such as the tool schemas."""
    if not value:
        return 0
    return text_tokens(value) if isinstance(value, str) else len(msgspec.json.encode(value)) / BYTES_PER_TOKEN


def message_tokens(message: dict[str, Any]) -> float:
    return history_tokens([message])


def history_tokens(messages: Iterable[dict[str, Any]]) -> float:
    """One flat loop, as every request's whole history goes through it."""
    said: list[Any] = []
    tokens = size = 0.0
    for message in messages:
        tokens += MESSAGE_TOKENS
        if type(content := message.get("content")) is list:
            tokens += sum(map(_part_tokens, content))
        else:
            said.append(content)
        if message.get("role") == "assistant":
            said += map(message.get, REASONING_FIELDS)
            for call in message.get("tool_calls") or ():
                function = call.get("function") or {}
                tokens += MESSAGE_TOKENS
                said += function.get("name"), function.get("arguments")
    for value in filter(None, said):
        size += len(value) if type(value) is str and value.isascii() else value_tokens(value) * BYTES_PER_TOKEN
    return tokens + size / BYTES_PER_TOKEN


def longest_input(inputs: object) -> float:
    """Each input of a batch has the window to itself. An input is a text, or a list of tokens."""
    batch = inputs if isinstance(inputs, list) and inputs and type(inputs[0]) is not int else [inputs]
    return max(len(item) if isinstance(item, list) else value_tokens(item) for item in batch)


def _part_tokens(part: object) -> float:
    if not isinstance(part, dict):
        return value_tokens(part)
    return value_tokens(part["text"]) if "text" in part else MEDIA_TOKENS
