"""Empty turns, and the form of calls."""

import pytest

from tests.guards.reading import Reading

TOOLS = [{"type": "function", "function": {"name": "write", "parameters": {"required": ["path"]}}}]


def call(name="write", arguments='{"path": "a"}'):
    return {"id": "1", "type": "function", "function": {"name": name, "arguments": arguments}}


@pytest.mark.parametrize(
    ("reading", "is_empty"),
    [
        (Reading(""), True),
        (Reading("\n\n"), True),
        (Reading("", finish="tool_calls"), True),
        (Reading("Let me see.", field="reasoning_content"), True),
        (Reading("Let me see.", field="reasoning_content", finish="length"), False),
        (Reading("", finish="content_filter"), False),
        (Reading("", calls=[call()]), False),
        (Reading("", messages=[{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Hi."}]), False),
    ],
)
def test_an_empty_turn_is_asked_for_again_and_may_be_given(reading, is_empty):
    assert (reading.flaw, reading.borne) == (None, "empty" if is_empty else None)


@pytest.mark.parametrize("name", ["write", " write\n", "write<|channel|>commentary", "functions.write:0"])
def test_a_call_gets_a_clean_name_and_its_finish_reason(name):
    reading = Reading("", calls=[call(name)], tools=TOOLS)
    assert (reading.choice.tool_calls, reading.choice.finish_reason, reading.borne) == ([call()], "tool_calls", None)


@pytest.mark.parametrize(
    ("made", "flaw", "borne"),
    [
        (call(arguments='{"path": "a'), "bad-call", None),
        (call(arguments="[1]"), "bad-call", None),
        (call(""), "bad-call", None),
        (call("wrote"), None, "bad-call"),
        (call(arguments=""), None, "bad-call"),
    ],
)
def test_a_call_that_cannot_be_run(made, flaw, borne):
    reading = Reading("", calls=[call(), made], tools=TOOLS)
    assert (reading.flaw, reading.borne) == (flaw, borne)


def test_a_call_that_the_limit_cut_is_no_flaw():
    reading = Reading("", calls=[call(), call(arguments='{"pa')], finish="length", tools=TOOLS)
    assert (reading.flaw, reading.borne, reading.choice.whole_calls) == (None, None, [call()])
