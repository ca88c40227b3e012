"""Stops text, reasoning or arguments that go round in a cycle: an exact one, or one of lines that only count.

Honest text repeats too, as in a matrix or a blank form, but it leaves its cycle. So a cycle is only held back at first.
It is a loop when the answer ends inside it, or when it goes on for longer than honest text does.

The text is looked at every STRIDE characters, counted from its start. So the result does not depend on how it arrived,
and each character costs a bounded amount of work.
"""

import bisect
import re
from dataclasses import dataclass

from app.output.continuation import FENCE
from app.output.guards.asked_for import AskedFor
from app.output.guards.counted_lines import CountedLines
from app.output.stage import Ending, InvalidAnswer, Stage, StageContext
from classifier import Fault
from engines.chat.answer import CUT_SHORT, Choice, Delta

AT_THE_END, IN_PROSE, IN_CODE = 1500, 6000, 20_000  # characters
FEWEST_COPIES = 4  # a song may end on its refrain three times
NOT_WORDS = re.compile(r"\\[nrt]|\b(?:null|none|nan|true|false|0x[0-9a-f]+)\b", re.IGNORECASE)
BASE64 = re.compile(r"[A-Za-z0-9+/]+|[A-Za-z0-9+/\n]{60,}")
WORD = re.compile(r"([^\W\d_])(?!\1)[^\W\d_]")
STRUCTURE = re.compile(r'": ?\S|</\w|/>')
BLANK = re.compile(r"___|\|\s+\||\[ \]")  # to be filled in
LONGEST_FORM = 64  # lines: a page, where no number was asked for
TEXT = "text"
REASONING = "reasoning"
ARGUMENTS = "tool call"
STRIDE = 128
LONGEST_PERIOD = 2048
KEPT = 4 * LONGEST_PERIOD + STRIDE
# The end of the text is searched for further back. Only a longer probe sees past a cycle within the unit.
SHORT_PROBE = 192
LONG_PROBES = (1100, LONGEST_PERIOD)


@dataclass(slots=True)
class Cycle:
    unit: str  # some rotation of it. From `at_end`, the one that the text ends with
    length: int  # characters, from the start of the first copy

    @property
    def copies(self) -> float:
        return self.length / len(self.unit)


class CycleFinder:
    def __init__(self, begun: str = "") -> None:
        self.cycle: Cycle | None = None  # as of the last look
        self._window = begun[-KEPT:]
        self._fences = begun.count(FENCE)
        self._unseen = ""

    @property
    def is_in_code(self) -> bool:
        return self._fences % 2 == 1 and not (self.cycle and FENCE in self.cycle.unit * 2)

    def feed(self, text: str) -> list[Cycle]:
        """The cycle at each look that found one."""
        self._unseen = unseen = self._unseen + text
        if len(unseen) < STRIDE:
            return []
        end = len(unseen) - len(unseen) % STRIDE
        self._unseen = unseen[end:]
        return [cycle for start in range(0, end, STRIDE) if (cycle := self._look(unseen[start : start + STRIDE]))]

    def at_end(self) -> Cycle | None:
        """The longest cycle that the whole text ends in, with or without its trailing whitespace."""
        text = self._window + self._unseen
        found = [self._extended(text, len(self._unseen)), _cycle_ending(text), _cycle_ending(text.rstrip())]
        longest = max(filter(None, found), key=lambda cycle: cycle.length, default=None)
        if longest and longest is found[0]:
            return Cycle(text[-len(longest.unit) :], longest.length)
        return longest

    def _look(self, new: str) -> Cycle | None:
        before = self._window[-2 * len(FENCE) :]
        self._fences += (before + new).count(FENCE) - before.count(FENCE)
        self._window = (self._window + new)[-KEPT:]
        self.cycle = self._extended(self._window, len(new)) or _cycle_ending(self._window)
        return self.cycle

    def _extended(self, text: str, added: int) -> Cycle | None:
        if self.cycle and text.endswith(text[len(text) - added :], 0, -len(self.cycle.unit)):
            return Cycle(self.cycle.unit, self.cycle.length + added)
        return None


