"""Stops an answer that is one token over and over from an attempt's start, as a box writes after a numerical fault."""

import re

from app.output.guards.asked_for import AskedFor
from app.output.stage import Ending, InvalidAnswer, Stage, StageContext
from classifier import Fault
from engines.chat.answer import Choice, Delta

ENOUGH, SURELY = 300, 20_000  # characters
LONGEST_TOKEN = 24
THINK = "<think>"
SPECIAL_TOKEN = r"<[^<>\s]{1,22}>|\[[A-Z]{3,8}\d*\]"
ONE_TOKEN = re.compile(rf"\s*(?:{SPECIAL_TOKEN}|\w+|[^\w\s]{{1,4}})\s*|\s+")
# No answer opens with one of these, so even the first is held. Other tokens are held from their second copy on.
STRANGE_OPENING = re.compile(r"[!?,;@\ufffd\x00]+|<[^<>\s]{0,22}|(<[^<>\s]{1,22}>)(?:<[^<>\s]{0,22})?")
MARKUP_RUN = 7  # of a mark, as in "###" or "```", that is still ordinary
# A divider, zeros or blank lines may open an honest answer. They are garbage only if they run into a limit.
MAY_BE_HONEST = re.compile(r"[\s\dA=*#~_.─═━-]+")


class GarbageGuard(Stage):
    def __init__(self, context: StageContext) -> None:
        super().__init__(context)
        self._is_cleared = False
        self._held: list[Delta] = []
        self._start = ""  # of the output, less its leading whitespace, up to ENOUGH
        self._length = 0
        self._token = ""  # one that may be honest, once it has filled ENOUGH. It is rotated to end where the text does

    def feed(self, deltas: list[Delta]) -> list[Delta]:
        self._held += deltas
        for delta in deltas:
            if delta.text and not self._is_cleared:
                self._length += len(delta.text)
                (self._read_more if self._token else self._read_start)(delta.text)
        self.is_transparent = self._is_cleared
        return [] if self._is_suspect() else self._release()

    def finish(self, choice: Choice) -> Ending:
        if self._token and not self._is_cleared and choice.finish_reason == "length":
            self._judge(self._token, self._length)
        return Ending(self._release(), choice)

    def _release(self) -> list[Delta]:
        held = self._held
        self._held = []
        return held

    def _is_suspect(self) -> bool:
        start = self._start
        return not self._is_cleared and bool(self._token or _repeated_token(start) or STRANGE_OPENING.fullmatch(start))

    def _read_start(self, text: str) -> None:
        text = (self._start + text).removeprefix(THINK)
        text = text.lstrip() if text[:ENOUGH].strip() else text
        self._start = text[:ENOUGH]
        if len(self._start) < 2 * LONGEST_TOKEN:
            return
        if not (token := _repeated_token(self._start)):
            self._is_cleared = True
        elif len(self._start) == ENOUGH and MAY_BE_HONEST.fullmatch(token):
            self._token = self._start[-len(token) :]
            self._read_more(text[ENOUGH:])
        elif len(self._start) == ENOUGH:
            self._judge(token, ENOUGH)

    def _read_more(self, text: str) -> None:
        size = len(self._token)
        text = self._token + text
        self._is_cleared = not text.startswith(text[size:])
        self._token = text[-size:]
        if self._length > SURELY and not self._is_cleared:
            self._judge(self._token, self._length)

    def _judge(self, token: str, length: int) -> None:
        asked = AskedFor(self._request)
        is_broken_anyway = STRANGE_OPENING.fullmatch(token)
        if length / len(token) > max(asked.copies(token), 0 if is_broken_anyway else asked.things):
            raise InvalidAnswer(Fault.GARBAGE, "the answer is one token over and over", spoils_text=True)
        self._is_cleared = True


def _repeated_token(text: str) -> str | None:
    size = 0
    longest = (len(text) + (" " in text)) // 2  # "the the" is two copies, less the last one's space
    while (size := text.find(text[:1], size + 1, min(LONGEST_TOKEN, longest) + 1)) > 0:
        if text.startswith(text[size:]):
            token = text[:size]
            is_markup = size == 1 and len(text) < MARKUP_RUN and token in "#*`-_=~>[{(\"'$|/"
            return token if ONE_TOKEN.fullmatch(token) and not is_markup else None
    return None
