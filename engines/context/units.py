"""A history as units that stay or go whole, each with its standing; and the way back to messages."""

from dataclasses import KW_ONLY, dataclass
from enum import Enum, auto

from engines.chat.labels import GAP, INSTRUCTION, REFERENCE, label_of, labelled, unmerged
from engines.chat.messages import Message, calls_of, parts_of, text_part
from engines.chat.roles import INSTRUCTION_ROLES, OPENING, in_order, opening_instructions, units_of
from engines.context.digest import is_digest, is_filler


class Standing(Enum):
    PROTECTED = auto()
    LAST_TO_GO = auto()
    OLD = auto()
    FOLDED = auto()


@dataclass(slots=True)
class Unit:
    original: list[Message]
    messages: list[Message]
    _: KW_ONLY
    standing: Standing = Standing.OLD
    is_question: bool = False
    tokens: int = 0


def protected(messages: list[Message]) -> list[Message]:
    """The shortest history there can be: system and developer text, the latest question, and a trailing prefill.

    It is in strict order, so its count includes the labels and the opening turn that this may take.
    """
    return assembled([unit for unit in split(messages) if unit.standing is Standing.PROTECTED], None)


def in_marked_order(messages: list[Message]) -> list[Message]:
    """As `in_order`, but a later run can still tell late instructions and orphan results from the user's words."""
    return assembled(split(messages), None)


def split(messages: list[Message]) -> list[Unit]:
    messages = [piece for message in messages for piece in unmerged(message)]
    start = opening_instructions(messages)
    end = len(messages) - _ends_in_prefill(messages)
    body = [Unit(group, [_labelled(group[0]), *group[1:]]) for group in units_of(messages[start:end])]
    asked = [unit for unit in body if _is_from_user(unit.original[0])]
    for unit in body:
        unit.is_question = bool(asked) and unit is asked[-1]
        if unit.is_question or _is_instruction(unit.original[0]):
            unit.standing = Standing.PROTECTED
    for unit in _first_and_newest(body):
        unit.standing = Standing.LAST_TO_GO
    system, prefill = (
        [Unit([each], [each], standing=Standing.PROTECTED) for each in run]
        for run in (messages[:start], messages[end:])
    )
    return [*system, *body, *prefill]


def assembled(units: list[Unit], digest: Message | None) -> list[Message]:
    """The units that are left, in order, with the digest where the last folded one stood."""
    place = max((i for i, unit in enumerate(units) if unit.standing is Standing.FOLDED), default=-1)
    messages: list[Message] = []
    after_gap = False
    for i, unit in enumerate(units):
        if unit.standing is not Standing.FOLDED:
            if after_gap and unit.is_question and messages and _is_from_user(messages[-1]):
                messages.append({"role": "user", "content": [text_part(GAP)]})
            _append(messages, unit.messages)
        elif i == place and digest:
            _append(messages, [digest])
        after_gap = unit.standing is Standing.FOLDED
    return in_order(messages)


def _append(messages: list[Message], more: list[Message]) -> None:
    """A digest and its neighbour are to be merged as parts, not as one text, so that a later run can part them."""
    pair = [*messages[-1:], more[0]]
    if [each["role"] for each in pair] == ["user", "user"] and any(map(is_digest, pair)):
        messages[-1] = {**messages[-1], "content": parts_of(messages[-1])}
    messages += more


def _first_and_newest(body: list[Unit]) -> list[Unit]:
    first = next((unit for unit in body if _is_from_user(unit.original[0]) or is_digest(unit.original[0])), None)
    newest = next((u for u in reversed(body) if u.standing is Standing.OLD and not is_filler(u.original[0])), None)
    return [u for u in (first, newest) if u and u.standing is Standing.OLD and not is_digest(u.original[0])]


def _ends_in_prefill(messages: list[Message]) -> bool:
    return bool(messages) and messages[-1]["role"] == "assistant" and not calls_of(messages[-1])


def _is_instruction(message: Message) -> bool:
    return message["role"] in INSTRUCTION_ROLES or label_of(message) == INSTRUCTION


def _is_from_user(message: Message) -> bool:
    """As opposed to the user turns that an earlier run wrote."""
    return message["role"] == "user" and not (
        label_of(message) or is_digest(message) or is_filler(message) or message.get("content") == OPENING
    )


def _labelled(message: Message) -> Message:
    if message["role"] in ("user", "assistant"):
        return message
    return labelled(message, INSTRUCTION if message["role"] in INSTRUCTION_ROLES else REFERENCE)
