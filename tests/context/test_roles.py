import copy
import re

import pytest
from hypothesis import given

from engines.chat.messages import text_of
from engines.chat.roles import NO_RESULT, OPENING, ORPHAN_LABEL, disorder, in_order
from tests.context.histories import (
    IMAGE,
    assert_strict,
    barely_valid,
    call,
    calling,
    histories,
    result,
    say,
    seeded,
    spelled,
)

ASK = say("user", "q")
REPAIRS = {
    "leading instructions are joined": (
        [say("system", "a"), say("developer", "b"), ASK],
        [say("system", "a\n\nb"), ASK],
    ),
    "a later instruction stays where it is": (
        [ASK, say("assistant", "a"), say("system", "s"), ASK],
        [ASK, say("assistant", "a"), say("user", "s\n\nq")],
    ),
    "text and parts merge into parts": (
        [ASK, say("user", [IMAGE])],
        [say("user", [{"type": "text", "text": "q"}, IMAGE])],
    ),
    "one reply in pieces": (
        [ASK, say("assistant", "a"), calling(call("x")), calling(call("y")), result("y", "2"), result("x", "1")],
        [ASK, say("assistant", "a", tool_calls=[call("x"), call("y")]), result("x", "1"), result("y", "2")],
    ),
    "a result moves up to its call": (
        [ASK, calling(call("x")), say("user", "wait"), result("x", "1")],
        [ASK, calling(call("x")), result("x", "1"), say("user", "wait")],
    ),
    "a reused id answers the latest call": (
        [ASK, calling(call("x")), ASK, calling(call("x")), result("x", "1")],
        [ASK, calling(call("x")), result("x", NO_RESULT), ASK, calling(call("x")), result("x", "1")],
    ),
    "without ids, position pairs them": (
        [ASK, calling(call(None)), say("tool", "1")],
        [ASK, calling(call("call00000")), result("call00000", "1")],
    ),
    "an orphan is user text": ([ASK, result("x", "1")], [say("user", f"q\n\n{ORPHAN_LABEL}\n\n1")]),
    "the assistant does not open": ([say("assistant", "a")], [say("user", OPENING), say("assistant", "a")]),
}


@pytest.mark.parametrize(("before", "after"), REPAIRS.values(), ids=REPAIRS)
def test_repairs(before, after):
    assert disorder(before)
    assert in_order(before) == after


@pytest.mark.parametrize(("sent", "mended"), [("ls -l", '{"input":"ls -l"}'), ("", "{}"), ({"a": 1}, '{"a":1}')])
def test_arguments_become_json(sent, mended):
    assert in_order([ASK, calling(call("x", arguments=sent))])[1] == calling(call("x", arguments=mended))


@pytest.mark.parametrize(
    ("value", "cause"),
    [
        (None, "not a list"),
        ([], "not a list"),
        (["hi"], "not an object"),
        ([{"role": ["user"]}], "has a role"),
        ([say("user", 5)], "has content"),
        ([say("system", "s")], "no user message"),
        ([ASK, say("system", "s")], "does not come first"),
        ([ASK, ASK], "second user"),
        ([ASK, say("assistant", "", tool_calls=3)], "not a list"),
        ([ASK, calling(7)], "without an id"),
        ([ASK, calling(call("x", arguments="{"))], "not JSON"),
        ([ASK, calling(call("x"))], "no result"),
        ([ASK, calling(call("x")), ASK], "no result"),
        ([ASK, calling(call("x")), result([], "")], "without its call"),
    ],
)
def test_disorder_names_the_cause(value, cause):
    assert cause in disorder(value)


def test_text_of_skips_what_is_not_text():
    assert text_of(say("user", ["a", IMAGE, None, {"text": 5}, {"type": "text", "text": "b"}])) == "a\nb"
    assert text_of({"role": "user"}) == ""


@seeded
@given(histories())
def test_no_text_or_image_is_lost(messages):
    before, after = (sorted(re.findall(r"FACT-\d+|base64", spelled(each))) for each in (messages, in_order(messages)))
    assert before == after


@seeded
@given(histories() | barely_valid)
def test_the_result_is_strict_and_final(messages):
    untouched = copy.deepcopy(messages)
    ordered = in_order(messages)
    assert_strict(ordered)
    assert disorder(ordered) is None
    assert in_order(ordered) == ordered
    assert messages == untouched


@seeded
@given(histories(tidy=True))
def test_a_tidy_history_keeps_its_objects(messages):
    assert list(map(id, in_order(messages))) == list(map(id, messages))


@seeded
@given(histories())
def test_the_next_turn_keeps_the_prefix(messages):
    sent = [*messages, ASK]
    before = in_order(sent)
    assert in_order([*sent, calling(call("a")), result("a", "1"), say("developer", "d")])[: len(before)] == before
