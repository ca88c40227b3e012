"""Takes one JSON value out of what a model put around it: a fence, a sentence, or the engine's field for reasoning.

Text that opens as JSON streams as it comes, up to the end of the value. Other text is held to the end.
"""

import io
import re

from msgspec.structs import replace

from app.output.continuation import FENCE
from app.output.held import Held
from app.output.json_text import BRACKET, JSON_OPENINGS, Brackets, format_of, unfenced, values_of
from app.output.stage import Ending, InvalidAnswer, Mending, Stage, StageContext
from classifier import Fault
from engines.chat.answer import CONTENT, CUT_SHORT, Choice, Delta

ENDLESS_SPACE = 1024  # characters in a row, outside a string. A grammar allows any number
SUSPECT_SPACE = 96
FENCED_BLOCK = re.compile(r"```(?:json[c5]?)?\s*+(.*[^\s`])\s*+```", re.DOTALL | re.IGNORECASE)


class JsonValue(Stage):
    def __init__(self, context: StageContext) -> None:
        super().__init__(context)
        self._prefill = context.request.prefill
        self._held = Held()
        self._reasoning = io.StringIO(newline="")
        self._brackets = Brackets()
        self._has_opened = self._streams = bool(context.delivered.to_continue.strip())
        self._is_closed = self._brackets.end_in(context.delivered.to_continue) is not None
        self._space = 0  # characters in a row

    @staticmethod
    def applies_to(context: StageContext) -> bool:
        request = context.request
        return request.is_guarded and format_of(request.body) is not None and not context.delivered.needs_only_calls

    def feed(self, deltas: list[Delta]) -> list[Delta]:
        ready = []
        for delta in deltas:
            if delta.field != CONTENT:
                self._reasoning.write(delta.text)
                ready.append(delta)
            elif not self.stops_the_box:
                self._held.add(delta)
                ready += self._read(delta.text)
        return ready

    def _read(self, text: str) -> list[Delta]:
        if not self._has_opened and (first := text.lstrip()[:1]):
            self._has_opened = True
            self._streams = first != "`" if self._prefill.strip() else first in JSON_OPENINGS
        ready = []
        if self._streams and not self._is_closed:
            end = None if self._prefill.strip() else self._brackets.end_in(text)
            self._is_closed = end is not None
            kept = len(text) - end if end is not None else 0
            if kept or text.strip() or self._space + len(text) < SUSPECT_SPACE or self._brackets.is_in_a_string:
                ready = self._held.take(self._held.size - kept)
        self._space = len(text) - len(text.rstrip()) + (0 if text.strip() else self._space)
        if self._space > ENDLESS_SPACE and not self._brackets.is_in_a_string:
            if not self._is_closed:
                raise InvalidAnswer(Fault.LOOP, "the JSON goes on with nothing but white space")
            self.stops_the_box = True
        return ready

    def finish(self, choice: Choice) -> Ending:
        text = self._held.text
        if choice.tool_calls or choice.message_extra.get("refusal"):
            return Ending(self._held.take(), choice)
        if self._is_closed:
            is_extra = (text.strip() or self.stops_the_box) and not BRACKET.search(text)
            keep = slice(0, 0) if is_extra else None
            choice = replace(choice, finish_reason="stop") if self.stops_the_box else choice
        elif self._has_opened:
            keep = None if self._streams else self._value_in(text, is_cut=choice.finish_reason in CUT_SHORT)
        else:
            return self._from_the_reasoning(choice)
        if not keep:
            return Ending(self._held.take(), choice)
        self._context.note_mending(Mending.JSON)
        return Ending(
            [*self._held.drop(keep.start), *self._held.take(keep.stop - keep.start), *self._held.drop()], choice
        )

    def _value_in(self, text: str, *, is_cut: bool) -> slice | None:
        """A fence around JSON that the limit cut goes too, and it then reads as any cut JSON."""
        if (self._prefill.strip() and text.startswith(self._prefill)) or values_of([text]):
            return None
        places = [unfenced(text)]
        if text.count(FENCE) == 2 and (block := FENCED_BLOCK.search(text)):
            outside = text[: block.start()] + text[block.end() :]
            places.append(None if "{" in outside else slice(*block.span(1)))
        if (first := BRACKET.search(text)) and not _is_punctuation(text, first.start()):
            places.append(slice(first.start(), max(text.rfind("}"), text.rfind("]")) + 1))
        if found := next((place for place in places if place and values_of([text[place]])), None):
            return None if is_cut and found is not places[0] else found
        inside = places[0]
        return (
            slice(inside.start, len(text))
            if inside and is_cut and text.startswith(JSON_OPENINGS, inside.start)
            else None
        )

    def _from_the_reasoning(self, choice: Choice) -> Ending:
        """A grammar holds from the first token, so an engine that expects reasoning first files the JSON as that."""
        thought = self._reasoning.getvalue().strip()
        if choice.finish_reason in CUT_SHORT or not (thought.startswith(("{", "[")) and values_of([thought])):
            return Ending(self._held.take(), choice)
        self._context.note_mending(Mending.JSON)
        return Ending([*self._held.drop(), Delta(thought, CONTENT, choice.index)], choice)


def _is_punctuation(text: str, start: int) -> bool:
    """Brackets inside a sentence with no string in them, such as a footnote's `[1]`, are a part of it."""
    is_in_a_sentence = text[:start].rstrip(" ")[-1:] not in ("", ":", "\n")
    return is_in_a_sentence and '"' not in text[start : max(text.rfind("}"), text.rfind("]"))]
