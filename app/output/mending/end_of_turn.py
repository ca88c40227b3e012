"""Ends an answer at an end-of-turn token that the engine let through.

A token ends the turn where a sentence has ended, and nothing follows but a new line, a new sentence or more markup.
The first that does not shows that the answer is about tokens, so all of it stays.
"""

import io
import re

from msgspec.structs import replace

from app.output.call_formats.quoting import is_quoted
from app.output.held import Held
from app.output.markers import BY_TOKEN, LOOKED_BACK, is_introduced, starts_of
from app.output.stage import Ending, Mending, Stage, StageContext
from engines.chat.answer import CONTENT, Choice, Delta

TOKEN_OR_ITS_START = re.compile(
    rf"{'|'.join(map(re.escape, BY_TOKEN))}|(?:{'|'.join(map(re.escape, sorted(starts_of(BY_TOKEN))))})\Z"
)
AFTER_A_SENTENCE = re.compile(r"""(?:[^\s(\[{=:,/|+\\<_-]|(?<!\d)\.\s+|\.\n|[!?。！？…}\]`>]\s+)\Z""")


class EndOfTurn(Stage):
    def __init__(self, context: StageContext) -> None:
        super().__init__(context)
        self._before = io.StringIO(newline="")
        self._before.write(context.request.prefill + context.delivered.to_continue)
        self._start = context.delivered.to_continue[:LOOKED_BACK]
        self._held = Held()
        self._has_ended = False
        self._has_called = False  # before the end
        let_through = TOKEN_OR_ITS_START.finditer(context.delivered.to_continue)
        self.is_transparent = any(each[0] in BY_TOKEN and not self._ends_a_channel(each) for each in let_through)

    def feed(self, deltas: list[Delta]) -> list[Delta]:
        ready: list[Delta] = []
        for delta in deltas:
            text = delta.text
            if self._has_ended:
                self.stops_the_box |= bool(text.strip())
            elif self.is_transparent or delta.field != CONTENT:
                ready.append(delta)
            elif self._held or "<" in text or "[" in text:
                self._held.add(delta)
                ready += self._scan()
            else:
                ready.append(self._passed(delta))
        return ready

    def feed_call(self, fragment: str) -> None:
        self._has_called |= not self._has_ended

    def finish(self, choice: Choice) -> Ending:
        token = self._held.text
        if token in BY_TOKEN and self._ends_the_turn(token, after_calls=bool(choice.tool_calls)):
            self._end()
        if not self._has_ended:
            return Ending(self._held.take(), choice)
        calls = choice.tool_calls if self._has_called or not self.stops_the_box else []
        return Ending([], replace(choice, tool_calls=calls, finish_reason="tool_calls" if calls else "stop"))

    def _scan(self) -> list[Delta]:
        text = self._held.text
        found = next((each for each in TOKEN_OR_ITS_START.finditer(text) if not self._ends_a_channel(each)), None)
        ready = list(map(self._passed, self._held.take(found.start() if found else None)))
        if not found or found.end() == len(text):
            return ready
        rest = text[found.end() :]
        if (rest[0] in "\n<[" or rest[0].isupper()) and self._ends_the_turn(found[0]):
            self._end()
            self.stops_the_box = bool(rest.strip())
            return ready
        self.is_transparent = True
        return ready + self._held.take()

    def _ends_a_channel(self, found: re.Match[str]) -> bool:
        """The token with which Phi ends its turn only ends the reasoning of gpt-oss."""
        start = self._start + found.string[:LOOKED_BACK]
        return found[0] == "<|end|>" and start.lstrip().startswith(("<|channel|>", "<|start|>"))

    def _passed(self, delta: Delta) -> Delta:
        self._before.write(delta.text)
        if len(self._start) < LOOKED_BACK:
            self._start += delta.text[:LOOKED_BACK]
        return delta

    def _ends_the_turn(self, token: str, *, after_calls: bool = False) -> bool:
        before = self._before.getvalue()
        openers = BY_TOKEN[token].unless_after
        if any(map(self._context.prompt_holds, (token, *openers))) or any(each in before for each in openers):
            return False
        if not before.strip() or before.endswith("\n\n"):  # as a paragraph of its own, it is being shown
            return after_calls and not is_quoted(before)
        return bool(AFTER_A_SENTENCE.search(before[-LOOKED_BACK:])) and not (is_introduced(before) or is_quoted(before))

    def _end(self) -> None:
        self._has_ended = True
        self._held.drop()
        self._context.note_mending(Mending.END_OF_TURN)
