"""Finds the calls that end a text, as it comes.

- Text is held from a possible opener that is not quoted, and released when it proves to be no call.
- Calls count only if nothing follows them. Once prose has followed one, the answer is about calls, and none counts:
  to run only the last of several would be worse than to run none. Reasoning may weigh a call and then make another.
- Scanning goes on from where a parser failed, so nothing is read twice.
"""

import re
from collections.abc import Container

from app.output.call_formats.cursor import SPACE, Cursor, Mismatch, Reading, TextCall
from app.output.call_formats.formats import FORMATS, MARKED, Place, opened
from app.output.call_formats.quoting import THINK_END, Quoting

MAX_HELD = 2**20  # characters
BLOCK = 1024  # a long piece is read in blocks, so that what is left of it is never long to copy


def _pattern(*places: Place) -> str:
    """Matches an opener, or the start of one at the end of the text."""
    openers = [each.opener for each in FORMATS if each.place in places]
    starts = sorted({opener[:size] for opener in openers for size in range(1, len(opener))})
    firsts = re.escape("".join(sorted({opener[0] for opener in openers})))
    return rf"(?=[{firsts}])(?:{'|'.join(map(re.escape, openers))}|(?:{'|'.join(map(re.escape, starts))})\Z)"


INSIDE_LINE = re.compile(rf"{_pattern(Place.ANYWHERE)}|\n")
AT_LINE_START = re.compile(_pattern(*Place))


class Scanner:
    def __init__(
        self, tools: Container[str], before: str = "", allows_bare: bool = False, reasons: bool = False
    ) -> None:
        self.held = 0  # characters, at the end of what was fed
        self.calls: list[tuple[TextCall, slice]] = []  # each with its place in the held text
        self.is_broken = False  # a call of one of the tools could not be read
        self.is_bare = False
        self.closes_thought = False  # the held text ends an inline <think> block
        self._tools = tools
        self._allows_bare = allows_bare
        self._reasons = reasons
        self._quoting = Quoting()
        self._unread = [before]  # the quoting is worked out only when it is needed
        self._is_line_start = not before.rpartition("\n")[2].strip()
        self._is_off = False
        self._parts: list[str] = []
        self._cursor = Cursor()
        self._reading: Reading[None] | None = None

    @property
    def text(self) -> str:
        """What is held."""
        return "".join(self._parts)

    @property
    def thinks(self) -> bool:
        return self._reasons or self._quoting.thinks

    def passes(self, text: str) -> bool:
        """The quick way for ordinary text. If it says no, the text is still to be fed."""
        if self.held or self._is_line_start or "<" in text or "[" in text or "\n" in text:
            return False
        self._unread.append(text)
        return True

    def feed(self, text: str) -> None:
        at = 0
        while at < len(text) and not self._is_off:
            if self.held == MAX_HELD:
                self._is_off = True
                self._reading = None
                self.held = 0
                self._parts = []
                self.calls = []
                return
            block = text[at : at + min(BLOCK, MAX_HELD - self.held)]
            at += len(block)
            self._read(block)

    def end(self) -> None:
        while self._reading:
            self._cursor.ended = True
            self._read(self._resume(self._reading))

    def _read(self, text: str) -> None:
        while text and not self._is_off:
            if not self.held:
                if not (text := self._from_opener(text)):
                    return
                self._cursor = Cursor()
                self._reading = self._run(self._cursor)
            self._parts.append(text)
            self.held += len(text)
            if self._reading is None:  # broken, and held so that another sample can take its place
                return
            self._cursor.feed(text)
            text = self._resume(self._reading)

    def _from_opener(self, text: str) -> str:
        """Passes what cannot start a call, and gives the rest."""
        at = passed = 0
        while at < len(text):
            if self._is_line_start:
                if text[at].isspace():
                    at += 1
                    continue
                self._is_line_start = False
                match = AT_LINE_START.match(text, at)
                if match is None:
                    continue
            elif (match := INSIDE_LINE.search(text, at)) is None:
                break
            at = match.start()
            if text[at] == "\n":
                self._is_line_start = True
                continue
            self._quoting.read("".join(self._unread) + text[passed:at])
            self._unread = []
            passed = at
            if self._may_open(text[at]):
                return text[at:]
            at += 1
        self._unread.append(text[passed:])
        return ""

    def _may_open(self, char: str) -> bool:
        quoting = self._quoting
        if quoting.is_quoted or (quoting.thinks and quoting.said):
            return False
        return char != "{" or (self._allows_bare and not quoting.said and not quoting.thinks)

    def _run(self, cursor: Cursor) -> Reading[None]:
        """Reads calls up to the end of the text."""
        self.is_bare = self.closes_thought = False
        while True:
            start = cursor.position
            cursor.name = ""
            form = yield from opened(cursor, MARKED if self.calls else FORMATS)
            self.is_bare = form.place is Place.WHOLE_ANSWER
            calls = yield from form.parse(cursor)
            if not calls or (form.place is not Place.ANYWHERE and calls[0].name not in self._tools):
                raise Mismatch
            self.calls += [(call, slice(start, cursor.position)) for call in calls]
            cursor.name = ""
            self.closes_thought = self._quoting.thinks and (yield from cursor.skip(THINK_END))
            yield from cursor.span(SPACE)
            if not (yield from cursor.peek()):
                return
            if self.is_bare or self.closes_thought:
                raise Mismatch

    def _resume(self, reading: Reading[None]) -> str:
        """Gives the text that is to be scanned again."""
        try:
            next(reading)
        except StopIteration:
            self._reading = None
        except Mismatch:
            self._reading = None
            return self._fail()
        return ""

    def _fail(self) -> str:
        cursor = self._cursor
        calls = self.calls
        self.calls = []
        is_cut = cursor.ended and cursor.at == len(cursor.text)
        name = cursor.name or (calls[-1][0].name if calls and is_cut else "")
        if name in self._tools and not self.is_bare and (cursor.ended or not self.thinks):
            self.is_broken = True
            return ""
        text = self.text
        read = max(cursor.position, 1)
        self._unread.append(text[:read])
        self._is_line_start = not text[:read].rpartition("\n")[2].strip()
        self._is_off = bool(calls) and not self.thinks
        self.held = 0
        self._parts = []
        return text[read:]
