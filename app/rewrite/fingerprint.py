"""Hashes of what messages say, whatever their spelling: clients move cache markers, and rewrap text in parts.

A moved fragment is left out, as it goes to a later message on the next turn.
"""

import hashlib
from collections.abc import Iterable

import msgspec

from app.rewrite.prefix import own_text
from engines.chat.messages import Message, calls_of, is_media, parts_of

OPENING_MESSAGES = 8
OPENING_CHARACTERS = 2**16


def digest(*parts: object) -> str:
    return hashlib.sha256(msgspec.json.encode(parts, order="sorted")).hexdigest()[:32]


def opening(messages: list[Message]) -> str:
    """Of the messages up to the user's first, which stay the same from turn to turn."""
    first = messages[:OPENING_MESSAGES]
    end = next((i for i, message in enumerate(first) if message["role"] == "user"), 0)
    return digest([own_text(message)[:OPENING_CHARACTERS] for message in first[: end + 1]])


def chain(seed: str, messages: Iterable[Message]) -> list[str]:
    """Element n stands for the first n messages."""
    links = [seed]
    for message in messages:
        links.append(digest(links[-1], _content(message)))
    return links


def _content(message: Message) -> tuple[object, ...]:
    """Reasoning is left out, as clients drop it from older turns."""
    media = [{k: v for k, v in part.items() if k != "cache_control"} for part in parts_of(message) if is_media(part)]
    calls = [(call.get("id"), call.get("function")) for call in calls_of(message)]
    return message["role"], message.get("name"), own_text(message), media, calls, message.get("tool_call_id")
