"""Tables, lists and counts, as the commands print them."""

from collections.abc import Collection, Sequence

from app.core.logs import printable


def table(rows: Sequence[Sequence[str | int]]) -> list[str]:
    """Gives a line for each row. A column that has numbers is aligned to the right."""
    columns = []
    for column in zip(*rows, strict=True):
        cells = [f"{cell:,}" if isinstance(cell, int) else printable(cell) for cell in column]
        pad = str.rjust if any(isinstance(cell, int) for cell in column) else str.ljust
        width = max(map(len, cells))
        columns.append([pad(cell, width) for cell in cells])
    return ["  ".join(row).rstrip() for row in zip(*columns, strict=True)]


def listed(names: Collection[str], limit: int = 12) -> str:
    more = f" and {len(names) - limit} more" if len(names) > limit else ""
    return ", ".join(list(names)[:limit]) + more


def counted(number: int, noun: str) -> str:
    return f"{number} {noun}{'s' * (number != 1)}"


def window_text(window: int | None) -> str:
    return f"{window:,} tokens" if window else "window not known"
