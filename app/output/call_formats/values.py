"""Arguments as JSON, as Python literals, and in Gemma's syntax."""

import re
from collections.abc import Callable
from typing import Any

import msgspec

from app.output.call_formats.cursor import Cursor, Mismatch, Reading, completed

DEEPEST_ARGUMENT = 32
GEMMA_QUOTE = '<|"|>'
IN_STRING = {'"': re.compile(r'[^"\\]*'), "'": re.compile(r"[^'\\]*")}
SCALAR = re.compile(r"[\w.+\-]*")
BARE = {"}": re.compile(r"[^,}]*"), "]": re.compile(r"[^,\]]*")}
CONSTANTS = {"True": True, "False": False, "None": None}
ESCAPE = re.compile(r"\\(x[0-9a-fA-F]{2}|u[0-9a-fA-F]{4}|U000[0-9a-fA-F]{5}|[0-7]{1,3}|[\n\\'\"abfnrtv])")


class Untyped(str):
    """A value written as bare text. Only the tool's schema tells 1 from "1"."""


def json_value(text: str) -> Any:
    try:
        return msgspec.json.decode(text)
    except (msgspec.DecodeError, ValueError):
        raise Mismatch from None


def put(members: dict[str, Any], key: object, value: Any) -> None:
    """To choose between two values of one key would be a guess."""
    if not isinstance(key, str) or key in members:
        raise Mismatch
    members[key] = value


def items(cursor: Cursor, closer: str, item: Callable[[], Reading[Any]]) -> Reading[list[Any]]:
    found = []
    while not (yield from cursor.skip(closer)):
        found.append((yield from item()))
        if not (yield from cursor.skip(",")):
            yield from cursor.expect(closer)
            break
    return found


class JsonSyntax:
    def __init__(self, cursor: Cursor) -> None:
        self._cursor = cursor

    def value(self, depth: int = 0, closer: str = "}") -> Reading[Any]:
        if depth > DEEPEST_ARGUMENT:
            raise Mismatch
        if (yield from self._cursor.skip("{")):
            return (yield from self.members(":", "}", depth))
        if (yield from self._cursor.accept("[")):
            return (yield from items(self._cursor, "]", lambda: self.value(depth + 1, "]")))
        return (yield from self._scalar(closer))

    def members(self, separator: str, closer: str, depth: int = 0) -> Reading[dict[str, Any]]:
        members: dict[str, Any] = {}

        def member() -> Reading[None]:
            key = yield from self._key(separator)
            yield from self._cursor.expect(separator)
            put(members, key, (yield from self.value(depth + 1)))

        yield from items(self._cursor, closer, member)
        return members

    def _key(self, separator: str) -> Reading[Any]:
        return (yield from self._scalar("}"))

    def _scalar(self, closer: str) -> Reading[Any]:
        if (yield from self._cursor.accept('"')):
            body = yield from self._string('"')
            return json_value(f'"{body}"')
        return json_value((yield from self._cursor.span(SCALAR)))

    def _string(self, quote: str) -> Reading[str]:
        """With its escapes as they were written."""
        parts = [(yield from self._cursor.span(IN_STRING[quote]))]
        while (yield from self._cursor.take()) != quote:
            parts += ["\\", (yield from self._cursor.take()), (yield from self._cursor.span(IN_STRING[quote]))]
        return "".join(parts)


class PythonSyntax(JsonSyntax):
    def _key(self, separator: str) -> Reading[Any]:
        return (yield from self._cursor.word() if separator == "=" else self._scalar("}"))

    def _scalar(self, closer: str) -> Reading[Any]:
        for quote in IN_STRING:
            if (yield from self._cursor.accept(quote)):
                return _unescaped((yield from self._string(quote)))
        word = yield from self._cursor.span(SCALAR)
        return CONSTANTS[word] if word in CONSTANTS else json_value(word)


class GemmaSyntax(JsonSyntax):
    def _key(self, separator: str) -> Reading[Any]:
        is_marked = yield from self._cursor.accept(GEMMA_QUOTE)
        return (yield from self._cursor.until(GEMMA_QUOTE) if is_marked else self._cursor.word())

    def _scalar(self, closer: str) -> Reading[Any]:
        if (yield from self._cursor.accept(GEMMA_QUOTE)):
            return (yield from self._cursor.until(GEMMA_QUOTE))
        return (yield from self._bare(closer))

    def _bare(self, closer: str) -> Reading[Any]:
        return (yield from super()._scalar(closer))


class StrippedGemmaSyntax(GemmaSyntax):
    """The server has dropped the special tokens, those around strings too."""

    def _bare(self, closer: str) -> Reading[Any]:
        return Untyped((yield from self._cursor.span(BARE[closer])))


def whole_json(text: str) -> Any:
    """Unlike `json_value`, it refuses a repeated key and deep nesting."""
    cursor = Cursor(text, ended=True)
    value = completed(JsonSyntax(cursor).value())
    if text[cursor.at :].strip():
        raise Mismatch
    return value


def _unescaped(body: str) -> str:
    text = ESCAPE.sub(lambda match: match[0].encode().decode("unicode_escape"), body)
    try:
        return text.encode("utf-16", "surrogatepass").decode("utf-16")  # joins surrogate pairs
    except UnicodeError:
        raise Mismatch from None
