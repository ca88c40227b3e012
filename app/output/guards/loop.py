"""Stops text, reasoning or arguments that go round in an exact cycle.

Honest text repeats too, as in a matrix or a blank form, but it leaves its cycle. So a cycle is only held back at first.
It is a loop when the answer ends inside it, or when it goes on for longer than honest text does.
"""

import re

from app.output.guards.asked_for import AskedFor
from app.output.guards.base import Ending, Guard, InvalidAnswer
from app.output.guards.cycles import Cycle, CycleFinder
from classifier import Fault
from engines.chat.answer import CUT_SHORT, Choice, Delta
from engines.chat.request import Request

AT_THE_END, IN_PROSE, IN_CODE = 1500, 6000, 20_000  # characters
FEWEST_COPIES = 4  # a song may end on its refrain three times
NOT_WORDS = re.compile(r"\\[nrt]|\b(?:null|none|nan|true|false|0x[0-9a-f]+)\b", re.IGNORECASE)
BASE64 = re.compile(r"[A-Za-z0-9+/]+|[A-Za-z0-9+/\n]{60,}")
WORD = re.compile(r"([^\W\d_])(?!\1)[^\W\d_]")
STRUCTURE = re.compile(r'": ?\S|</\w|/>')
BLANK = re.compile(r"___|\|\s+\||\[ \]")  # to be filled in
LONGEST_FORM = 64  # lines: a page, where no number was asked for
TEXT, REASONING, ARGUMENTS = "text", "reasoning", "tool call"


class LoopGuard(Guard):
    def __init__(self, request: Request, delivered: str = "") -> None:
        super().__init__(request, delivered)
        self._finders = {TEXT: CycleFinder(delivered), REASONING: CycleFinder(), ARGUMENTS: CycleFinder()}
        self._asked_for = AskedFor(request)
        self._latest = TEXT
        self._held: list[Delta] = []
        self._allowed = ("", 0)  # a unit, and how many copies of it were asked for

    def take(self, pieces: list[Delta]) -> list[Delta]:
        ready: list[Delta] = []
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
        if cycle and is_long and cycle.copies > self._copies_asked(cycle) and not self._was_meant(cycle, choice):
            raise self._flaw(cycle)
        return Ending(self._held, choice)

    def _was_meant(self, cycle: Cycle, choice: Choice) -> bool:
        """The model stopped by itself at the end of a line or a sentence. A real loop is cut off anywhere."""
        if choice.finish_reason in CUT_SHORT or self._latest != TEXT:
            return False
        unit, asked = cycle.unit, self._asked_for
        ends_line = "\n" in (unit[0], unit[-1])
        if ends_line and cycle.copies <= LONGEST_FORM and (BLANK.search(unit) or not _has_words(unit)):
            return True
        ends_cleanly = ends_line or len(unit) == 1 or unit.rstrip()[-1:] in ".!?。"
        return ends_cleanly and (cycle.copies <= asked.things or asked.speaks_of_repeating)

    def _feed(self, kind: str, text: str) -> None:
        self._latest, finder = kind, self._finders[kind]
        for cycle in finder.feed(text):
            if cycle.length < IN_PROSE or cycle.copies < FEWEST_COPIES:
                continue
            if cycle.length < IN_CODE and (finder.is_in_code or not _is_prose(cycle.unit)):
                continue
            if cycle.copies > max(self._copies_asked(cycle), self._asked_for.things):
                raise self._flaw(cycle)

    def _copies_asked(self, cycle: Cycle) -> int:
        if self._allowed[0] != cycle.unit:
            self._allowed = cycle.unit, self._asked_for.copies(cycle.unit)
        return self._allowed[1]

    def _flaw(self, cycle: Cycle) -> InvalidAnswer:
        description = f"the {self._latest} repeats the same {len(cycle.unit)} characters {int(cycle.copies)} times"
        return InvalidAnswer(Fault.LOOP, description, spoils_text=self._latest == TEXT)


def _is_prose(unit: str) -> bool:
    """JSON and markup are code, though they have no fence."""
    return _has_words(unit) and not STRUCTURE.search(unit * 2)


def _has_words(unit: str) -> bool:
    """The unit may begin in the middle of a `null`, so what is left at the two ends does not count."""
    left = NOT_WORDS.sub(" ", unit * (2 + 40 // len(unit)))
    return not BASE64.fullmatch(unit) and bool(WORD.search(left, 5, len(left) - 5))
