"""Finds lines that go round in a cycle, but for a counter near the start of each, as in `12.` or `Step 12:`."""

import re
from collections import deque
from collections.abc import Iterator

COUNTER = re.compile(r"(\W{0,12}(?:[^\W\d]{1,16} #?)?)\d{1,6}(?=\**(?:[.):\]](?!\d)| -))")
MOST_LINES = 12  # in one copy
LONGEST_LINE = 2048  # characters that are compared
TELLING_RUN = 192  # characters


class CountedLines:
    def __init__(self) -> None:
        self.unit = ""  # one copy without its counter, while the text is in such a cycle
        self.length = 0  # characters of that cycle
        self._line = ""
        self._lines: deque[tuple[str, bool]] = deque(maxlen=MOST_LINES)  # the latest first, and if each was counted
        self._runs = [0] * MOST_LINES  # for each period, the characters in a row that repeat

    def feed(self, text: str) -> Iterator[None]:
        """Yields after each line that is in a cycle."""
        *ends, rest = text.split("\n")
        for end in ends:
            self._take((self._line + end)[:LONGEST_LINE])
            self._line = ""
            if self.unit:
                yield
        self._line = (self._line + rest)[:LONGEST_LINE]

    def _take(self, line: str) -> None:
        counter = COUNTER.match(line)
        bare = counter[1] + line[counter.end() :] if counter else line
        for back, (earlier, _) in enumerate(self._lines):
            self._runs[back] = self._runs[back] + len(bare) + 1 if earlier == bare else 0
        self._lines.appendleft((bare, bool(counter)))
        self.unit = ""
        if period := next((back + 1 for back, run in enumerate(self._runs) if run >= TELLING_RUN), 0):
            lines = list(self._lines)[period - 1 :: -1]
            unit = "".join(f"{each}\n" for each, _ in lines)
            self.unit = unit if any(is_counted for _, is_counted in lines) else ""
            self.length = self._runs[period - 1] + len(unit)
