"""Puts tool calls in standard form, and finds those that the client could not run."""

import re

from msgspec.structs import replace

from app.output.stage import Ending, InvalidAnswer, Stage, StageContext, gravest
from classifier import Fault
from engines.chat.answer import CUT_SHORT, Choice
from engines.chat.json import Json, arguments_of, as_json

AROUND_A_NAME = re.compile(r"^\s*(?:functions\.)?|(?:<[|｜].*|:\d+|\s+)$", re.DOTALL)  # what parsers leave there
OPENS_AS_JSON = re.compile(r'\s*\{\s*("|$)')  # so if it does not parse, it was cut or garbled, and is no bare text


class CallGuard(Stage):
    is_transparent = True

    @staticmethod
    def applies_to(context: StageContext) -> bool:
        return context.request.is_guarded or context.request.parses_calls

    def finish(self, choice: Choice) -> Ending:
        if not choice.tool_calls:
            return Ending([], choice)
        tools = self._request.tools
        finish = choice.finish_reason if choice.finish_reason in CUT_SHORT else "tool_calls"
        choice = replace(
            choice, tool_calls=[self._cleaned(call, tools) for call in choice.tool_calls], finish_reason=finish
        )
        found = (
            self._judged(call["function"], tools)
            for call in choice.whole_calls
            if call["type"] == "function" or self._request.parses_calls
        )
        return Ending([], choice, gravest(found))

    def _cleaned(self, call: Json, tools: dict[str, Json]) -> Json:
        if call["type"] != "function":
            return call
        name = call["function"]["name"]
        arguments = call["function"]["arguments"]
        name = name if name in tools else AROUND_A_NAME.sub("", name[:1000])
        name = self._request.tool_aliases.get(name, name)
        if name in self._request.text_tools and arguments_of(arguments) is None and not OPENS_AS_JSON.match(arguments):
            arguments = as_json({"input": arguments})
        return {**call, "function": {"name": name, "arguments": arguments if arguments.strip() else "{}"}}

    def _judged(self, function: Json, tools: dict[str, Json]) -> InvalidAnswer | None:
        """A call that parses is usable, as the client can tell the model what is wrong with it."""
        name = function["name"]
        arguments = arguments_of(function["arguments"])
        if not name or arguments is None:
            return InvalidAnswer(Fault.BAD_CALL, "a tool call has no name, or arguments that are not a JSON object")
        if not (tools and self._request.guards) or name in self._request.text_tools:
            return None
        if name not in tools:
            return InvalidAnswer(Fault.BAD_CALL, "a call names a tool that was not offered", is_usable=True)
        required = tools[name].get("required")
        if isinstance(required, list) and any(isinstance(each, str) and each not in arguments for each in required):
            return InvalidAnswer(Fault.BAD_CALL, "a call lacks a required argument", is_usable=True)
        return None
