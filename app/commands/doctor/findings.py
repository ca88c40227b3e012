"""What the doctor says, and how it is printed."""

import textwrap
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from enum import StrEnum

from app.commands.printing import counted
from app.core.logs import printable
from app.core.masking import Mask
from app.diagnostics.advice import Advice

WIDTH = 79
MARGIN = 11


class Level(StrEnum):
    OK = "ok"
    NOTE = "note"  # a limit, and no fault of the setup
    WARNING = "warning"
    PROBLEM = "PROBLEM"


@dataclass(frozen=True, slots=True)
class Finding:
    level: Level
    text: str
    cure: str = ""  # ours; lines after the first are to be copied, and are not wrapped


def ok(text: str) -> Finding:
    return Finding(Level.OK, text)


def note(text: str, cure: str = "") -> Finding:
    return Finding(Level.NOTE, text, cure)


def warning(text: str, cure: str) -> Finding:
    return Finding(Level.WARNING, text, cure)


def problem(text: str, cure: str) -> Finding:
    return Finding(Level.PROBLEM, text, cure)


def advised(advice: Advice, detail: str = "") -> Finding:
    """A notice of the status page."""
    text = f"{advice.title} ({detail})" if detail else advice.title
    return (problem if advice.is_grave else warning)(text, advice.cure)


class Report:
    def __init__(self) -> None:
        self.mask = Mask(())
        self._counts: Counter[Level] = Counter()

    def section(self, title: str, findings: Iterable[Finding]) -> None:
        if not (findings := list(findings)):
            return
        print(self._safe(title))
        for finding in findings:
            self._counts[finding.level] += 1
            self._wrapped(f"  {finding.level}", finding.text)
            if finding.cure:
                advice, *to_copy = finding.cure.split("\n")
                self._wrapped("", f"Cure: {advice}")
                for line in to_copy:
                    print(" " * MARGIN + self._safe(line))
        print(flush=True)

    def close(self) -> int:
        """Prints the sum, and gives the exit status."""
        problems = self._counts[Level.PROBLEM]
        warnings = self._counts[Level.WARNING]
        print(f"{counted(problems, 'problem')}, {counted(warnings, 'warning')}.")
        return 1 if problems else 0

    def _wrapped(self, label: str, text: str) -> None:
        wrapper = textwrap.TextWrapper(
            WIDTH, label.ljust(MARGIN), " " * MARGIN, break_long_words=False, break_on_hyphens=False
        )
        print(wrapper.fill(self._safe(text)))

    def _safe(self, text: str) -> str:
        return printable(self.mask.own_keys(text))
