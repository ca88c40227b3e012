"""The formats, by the text that opens them. No opener is the start of another."""

from collections.abc import Callable
from enum import Enum, auto
from typing import NamedTuple

from app.output.call_formats import json_calls, tag_calls
from app.output.call_formats.cursor import Cursor, Mismatch, Reading, TextCall

Parser = Callable[[Cursor], Reading[list[TextCall]]]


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
    Format("Hermes, Qwen, GLM", "<tool_call>", tag_calls.tool_call),
    Format("Qwen XML", "<function=", tag_calls.qwen),
    Format("gpt-oss", "<|start|>assistant", json_calls.harmony_role),
    Format("gpt-oss", "<|channel|>", json_calls.harmony_channel),
    Format("gpt-oss", json_calls.RECIPIENT, json_calls.harmony_recipient, Place.LINE_START),
    Format("Mistral", "[TOOL_CALLS]", json_calls.mistral),
    Format("Gemma 4", "<|tool_call>", json_calls.gemma),
    Format("Gemma 4", "call:", json_calls.stripped_gemma, Place.LINE_START),
    Format("Llama 3", "<|python_tag|>", json_calls.llama),
    Format("Llama 3", "{", json_calls.bare_json, Place.WHOLE_ANSWER),
    Format("LFM2", "<|tool_call_start|>", json_calls.lfm),
    *_wrapped(
        Format("DeepSeek R1, V3.1", "<｜tool▁call▁begin｜>", json_calls.deepseek),
        "<｜tool▁calls▁begin｜>",
        "<｜tool▁calls▁end｜>",
    ),
    *_wrapped(
        Format("DeepSeek V3.2", '<｜DSML｜invoke name="', tag_calls.dsml),
        "<｜DSML｜function_calls>",
        "</｜DSML｜function_calls>",
    ),
    *_wrapped(
        Format("Kimi K2", "<|tool_call_begin|>", json_calls.kimi),
        "<|tool_calls_section_begin|>",
        "<|tool_calls_section_end|>",
    ),
    _wrapped(Format("MiniMax M2", '<invoke name="', tag_calls.minimax), "<minimax:tool_call>", "</minimax:tool_call>")[
        1
    ],
)
MARKED = tuple(each for each in FORMATS if each.place is not Place.WHOLE_ANSWER)


def opened(cursor: Cursor, formats: tuple[Format, ...]) -> Reading[Format]:
    """Passes an opener."""
    for each in formats:
        if (yield from cursor.accept(each.opener)):
            return each
    raise Mismatch
