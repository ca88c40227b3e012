"""Finding what a later turn may have to repeat exactly: ids, paths, URLs, hashes and addresses."""

import re
import sys
from collections.abc import Container, Iterator

CHUNK = 16_384  # one regex call holds the GIL, so none is given more than this
LONGEST = 400
TOP_SCORE = 12

# Words are ASCII, so that an id is found in a script that has no spaces. Every branch is linear.
_CANDIDATE = re.compile(
    r"""\\[nrt] | \\u[0-9a-fA-F]{4}                                           # an escape starts no word
      | ( [a-z]{2,10}+://[^\s"'`<>\\()\[\]{}\u3000-\u303f\uff00-\uffef]++     # URL
        | [A-Z]:(?:\\{1,2}[\w.-]++)++                                         # Windows path
        | [A-Za-z0-9_.~-]*+(?:/[\w.@+-]++)++                                  # path
        | [A-Za-z0-9_][A-Za-z0-9_.@+-]{3,}+
        ) | [A-Za-z0-9_]++ | [.~-]++""",
    re.VERBOSE,
)
_EXTENSIONS = (
    "c|cc|cfg|conf|cpp|cs|css|csv|docx|go|h|html|ini|java|jpg|js|json|jsonl|jsx|kt|lock|md|pdf|php|png|py|rb|rs|rst"
    "|sh|sql|svg|swift|toml|ts|tsx|txt|xlsx|xml|yaml|yml|zip"
)
_KINDS = {
    "code": r"(?=.*\d)(?=.*[A-Za-z])",
    "long number": r"\d{5}",
    "date, version, phone or IP address": r"\d+[.-]\d+[.-]\d",
    "booking code": r"[A-Z]{6}$",
    "hash without a digit": r"[a-f]{7,}$",
    "email": r"[^@]+@.+\.",
    "path or URL": r"[~.]*/|[^/]*/.*[/.]|[A-Z]:\\",
    "file name": rf".+\.(?:{_EXTENSIONS})$",
}
_QUANTITY = r"\d{1,4}(?:\.\d+)?(?:st|nd|rd|th|px|em|[mn]?s|[kKMG]i?[bB]|[ap]m)$"
_IDENTIFIER = re.compile(f"(?!{_QUANTITY})(?:{'|'.join(_KINDS.values())})")
_SEPARATOR = re.compile(r"""[\s"'\u3000-\u303f\uff00-\uffef]""")


def identifiers(text: str, enough: int = sys.maxsize) -> dict[str, int]:
    """Each with the number of its mentions, in order of first mention. The search ends soon after `enough`."""
    found: dict[str, int] = {}
    for chunk in _chunks(text):
        if len(found) >= enough:
            break
        for candidate in filter(None, _CANDIDATE.findall(chunk)):
            if candidate.isalpha() and len(candidate) < 6:  # most words end here
                continue
            word = candidate.rstrip(".,;:!?-")
            if 4 <= len(word) <= LONGEST and _IDENTIFIER.match(word):
                found[word] = found.get(word, 0) + 1
    return found


def _chunks(text: str) -> Iterator[str]:
    start = 0
    while start < len(text):
        gap = _SEPARATOR.search(text, start + CHUNK, start + 2 * CHUNK)
        end = gap.start() if gap else start + 2 * CHUNK
        yield text[start:end]
        start = end


class Ledger:
    """Identifiers, ranked by how often and where they were mentioned. A tie goes to the newer text."""

    def __init__(self) -> None:
        self._scores: dict[str, int] = {}
        self.size = 0  # bytes that listing them all would take

    def add(self, text: str, weight: int = 1, enough: int = sys.maxsize) -> None:
        for word, mentions in reversed(identifiers(text, enough).items()):
            score = self._scores.pop(word, 0)
            self.size += 0 if score else _listed_size(word)
            self._scores[word] = min(score + weight + (mentions > 1), TOP_SCORE)

    def listing(self, size: int, without: Container[str] = ()) -> str:
        """The best that fit in `size` bytes, best first."""
        ranks: list[list[str]] = [[] for _ in range(TOP_SCORE + 1)]  # a sort would hold the GIL
        for word, score in reversed(self._scores.items()):
            if word not in without:
                ranks[TOP_SCORE - score].append(word)
        chosen = []
        for word in (word for rank in ranks for word in rank):
            if (needed := _listed_size(word)) <= size:
                chosen.append(word)
                size -= needed
        return " ".join(chosen)


def _listed_size(word: str) -> int:
    return len(word.encode(errors="replace")) + 1
