"""A stream that dies is finished, over real sockets."""

import json

import pytest

from tests.support.chat import QUESTION
from tests.support.simulator import TEXT, Abort, Answer, CleanEnd, Cut, Garbage, SlowPrefill, Stall, ToolCall

IN_ORDER = {"m": {"balance": "ordered"}}  # or a cold first box would be passed over
USAGE = {"stream_options": {"include_usage": True}}


def assert_honest_error(streamed):
    assert len(streamed.errors) == 1
    assert (streamed.finish_reasons, streamed.done) == ([], 0)
    assert streamed.text
    assert TEXT.startswith(streamed.text)


@pytest.mark.parametrize(("first", "second"), [("omlx", "llamacpp"), ("llamacpp", "omlx"), ("ollama", "omlx")])
async def test_any_break_is_finished_and_the_client_cannot_tell(box, serve, first, second):
    a, b = await box(first), await box(second)
    a.pace = 0.002
    proxy = await serve(a, b, models=IN_ORDER, timeouts={"silence": 0.5})
    uncut = await proxy.stream(**USAGE)
    for number, fault in enumerate([Abort(5), Cut(6), CleanEnd(7, done=True), Garbage(8), Stall(9)]):
        await proxy.stream([{"role": "user", "content": f"Is a well? {number}"}])
        a.fail(fault)
        streamed = await proxy.stream([{"role": "user", "content": f"What did the keeper do{number}"}], **USAGE)
        assert streamed.whole, streamed
        assert streamed.text == TEXT
        assert len({event["id"] for event in streamed.events}) == 1
        assert sum("role" in delta for delta in streamed.deltas) == 1
        [usage] = streamed.usages
        assert usage["completion_tokens"] == pytest.approx(uncut.usages[0]["completion_tokens"], rel=0.25)
        assert b.requests[number].messages[-1]["role"] == "assistant"
    assert await proxy.metric("recoveries_total", action="resume") == 5


async def test_one_box_finishes_its_own_answer_after_several_aborts(box, serve):
    a = await box("omlx")
    a.fail(Abort(3), times=3)
    assert (await (await serve(a)).stream()).text == TEXT


async def test_a_box_that_starts_afresh_is_passed_over(box, serve):
    a, deaf, c = await box("llamacpp"), await box("omlx"), await box("llamacpp")
    a.fail(CleanEnd(12))
    deaf.continues = False
    streamed = await (await serve(a, deaf, c)).stream()
    assert (streamed.whole, streamed.text, len(deaf.requests)) == (True, TEXT, 1)


async def test_a_box_that_starts_afresh_with_its_reasoning_in_the_text_is_passed_over(box, serve):
    thought = Answer(f"<think>\nA keeper, then.\n</think>\n\n{TEXT}")
    a, deaf, c = await box("llamacpp", answer=thought), await box("omlx", answer=thought), await box("llamacpp")
    a.fail(CleanEnd(24))
    deaf.continues = False
    streamed = await (await serve(a, deaf, c)).stream()
    assert (streamed.whole, streamed.text, len(deaf.requests)) == (True, TEXT, 1)


async def test_the_last_word_is_kept_where_a_continuation_is_only_a_call_written_as_text(box, serve):
    first = Answer("I will now read the file.", tool_calls=[ToolCall("read", "{}")])
    rest = Answer('<tool_call>\n{"name": "read", "arguments": {}}\n</tool_call>')
    a = await box("llamacpp", answer=lambda request: rest if request.messages[-1]["role"] == "assistant" else first)
    a.fail(CleanEnd(6))
    streamed = await (await serve(a)).stream(tools=[{"type": "function", "function": {"name": "read"}}])
    assert (streamed.text, streamed.finish_reasons, len(a.requests)) == (first.text, ["tool_calls"], 2)


async def test_the_advice_for_a_box_that_starts_afresh_is_to_ask_it_for_no_continuation(box, serve):
    a = await box("llamacpp")
    a.continues = False
    proxy = await serve(a)
    a.fail(CleanEnd(12))
    assert_honest_error(await proxy.stream())
    assert any("`continues: false`" in each["cure"] for each in (await proxy.http.get("/status")).json()["advice"])


async def test_another_model_never_continues_an_answer(box, serve):
    a, other = await box("ollama"), await box("llamacpp", {"n": 8192})
    a.fail(CleanEnd(12))
    proxy = await serve(a, other, models={"m": {"targets": ["a/m"], "fallbacks": ["b/n"]}})
    assert_honest_error(await proxy.stream())
    assert not other.requests


@pytest.mark.parametrize("fields", [{"n": 2}, {"grammar": "root ::= .*"}, {"response_format": {"type": "json_object"}}])
async def test_what_could_not_be_checked_is_not_continued(box, serve, fields):
    a = await box("omlx", answer=Answer(json.dumps({"text": TEXT})))
    a.fail(Abort(6))
    streamed = await (await serve(a)).stream(**fields)
    assert (len(streamed.errors), streamed.finish_reasons, len(a.requests)) == (1, [], 1)


@pytest.mark.parametrize("engine", ["llamacpp", "omlx"])
async def test_a_continuation_that_does_not_fit_ends_in_an_error(box, serve, engine):
    a, small = await box("ollama"), await box(engine, {"m": 16})
    a.fail(CleanEnd(20))
    assert_honest_error(await (await serve(a, small, models=IN_ORDER)).stream())


async def test_max_tokens_holds_for_the_whole_answer(box, serve):
    a = await box("llamacpp")
    proxy = await serve(a)
    uncut = await proxy.stream(max_tokens=20)
    a.fail(CleanEnd(9))
    streamed = await proxy.stream(max_tokens=20)
    assert (streamed.text, streamed.finish_reasons) == (uncut.text, ["length"])


async def test_a_tool_call_arrives_once_and_whole(box, serve):
    arguments = '{"path": "a b c d e f g h"}'
    a = await box("llamacpp", answer=Answer("I will write it", tool_calls=[ToolCall("write", arguments)]))
    a.fail(CleanEnd(7))
    streamed = await (await serve(a)).stream(tools=[{"type": "function", "function": {"name": "write"}}])
    calls = [call["function"] for delta in streamed.deltas for call in delta.get("tool_calls", [])]
    assert (streamed.text, calls, len(a.requests)) == (
        "I will write it",
        [{"name": "write", "arguments": arguments}],
        2,
    )


async def test_a_break_while_thinking_starts_again_on_any_engine(box, serve):
    a = await box("generic", answer=Answer(reasoning="Let me think about this"))
    a.fail(CleanEnd(2))
    streamed = await (await serve(a)).stream()
    assert (streamed.whole, streamed.text, a.requests[1].messages) == (True, TEXT, QUESTION)


async def test_an_answer_that_the_client_began_is_extended(box, serve):
    a = await box("llamacpp")
    a.fail(CleanEnd(5))
    streamed = await (await serve(a)).stream([*QUESTION, {"role": "assistant", "content": "The lighthouse"}])
    assert "The lighthouse" + streamed.text == TEXT
    assert [message["role"] for message in a.requests[1].messages] == ["user", "assistant"]


async def test_the_prefill_of_a_continuation_is_no_stall(box, serve):
    a = await box("llamacpp")
    a.fail(CleanEnd(5))
    a.fail(SlowPrefill(1))
    streamed = await (await serve(a, timeouts={"silence": 0.3})).stream()
    assert (streamed.text, len(a.requests)) == (TEXT, 2)
