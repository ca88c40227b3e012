"""The start of a continuation, held until it is known to be one. No I/O."""

from collections.abc import Sequence
from dataclasses import replace

import msgspec

from app.recovery.answer import Choice, Piece, joined
from classifier import Failure, Fault
from engines.inference import Broken

OPENING_LENGTH = 24  # a shorter repeat may be the model's own
STRAY_THINKING = "<think>\n\n</think>\n\n"  # some llama-server builds start a continuation with it
CLOSING_MARKS = ",.;:!?)"


class CannotContinue(Broken):
    """This target did something other than continue the answer."""

    def __init__(self, what: str) -> None:
        super().__init__(Failure(body=f"asked to continue an answer, it {what}", fault=Fault.GARBLED))


class Join:
    def __init__(
        self, openings: Sequence[str], tail: str, followed_by: str, drops_space: bool, json_so_far: str | None
    ) -> None:
        """`tail` ends the sent text, and `followed_by` is how the broken attempt went on from there."""
        self._openings = [opening for opening in openings if len(opening) >= OPENING_LENGTH]
        self._tail, self._followed_by, self._drops_space, self._json = tail, followed_by, drops_space, json_so_far
        self._held: list[Piece] = []
        self._start = ""  # of the continuation, less its leading whitespace
        self._is_open = False

    def take(self, pieces: list[Piece]) -> list[Piece]:
        if self._is_open:
            return pieces
        for piece in pieces:
            if not piece.is_reasoning:
                self._held.append(piece)
                self._start = (self._start + piece.text).lstrip()[: len(STRAY_THINKING) + 4 * OPENING_LENGTH]
            elif piece.text.strip() and not self._start:
                raise CannotContinue("began to think afresh")
        start = self._start.removeprefix(STRAY_THINKING).lstrip()
        if any(start.startswith(opening) for opening in self._openings):
            raise CannotContinue("started afresh")
        undecided = STRAY_THINKING.startswith(start) or any(opening.startswith(start) for opening in self._openings)
        return [] if undecided or self._json is not None else self._open()

    def finish(self, choice: Choice) -> list[Piece]:
        if self._is_open:
            return []
        rest = self._open()
        if choice.tool_calls or choice.finish_reason == "length":
            return rest
        if not joined(rest).strip():
            raise CannotContinue("added nothing, though more was to come")
        if self._json is not None and not _is_json(self._json + joined(rest)):
            raise CannotContinue("wrote what is not valid JSON")
        return rest

    def _open(self) -> list[Piece]:
        self._is_open, text = True, joined(self._held)
        mended = self._spaced(text.removeprefix(STRAY_THINKING))
        if mended == text:
            return self._held
        first, *others = self._held
        rest = joined(others)
        if rest and mended.endswith(rest) and mended != rest:
            return [replace(first, text=mended.removesuffix(rest)), *others]
        return [replace(first, text=mended)] if mended else []

    def _spaced(self, text: str) -> str:
        gap, lead, expected = _leading_space(self._followed_by), _leading_space(text), self._followed_by.lstrip()
        sent = self._tail[len(self._tail.rstrip()) :]
        if sent and lead == sent + gap:  # the template trimmed the text that we gave it
            return text.removeprefix(sent)
        if lead or not text or not self._drops_space:
            return text
        ends_the_word = gap == " " and text[0] in CLOSING_MARKS and text[0] != expected[:1]
        return text if ends_the_word else gap + text


def _leading_space(text: str) -> str:
    return text[: len(text) - len(text.lstrip())]


def _is_json(text: str) -> bool:
    try:
        msgspec.json.decode(text, type=msgspec.Raw)
    except (ValueError, RecursionError):
        return False
    return True
