"""Fragments move to the end, and tools keep their first order."""

import copy

import pytest

from app.rewrite.prefix import FRAGMENTS, MAX_TOOLS, in_known_order, split
from engines.chat.labels import REFERENCE, labelled
from engines.chat.messages import text_of, text_part
from engines.chat.roles import disorder

LEFT = "<total_tokens>900 tokens left</total_tokens>"
LINES = {"Claude Code": LEFT, "pi": "Current date and time: Tuesday, March 10, 2026 at 02:03:04 PM GMT+1"}
CALL = {"id": "c", "type": "function", "function": {"name": "f", "arguments": "{}"}}
IMAGE = {"type": "image_url", "image_url": {"url": "data:,"}}


def said(role, content, **more):
    return {"role": role, "content": content, **more}


ASK = said("user", "Go.")
CALLED = [ASK, said("assistant", None, tool_calls=[CALL]), said("tool", "4", tool_call_id="c")]


@pytest.mark.parametrize("client", [row.client for row in FRAGMENTS])
@pytest.mark.parametrize("in_parts", [False, True])
@pytest.mark.parametrize(
    ("turns", "place"),
    [
        ([ASK], -1),
        (CALLED, -1),
        ([*CALLED, labelled(said("user", [IMAGE]), REFERENCE)], -2),
        ([ASK, said("assistant", "Well,")], -2),
        ([said("user", [IMAGE])], -1),
    ],
)
def test_a_fragment_joins_the_last_input(client, in_parts, turns, place):
    line, spell = LINES[client], (lambda texts: list(map(text_part, texts))) if in_parts else "\n\n".join
    messages = [said("system", spell(["Be brief.\n", line, line])), *turns]
    before, history = copy.deepcopy(messages), split(messages)
    assert history.steady == [said("system", spell(["Be brief.\n"])), *turns]
    sent = history.joined()
    assert text_of(sent[place]).split() == [*text_of(turns[place]).split(), *line.split(), *line.split()]
    assert [each for each in sent if each not in history.steady] == [sent[place]]
    assert (disorder(sent), len(sent), messages) == (None, len(before), before)


def test_a_message_that_is_only_a_fragment_goes():
    assert split([ASK, said("system", LEFT)]).joined() == [said("user", f"Go.\n\n{LEFT}")]


@pytest.mark.parametrize(
    "messages",
    [
        [said("system", f"Watch for {LEFT} and stop."), ASK],
        [said("system", f"Such as:\n```\n{LEFT}\n```"), ASK],
        [said("user", LEFT), said("assistant", LEFT), ASK],
        [said("system", LEFT)],
        [ASK, said("assistant", "Done."), said("system", LEFT)],
        [said("system", LEFT), said("user", {"odd": 1})],
        [said("system", [None, 3, {"text": 4}]), ASK],
    ],
)
def test_what_cannot_move_safely_stays(messages):
    assert split(messages) == (messages, [])


def tools(names):
    return [{"type": "function", "function": {"name": str(name)}} for name in names]


def test_known_tools_come_first_and_an_absent_one_keeps_its_place():
    known = []
    for offered, expected in [("cab", "cab"), ("zbac", "cabz"), ("bc", "cb"), ("zabc", "cabz")]:
        sent, known = in_known_order(tools(offered), known)
        assert sent == tools(expected)


def test_no_tool_is_lost_and_the_memory_is_bounded():
    offered = [*tools(range(2 * MAX_TOOLS)), None, {"function": 3}]
    sent, known = in_known_order(offered, in_known_order(tools("abc"), [])[1])
    assert (sent, len(known)) == (offered, MAX_TOOLS)
