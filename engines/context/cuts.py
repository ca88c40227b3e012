"""Making one text smaller. Sizes are UTF-8 bytes, which is what the token estimate goes by."""

import re
import string
from collections.abc import Sequence

from engines.context.identifiers import Ledger

_NOTE_START = "[Cut: "
_NOTE = re.compile(r"\[Cut: (\d{1,3}(?:,\d{3}){0,4}) characters[^\]\n]{0,100}?\.(?: Identifiers: ([^\]\n]*+))?\]")
_LISTING = " Identifiers: "
_WORD = string.ascii_letters + string.digits + "_-./@"
_LONGEST_WORD = 64


def size_of(text: str) -> int:
    return len(text) if text.isascii() else len(text.encode(errors="replace"))


def head(text: str, size: int) -> str:
    """The start of the text. It does not end inside a word, since half an id looks like another id."""
    kept = text[: _characters_within(text[: max(size, 0)], size)]
    if len(kept) == len(text) or text[len(kept)] not in _WORD:
        return kept
    whole = kept.rstrip(_WORD)
    return whole if len(kept) - len(whole) <= _LONGEST_WORD else kept


def tail(text: str, size: int) -> str:
    return head(text[: -max(size, 0) - 2 : -1], size)[::-1]


def _characters_within(text: str, size: int) -> int:
    return len(text.encode(errors="replace")[:size].decode(errors="ignore"))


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
    counts: dict[int, int] = {}
    for size in sizes:
        counts[size] = counts.get(size, 0) + 1
    left = len(sizes)
    for size in sorted(counts):
        if size * left > total:
            return max(total, 0) // left
        total -= size * counts[size]
        left -= counts[size]
    return max(counts, default=0)
