"""Reading an answer that was asked for as JSON."""

import json
import re
from typing import NamedTuple, NoReturn

import msgspec

from engines.chat.json import Json, section

JSON_OPENINGS = ("{", "[", '"')  # a number or a word may open prose, and is short if it does not
OPENING_FENCE = re.compile(r"\s*+`{3,}+[ \t]*+(?:json[c5]?)?\s*+", re.IGNORECASE)
TOO_BIG = object()  # nested too deeply, or with too long a number, for Python to read
BRACKET = re.compile(r"[{}\[\]]")
STRUCTURE = re.compile(r'\\.?|["{}\[\]]', re.DOTALL)


class Format(NamedTuple):
    schema: Json
    is_strict: bool = False


def format_of(body: Json) -> Format | None:
    wanted = section(body, "response_format")
    named = section(wanted, "json_schema")
    if wanted.get("type") == "json_schema":
        return Format(section(named, "schema") or section(wanted, "schema"), named.get("strict") is True)
    if wanted.get("type") == "json_object":
        return Format(section(wanted, "schema") or section(body, "json_schema") or {"type": "object"})
    return Format(schema) if (schema := section(body, "json_schema")) else None


def unfenced(text: str) -> slice | None:
    """The closing fence may be short or missing: no JSON ends in a backtick."""
    opening = OPENING_FENCE.match(text)
    return slice(opening.end(), len(text.rstrip().rstrip("`").rstrip())) if opening else None


def values_of(texts: list[str]) -> list[object]:
    """Of those that are JSON. The standard parser takes a lone surrogate and 1e999, as clients' parsers do."""
    values = []
    for text in texts:
        try:
            values.append(json.loads(text, parse_constant=_refuse))
        except json.JSONDecodeError:
            continue
        except (RecursionError, ValueError):
            values.append(TOO_BIG)
    return values


def _refuse(constant: str) -> NoReturn:
    raise json.JSONDecodeError("NaN and Infinity are not JSON", constant, 0)


def is_unfinished_json(text: str) -> bool:
    try:
        msgspec.json.decode(text, type=msgspec.Raw)
    except (ValueError, RecursionError) as error:
        return "truncated" in str(error)
    return False


class Brackets:
    """Finds where an object or an array ends, as its text comes."""

    def __init__(self) -> None:
        self.is_in_a_string = False
        self._depth = 0
        self._escape = ""  # a backslash that ended the last text

    def end_in(self, text: str) -> int | None:
        """The place after the bracket that closes the first one."""
        carried = self._escape
        self._escape = ""
        for found in STRUCTURE.finditer(carried + text):
            mark = found[0]
            if mark == "\\":
                self._escape = mark
            elif mark == '"':
                self.is_in_a_string = not self.is_in_a_string
            elif not self.is_in_a_string and len(mark) == 1:
                self._depth += 1 if mark in "{[" else -1
                if not self._depth:
                    return found.end() - len(carried)
        return None
