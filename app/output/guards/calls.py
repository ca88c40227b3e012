"""Finds tool calls that the client could not run, and answers that its `tool_choice` rules out."""

from msgspec.structs import replace

from app.output.mending.calls import MOST_CHECKED
from app.output.schema_check import breach
from app.output.stage import Ending, InvalidAnswer, Mending, Stage, StageContext, gravest
from classifier import Fault
from engines.chat.answer import CONTENT, CUT_SHORT, Choice, Delta
from engines.chat.complaint import UNREADABLE_CALL, Complaint, unknown_tool
from engines.chat.json import Json, arguments_of
from engines.chat.tool_choice import FREE_CHOICE


class CallGuard(Stage):
    is_transparent = True

    @staticmethod
    def applies_to(context: StageContext) -> bool:
        return context.request.is_guarded or context.request.parses_calls

    def finish(self, choice: Choice) -> Ending:
        calls = [call for call in choice.whole_calls if call["type"] == "function" or self._request.parses_calls]
        tools = self._request.tools if calls else {}
        found = (self._judged(call, tools, checks=place < MOST_CHECKED) for place, call in enumerate(calls))
        return Ending([], choice, gravest(found))

    def _judged(self, call: Json, tools: dict[str, Json], *, checks: bool) -> InvalidAnswer | None:
        """A call that parses is usable, as the client can tell the model what is wrong with it."""
        name = call["function"]["name"]
        arguments = arguments_of(call["function"]["arguments"])
        if not name or arguments is None:
            description = "a tool call has no name, or arguments that are not a JSON object"
            return InvalidAnswer(Fault.BAD_CALL, description, complaint=Complaint(UNREADABLE_CALL))
        if not (tools and self._request.guards) or name in self._request.text_tools:
            return None
        if name not in tools:
            complaint = Complaint(unknown_tool(name, tools), call)
            return InvalidAnswer(
                Fault.BAD_CALL, "a call names a tool that was not offered", complaint=complaint, is_usable=True
            )
        if checks and (broken := breach(tools[name], arguments)):
            complaint = Complaint(f"its arguments are wrong{broken.where}: {broken.message}", call)
            description = f"a call breaks a '{broken.keyword}' rule of its tool"
            return InvalidAnswer(Fault.BAD_CALL, description, complaint=complaint, is_usable=True)
        return None


class ToolChoiceGuard(Stage):
    """Where a call is demanded, text is held until one has come, so that prose alone can be asked for again."""

    def __init__(self, context: StageContext) -> None:
        super().__init__(context)
        self._choice = context.request.tool_choice
        self._held: list[Delta] = []
        self._has_text = bool(context.delivered.text)

    @staticmethod
    def applies_to(context: StageContext) -> bool:
        request = context.request
        return request.is_guarded and bool(request.body.get("tools")) and request.tool_choice != FREE_CHOICE

    def feed(self, deltas: list[Delta]) -> list[Delta]:
        self._has_text |= any(delta.field == CONTENT and delta.text.strip() for delta in deltas)
        if self._choice.mode != "required":
            return deltas
        self._held += (delta for delta in deltas if not delta.is_reasoning)
        return [delta for delta in deltas if delta.is_reasoning]

    def finish(self, choice: Choice) -> Ending:
        mode, names = self._choice
        allowed = [call for call in choice.tool_calls if self._choice.allows(call["function"]["name"])]
        # llama-server lets prose come first and then forbids the end, so a model with no call in mind runs to the
        # limit.
        rambled = mode == "required" and self._has_text and not choice.tool_calls
        if choice.finish_reason in CUT_SHORT and len(allowed) == len(choice.tool_calls) and not rambled:
            return Ending(self._held, choice)
        if allowed or (self._has_text and mode != "required") or not (choice.tool_calls or mode == "required"):
            if len(allowed) < len(choice.tool_calls):
                self._context.note_mending(Mending.EXTRA_CALL)
                reason = (
                    choice.finish_reason if choice.finish_reason in CUT_SHORT else "tool_calls" if allowed else "stop"
                )
                choice = replace(choice, tool_calls=allowed, finish_reason=reason)
            return Ending(self._held, choice)
        if choice.message_extra.get("refusal"):
            return Ending(self._held, choice)
        wanted = f"a call of {' or '.join(sorted(names))}" if names else "a tool call"
        complaint = Complaint(
            "no tool may be called now, so answer in words" if mode == "none" else f"the answer must be {wanted}",
            ignored_choice=True,
        )
        description = "the answer is not what tool_choice asked for"
        invalid = InvalidAnswer(Fault.BAD_CALL, description, complaint=complaint, is_usable=not choice.tool_calls)
        return Ending(self._held, choice, invalid)
