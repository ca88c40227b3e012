import html
import json
from random import Random

import pytest

from app.output.call_formats.scanner import MAX_HELD
from app.output.guards.text_calls import TextCallGuard
from app.output.stage import StageContext
from engines.chat.answer import Choice, Delta, joined
from fuzz.text_calls import ARGUMENTS, CALLS, ENVELOPE, outcome, request_for, split, text_call_guard

WRITE = ("write", {"path": "a", "n": 1})
XML = CALLS["qwen"]
each_format = pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)


def read(text, request=None, **options):
    """The outcome, which must be the same at any split."""
    request, rng = request or request_for(), Random(0)
    whole = outcome([text], request, **options)
    for parts in (list(text), *(split(text, rng) for _ in range(4))):
        assert outcome(parts, request, **options) == whole
    return whole


def stays(text, request=None, **options):
    return read(text, request, **options) == (text, [], None)


@each_format
def test_calls_that_end_the_text_or_the_reasoning_are_rescued(call):
    before = "I'll save 'it' as \"a\", `b` < [c].\n```\nx\n```\n"
    assert read(call) == ("", [WRITE], None)
    assert read(f"{before}{call}\n{call}\n") == (before, [WRITE, WRITE], None)
    assert read(f"Now.\n{call}", field="reasoning") == ("Now.\n", [WRITE], None)


@each_format
def test_a_quoted_call_stays_text(call):
    for before in ("```\n", "~~~\n", "````\n```\n", "```\n``` x\n", "So `", 'So "', "So '", "“", "> ", "    ", "\t"):
        assert stays(before + call), before
    assert stays(call, delivered="```xml\n") and stays(call, request_for("```\n", "assistant"))


@each_format
def test_no_call_is_run_once_prose_has_followed_one(call):
    assert stays(f"{call}\nThat is the form.") and stays(f"{call}\nOr else:\n{call}")


@each_format
def test_a_call_that_the_model_was_shown_stays_text(call):
    listing = "".join(f"  {n}\t{line}\n" for n, line in enumerate(call.splitlines()))
    for shown in (call, json.dumps({"page": call}), html.escape(call), listing, f"<function=x><parameter=y>{call}"):
        assert stays(call, request_for(shown, "tool")) and stays(XML, request_for(shown))
    assert read(call, request_for(call.replace("1", "2")))[1] == [WRITE]


@each_format
def test_an_unfinished_call_is_a_flaw_unless_the_limit_cut_it(call):
    cut = call[: call.rindex("1")]
    assert read(f"So:\n{cut}") == ("So:\n", [], "fatal") and read(call + cut) == ("", [], "fatal")
    assert stays(cut, finish="length") and stays(cut, request_for(f"Repeat {cut}"))


@pytest.mark.parametrize(
    "text",
    [
        XML.replace("</parameter>", "", 1),
        XML.replace("=n>", "=path>"),
        CALLS["hermes"].replace("1", "NaN"),
        CALLS["hermes"].replace('"', "'"),
        CALLS["hermes"].replace("1", "[" * 99 + "]" * 99),
        CALLS["lfm"].replace("1", "open('x')"),
    ],
)
def test_nothing_is_guessed(text):
    assert read(text) == ("", [], "fatal")


def test_a_tool_that_is_not_offered_is_a_tolerable_flaw():
    text = XML + XML.replace("write", "wrote")
    assert read(text) == (text, [], "tolerable")


def test_the_requests_choices_are_obeyed():
    def forced(name):
        return request_for(tool_choice={"type": "function", "function": {"name": name}})

    for request in (request_for(tool_choice="none"), request_for(tools=[]), forced("read")):
        assert not TextCallGuard.applies_to(StageContext(request)) and not read(XML, request)[1]
    assert TextCallGuard.applies_to(StageContext(forced("write"))) and read(XML, forced("write"))[1] == [WRITE]


def test_bare_json_is_a_call_only_as_the_whole_answer():
    assert read(ENVELOPE) == ("", [WRITE], None)
    assert stays(f"So:\n{ENVELOPE}") and stays(f"{ENVELOPE} So.") and stays(ENVELOPE[:-3])
    assert stays(ENVELOPE.replace("write", "Bob")) and stays('{"name": "write"}') and stays(ENVELOPE, delivered="So\n")
    assert stays(ENVELOPE, request_for(response_format={"type": "json_object"}))


def test_an_inline_think_block_is_reasoning():
    assert read(f"<think>Now.\n{XML}\n</think>\n") == ("<think>Now.\n</think>", [WRITE], None)
    assert stays(f"<think>{XML}</think>No.") and stays("<think><function=write> or not</think>No.")
    thought = f'<think>{XML} or "so</think>'
    assert read(thought + XML) == (thought, [WRITE], None)


def test_reasoning_is_released_before_the_text_that_follows_it():
    guard, pieces = text_call_guard(request_for()), [Delta(XML, "reasoning"), Delta("No.")]
    choice = Choice(text="No.", reasoning=XML, finish_reason="stop")
    assert guard.feed(pieces) == pieces and guard.finish(choice) == ([], choice, None)


@pytest.mark.parametrize(("arguments", "left"), [(ARGUMENTS, ""), ("{}", XML)])
def test_nothing_is_added_to_structured_calls(arguments, left):
    guard, calls = text_call_guard(request_for()), [{"function": {"name": "write", "arguments": arguments}}]
    guard.feed([Delta(XML)])
    pieces, choice, _ = guard.finish(Choice(text=XML, tool_calls=calls, finish_reason="tool_calls"))
    assert joined(pieces) == left and choice.tool_calls == calls


@pytest.mark.parametrize(
    ("schema", "text", "value"),
    [
        ({"type": ["string", "null"]}, "null", "null"),
        ({"type": ["integer", "null"]}, "null", None),
        ({"type": "boolean"}, "True", True),
        ({"type": "boolean"}, "yes", "yes"),
        ({"type": "integer"}, "1.5", "1.5"),
        ({"type": "number"}, "1e999", "1e999"),
        ({"anyOf": [{"oneOf": [{"type": "array"}]}]}, "[1]", [1]),
        ({"enum": [1, "2"]}, "1", 1),
        ({"enum": [1, "2"]}, "2", "2"),
        ({"$ref": "#/$defs/size"}, "2", 2),
        ({"$ref": "#/properties/n"}, "2", "2"),
        ({}, "\n 2", "\n 2"),
    ],
)
def test_bare_values_get_their_types_from_the_schema(schema, text, value):
    request = request_for(schema={"properties": {"n": schema}, "$defs": {"size": {"type": "number"}}})
    [(_, arguments)] = read(XML.replace("1", text), request)[1]
    assert repr(arguments["n"]) == repr(value)


def test_text_is_held_only_while_it_may_be_a_call():
    guard = text_call_guard(request_for())
    parts = ["We", " call", " a <", " b", " <tool_call>", " tags so", "\n", XML, "\nOr"]
    sent = [joined(guard.feed([Delta(part)])) for part in parts]
    assert sent == ["We", " call", " a ", "< b", " ", "<tool_call> tags so", "\n", "", f"{XML}\nOr"]


def test_holding_is_bounded():
    text = XML.replace("1", "x" * MAX_HELD)
    assert joined(text_call_guard(request_for()).feed([Delta(text)])) == text


def test_an_example_stays_text_and_an_announced_call_does_not():
    for before in ("It looks like this:\n", "Never run this: ", "For example:\n\n"):
        assert stays(before + XML)
    assert stays('Write <tool_call>{"name": "write", "arguments": {...}}</tool_call>')
    assert read(f"I will create example.txt:\n{XML}")[1] == [WRITE]
