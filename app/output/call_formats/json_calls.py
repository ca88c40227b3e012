"""Families whose arguments are JSON or literals. Each parser starts after its opener."""

from typing import Any

from app.output.call_formats.cursor import Cursor, Mismatch, Reading, TextCall, completed
from app.output.call_formats.values import (
    GemmaSyntax,
    JsonSyntax,
    PythonSyntax,
    StrippedGemmaSyntax,
    items,
    put,
    whole_json,
)

KEYS = {"name": "name", "arguments": "arguments", "parameters": "arguments", "id": "id", "type": "type"}
RECIPIENT = "to=functions."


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
        arguments = completed(whole_json(Cursor(arguments, ended=True)))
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
    return [TextCall(cursor.name, (yield from JsonSyntax(cursor).object()))]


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
    call = TextCall(cursor.name, (yield from JsonSyntax(cursor).object()))
    yield from cursor.skip("<|call|>")
    return [call]


def deepseek(cursor: Cursor) -> Reading[list[TextCall]]:
    cursor.name = yield from cursor.word()
    yield from cursor.expect("<｜tool▁sep｜>")
    is_r1 = cursor.name == "function" and (yield from cursor.peek()) != "{"
    if is_r1:
        cursor.name = yield from cursor.word()
        yield from cursor.expect("```")
        yield from cursor.accept("json")
    call = TextCall(cursor.name, (yield from JsonSyntax(cursor).object()))
    if is_r1:
        yield from cursor.expect("```")
    yield from cursor.expect("<｜tool▁call▁end｜>")
    return [call]


def kimi(cursor: Cursor) -> Reading[list[TextCall]]:
    cursor.name = (yield from cursor.word()).removeprefix("functions.")
    if (yield from cursor.accept(":")):
        yield from cursor.word()
    yield from cursor.expect("<|tool_call_argument_begin|>")
    call = TextCall(cursor.name, (yield from JsonSyntax(cursor).object()))
    yield from cursor.expect("<|tool_call_end|>")
    return [call]


def gemma(cursor: Cursor) -> Reading[list[TextCall]]:
    yield from cursor.expect("call:")
    cursor.name = yield from cursor.word()
    call = TextCall(cursor.name, (yield from GemmaSyntax(cursor).object()))
    yield from cursor.expect("<tool_call|>")
    return [call]


def stripped_gemma(cursor: Cursor) -> Reading[list[TextCall]]:
    if (yield from cursor.peek()).isspace():
        raise Mismatch
    name = yield from cursor.word()
    if (yield from cursor.peek()) != "{":
        raise Mismatch
    cursor.name = name
    return [TextCall(name, (yield from StrippedGemmaSyntax(cursor).object()))]


def lfm(cursor: Cursor) -> Reading[list[TextCall]]:
    def call() -> Reading[TextCall]:
        cursor.name = yield from cursor.word()
        yield from cursor.expect("(")
        return TextCall(cursor.name, (yield from PythonSyntax(cursor).members("=", ")")))

    yield from cursor.expect("[")
    calls = yield from items(cursor, "]", call)
    yield from cursor.expect("<|tool_call_end|>")
    return calls


def _enveloped(cursor: Cursor) -> Reading[TextCall]:
    yield from cursor.expect("{")
    return (yield from envelope(cursor))


def _channel(cursor: Cursor) -> Reading[None]:
    if not ((yield from cursor.skip("commentary")) or (yield from cursor.skip("analysis"))):
        raise Mismatch
