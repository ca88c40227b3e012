"""The formats: a parser for each, which starts after its opener, and their table. No opener is the start of another."""

from collections.abc import Callable
from enum import Enum, auto
from typing import Any, NamedTuple

from app.output.call_formats.cursor import SPACE, Cursor, Mismatch, Reading, TextCall
from app.output.call_formats.values import (
    GemmaSyntax,
    JsonSyntax,
    PythonSyntax,
    StrippedGemmaSyntax,
    Untyped,
    items,
    put,
    whole_json,
)

KEYS = {"name": "name", "arguments": "arguments", "parameters": "arguments", "id": "id", "type": "type"}
RECIPIENT = "to=functions."
Parser = Callable[[Cursor], Reading[list[TextCall]]]


def tool_call(cursor: Cursor) -> Reading[list[TextCall]]:
    """Hermes, Qwen XML and GLM share this tag."""
    if (yield from cursor.skip("{")):
        calls = [(yield from envelope(cursor))]
    elif (yield from cursor.accept("<function=")):
        calls = [(yield from _function(cursor))]
        while (yield from cursor.skip("<function=")):
            calls.append((yield from _function(cursor)))
    else:
        calls = [(yield from _glm(cursor))]
    yield from cursor.expect("</tool_call>")
    return calls


def tools_tag(cursor: Cursor) -> Reading[list[TextCall]]:
    """The tag in which the template lists the tools, which small models take for that of a call."""
    try:
        yield from cursor.expect("{")
        calls = yield from bare_json(cursor)
        yield from cursor.expect("</tools>")
    except Mismatch:
        cursor.name = ""  # it is a list of tools, and no broken call
        raise
    return calls


def qwen(cursor: Cursor) -> Reading[list[TextCall]]:
    call = yield from _function(cursor)
    yield from cursor.skip("</tool_call>")
    return [call]


def minimax(cursor: Cursor) -> Reading[list[TextCall]]:
    return [(yield from _tagged(cursor, '">', '<parameter name="', "</invoke>", _parameter))]


def dsml(cursor: Cursor) -> Reading[list[TextCall]]:
    def parameter(*_: object) -> Reading[tuple[str, Any]]:
        key = yield from cursor.until('"')
        is_string = yield from cursor.skip('string="true"')
        is_json = not is_string and (yield from cursor.skip('string="false"'))
        yield from cursor.expect(">")
        text = yield from _value(cursor, "</｜DSML｜parameter>", "<｜DSML｜parameter")
        return key, whole_json(text) if is_json else text if is_string else Untyped(text)

    return [(yield from _tagged(cursor, '">', '<｜DSML｜parameter name="', "</｜DSML｜invoke>", parameter))]


def _function(cursor: Cursor) -> Reading[TextCall]:
    return _tagged(cursor, ">", "<parameter=", "</function>", _parameter)


def _tagged(
    cursor: Cursor, name_end: str, opener: str, closer: str, parameter: Callable[..., Reading[tuple[str, Any]]]
) -> Reading[TextCall]:
    """A tool's name, then an argument after each `opener`, then the `closer` of the call."""
    arguments: dict[str, Any] = {}
    cursor.name = yield from cursor.word()
    yield from cursor.expect(name_end)
    while (yield from cursor.skip(opener)):
        put(arguments, *(yield from parameter(cursor, name_end, opener)))
    yield from cursor.expect(closer)
    return TextCall(cursor.name, arguments)


def _parameter(cursor: Cursor, name_end: str, opener: str) -> Reading[tuple[str, Any]]:
    key = yield from cursor.until(name_end)
    text = yield from _value(cursor, "</parameter>", opener)
    return key, Untyped(text.removeprefix("\n").removesuffix("\n"))


def _glm(cursor: Cursor) -> Reading[TextCall]:
    arguments: dict[str, Any] = {}
    name = yield from cursor.word()
    yield from cursor.span(SPACE)
    if (yield from cursor.peek()) not in ("<", "{", "(", ""):  # a sentence that mentions the tag
        raise Mismatch
    cursor.name = name
    while (yield from cursor.skip("<arg_key>")):
        key = yield from cursor.until("</arg_key>")
        yield from cursor.expect("<arg_value>")
        put(arguments, key.strip(), Untyped((yield from _value(cursor, "</arg_value>", "<arg_key>"))))
    return TextCall(name, arguments)


