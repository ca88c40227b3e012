"""Mends tool calls where they can mean only one thing: their names, their arguments, and how many there are."""

import json
import re
from typing import Any

from msgspec.structs import replace

from app.output.call_formats.schema import WrittenFloat, coerced
from app.output.call_formats.values import GEMMA_QUOTE
from app.output.schema_check import breach
from app.output.stage import Ending, Mending, Stage, StageContext
from engines.chat.answer import CUT_SHORT, Choice
from engines.chat.json import Json, arguments_of, as_json

AROUND_A_NAME = re.compile(r"^\s*(?:functions\.)?|(?:<[|｜].*|:\d+|\s+)$", re.DOTALL)  # what parsers leave there
AROUND_A_KNOWN_NAME = re.compile(r"^\w{1,20}(?:\.|::?|/)|\(\)$|[\W_]")  # a made-up namespace, and another spelling
OPENS_AS_JSON = re.compile(r'\s*\{\s*("|$)')  # so if it does not parse, it was cut or garbled, and is no bare text
LONGEST_NAME = 1000
MOST_CHECKED = 16  # calls of one answer, against their schemas. Each check is bounded, and so is their sum
MOST_COPIES = 8  # of the arguments, in one call


class CallMending(Stage):
    is_transparent = True

    @staticmethod
    def applies_to(context: StageContext) -> bool:
        return context.request.is_guarded or context.request.parses_calls

    def finish(self, choice: Choice) -> Ending:
        if not choice.tool_calls:
            return Ending([], choice)
        tools = self._request.tools
        calls = [
            self._mended(call, tools, checks=place < MOST_CHECKED) if call["type"] == "function" else call
            for place, call in enumerate(choice.tool_calls)
        ]
        if choice.finish_reason in CUT_SHORT:
            whole = self._without_extras(calls[:-1])
            return Ending([], replace(choice, tool_calls=[*whole, calls[-1]]))
        calls = self._without_extras(calls)
        return Ending([], replace(choice, tool_calls=calls, finish_reason="tool_calls" if calls else "stop"))

    def _mended(self, call: Json, tools: dict[str, Json], *, checks: bool) -> Json:
        given = call["function"]
        name = self._name(given["name"], tools)
        arguments = given["arguments"] if given["arguments"].strip() else "{}"
        if name in self._request.text_tools and arguments_of(arguments) is None and not OPENS_AS_JSON.match(arguments):
            arguments = as_json({"input": arguments})
        if self._request.guards and (mended := self._arguments(arguments, tools.get(name, {}) if checks else {})):
            arguments = mended
            self._context.note_mending(Mending.ARGUMENTS)
        return {**call, "function": {"name": name, "arguments": arguments}}

    def _name(self, given: str, tools: dict[str, Json]) -> str:
        if given in tools:
            return given
        name = AROUND_A_NAME.sub("", given[:LONGEST_NAME])
        name = self._request.tool_aliases.get(name, name)
        name = meant_tool(name, tools) if self._request.guards else name
        if name in tools and given not in self._request.tool_aliases:
            self._context.note_mending(Mending.CALL_NAME)
        return name

    def _arguments(self, text: str, schema: Json) -> str | None:
        """None where they are sound, or beyond mending."""
        given = arguments_of(text)
        has_quote_tokens = GEMMA_QUOTE.replace('"', '\\"') in text.replace("\\u003c", "<").replace("\\u003e", ">")
        if given is not None and not has_quote_tokens and not (schema and breach(schema, given)):
            return None
        if (fields := _only_object(text)) is None:
            return None
        if has_quote_tokens and not self._context.prompt_holds(GEMMA_QUOTE):
            fields = _unquoted(fields)
        if schema and breach(schema, fields):
            fields = coerced(fields, schema)
        mended = json.dumps(fields, ensure_ascii=False)
        return None if given is not None and mended == json.dumps(given, ensure_ascii=False) else mended

    def _without_extras(self, calls: list[Json]) -> list[Json]:
        """Two equal calls are two calls, unless they have one id too."""
        if not self._request.guards:
            return calls
        distinct = {(call["id"], *call["function"].values()): call for call in calls if not _is_blank(call)}
        kept = list(distinct.values())
        if self._request.body.get("parallel_tool_calls") is False:
            allowed = [call for call in kept if self._request.tool_choice.allows(call["function"]["name"])]
            kept = (allowed or kept)[:1]
        if len(kept) < len(calls):
            self._context.note_mending(Mending.EXTRA_CALL)
        return kept


def meant_tool(name: str, tools: dict[str, Json]) -> str:
    """The one tool that this is another spelling of, or else the name itself."""
    spellings = {_letters(name), AROUND_A_KNOWN_NAME.sub("", name).casefold()} - {""}
    meant = [] if name in tools else [each for each in tools if _letters(each) in spellings]
    return meant[0] if len(meant) == 1 else name


def _is_blank(call: Json) -> bool:
    return (call["type"], *call["function"].values()) == ("function", "", "{}")


def _letters(name: str) -> str:
    return re.sub(r"[\W_]", "", name).casefold()


def _only_object(text: str) -> Json | None:
    """It may hold raw control characters, come again and again, follow an empty one, or be encoded twice."""
    decoder = json.JSONDecoder(strict=False, parse_float=WrittenFloat)
    values: list[Json] = []
    try:
        while (text := text.lstrip()) and len(values) < MOST_COPIES:
            value, end = decoder.raw_decode(text)
            values.append(decoder.decode(value) if isinstance(value, str) else value)
            text = text[end:]
        meanings = {json.dumps(each, sort_keys=True) for each in values} - {"{}"}
    except (ValueError, RecursionError):
        return None
    if text or len(meanings) > 1 or any(arguments_of(each) is None for each in meanings):  # as with NaN
        return None
    return next(filter(None, values), {})


def _unquoted(value: Any) -> Any:
    if isinstance(value, dict):
        return {_unquoted(key): _unquoted(each) for key, each in value.items()}
    if isinstance(value, list):
        return list(map(_unquoted, value))
    is_wrapped = isinstance(value, str) and value.count(GEMMA_QUOTE) == 2 and value == value.strip()
    inner = value.removeprefix(GEMMA_QUOTE).removesuffix(GEMMA_QUOTE) if is_wrapped else GEMMA_QUOTE
    return value if GEMMA_QUOTE in inner else inner
