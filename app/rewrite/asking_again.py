"""The edits that get a better answer than the last: a correction, and a `tool_choice` in the form that is enforced."""

from dataclasses import dataclass

from engines.chat.answer import Choice
from engines.chat.complaint import Complaint
from engines.chat.json import Json, as_json, section
from engines.chat.messages import Message
from engines.chat.request import Request

LONGEST_SHOWN = 6000  # characters of the answer, or of a call's arguments
CALL_ID = "rejected1"  # nine letters and digits, which every template takes
REJECTED = "That was rejected, because {}. Try again. The user has not seen it, so do not mention it."


@dataclass(frozen=True, slots=True, eq=False)
class Correct:
    """Shows the model its answer and what is wrong with it. They go last, so that the box's cache holds."""

    said: Choice
    complaint: Complaint
    prompt_tokens: int | None = None  # without any correction, which is the count that the client is told

    @property
    def messages(self) -> list[Message]:
        told = REJECTED.format(self.complaint.problem)
        call = self.complaint.call
        if call and len(call["function"]["arguments"]) <= LONGEST_SHOWN:
            shown = {"id": CALL_ID, "type": "function", "function": call["function"]}
            others = " No other call was run, so make them again too." if len(self.said.tool_calls) > 1 else ""
            return [
                {"role": "assistant", "content": self.said.text[:LONGEST_SHOWN], "tool_calls": [shown]},
                {"role": "tool", "tool_call_id": CALL_ID, "content": told + others},
            ]
        # A template would fail on arguments that it cannot parse.
        calls = [f"{each['function']['name']}({each['function']['arguments']})" for each in self.said.tool_calls]
        said = "\n".join([self.said.text, *calls]).strip()[:LONGEST_SHOWN]
        return [{"role": "assistant", "content": said or "…"}, {"role": "user", "content": told}]

    def apply(self, request: Request) -> Request:
        return request.with_messages([*request.messages, *self.messages])


@dataclass(frozen=True, slots=True)
class EnforceChoice:
    """For an engine that ignores these parts of `tool_choice`. What it is not offered, it cannot call."""

    ignored: frozenset[str]
    by_schema: bool = False  # it has just answered in prose, so it is held to the JSON of a call

    def apply(self, request: Request) -> Request:
        choice = request.tool_choice
        if not (request.messages and request.body.get("tools") and choice.demands & self.ignored):
            return request
        if choice.mode == "none":
            return request.with_fields(("tools", "tool_choice", "parallel_tool_calls"))
        offered = (tool for tool in request.body["tools"] if isinstance(tool, dict))
        tools = [tool for tool in offered if choice.allows(str(section(tool, "function").get("name")))]
        if tools and choice.names is not None:
            request = request.with_fields(tools=tools, tool_choice=choice.mode)
        if not (tools and self.by_schema and choice.mode == "required"):
            return request
        calls = [_schema_of_a_call(name, parameters) for name, parameters in request.tools.items()]
        wanted = {"name": "call", "schema": calls[0] if len(calls) == 1 else {"anyOf": calls}}
        return request.with_fields(response_format={"type": "json_schema", "json_schema": wanted})


def _schema_of_a_call(name: str, parameters: Json) -> Json:
    """A reference would point elsewhere inside another schema."""
    arguments = parameters if parameters and '"$ref"' not in as_json(parameters) else {"type": "object"}
    properties = {"name": {"enum": [name]}, "arguments": arguments}
    return {"type": "object", "properties": properties, "required": ["name", "arguments"]}
