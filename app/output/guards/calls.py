"""Puts tool calls in standard form, and finds those that the client could not run."""

import re

from msgspec.structs import replace

from app.output.guards.base import Ending, Guard, InvalidAnswer
from classifier import Fault
from engines.chat.answer import CUT_SHORT, Choice
from engines.chat.json import Json, arguments_of

AROUND_A_NAME = re.compile(r"^\s*(?:functions\.)?|(?:<[|｜].*|:\d+|\s+)$", re.DOTALL)  # what parsers leave there


class CallGuard(Guard):
    def finish(self, choice: Choice) -> Ending:
        if not choice.tool_calls:
            return Ending([], choice)
        tools = self._request.tools
        finish = choice.finish_reason if choice.finish_reason in CUT_SHORT else "tool_calls"
        choice = replace(choice, tool_calls=[_cleaned(call, tools) for call in choice.tool_calls], finish_reason=finish)
        flaws = [self._flaw_in(call["function"], tools) for call in choice.whole_calls if call["type"] == "function"]
        return Ending([], choice, next(filter(None, flaws), None))

    def _flaw_in(self, function: Json, tools: dict[str, Json]) -> InvalidAnswer | None:
        """What is returned goes to the client in the end, as it can tell the model."""
        name, arguments = function["name"], arguments_of(function["arguments"])
        if name in self._request.unchecked_tools:
            return None
        if not name or arguments is None:
            raise InvalidAnswer(Fault.BAD_CALL, "a tool call has no name, or arguments that are not a JSON object")
        if name not in tools:
            return InvalidAnswer(Fault.BAD_CALL, "a call names a tool that was not offered") if tools else None
        required = tools[name].get("required")
        if isinstance(required, list) and any(isinstance(each, str) and each not in arguments for each in required):
            return InvalidAnswer(Fault.BAD_CALL, "a call lacks a required argument")
        return None


def _cleaned(call: Json, tools: dict[str, Json]) -> Json:
    if call["type"] != "function":
        return call
    name, arguments = call["function"]["name"], call["function"]["arguments"]
    name = name if name in tools else AROUND_A_NAME.sub("", name[:1000])
    return {**call, "function": {"name": name, "arguments": arguments if arguments.strip() else "{}"}}
