"""Stops text, reasoning or arguments that go round in an exact cycle.

Honest text repeats too, as in a matrix or a blank form, but it leaves its cycle. So a cycle is only held back at first.
It is a loop when the answer ends inside it, or when it goes on for longer than honest text does.
"""

import re

from app.core.answer import Choice, Piece
from app.core.request import Request
from app.upstream.guards.asked_for import AskedFor
from app.upstream.guards.base import Ending, Flaw, Guard
from app.upstream.guards.cycles import Cycle, CycleFinder
from classifier import Fault

AT_THE_END, IN_PROSE, IN_CODE = 1500, 6000, 20_000  # characters
FEWEST_COPIES = 4  # a song may end on its refrain three times
NOT_WORDS = re.compile(r"\\[nrt]|\b(?:null|none|nan|true|false|0x[0-9a-f]+)\b", re.IGNORECASE)
BASE64 = re.compile(r"[A-Za-z0-9+/]+|[A-Za-z0-9+/\n]{60,}")
WORD = re.compile(r"([^\W\d_])(?!\1)[^\W\d_]")
TEXT, REASONING, ARGUMENTS = "text", "reasoning", "tool call"


class LoopGuard(Guard):
    def __init__(self, request: Request, delivered: str = "") -> None:
        super().__init__(request, delivered)
        self._finders = {TEXT: CycleFinder(delivered), REASONING: CycleFinder(), ARGUMENTS: CycleFinder()}
        self._asked_for = AskedFor(request)
        self._latest = TEXT
        self._held: list[Piece] = []
        self._allowed: tuple[str, float] = ("", 0)  # a unit that was asked for, and a length up to which it passes

    def take(self, pieces: list[Piece]) -> list[Piece]:
        ready: list[Piece] = []
        for piece in pieces:
            if piece.text:
                self._feed(REASONING if piece.is_reasoning else TEXT, piece.text)
            self._held.append(piece)
            if not self._finders[self._latest].cycle:
                ready += self._held
                self._held = []
        return ready

    def take_arguments(self, fragment: str) -> None:
        self._feed(ARGUMENTS, fragment)

    def finish(self, choice: Choice) -> Ending:
        cycle = self._finders[self._latest].at_end()
        is_long = cycle and cycle.length >= AT_THE_END and cycle.copies >= FEWEST_COPIES
        if cycle and is_long and not self._asked_for.covers(cycle.unit, cycle.copies, choice.finish_reason != "length"):
            raise self._flaw(cycle)
        return Ending(self._held, choice)

    def _feed(self, kind: str, text: str) -> None:
        self._latest, finder = kind, self._finders[kind]
        for cycle in finder.feed(text):
            if cycle.length < IN_PROSE or cycle.copies < FEWEST_COPIES:
                continue
            if cycle.length < IN_CODE and (finder.is_in_code or not _has_words(cycle.unit)):
                continue
            if not self._is_allowed(cycle):
                raise self._flaw(cycle)

    def _is_allowed(self, cycle: Cycle) -> bool:
        """The prompt is searched again only once the cycle has grown by a quarter."""
        unit, length = self._allowed
        if unit == cycle.unit and cycle.length <= length:
            return True
        self._allowed = cycle.unit, 1.25 * cycle.length
        return self._asked_for.covers(cycle.unit, cycle.copies)

    def _flaw(self, cycle: Cycle) -> Flaw:
        description = f"the {self._latest} repeats the same {len(cycle.unit)} characters {int(cycle.copies)} times"
        return Flaw(Fault.LOOP, description, spoils_text=self._latest == TEXT)


def _has_words(unit: str) -> bool:
    """The unit may begin in the middle of a `null`, so what is left at the two ends does not count."""
    left = NOT_WORDS.sub(" ", unit * (2 + 40 // len(unit)))
    return not BASE64.fullmatch(unit) and bool(WORD.search(left, 5, len(left) - 5))
