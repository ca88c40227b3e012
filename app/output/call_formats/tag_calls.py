"""Families that put each argument in a tag. Each parser starts after its opener."""

from typing import Any

from app.output.call_formats.cursor import SPACE, Cursor, Mismatch, Reading, TextCall, completed
from app.output.call_formats.json_calls import envelope
from app.output.call_formats.values import Untyped, put, whole_json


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


def qwen(cursor: Cursor) -> Reading[list[TextCall]]:
    call = yield from _function(cursor)
    yield from cursor.skip("</tool_call>")
    return [call]


def minimax(cursor: Cursor) -> Reading[list[TextCall]]:
    arguments: dict[str, Any] = {}
    cursor.name = yield from cursor.word()
    yield from cursor.expect('">')
    while (yield from cursor.skip('<parameter name="')):
        key = yield from cursor.until('">')
        put(arguments, key, _trimmed((yield from _value(cursor, "</parameter>", '<parameter name="'))))
    yield from cursor.expect("</invoke>")
    return [TextCall(cursor.name, arguments)]


def dsml(cursor: Cursor) -> Reading[list[TextCall]]:
    arguments: dict[str, Any] = {}
    cursor.name = yield from cursor.word()
    yield from cursor.expect('">')
    while (yield from cursor.skip('<｜DSML｜parameter name="')):
        key = yield from cursor.until('"')
        is_string = yield from cursor.skip('string="true"')
        is_json = not is_string and (yield from cursor.skip('string="false"'))
        yield from cursor.expect(">")
        text = yield from _value(cursor, "</｜DSML｜parameter>", "<｜DSML｜parameter")
        if is_json:
            put(arguments, key, completed(whole_json(Cursor(text, ended=True))))
        else:
            put(arguments, key, text if is_string else Untyped(text))
    yield from cursor.expect("</｜DSML｜invoke>")
    return [TextCall(cursor.name, arguments)]


def _function(cursor: Cursor) -> Reading[TextCall]:
    arguments: dict[str, Any] = {}
    cursor.name = yield from cursor.word()
    yield from cursor.expect(">")
    while (yield from cursor.skip("<parameter=")):
        key = yield from cursor.until(">")
        put(arguments, key, _trimmed((yield from _value(cursor, "</parameter>", "<parameter="))))
    yield from cursor.expect("</function>")
    return TextCall(cursor.name, arguments)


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


def _trimmed(text: str) -> Untyped:
    return Untyped(text.removeprefix("\n").removesuffix("\n"))