def _value(cursor: Cursor, closer: str, next_opener: str) -> Reading[str]:
    text = yield from cursor.until(closer)
    if next_opener in text:  # its closer is missing, and it has run into the next argument
        raise Mismatch
    return text


def envelope(cursor: Cursor, is_bare: bool = False) -> Reading[TextCall]:
    """The members of {"name": ..., "arguments": ...}, after the brace."""
    fields: dict[str, Any] = {}

    def member() -> Reading[None]:
        if (yield from cursor.accept("'name': '")):  # not JSON, but it tells which tool was meant
            cursor.name = yield from cursor.word()
        for key, field in KEYS.items():
            if (yield from cursor.accept(f'"{key}"')):
                yield from cursor.expect(":")
                put(fields, field, (yield from JsonSyntax(cursor).value()))
                if field == "name" and isinstance(fields[field], str):
                    cursor.name = fields[field]
                return
        raise Mismatch

    cursor.name = ""
    yield from items(cursor, "}", member)
    arguments = fields.get("arguments", None if is_bare else {})
    if isinstance(arguments, str):
        arguments = whole_json(arguments)
    if not cursor.name or not isinstance(arguments, dict):
        raise Mismatch
    return TextCall(cursor.name, arguments)


def bare_json(cursor: Cursor) -> Reading[list[TextCall]]:
    call = yield from envelope(cursor, is_bare=True)
    if call.arguments.get("type") == "object" and "properties" in call.arguments:  # a tool's definition
        raise Mismatch
    return [call]


def llama(cursor: Cursor) -> Reading[list[TextCall]]:
    calls = [(yield from _enveloped(cursor))]
    while (yield from cursor.skip(";")):
        calls.append((yield from _enveloped(cursor)))
    _ = (yield from cursor.skip("<|eom_id|>")) or (yield from cursor.skip("<|eot_id|>"))
    return calls


def mistral(cursor: Cursor) -> Reading[list[TextCall]]:
    if (yield from cursor.skip("[")):
        return (yield from items(cursor, "]", lambda: _enveloped(cursor)))
    cursor.name = yield from cursor.word()
    if (yield from cursor.skip("[CALL_ID]")):
        yield from cursor.word()
    yield from cursor.skip("[ARGS]")
    return (yield from _arguments(cursor, JsonSyntax))


def harmony_role(cursor: Cursor) -> Reading[list[TextCall]]:
    if (yield from cursor.skip("<|channel|>")):
        return (yield from harmony_channel(cursor))
    yield from cursor.expect(RECIPIENT)
    return (yield from harmony_recipient(cursor))


def harmony_channel(cursor: Cursor) -> Reading[list[TextCall]]:
    yield from _channel(cursor)
    yield from cursor.expect(RECIPIENT)
    return (yield from harmony_recipient(cursor))


def harmony_recipient(cursor: Cursor) -> Reading[list[TextCall]]:
    cursor.name = yield from cursor.word()
    if (yield from cursor.skip("<|channel|>")):
        yield from _channel(cursor)
    yield from cursor.skip("<|constrain|>")
    _ = (yield from cursor.skip("json")) or (yield from cursor.skip("code"))
    yield from cursor.expect("<|message|>")
    calls = yield from _arguments(cursor, JsonSyntax)
    yield from cursor.skip("<|call|>")
    return calls


def deepseek(cursor: Cursor) -> Reading[list[TextCall]]:
    cursor.name = yield from cursor.word()
    yield from cursor.expect("<｜tool▁sep｜>")
    if cursor.name == "function" and (yield from cursor.peek()) != "{":  # R1
        cursor.name = yield from cursor.word()
        yield from cursor.expect("```")
        yield from cursor.accept("json")
        return (yield from _arguments(cursor, JsonSyntax, "```", "<｜tool▁call▁end｜>"))
    return (yield from _arguments(cursor, JsonSyntax, "<｜tool▁call▁end｜>"))


def kimi(cursor: Cursor) -> Reading[list[TextCall]]:
    cursor.name = (yield from cursor.word()).removeprefix("functions.")
    if (yield from cursor.accept(":")):
        yield from cursor.word()
    yield from cursor.expect("<|tool_call_argument_begin|>")
    return (yield from _arguments(cursor, JsonSyntax, "<|tool_call_end|>"))


def gemma(cursor: Cursor) -> Reading[list[TextCall]]:
    yield from cursor.expect("call:")
    cursor.name = yield from cursor.word()
    return (yield from _arguments(cursor, GemmaSyntax, "<tool_call|>"))


