"""Tables in Markdown, ready for the docs, and targets."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

VERDICTS = {True: "met", False: "MISSED", None: "not measured"}


class Target(NamedTuple):
    name: str
    found: str
    met: bool | None


def table(head: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    lines = [list(head), *([str(cell) for cell in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    lines.insert(1, ["-" * width for width in widths])
    for line in lines:
        print("|", " | ".join(cell.ljust(width) for cell, width in zip(line, widths, strict=True)), "|")
    print(flush=True)


def conclude(targets: Sequence[Target]) -> int:
    """Show the targets, and give the exit status."""
    table(["Target", "Found", "Result"], ((each.name, each.found, VERDICTS[each.met]) for each in targets))
    return int(any(each.met is False for each in targets))
