"""Reads the values out of JSON or a Python repr, whole or cut off, which no strict parser will do."""

import re
from dataclasses import dataclass

MAX_DEPTH = 32

_TOKEN = re.compile(
    r"""b?"(?P<double>(?:[^"\\]++|\\.)*+)"?|b?'(?P<single>(?:[^'\\]++|\\.)*+)'?"""
    r"""|(?P<mark>[\[\]{}():,])|(?P<bare>[^\s"'\[\]{}():,]++)""",
    re.DOTALL,
)
_ESCAPE = re.compile(r"((?:\\u[0-9a-fA-F]{4})++)|((?:\\x[0-9a-fA-F]{2})++)|\\(.)", re.DOTALL)
_CONTROLS = {"n": "\n", "t": "\t", "r": "\r", "b": "\b", "f": "\f"}


@dataclass(frozen=True, slots=True)
class Leaf:
    path: tuple[str, ...]  # the keys that lead to it, in lower case
    text: str


def leaves(text: str, start: int) -> tuple[list[Leaf], int]:
    """The scalars of the object or list that opens at `start`, and where it ends."""
    found: list[Leaf] = []
    enclosing: list[tuple[bool, tuple[str, ...]]] = []  # (is an object, its path)
    path: tuple[str, ...] = ()
    wants_key = False
    for token in _TOKEN.finditer(text, start):
        mark = token["mark"]
        if mark is None:
            value = token["bare"] or unescape(token["double"] or token["single"] or "")
            if wants_key:
                path = (*enclosing[-1][1], value[:64].lower())
                wants_key = False
            elif token["bare"] not in ("null", "None"):
                found.append(Leaf(path, value))
        elif mark in "{[(":
            if len(enclosing) == MAX_DEPTH:
                break
            wants_key = mark == "{"
            enclosing.append((wants_key, path))
        elif mark in "}])":
            path = enclosing.pop()[1]
            wants_key = False
            if not enclosing:
                return found, token.end()
        elif mark == ",":
            wants_key = enclosing[-1][0]
    return found, len(text)


def unescape(text: str) -> str:
    return _ESCAPE.sub(_unescaped, text)


def _unescaped(escape: re.Match[str]) -> str:
    units, octets, letter = escape.groups()
    if units:
        return bytes.fromhex(units.replace("\\u", "")).decode("utf-16-be", "replace")
    if octets:
        return bytes.fromhex(octets.replace("\\x", "")).decode(errors="replace")
    return _CONTROLS.get(letter, letter)