class LoopGuard(Stage):
    def __init__(self, context: StageContext) -> None:
        super().__init__(context)
        self._finders = {
            TEXT: CycleFinder(context.delivered.to_continue),
            REASONING: CycleFinder(),
            ARGUMENTS: CycleFinder(),
        }
        self._asked_for = AskedFor(context.request)
        self._counted = {TEXT: CountedLines(), REASONING: CountedLines(), ARGUMENTS: CountedLines()}
        self._latest = TEXT
        self._held: list[Delta] = []
        self._allowed = ("", 0)  # a unit, and how many copies of it were asked for

    def feed(self, deltas: list[Delta]) -> list[Delta]:
        ready: list[Delta] = []
        for delta in deltas:
            if delta.text:
                self._feed(REASONING if delta.is_reasoning else TEXT, delta.text)
            self._held.append(delta)
            if not self._is_suspect():
                ready += self._held
                self._held = []
        return ready

    def _is_suspect(self) -> bool:
        cycle = self._finders[self._latest].cycle
        return bool((cycle and not self._is_space_in_json(cycle)) or self._counted[self._latest].unit)

    def _is_space_in_json(self, cycle: Cycle) -> bool:
        """That is left to the stage which knows where the strings are, and whether the value is whole."""
        return cycle.unit.isspace() and self._latest == TEXT and self._request.wants_json

    def feed_call(self, fragment: str) -> None:
        self._feed(ARGUMENTS, fragment)

    def finish(self, choice: Choice) -> Ending:
        cycle = self._finders[self._latest].at_end()
        is_long = (
            cycle and not self._is_space_in_json(cycle) and cycle.length >= AT_THE_END and cycle.copies >= FEWEST_COPIES
        )
        if cycle and is_long and cycle.copies > self._copies_asked(cycle) and not self._was_meant(cycle, choice):
            raise self._looping(cycle)
        if choice.finish_reason in CUT_SHORT:
            self._judge_counted(AT_THE_END)
        return Ending(self._held, choice)

    def _was_meant(self, cycle: Cycle, choice: Choice) -> bool:
        """The model stopped by itself at the end of a line or a sentence. A real loop is cut off anywhere."""
        if choice.finish_reason in CUT_SHORT or self._latest != TEXT:
            return False
        unit = cycle.unit
        asked = self._asked_for
        ends_line = "\n" in (unit[0], unit[-1])
        if ends_line and cycle.copies <= LONGEST_FORM and (BLANK.search(unit) or not _has_words(unit)):
            return True
        ends_cleanly = ends_line or len(unit) == 1 or unit.rstrip()[-1:] in ".!?。"
        return ends_cleanly and (cycle.copies <= asked.things or asked.speaks_of_repeating)

    def _feed(self, kind: str, text: str) -> None:
        self._latest = kind
        finder = self._finders[kind]
        for cycle in finder.feed(text):
            if cycle.length < IN_PROSE or cycle.copies < FEWEST_COPIES:
                continue
            if cycle.length < IN_CODE and (finder.is_in_code or not _is_prose(cycle.unit)):
                continue
            if cycle.copies > max(self._copies_asked(cycle), self._asked_for.things):
                raise self._looping(cycle)

        lines = self._counted[kind]
        for _ in lines.feed(text):
            self._judge_counted(IN_CODE if finder.is_in_code or not _is_prose(lines.unit) else IN_PROSE)

    def _judge_counted(self, longest: int) -> None:
        """A form's blank lines are honest, and so are as many as the user asked for."""
        lines = self._counted[self._latest]
        if not lines.unit or lines.length < longest or BLANK.search(lines.unit) or not _has_words(lines.unit):
            return
        copies = lines.length // len(lines.unit)
        if copies >= FEWEST_COPIES and copies > self._asked_for.items:
            raise InvalidAnswer(Fault.LOOP, f"the {self._latest} repeats one item {copies} times, with a counter")

    def _copies_asked(self, cycle: Cycle) -> int:
        if self._allowed[0] != cycle.unit:
            self._allowed = cycle.unit, self._asked_for.copies(cycle.unit)
        return self._allowed[1]

    def _looping(self, cycle: Cycle) -> InvalidAnswer:
        description = f"the {self._latest} repeats the same {len(cycle.unit)} characters {int(cycle.copies)} times"
        return InvalidAnswer(Fault.LOOP, description, period=len(cycle.unit) if self._latest == TEXT else 0)


def without_repeats(text: str, period: int) -> str:
    """Up to the same place in the cycle's first copy, so that what follows joins on to the whole text too."""
    copies = (len(text) - _start_of_cycle(text, period)) // period if len(text) >= 2 * period else 1
    return text[: len(text) - (copies - 1) * period] if copies > 1 else text


def _is_prose(unit: str) -> bool:
    """JSON and markup are code, though they have no fence."""
    return _has_words(unit) and not STRUCTURE.search(unit * 2)


def _has_words(unit: str) -> bool:
    """The unit may begin in the middle of a `null`, so what is left at the two ends does not count."""
    left = NOT_WORDS.sub(" ", unit * (2 + 40 // len(unit)))
    return not BASE64.fullmatch(unit) and bool(WORD.search(left, 5, len(left) - 5))


def _cycle_ending(text: str) -> Cycle | None:
    """It has two whole copies at least."""
    if not (period := _period(text, SHORT_PROBE)):
        return None
    for each in (*(_period(text, probe) for probe in reversed(LONG_PROBES)), period):
        if each and text.endswith(text[-each:], 0, -each):
            return Cycle(text[-each:], len(text) - _start_of_cycle(text, each))
    return None


def _period(text: str, probe: int) -> int | None:
    """How far back the end of the text last stood."""
    start = len(text) - probe
    found = text.rfind(text[start:], max(0, start - LONGEST_PERIOD), -1) if start > 0 else -1
    return start - found if found >= 0 else None


def _start_of_cycle(text: str, period: int) -> int:
    return bisect.bisect(range(len(text) - period), False, key=lambda start: text.endswith(text[start:-period]))
