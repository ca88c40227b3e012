"""Corrections, `tool_choice`, loops in streams, vectors and slow replies, through a real proxy."""

import base64
import json
import struct

import httpx
import pytest

from tests.support.chat import QUESTION, answer, error
from tests.support.process import eventually
from tests.support.simulator import TEXT, Answer, Frozen, Loop, Reply, SlowPrefill, ToolCall, vector

SCHEMA = {"type": "object", "properties": {"line": {"type": "integer"}}, "required": ["line"]}
TOOLS = [{"type": "function", "function": {"name": name, "parameters": SCHEMA}} for name in ("read", "write")]
GOOD = Answer("", tool_calls=[ToolCall("read", '{"line": 1}')])


def in_turn(*answers):
    left = list(answers)
    return lambda request: left.pop(0) if len(left) > 1 else left[0]


def bad(line):
    return Answer("", tool_calls=[ToolCall("read", json.dumps({"line": line}))])


def arguments(reply):
    return reply.json()["choices"][0]["message"]["tool_calls"][0]["function"]["arguments"]


async def test_the_model_is_shown_its_call_at_its_own_temperature_and_nobody_else_is(box, serve):
    a, b = await box("llamacpp", answer=in_turn(bad("the-first"), GOOD)), await box("llamacpp")
    proxy = await serve(a, b, models={"m": {"targets": ["a/m", "b/m"]}})
    reply = await proxy.chat(tools=TOOLS, temperature=0)
    question, call, result = a.requests[1].messages
    assert (arguments(reply), [question], a.requests[1].body["temperature"]) == ('{"line": 1}', QUESTION, 0)
    assert "the-first" in call["tool_calls"][0]["function"]["arguments"]
    assert "at line: 'the-first' is not of type 'integer'" in result["content"]
    assert "the-first" not in proxy.log + reply.text + (await proxy.http.get("/status")).text


async def test_the_second_correction_goes_elsewhere_and_then_the_first_call_to_the_client(box, serve):
    a, b = await box("llamacpp", answer=in_turn(bad("x"), bad("y"))), await box("llamacpp", answer=bad("z"))
    reply = await (await serve(a, b, models={"m": {"targets": ["a/m", "b/m"]}})).chat(tools=TOOLS)
    assert (arguments(reply), len(a.requests), len(b.requests)) == ('{"line": "x"}', 2, 1)


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("calls", [[], GOOD.tool_calls])
async def test_what_a_model_says_about_its_correction_never_reaches_the_client(box, serve, stream, calls):
    first = Answer("Reading.", tool_calls=bad("x").tool_calls)
    a = await box(answer=lambda request: first if request.messages == QUESTION else Answer("Sorry.", tool_calls=calls))
    assert (await answer(await serve(a), stream, tools=TOOLS))[0] == "Reading."
    assert len(a.requests) == (2 if calls else 3)


async def test_a_correction_that_is_refused_shortens_nothing(box, serve):
    a = await box("llamacpp", answer=in_turn(bad("x"), GOOD))
    overflow = error(400, "too long", type="exceed_context_size_error", n_prompt_tokens=8200, n_ctx=8192)
    a.fail(overflow, when=lambda request: len(request.messages) > 1)
    reply = await (await serve(a)).chat(tools=TOOLS)
    assert (arguments(reply), a.requests[-1].messages) == ('{"line": 1}', QUESTION)


async def test_a_correction_that_the_box_fails_on_is_left_out(box, serve):
    a = await box(answer=in_turn(Answer("", tool_calls=[ToolCall("read", '{"line": one}')]), GOOD))
    a.fail(error(500, "Something went wrong"), None, lambda request: len(request.messages) > 1)
    assert arguments(await (await serve(a)).chat(tools=TOOLS)) == '{"line": 1}'


async def test_after_a_prefill_another_sample_takes_the_place_of_a_correction(box, serve):
    a = await box(answer=in_turn(bad("x"), GOOD))
    begun = [*QUESTION, {"role": "assistant", "content": "Well,"}]
    await (await serve(a)).chat(begun, tools=TOOLS, temperature=0)
    assert [(each.messages, each.body["temperature"]) for each in a.requests] == [(begun, 0), (begun, 0.6)]


