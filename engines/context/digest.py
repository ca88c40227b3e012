"""The user text that stands for turns taken out: prose about them, and their identifiers.

Beside another user message it is a content part of its own. No assistant turn is made up to keep them apart,
because a small model copies such a turn as its answer.
"""

import re
from collections.abc import Iterable, Iterator

from engines.chat.labels import FOOTER, GAP, HEADER, LISTING, is_digest_text
from engines.chat.messages import Message, calls_of, part_text, parts_of, text_of
from engines.chat.roles import ORPHAN_LABEL, RESULT_ROLES
from engines.context.cuts import fair_share, head, size_of, without_note
from engines.context.identifiers import Ledger

_STORED_FILLER = {"role": "assistant", "content": "(Continuing.)"}  # in compactions that earlier releases stored
SHORTEST_LINE = 100
LONGEST_LINE = 1_000_000
SPEAKERS = ("user", "assistant", "call", "tool")
_ELLIPSIS = "..."
_USER = "user: "
# What the user named, or a call used, is likelier to be needed again than what a tool listed.
_WEIGHTS = {"user": 4, "call": 4, "assistant": 3, "digest": 3, "tool": 1}
_EXCERPT_STARTS = tuple(f"{speaker}: " for speaker in SPEAKERS)
_FRAME = re.compile(r"\[(?:Digest of earlier turns|End of digest\]|Instructions\])|\nIdentifiers:", re.IGNORECASE)
_DEFUSED = str.maketrans("[]:", "(),")  # takes nothing out, so the text around it cannot close up into a new marker


def digest_message(prose: str, listing: str) -> Message:
    prose = _FRAME.sub(lambda marker: marker[0].translate(_DEFUSED), "\n" + prose)[1:]
    return {"role": "user", "content": HEADER + prose + LISTING + listing + FOOTER}


def is_digest(message: Message) -> bool:
    return is_digest_text(_only_text(message))


def is_filler(message: Message) -> bool:
    return message == _STORED_FILLER or _only_text(message) == GAP


def _only_text(message: Message) -> str:
    parts = parts_of(message)
    return part_text(parts[0]) if message["role"] == "user" and len(parts) == 1 else ""


def record(ledger: Ledger, message: Message) -> None:
    if is_digest(message):
        prose, listing = _sections(message)
        ledger.add(prose)
        ledger.add(listing, _WEIGHTS["digest"])
        return
    ledger.add(text_of(message), _WEIGHTS[_speaker(message)])
    for arguments in _calls(message):
        ledger.add(arguments, _WEIGHTS["call"])


def excerpts(messages: list[Message], size: int) -> str:
    """Prose made without a model: the start of each message, one a line, in at most `size` bytes."""
    return "\n".join(fitted(lines_of(messages, size), size))


def lines_of(messages: Iterable[Message], longest: int = LONGEST_LINE) -> list[str]:
    """A line for each text and call, after its speaker. A digest gives the lines of its prose."""
    return [line for message in messages for line in _lines(message, longest)]


def is_excerpt(line: str) -> bool:
    return line.startswith(_EXCERPT_STARTS)


def fitted(lines: list[str], size: int) -> list[str]:
    """The starts of these lines in `size` bytes, counting a line break for each.

    Where not every line has room, a summary's go first, then the user's, and the newest.
    """
    chosen = set()
    room = size
    ranks = [1 if line.startswith(_USER) else 2 if is_excerpt(line) else 0 for line in lines]
    for rank in range(3):
        for i in reversed(range(len(lines))):
            needed = min(size_of(lines[i]) + 1, SHORTEST_LINE, size)
            if ranks[i] == rank and needed <= room:
                chosen.add(i)
                room -= needed
    lines = [line for i, line in enumerate(lines) if i in chosen]
    cap = fair_share([size_of(line) + 1 for line in lines], size)
    starts = (line if size_of(line) < cap else head(line, cap - 1 - len(_ELLIPSIS)) + _ELLIPSIS for line in lines)
    return [line for line in starts if line != _ELLIPSIS]


def _lines(message: Message, size: int) -> Iterator[str]:
    if is_digest(message):
        yield from filter(None, _sections(message)[0].split("\n"))
    elif not is_filler(message):
        said = [(_speaker(message), text_of(message)), *(("call", call) for call in _calls(message))]
        for speaker, text in said:
            # One line each, so that a tool's text cannot pose as another speaker.
            if line := " ".join(without_note(text)[:size].splitlines()).strip():
                yield f"{speaker}: {line}"


def _sections(digest: Message) -> tuple[str, str]:
    prose, _, listing = text_of(digest)[len(HEADER) : -len(FOOTER)].rpartition(LISTING)
    return prose, listing


def _speaker(message: Message) -> str:
    if message["role"] in RESULT_ROLES or text_of(message).startswith(ORPHAN_LABEL):
        return "tool"
    return "assistant" if message["role"] == "assistant" else "user"


def _calls(message: Message) -> Iterator[str]:
    if message["role"] == "assistant":
        yield from (f"{call['function']['name']} {call['function']['arguments']}" for call in calls_of(message))