def stripped_gemma(cursor: Cursor) -> Reading[list[TextCall]]:
    if (yield from cursor.peek()).isspace():
        raise Mismatch
    name = yield from cursor.word()
    if (yield from cursor.peek()) != "{":
        raise Mismatch
    cursor.name = name
    return (yield from _arguments(cursor, StrippedGemmaSyntax))


def lfm(cursor: Cursor) -> Reading[list[TextCall]]:
    def call() -> Reading[TextCall]:
        cursor.name = yield from cursor.word()
        yield from cursor.expect("(")
        return TextCall(cursor.name, (yield from PythonSyntax(cursor).members("=", ")")))

    yield from cursor.expect("[")
    calls = yield from items(cursor, "]", call)
    yield from cursor.expect("<|tool_call_end|>")
    return calls


def _arguments(cursor: Cursor, syntax: type[JsonSyntax], *closers: str) -> Reading[list[TextCall]]:
    """The rest of a call whose name has been read."""
    yield from cursor.expect("{")
    arguments = yield from syntax(cursor).members(":", "}")
    for closer in closers:
        yield from cursor.expect(closer)
    return [TextCall(cursor.name, arguments)]


def _enveloped(cursor: Cursor) -> Reading[TextCall]:
    yield from cursor.expect("{")
    return (yield from envelope(cursor))


def _channel(cursor: Cursor) -> Reading[None]:
    if not ((yield from cursor.skip("commentary")) or (yield from cursor.skip("analysis"))):
        raise Mismatch


class Place(Enum):
    """Where an opener counts. One that ordinary text could hold counts in fewer places."""

    ANYWHERE = auto()
    LINE_START = auto()
    WHOLE_ANSWER = auto()


class Format(NamedTuple):
    family: str
    opener: str
    parse: Parser
    place: Place = Place.ANYWHERE


def _wrapped(inner: Format, opener: str, closer: str) -> tuple[Format, Format]:
    """A format, and the wrapper that may stand around its calls."""

    def parse(cursor: Cursor) -> Reading[list[TextCall]]:
        calls = []
        while (yield from cursor.skip(inner.opener)):
            calls += yield from inner.parse(cursor)
        yield from cursor.expect(closer)
        return calls

    return inner, Format(inner.family, opener, parse)


FORMATS = (
    Format("Hermes, Qwen, GLM", "<tool_call>", tool_call),
    Format("Qwen XML", "<function=", qwen),
    Format("Qwen 2.5 Coder", "<tools>", tools_tag),
    Format("gpt-oss", "<|start|>assistant", harmony_role),
    Format("gpt-oss", "<|channel|>", harmony_channel),
    Format("gpt-oss", RECIPIENT, harmony_recipient, Place.LINE_START),
    Format("Mistral", "[TOOL_CALLS]", mistral),
    Format("Gemma 4", "<|tool_call>", gemma),
    Format("Gemma 4", "call:", stripped_gemma, Place.LINE_START),
    Format("Llama 3", "<|python_tag|>", llama),
    Format("Llama 3", "{", bare_json, Place.WHOLE_ANSWER),
    Format("LFM2", "<|tool_call_start|>", lfm),
    *_wrapped(
        Format("DeepSeek R1, V3.1", "<｜tool▁call▁begin｜>", deepseek),
        "<｜tool▁calls▁begin｜>",
        "<｜tool▁calls▁end｜>",
    ),
    *_wrapped(
        Format("DeepSeek V3.2", '<｜DSML｜invoke name="', dsml),
        "<｜DSML｜function_calls>",
        "</｜DSML｜function_calls>",
    ),
    *_wrapped(
        Format("Kimi K2", "<|tool_call_begin|>", kimi),
        "<|tool_calls_section_begin|>",
        "<|tool_calls_section_end|>",
    ),
    _wrapped(Format("MiniMax M2", '<invoke name="', minimax), "<minimax:tool_call>", "</minimax:tool_call>")[1],
)
MARKED = tuple(each for each in FORMATS if each.place is not Place.WHOLE_ANSWER)


def opened(cursor: Cursor, formats: tuple[Format, ...]) -> Reading[Format]:
    """Passes an opener."""
    for each in formats:
        if (yield from cursor.accept(each.opener)):
            return each
    raise Mismatch