async def test_json_that_breaks_its_schema_is_corrected(box, serve):
    a = await box("omlx", answer=in_turn(Answer('{"line": "1"}'), Answer('{"line": 1}')))
    wanted = {"type": "json_schema", "json_schema": {"name": "a", "schema": SCHEMA}}
    assert (await answer(await serve(a), False, response_format=wanted))[0] == '{"line": 1}'
    assert [message["role"] for message in a.requests[1].messages] == ["user", "assistant", "user"]


async def test_an_engine_that_ignores_a_forced_tool_is_held_to_the_schema_of_its_call(box, serve):
    a = await box("ollama", answer=in_turn(Answer(), Answer('{"name": "read", "arguments": {"line": 1}}')))
    streamed = await (await serve(a)).stream(
        tools=TOOLS, tool_choice={"type": "function", "function": {"name": "read"}}
    )
    assert (streamed.text, streamed.finish_reasons, a.requests[0].body["tools"]) == ("", ["tool_calls"], TOOLS[:1])
    assert a.requests[1].body["response_format"]["json_schema"]["schema"]["properties"]["arguments"] == SCHEMA


@pytest.mark.parametrize("stream", [False, True])
async def test_a_box_that_runs_past_its_turn_is_stopped_and_the_mendings_are_told(box, serve, stream):
    a = await box("llamacpp", answer=Answer("<think>\nHm.</think>Yes.<|im_end|>\n<|im_start|>user\n" + TEXT * 50))
    a.pace = 0.005
    proxy = await serve(a)
    text, headers = await answer(proxy, stream)
    assert (text, headers["x-failwise-mended"]) == ("Yes.", "reasoning" if stream else "reasoning, end_of_turn")
    assert await proxy.metric("recoveries_total", action="mend") == 2
    await eventually(lambda: a.requests[0].hung_up)
    assert (await answer(proxy, stream, headers={"x-failwise-guards": "off"}, max_tokens=9))[0].startswith("<think>")


async def test_a_stream_that_loops_goes_on_from_before_the_loop(box, serve):
    a = await box("llamacpp")
    a.fail(Loop())
    streamed = await (await serve(a)).stream()
    unit = Loop().unit
    assert streamed.whole and streamed.text.endswith("before dawn.")
    assert a.requests[1].messages[-1]["content"].count(unit) <= 1 < streamed.text.count(unit) < 8


async def test_a_batch_is_split_once_and_its_vectors_come_as_asked(box, serve):
    a = await box()
    a.fail(error(413, "batch size 10 > maximum allowed batch size 4"), None, lambda each: len(each.body["input"]) > 4)
    proxy = await serve(a)
    inputs = [f"text {n}" for n in range(10)]
    replies = [await proxy.http.post("/v1/embeddings", json={"model": "m", "input": inputs}) for _ in range(2)]
    assert [len(each.body["input"]) for each in a.requests] == [10, 4, 4, 2, 4, 4, 2]
    assert [(row["index"], row["embedding"]) for row in replies[1].json()["data"]] == [
        (n, vector("m", text)) for n, text in enumerate(inputs)
    ]


PACKED = base64.b64encode(struct.pack("<2f", 0.5, 0.25)).decode()


@pytest.mark.parametrize(("given", "wanted", "sent"), [([0.5, 0.25], "base64", PACKED), (PACKED, None, [0.5, 0.25])])
async def test_vectors_are_recoded(box, serve, given, wanted, sent):
    a = await box()
    a.fail(Reply(200, {"data": [{"index": 0, "embedding": given}]}))
    body = {"model": "m", "input": "a", "encoding_format": wanted}
    reply = await (await serve(a)).http.post("/v1/embeddings", json=body)
    assert (reply.json()["data"], reply.headers["x-failwise-mended"]) == ([{"index": 0, "embedding": sent}], "encoding")


async def test_a_slow_whole_reply_gets_spaces_and_is_cut_if_it_then_fails(box, serve):
    a = await box()
    proxy = await serve(a, stream={"heartbeat": 0.1}, timeouts={"output": 1.5})
    a.fail(SlowPrefill(0.8))
    reply = await proxy.chat()
    assert (reply.text[:2], reply.json()["choices"][0]["message"]["content"]) == ("  ", TEXT)
    a.fail(Frozen())
    with pytest.raises(httpx.RemoteProtocolError):
        await proxy.chat()
    assert await proxy.metric("requests_total", outcome="failed") == 1
    assert "ERROR" not in proxy.log.replace("ERROR   request", "")
