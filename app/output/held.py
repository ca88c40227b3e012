"""Deltas that a stage holds back, and can let go up to any character."""

from collections import deque
from collections.abc import Iterator

from msgspec.structs import replace

from engines.chat.answer import Delta, joined


class Held:
    def __init__(self) -> None:
        self._deltas: deque[Delta] = deque()
        self.size = 0  # characters

    def __bool__(self) -> bool:
        return bool(self._deltas)

    def __iter__(self) -> Iterator[Delta]:
        return iter(self._deltas)

    @property
    def text(self) -> str:
        return joined(self._deltas)

    def add(self, delta: Delta) -> None:
        self._deltas.append(delta)
        self.size += len(delta.text)

    def take(self, size: int | None = None) -> list[Delta]:
        """The first so many characters, or all. A delta is split where it must be."""
        taken = []
        left = self.size if size is None else size
        self.size -= left
        while self._deltas and (left or not self._deltas[0].text):
            delta = self._deltas.popleft()
            if len(delta.text) > left:
                self._deltas.appendleft(Delta(delta.text[left:], delta.field, delta.index))
                delta = replace(delta, text=delta.text[:left])
            taken.append(delta)
            left -= len(delta.text)
        return taken

    def drop(self, size: int | None = None) -> list[Delta]:
        """Gives what those deltas carried beside their text."""
        return [Delta("", "", each.index, extra=each.extra) for each in self.take(size) if each.extra]
