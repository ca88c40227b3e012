"""Making one text or message smaller. Sizes are UTF-8 bytes, which is what the token estimate goes by.

Each `Loss` saves about `excess` bytes of a message if it can, and no more than it must.
"""

import json
import re
import string
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from engines.chat.messages import REASONING_FIELDS, Message, calls_of, is_media, part_text, parts_of, text_part
from engines.chat.size import BYTES_PER_TOKEN, MEDIA_TOKENS
from engines.context.identifiers import Ledger

_NOTE_START = "[Cut: "
_NOTE = re.compile(r"\[Cut: (\d{1,3}(?:,\d{3}){0,4}) characters[^\]\n]{0,100}?\.(?: Identifiers: ([^\]\n]*+))?\]")
_LISTING = " Identifiers: "
_WORD = string.ascii_letters + string.digits + "_-./@"
_LONGEST_WORD = 64
NO_MEDIA = "[An attachment was removed.]"
ARGUMENT_SIZE = 240  # a string up to this size is a path or a command, which is worth more than it costs
LISTING_SIZE = 400  # a stub may always list this many bytes of identifiers
_JSON = json.JSONDecoder()


def size_of(text: str) -> int:
    return len(text) if text.isascii() else len(text.encode(errors="replace"))


def head(text: str, size: int) -> str:
    """The start of the text. It does not end inside a word, since half an id looks like another id."""
    characters = len(text[: max(size, 0)].encode(errors="replace")[:size].decode(errors="ignore"))
    kept = text[:characters]
    if len(kept) == len(text) or text[len(kept)] not in _WORD:
        return kept
    whole = kept.rstrip(_WORD)
    return whole if len(kept) - len(whole) <= _LONGEST_WORD else kept


def tail(text: str, size: int) -> str:
    return head(text[: -max(size, 0) - 2 : -1], size)[::-1]


def without_middle(text: str, size: int, source: str = "", listing_size: int = 0) -> str:
    """The head and the tail in about `size` bytes, around a note of what was cut and the identifiers in it.

    The note comes even where `size` has no room for it, with up to `listing_size` bytes of identifiers: that is a
    stub. An earlier note is taken into the new one. A text that would not shrink comes back as it is.
    """
    if size_of(text) <= size:
        return text
    before, after, earlier = _around_note(text)
    length = earlier + len(before) + len(after) if earlier else len(text)
    room = size - size_of(_note(length, source, "-")) - 2
    listing_size = max(listing_size, room // 2)
    quarter = (room - listing_size) // 2
    ledger = Ledger()
    middle = text[len(head(before, quarter)) : len(text) - len(tail(after, quarter))]
    ledger.add(middle, enough=listing_size // 2)  # several times as many as can be listed
    listing = ledger.listing(listing_size)
    room -= size_of(listing)
    start = head(before, room // 2)
    end = tail(after, room - size_of(start))
    short = "\n".join(filter(None, (start, _note(length - len(start) - len(end), source, listing), end)))
    return short if size_of(short) < size_of(text) else text


def without_note(text: str) -> str:
    before, after, earlier = _around_note(text)
    return f"{before} ... {after}" if earlier else text


def _note(length: int, source: str, listing: str) -> str:
    origin = f" of {source} output" if source else ""
    return f"{_NOTE_START}{length:,} characters{origin}.{_LISTING + listing if listing else ''}]"


def _around_note(text: str) -> tuple[str, str, int]:
    """What the head and the tail may be taken from, and how many characters an earlier cut took."""
    start = text.find(_NOTE_START)
    if start < 0 or not (note := _NOTE.match(text, start)):
        return text, text, 0
    return text[:start].removesuffix("\n"), text[note.end() :].removeprefix("\n"), int(note[1].replace(",", ""))


def fair_share(sizes: Sequence[int], total: int) -> int:
    """The highest cap under which these sizes add up to at most `total`: only the largest lose anything."""
    counts = Counter(sizes)
    left = len(sizes)
    for size in sorted(counts):
        if size * left > total:
            return max(total, 0) // left
        total -= size * counts[size]
        left -= counts[size]
    return max(counts, default=0)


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
    excess = cut.excess
    parts = []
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
    spans = []
    end = 0
    while (start := arguments.find('"', end)) >= 0:
        end = _JSON.raw_decode(arguments, start)[1]
        if (size := size_of(arguments[start:end])) > ARGUMENT_SIZE:
            spans.append((start, end, size))
    return spans


def _with_capped_strings(
    call: dict[str, Any], spans: list[tuple[int, int, int]], cap: int, cut: Reduction
) -> dict[str, Any]:
    arguments = call["function"]["arguments"]
    pieces = []
    done = 0
    for start, end, size in spans:
        if size > cap:
            spelled = arguments[start:end]
            value = json.loads(spelled)
            target = size_of(value) * (cap - 6) // size  # escapes take room too, the note's two among them
            short = without_middle(value, target, listing_size=min(size // 3, cut.listing_limit))
            pieces += [arguments[done:start], json.dumps(short, ensure_ascii=spelled.isascii())]
            done = end
    return {**call, "function": {**call["function"], "arguments": "".join([*pieces, arguments[done:]])}}
