"""A long message by its two ends, since a traceback names its cause last."""

import re

CUT = " [… cut …] "
START_SHARE = 0.4


def ends_of(text: str, most: int) -> list[str]:
    """The whole text, or a start and an end that fit around CUT. No word is split: half a key cannot be masked."""
    if len(text) <= most:
        return [text]
    start = int(most * START_SHARE)
    end = most - start - len(CUT)
    return [_whole_words(text[: start + 1]), _whole_words(text[: -end - 2 : -1])[::-1]]


def _whole_words(text: str) -> str:
    return re.sub(r"\A[!-~]{0,200}\s*", "", text[::-1], flags=re.ASCII)[::-1]
