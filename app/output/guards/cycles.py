"""Finds the exact cycle that a growing text ends in.

The text is looked at every STRIDE characters, counted from its start. So the result does not depend on how it arrived,
and each character costs a bounded amount of work.
"""

import bisect
from dataclasses import dataclass

STRIDE = 128
LONGEST_PERIOD = 2048
KEPT = 4 * LONGEST_PERIOD + STRIDE
# The end of the text is searched for further back. Only a longer probe sees past a cycle within the unit.
SHORT_PROBE, LONG_PROBES = 192, (1100, LONGEST_PERIOD)
FENCE = "```"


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
