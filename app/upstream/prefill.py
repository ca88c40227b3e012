"""The space between a client's prefill and the answer, on an engine that drops it. No I/O.

Nothing tells whether the model wrote one. So it is put back only in prose, before a word, and a prefill is taken to
end with a whole word.
"""

import re

from msgspec.structs import replace

from app.core.answer import Answer, Piece
from app.upstream.continuation import CLOSING_MARKS, ends_in_code

UNSPACED_SCRIPT = re.compile(r"[\u0e00-\u109f\u1780-\u17ff\u2e80-\u9fff\uff00-\uffef]")  # Thai to Japanese
IN_A_NUMBER = re.compile(r"\d[.,:]?\d$")


def lost_space(prefill: str, text: str) -> str:
    last, first = prefill[-1:], text[:1]
    if not (last and first.isalnum() and (last.isalnum() or last in CLOSING_MARKS)):
        return ""
    is_joined = UNSPACED_SCRIPT.search(last + first) or IN_A_NUMBER.search(prefill[-2:] + first)
    return "" if is_joined or ends_in_code(prefill) else " "


class PrefillJoin:
    def __init__(self, prefill: str) -> None:
        self._prefill = prefill
        self._has_begun = False

    def take(self, pieces: list[Piece]) -> list[Piece]:
        return pieces if self._has_begun else [self._spaced(piece) for piece in pieces]

    def finish(self, answer: Answer) -> Answer:
        choices = [replace(each, text=lost_space(self._prefill, each.text) + each.text) for each in answer.choices]
        return replace(answer, choices=choices)

    def _spaced(self, piece: Piece) -> Piece:
        if self._has_begun or piece.is_reasoning or not piece.text:
            return piece
        self._has_begun = True
        return replace(piece, text=lost_space(self._prefill, piece.text) + piece.text)
