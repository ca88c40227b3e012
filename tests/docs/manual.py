"""The README and the pages under docs/, parsed."""

import re
from dataclasses import dataclass
from itertools import pairwise

from markdown_it import MarkdownIt

from tests.support.process import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


@dataclass(frozen=True)
class Example:
    page: str
    heading: str
    language: str
    text: str

    def __str__(self):
        return f"{self.page}#{self.heading}-{self.language}"


def tokens(page):
    return MarkdownIt().enable("table").parse(page.read_text(encoding="utf-8"))


def under_headings(page):
    """Each token, with the heading that it stands under."""
    heading = ""
    for token, following in pairwise([*tokens(page), None]):
        if token.type == "heading_open":
            heading = following.content
        yield heading, token


def examples(*pages):
    blocks = ((page, heading, token) for page in pages for heading, token in under_headings(page))
    return [Example(page.name, heading, t.info, t.content) for page, heading, t in blocks if t.type == "fence"]


def rows(name, heading):
    """The cells of each body row of the tables under a heading."""
    found, row = [], []
    for before, token in pairwise(token for under, token in under_headings(ROOT / "docs" / name) if under == heading):
        if before.type == "td_open":
            row.append(token.content)
        elif token.type == "tr_close" and row:
            found.append(row)
            row = []
    assert found, f"{name} has no table under {heading!r}"
    return found


def code(cell):
    return re.findall(r"`(.+?)`", cell)
