"""Keeps the start of a prompt the same from turn to turn, so that a box's cache of it still serves. Pure.

- Only instructions are searched, and only for whole lines outside code fences. A quoted fragment stays.
- Fragments join the last question or tool result. A message of their own would break a strict template, and after a
  result it would pass for a new question, on which templates drop the earlier reasoning.
- A prefill stays last, and no reply becomes one.
"""

import re
import zlib
from typing import NamedTuple

from engines.chat.json import section
from engines.chat.labels import REFERENCE, label_of
from engines.chat.messages import BREAK, Message, part_text, text_of, text_part
from engines.chat.roles import INSTRUCTION_ROLES, RESULT_ROLES

MAX_TOOLS = 1024  # whose places are remembered for one conversation
FENCES = ("```", "~~~")


class Fragment(NamedTuple):
    """A line that a client rewrites each turn."""

    client: str
    start: str
    rest: re.Pattern[str]

    def matches(self, line: str) -> bool:
        return line.startswith(self.start) and bool(self.rest.fullmatch(line.rstrip(), len(self.start)))


FRAGMENTS = (
    # jundot/omlx#2881, ollama/ollama#17918
    Fragment("Claude Code", "<total_tokens>", re.compile(r"\d+ tokens left</total_tokens>")),
    # Before 0.58: earendil-works/pi#2013. Its Rust port has the comma: Dicklesworthstone/pi_agent_rust#103
    Fragment("pi", "Current date and time: ", re.compile(r"\w+, \w+ \d+, \d{4}(,| at) \d+:\d\d:\d\d\s[AP]M \S+")),
)


class Split(NamedTuple):
    steady: list[Message]  # the history without its fragments, by which the conversation is known
    fragments: list[str]

    def joined(self) -> list[Message]:
        """The history with its fragments at the end."""
        place = last_input(self.steady)
        if place is None or not self.fragments:
            return self.steady
        message = self.steady[place]
        text = "\n".join(self.fragments)
        old = message.get("content")
        content = [*old, text_part(BREAK + text)] if isinstance(old, list) else BREAK.join(filter(None, (old, text)))
        return [*self.steady[:place], {**message, "content": content}, *self.steady[place + 1 :]]


def split(messages: list[Message]) -> Split:
    """Messages with no fragment stay the same objects. With nowhere to put a fragment, none is taken."""
    if last_input(messages) is None:
        return Split(messages, [])
    steady: list[Message] = []
    fragments: list[str] = []
    for message in messages:
        follows_reply = bool(steady) and steady[-1]["role"] == "assistant"
        if message["role"] in INSTRUCTION_ROLES and not follows_reply:
            content, found = _from_content(message.get("content"))
            if found:
                fragments += found
                steady += [{**message, "content": content}] if content else []
                continue
        steady.append(message)
    return Split(steady, fragments)


def own_text(message: Message) -> str:
    """Its text without the fragments that `joined` added, which is how it comes on the next turn."""
    return _parted(message)[0]


def added_before(end: int, messages: list[Message]) -> str:
    """The fragments that `joined` added, if they are in the first `end` messages."""
    place = last_input(messages)
    return _parted(messages[place])[1] if place is not None and place < end else ""


def _parted(message: Message) -> tuple[str, str]:
    text = text_of(message)
    own, _, end = text.rpartition(BREAK)
    is_input = message["role"] in ("user", *RESULT_ROLES)
    if not is_input or not all(any(row.matches(line) for row in FRAGMENTS) for line in end.split("\n")):
        return text, ""
    content = message.get("content")
    is_own_part = isinstance(content, list) and part_text(content[-1]) == BREAK + end
    return own.removesuffix("\n") if is_own_part else own, end


def in_known_order(tools: list[object], known: list[int]) -> tuple[list[object], list[int]]:
    """The tools with the known ones first, and the order to remember. One that is left out keeps its place."""
    ids = [_tool_id(tool) for tool in tools]
    order = list(dict.fromkeys([*known, *ids]))
    if len(order) > MAX_TOOLS:
        offered = set(ids)
        order = [each for each in order if each in offered]
    places = {each: place for place, each in enumerate(order)}
    pairs = sorted(zip(ids, tools, strict=True), key=lambda pair: places[pair[0]])
    return [tool for _, tool in pairs], order[:MAX_TOOLS]


def _tool_id(tool: object) -> int:
    """A checksum, so that no client's text is stored. Tools that share one only stay in the order that they came in."""
    if not isinstance(tool, dict):
        return 0
    name = section(tool, "function").get("name") or section(tool, "custom").get("name") or tool.get("type")
    return zlib.crc32(name.encode(errors="replace")) if isinstance(name, str) else 0


def last_input(messages: list[Message]) -> int | None:
    for place in reversed(range(len(messages))):
        # Text after a result's attachments would pass for a question.
        is_attachment = place and messages[place - 1]["role"] in RESULT_ROLES and label_of(messages[place]) == REFERENCE
        if messages[place]["role"] in ("user", *RESULT_ROLES) and not is_attachment:
            return place if isinstance(messages[place].get("content"), str | list | None) else None
    return None


def _from_content(content: object) -> tuple[object, list[str]]:
    if not isinstance(content, list):
        return _from_text(content) if isinstance(content, str) else (content, [])
    parts: list[object] = []
    fragments: list[str] = []
    for part in content:
        text, found = _from_text(part_text(part))
        fragments += found
        if not found:
            parts.append(part)
        elif text:
            parts.append({**part, "text": text} if isinstance(part, dict) else text)
    return parts, fragments


def _from_text(text: str) -> tuple[str, list[str]]:
    rows = [row for row in FRAGMENTS if row.start in text]
    if not rows:
        return text, []
    lines: list[str] = []
    fragments: list[str] = []
    fenced = False
    for line in text.split("\n"):
        fenced ^= line.startswith(FENCES)
        if fenced or not any(row.matches(line) for row in rows):
            lines.append(line)
            continue
        fragments.append(line)
        if lines and not lines[-1]:  # its blank line goes too, or the rest would grow with each fragment
            lines.pop()
    return "\n".join(lines), fragments
