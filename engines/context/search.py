"""Finds the passages of a history that match a query, by BM25 with each term counted once.

It has no index: building one costs more than scanning for the few terms of one query, and would have to be kept.
"""

import bisect
import math
import re
import string
from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import accumulate, islice
from typing import NamedTuple

from engines.context.identifiers import identifiers
from engines.context.words import HANGUL, STEM, UNSPACED, has_digit, stems

LONGEST_PASSAGE = 600  # characters
BREAKS = ("\n\n", "\n", ". ", "。", " ")  # where a passage may end, the best first
MOST_TERMS = 16
QUERY_END = 1000  # characters that are read at each end of a query's text
MOST_HOLDERS = 500  # passages. A term that more of them hold tells too little to be worth its time
LENGTH_WEIGHT = 0.3
PREVIOUS_WEIGHT = 0.4  # an answer seldom repeats the words of its question
NEXT_WEIGHT = 0.15
LEADING_TERMS = 3
GOOD_MATCH = 0.3  # of the weight of the query's leading terms
NEAR_THE_BEST = 0.25  # of the best score
_SIGNS = (string.punctuation + string.whitespace).encode()
_AS_SPACES = bytes.maketrans(_SIGNS, b" " * len(_SIGNS))
_IN_ANY_PLACE = re.compile(f"[{UNSPACED}]|[{HANGUL}]{{2}}")


class Passage(NamedTuple):
    source: int  # which text
    start: int
    end: int


def terms_of(texts: Iterable[str]) -> list[bytes]:
    """What to look for. Identifiers go first, and then the words of earlier texts, the last words first."""
    ends = [text if len(text) <= 2 * QUERY_END else f"{text[:QUERY_END]}\n{text[-QUERY_END:]}" for text in texts]
    exact = [_plain(name).strip() for text in ends for name in identifiers(text)][: MOST_TERMS // 2]
    loose = (_needle(stem) for text in ends for stem in reversed(stems(text)))
    return list(islice(dict.fromkeys([*exact, *loose]), MOST_TERMS))


def _needle(stem: str) -> bytes:
    """A stem matches the start of a word, and a number or a very short word only itself.

    Signs outside ASCII are not made spaces, so a stem that is long enough matches anywhere.
    """
    if _IN_ANY_PLACE.match(stem) or len(stem) >= STEM:
        return _plain(stem)
    return b" " + _plain(stem) + (b" " if len(stem) < 3 or has_digit(stem) else b"")


def _plain(text: str) -> bytes:
    return text.casefold().encode(errors="replace").translate(_AS_SPACES)


def search(texts: list[str], terms: list[bytes]) -> list[Passage]:
    """The best first. Empty where none matches well."""
    passages = [Passage(source, *span) for source, text in enumerate(texts) for span in _spans(text)]
    if not (passages and terms):
        return []
    pieces = [b" %b " % _plain(texts[source][start:end]) for source, start, end in passages]
    ends = list(accumulate(map(len, pieces)))
    corpus = b"".join(pieces)
    weights = []
    matched: defaultdict[int, float] = defaultdict(float)
    for term in terms:
        holders = list(islice(_holders(corpus, ends, term), MOST_HOLDERS))
        if len(holders) < min(MOST_HOLDERS, max(3, len(passages) / 2)):
            weights.append(math.log(1 + (len(passages) - len(holders) + 0.5) / (max(1, len(holders)) + 0.5)))
            for place in holders:
                matched[place] += weights[-1]
    if not matched or max(matched.values()) < GOOD_MATCH * sum(sorted(weights)[-LEADING_TERMS:]):
        return []
    scores: defaultdict[int, float] = defaultdict(float)
    for place, weight in matched.items():
        score = weight / (1 - LENGTH_WEIGHT + LENGTH_WEIGHT * len(pieces[place]) * len(pieces) / len(corpus))
        scores[place] += score
        scores[place + 1] += score * PREVIOUS_WEIGHT
        scores[place - 1] += score * NEXT_WEIGHT
    least = NEAR_THE_BEST * max(scores.values())
    good = [(score, place) for place, score in scores.items() if score >= least and 0 <= place < len(passages)]
    return [passages[place] for _, place in sorted(good, reverse=True)]


def _holders(corpus: bytes, ends: list[int], term: bytes) -> Iterator[int]:
    start = 0
    while (found := corpus.find(term, start)) >= 0:
        place = bisect.bisect(ends, found)
        yield place
        start = ends[place]


def _spans(text: str) -> Iterator[tuple[int, int]]:
    start = 0
    while start < len(text):
        end = start + LONGEST_PASSAGE
        for mark in BREAKS if end < len(text) else ():
            if (found := text.rfind(mark, start + LONGEST_PASSAGE // 3, end)) >= 0:
                end = found + len(mark)
                break
        yield start, min(end, len(text))
        start = end
