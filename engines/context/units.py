"""A history as units that stay or go whole, each with its standing; and the way back to messages."""

from collections.abc import Iterator
from dataclasses import dataclass
from enum import Enum, auto
from itertools import groupby

from engines.context.contract import Message
from engines.context.digest import BRIDGE, is_bridge, is_digest
from engines.context.messages import calls_of, is_media, part_text, parts_of, text_of, text_part
from engines.context.roles import (
    INSTRUCTION_ROLES,
    OPENING,
    ORPHAN_LABEL,
    RESULT_ROLES,
    in_order,
    opening_instructions,
    units_of,
)

# A later system message has to become user text. As a labelled part of its own, the next run still knows it.
INSTRUCTION_LABEL = "[Instructions]\n"


class Standing(Enum):
    PROTECTED = auto()
    LAST_TO_GO = auto()
    OLD = auto()
    FOLDED = auto()


@dataclass(slots=True)
class Unit:
    original: list[Message]
    messages: list[Message]
    standing: Standing = Standing.OLD
    is_question: bool = False
    tokens: int = 0


def protected(messages: list[Message]) -> list[Message]:
    """What is never touched: system and developer messages, the latest question, and a trailing prefill."""
    messages = [piece for message in messages for piece in _unmerged(message)]
    questions = [i for i, message in enumerate(messages) if _is_from_user(message)]
    places = {*questions[-1:], *([len(messages) - 1] if _ends_in_prefill(messages) else [])}
    return [message for i, message in enumerate(messages) if i in places or _is_instruction(message)]


def split(messages: list[Message]) -> list[Unit]:
    messages = [piece for message in messages for piece in _unmerged(message)]
    start, end = opening_instructions(messages), len(messages) - _ends_in_prefill(messages)
    body = [Unit(group, [_labelled(group[0]), *group[1:]]) for group in units_of(messages[start:end])]
    asked = [unit for unit in body if _is_from_user(unit.original[0])]
    for unit in body:
        unit.is_question = bool(asked) and unit is asked[-1]
        if unit.is_question or _is_instruction(unit.original[0]):
            unit.standing = Standing.PROTECTED
    for unit in _first_and_newest(body):
        unit.standing = Standing.LAST_TO_GO
    system, prefill = (
        [Unit([each], [each], Standing.PROTECTED) for each in run] for run in (messages[:start], messages[end:])
    )
    return [*system, *body, *prefill]


def joined(units: list[Unit], digest: Message | None) -> list[Message]:
    """The units that are left, in order, with the digest where the last folded one stood."""
    place = max((i for i, unit in enumerate(units) if unit.standing is Standing.FOLDED), default=-1)
    messages: list[Message] = []
    after_gap = after_digest = False
    for i, unit in enumerate(units):
        if unit.standing is not Standing.FOLDED:
            _append(messages, unit.messages, apart=after_digest or (after_gap and unit.is_question))
        elif i == place and digest:
            _append(messages, [digest], apart=True)
        after_gap, after_digest = unit.standing is Standing.FOLDED, i == place and digest is not None
    return in_order(messages)


def _append(messages: list[Message], more: list[Message], apart: bool) -> None:
    if apart and messages and messages[-1]["role"] == more[0]["role"] == "user":
        messages.append({"role": "assistant", "content": BRIDGE})
    messages += more


def _first_and_newest(body: list[Unit]) -> list[Unit]:
    first = next((unit for unit in body if _is_from_user(unit.original[0]) or is_digest(unit.original[0])), None)
    newest = next((u for u in reversed(body) if u.standing is Standing.OLD and not is_bridge(u.original[0])), None)
    return [u for u in (first, newest) if u and u.standing is Standing.OLD and not is_digest(u.original[0])]


def _ends_in_prefill(messages: list[Message]) -> bool:
    return bool(messages) and messages[-1]["role"] == "assistant" and not calls_of(messages[-1])


def _is_instruction(message: Message) -> bool:
    return message["role"] in INSTRUCTION_ROLES or _label(message) == INSTRUCTION_LABEL


def _is_from_user(message: Message) -> bool:
    """As opposed to the user turns that an earlier run wrote."""
    return message["role"] == "user" and not (
        _label(message) or is_digest(message) or message.get("content") == OPENING
    )


def _label(message: Message) -> str:
    content = message.get("content")
    return _part_label(content[0]) if message["role"] == "user" and content and isinstance(content, list) else ""


def _part_label(part: object) -> str:
    return next((label for label in (INSTRUCTION_LABEL, ORPHAN_LABEL) if part_text(part).startswith(label)), "")


def _labelled(message: Message) -> Message:
    if message["role"] in ("user", "assistant"):
        return message
    if message["role"] not in (*INSTRUCTION_ROLES, *RESULT_ROLES):
        return {**message, "role": "user"}
    label = INSTRUCTION_LABEL if message["role"] in INSTRUCTION_ROLES else ORPHAN_LABEL + "\n"
    return {"role": "user", "content": [*filter(is_media, parts_of(message)), text_part(label + text_of(message))]}


def _unmerged(message: Message) -> Iterator[Message]:
    """Takes labelled parts out of the user message that an earlier run had to merge them into."""
    content = message.get("content")
    if (
        message["role"] != "user"
        or not isinstance(content, list)
        or len(content) < 2
        or not any(map(_part_label, content))
    ):
        yield message
        return
    for label, parts in groupby(content, _part_label):
        for group in ([part] for part in parts) if label else [list(parts)]:
            yield {**message, "content": group}
