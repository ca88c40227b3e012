"""What the parsers read from.

A parser is a generator that yields when it needs more text. It never steps back, so its work is linear, and neither
its result nor the place where it fails depends on how the text was split.
"""

import re
from collections.abc import Generator
from typing import Any, NamedTuple, TypeAlias, TypeVar

T = TypeVar("T")
Reading: TypeAlias = Generator[None, None, T]

SPACE = re.compile(r"\s*")
NAME = re.compile(r"[\w.\-]*")


class TextCall(NamedTuple):
    name: str
    arguments: dict[str, Any]


class Mismatch(Exception):
    """The text is not in the format."""


class Cursor:
    def __init__(self, text: str = "", at: int = 0, ended: bool = False) -> None:
        self.text = text
        self.at = at
        self.ended = ended
        self.name = ""  # of the tool whose call is being read, once that is known
        self._dropped = 0

    @property
    def position(self) -> int:
        return self._dropped + self.at

    def feed(self, more: str) -> None:
        self._dropped += self.at
        self.text = self.text[self.at :] + more
        self.at = 0

    def peek(self) -> Reading[str]:
        """The next character, or none at the end."""
        while self.at == len(self.text) and not self.ended:
            yield
        return self.text[self.at : self.at + 1]

    def take(self) -> Reading[str]:
        if not (char := (yield from self.peek())):
            raise Mismatch
        self.at += 1
        return char

    def accept(self, word: str) -> Reading[bool]:
        while not self.text.startswith(word, self.at):
            if self.ended or not word.startswith(self.text[self.at : self.at + len(word)]):
                return False
            yield
        self.at += len(word)
        return True

    def span(self, run: re.Pattern[str]) -> Reading[str]:
        """`run` is a class of characters, repeated."""
        parts = []
        while True:
            if match := run.match(self.text, self.at):
                parts.append(match[0])
                self.at = match.end()
            if self.at < len(self.text) or self.ended:
                return "".join(parts)
            yield

    def skip(self, word: str) -> Reading[bool]:
        """Passes whitespace, and the word if it is next."""
        yield from self.span(SPACE)
        return (yield from self.accept(word))

    def expect(self, word: str) -> Reading[None]:
        if not (yield from self.skip(word)):
            raise Mismatch

    def word(self) -> Reading[str]:
        yield from self.span(SPACE)
        if not (word := (yield from self.span(NAME))):
            raise Mismatch
        return word

    def until(self, closer: str) -> Reading[str]:
        """Gives what stands before the closer, and passes both."""
        parts = []
        while (end := self.text.find(closer, self.at)) < 0:
            if self.ended:
                self.at = len(self.text)
                raise Mismatch
            safe = max(self.at, len(self.text) - len(closer) + 1)
            parts.append(self.text[self.at : safe])
            self.at = safe
            yield
        parts.append(self.text[self.at : end])
        self.at = end + len(closer)
        return "".join(parts)


def completed(reading: Reading[T]) -> T:
    """Runs a parser whose cursor has all of its text."""
    try:
        next(reading)
    except StopIteration as stop:
        result: T = stop.value
        return result
    raise Mismatch
