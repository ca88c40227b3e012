"""Draws a sample of a prompt that is as dense in tokens as the whole, for a backend that can count only plain text."""

import random
import string
from collections.abc import Iterable
from statistics import fmean

import msgspec

SAMPLE_BLOCKS = 25  # more would follow the text better, but a cut that splits a word adds a token
MAX_CANDIDATES = 2048  # blocks that are weighed
LONGEST_WORD = 16
# Rough tenths of a token for each byte. They only rank blocks: the backend does the counting.
TENTHS = {string.ascii_lowercase + " ": 2, string.ascii_uppercase: 5, string.punctuation + "\n": 7, string.digits: 10}
BYTE_WEIGHTS = bytes(next((tenths for kind, tenths in TENTHS.items() if chr(byte) in kind), 4) for byte in range(256))


def sample_of(values: Iterable[object], size: int) -> str:
    """About `size` characters of these texts and JSON values, as dense in tokens as the whole.

    Slices at even steps can all land on the same part of a text that repeats. So blocks are ranked by how dense
    they look, and each band of that ranking gives one.
    """
    text = "\n".join(v if isinstance(v, str) else msgspec.json.encode(v).decode() for v in values if v)
    if len(text) <= size:
        return text
    ranked = sorted((_density(block), block) for block in _blocks(text, max(1, size // SAMPLE_BLOCKS)))
    bands = min(SAMPLE_BLOCKS, len(ranked))
    chosen = []
    owed = 0.0
    for n in range(bands):
        band = ranked[n * len(ranked) // bands : (n + 1) * len(ranked) // bands]
        owed += fmean(density for density, _ in band)  # what one choice misses, the next makes up for
        _, density, block = min((abs(density - owed), density, block) for density, block in band)
        owed -= density
        chosen.append(block)
    return "".join(chosen)


def _blocks(text: str, length: int) -> list[str]:
    """One from each stretch of the text, at an offset that follows no period but is the same every time."""
    count = min(MAX_CANDIDATES, len(text) // length)
    offsets = random.Random(0)
    slack = len(text) // count - length
    starts = (n * len(text) // count + offsets.randint(0, slack) for n in range(count))
    return [text[_word_start(text, start) : _word_start(text, start + length)] or text[start] for start in starts]


def _word_start(text: str, place: int) -> int:
    """Tokenizers join a space to the word after it, so a cut before a space adds no token."""
    space = text.rfind(" ", max(0, place - LONGEST_WORD), place + 1)
    return place if space < 0 else space


def _density(block: str) -> float:
    return sum(block.encode(errors="replace").translate(BYTE_WEIGHTS)) / len(block)
