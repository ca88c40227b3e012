"""The user text that stands for turns taken out: prose about them, and their identifiers.

Beside another user message it is a content part of its own. No assistant turn is made up to keep them apart,
because a small model copies such a turn as its answer.
"""

import math
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import islice

from engines.chat.labels import FOOTER, GAP, HEADER, LISTING, is_digest_text
from engines.chat.messages import Message, calls_of, part_text, parts_of, text_of
from engines.chat.roles import ORPHAN_LABEL, RESULT_ROLES
from engines.context.cuts import fair_share, head, size_of, without_note
from engines.context.identifiers import Ledger
from engines.context.words import facts, revises

_STORED_FILLER = {"role": "assistant", "content": "(Continuing.)"}  # in compactions that earlier releases stored
SHORTEST_LINE = 100
LONGEST_LINE = 1_000_000
SPEAKERS = ("user", "assistant", "call", "tool")
_ELLIPSIS = "..."
JUDGED = 2000  # characters of a line
MOST_SENTENCES = 24
MOST_FACTS = 3  # that count in one line
PLAIN_LINE = 0.3  # what one with no fact is worth
_WORTHS = {"user": 4, "assistant": 2, "call": 1, "tool": 0.5}  # the listing has the identifiers of the last two
_SENTENCE_END = re.compile(r"[.!?;] +(?=\S)|[。！？](?=.)")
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
    """Prose made without a model: what tells most of the messages, one a line, in at most `size` bytes."""
    return "\n".join(fitted(lines_of(messages, size), size))


def lines_of(messages: Iterable[Message], longest: int = LONGEST_LINE) -> list[str]:
    """A line for each text and call, after its speaker. A digest gives the lines of its prose."""
    return [line for message in messages for line in _lines(message, longest)]


def is_excerpt(line: str) -> bool:
    return line.startswith(_EXCERPT_STARTS)


def fitted(lines: list[str], size: int) -> list[str]:
    """What tells most of these lines, in `size` bytes, counting a line break for each. They keep their order."""
    needs = [min(size_of(line) + 1, SHORTEST_LINE, size) for line in lines]
    if sum(needs) > size:
        chosen = []
        room = size
        for place in _by_worth(lines):
            if needs[place] <= room:
                chosen.append(place)
                room -= needs[place]
        lines = [lines[place] for place in sorted(chosen)]
    cap = fair_share([size_of(line) + 1 for line in lines], size)
    parts = (line if size_of(line) < cap else _telling_part(line, cap - 1) for line in lines)
    return [line for line in parts if line != _ELLIPSIS]


def _by_worth(lines: list[str]) -> list[int]:
    """A summary's lines go first. A fact counts for the newest line that tells it, and a tie goes to the newer."""
    told: dict[str, set[str]] = defaultdict(set)  # by speaker, so that an echo takes nothing from the user's line
    worths = []
    for place in reversed(range(len(lines))):
        speaker, _, text = lines[place].partition(": ")
        if not is_excerpt(lines[place]):
            worths.append((math.inf, place))
            continue
        new = facts(text[:JUDGED]) - told[speaker]
        told[speaker] |= new
        tells = min(len(new), MOST_FACTS) + (speaker == "user" and revises(text[:JUDGED]))
        worths.append((_WORTHS[speaker] * (tells + PLAIN_LINE), place))
    return [place for _, place in sorted(worths, reverse=True)]


def _telling_part(line: str, size: int) -> str:
    """Its start, or else from the sentence on that tells more than its start does."""
    start = head(line, size - len(_ELLIPSIS)) + _ELLIPSIS
    speaker, _, text = line.partition(": ")
    if speaker not in ("user", "assistant") or not SHORTEST_LINE // 2 <= size < JUDGED:
        return start
    later = (f"{speaker}: {_ELLIPSIS}{text[end.end() :][:size]}" for end in _SENTENCE_END.finditer(text, 0, JUDGED))
    parts = (part if size_of(part) <= size else head(part, size - len(_ELLIPSIS)) + _ELLIPSIS for part in later)
    latest_first = list(islice(parts, MOST_SENTENCES))[::-1]  # so that the sentence which tells is not cut short
    return max([start, *latest_first], key=lambda part: len(facts(part)) + revises(part))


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
