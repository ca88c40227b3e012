"""Turns a call that was written as text into a call.

It will be run on someone's machine, so it stays text unless all of this holds:

- The request offers the tool, and its `tool_choice` allows it.
- The call is not quoted or introduced as an example, and nothing but other calls follows it.
- From reasoning, the turn has nothing else.
- No user's message or tool's result holds the same call.
- The answer was not cut short, and has no structured call.
"""

import json
import re

from msgspec.structs import replace

from app.output.call_formats.cursor import TextCall
from app.output.call_formats.echoes import repeats_call, repeats_text
from app.output.call_formats.quoting import THINK_END
from app.output.call_formats.scanner import Scanner
from app.output.call_formats.schema import typed
from app.output.held import Held
from app.output.mending.calls import meant_tool
from app.output.stage import Ending, InvalidAnswer, Stage, StageContext
from classifier import Fault
from engines.chat.answer import CONTENT, CUT_SHORT, Choice, Delta, joined, new_id
from engines.chat.complaint import UNREADABLE_CALL, Complaint, unknown_tool
from engines.chat.json import Json, section
from engines.chat.messages import text_of
from engines.chat.request import Request
from engines.chat.tool_choice import FREE_CHOICE
from engines.inference.wire.shapes import MAX_CALLS

INTRODUCTION = 400  # characters before a call, in which it may be introduced as an example
PLACEHOLDER = re.compile(r"[{\[:,] ?(?:\.\.\.|…) ?[}\],]")
INTRODUCES_AN_EXAMPLE = re.compile(
    r"\b(?:(?:for|an) example|for instance|e\.g\.|example(?=:)|looks? like|(?:format|syntax) is|would (?:be|look|write)"
    r"|(?:never|not|don't) (?:run|call|use|execute))(?!\w)[^.\n]*\Z",
    re.IGNORECASE,
)


class Field:
    """The text or the reasoning: its scanner, and the deltas that it holds."""

    def __init__(self, scanner: Scanner) -> None:
        self.scanner = scanner
        self.deltas = Held()
        self.recent = ""  # the end of what has gone on

    def feed(self, delta: Delta) -> list[Delta]:
        self.deltas.add(delta)
        self.scanner.feed(delta.text)
        return self._release()

    def end(self) -> list[Delta]:
        self.scanner.end()
        return self._release()

    def _release(self) -> list[Delta]:
        released = self.deltas.take(self.deltas.size - self.scanner.held)
        self.recent = self.recent[-INTRODUCTION:] + joined(released)
        return released


class TextCallGuard(Stage):
    def __init__(self, context: StageContext) -> None:
        super().__init__(context)
        self._tools = _allowed(context.request)
        before = context.request.prefill + context.delivered.to_continue
        self._text = Field(Scanner(self._tools, before, allows_bare=not context.request.wants_json))
        self._text.recent = context.delivered.to_continue
        self._reasoning: Field | None = Field(Scanner(self._tools, reasons=True))  # none once the turn has text

    @staticmethod
    def applies_to(context: StageContext) -> bool:
        return context.request.is_guarded and bool(_allowed(context.request))

    def feed(self, deltas: list[Delta]) -> list[Delta]:
        passed: list[Delta] = []
        for delta in deltas:
            field = self._text if delta.field == CONTENT else self._reasoning
            if self._reasoning and field is self._text and delta.text.strip():
                passed += self._reasoning.deltas
                self._reasoning = None
            if field is None or not delta.text:
                passed.append(delta)
            elif field.scanner.passes(delta.text):
                field.recent = field.recent[-INTRODUCTION:] + delta.text
                passed.append(delta)
            else:
                passed += field.feed(delta)
        return passed

    def finish(self, choice: Choice) -> Ending:
        field = self._reasoning or self._text
        released = field.end()
        scanner = field.scanner
        as_text = Ending([*released, *field.deltas], choice)
        if not (scanner.calls or scanner.is_broken) or choice.finish_reason in CUT_SHORT:
            return as_text
        if field is self._reasoning and self._text.recent.strip():
            return as_text
        calls = [TextCall(name, typed(arguments, self._tools.get(name, {}))) for (name, arguments), _ in scanner.calls]
        if choice.tool_calls:
            is_copy = calls and all(_is_among(call, choice.tool_calls) for call in calls)
            return self._without_text(field, released, choice) if is_copy else as_text
        if len(calls) > MAX_CALLS:
            raise InvalidAnswer(Fault.BAD_CALL, f"more than {MAX_CALLS} tool calls were written as text")
        if self._is_echo(scanner) or _is_an_example(field.recent, scanner):
            return as_text
        if scanner.is_broken and self._request.stops:  # the client's own stop string may have taken its end
            return as_text
        if scanner.is_broken:
            description = "a tool call written as text is unfinished or cannot be parsed"
            complaint = Complaint(UNREADABLE_CALL)
            invalid = InvalidAnswer(Fault.BAD_CALL, description, complaint=complaint, spoils_text=not scanner.held)
            return Ending(released, choice, invalid)
        calls = [TextCall(meant_tool(name, self._tools), arguments) for name, arguments in calls]
        if unknown := next((call.name for call in calls if call.name not in self._tools), None):
            complaint = Complaint(unknown_tool(unknown, self._tools))
            description = "a call written as text names a tool that is not offered"
            call_text = joined(each for each in field.deltas if each.field == CONTENT)
            invalid = InvalidAnswer(
                Fault.BAD_CALL, description, complaint=complaint, is_usable=True, call_text=call_text
            )
            return as_text._replace(invalid=invalid)
        return self._without_text(field, released, replace(choice, tool_calls=list(map(_structured, calls))))

    def _is_echo(self, scanner: Scanner) -> bool:
        shown = [text_of(each) for each in self._request.messages if each["role"] in ("user", "tool", "function")]
        text = scanner.text
        places = {(place.start, place.stop) for _, place in scanner.calls}
        if scanner.is_broken:
            return bool(text) and repeats_text([text], shown)
        sources = [text[start:stop] for start, stop in places]
        return repeats_text(sources, shown) or repeats_call([call for call, _ in scanner.calls], shown)

    def _without_text(self, field: Field, released: list[Delta], choice: Choice) -> Ending:
        deltas = released + field.deltas.drop()
        if field is self._text and field.scanner.closes_thought:
            deltas.append(Delta(THINK_END, CONTENT, choice.index))
        return Ending(deltas, replace(choice, finish_reason="tool_calls"))


def _is_an_example(before: str, scanner: Scanner) -> bool:
    introduction = before.rstrip()[-200:]
    has_placeholder = scanner.is_broken and bool(PLACEHOLDER.search(scanner.text))
    return has_placeholder or (introduction.endswith(":") and bool(INTRODUCES_AN_EXAMPLE.search(introduction)))


def _allowed(request: Request) -> dict[str, Json]:
    choice = request.tool_choice
    is_unknown = choice == FREE_CHOICE and request.body.get("tool_choice") not in (None, "auto")
    return {} if is_unknown else {name: schema for name, schema in request.tools.items() if choice.allows(name)}


def _is_among(call: TextCall, structured: list[Json]) -> bool:
    functions = (section(each, "function") for each in structured)
    try:
        return any(
            each.get("name") == call.name and json.loads(each["arguments"]) == call.arguments for each in functions
        )
    except (ValueError, RecursionError):
        return False


def _structured(call: TextCall) -> Json:
    function = {"name": call.name, "arguments": json.dumps(call.arguments, ensure_ascii=False)}
    return {"id": new_id("call_"), "type": "function", "function": function}
