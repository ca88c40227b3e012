"""Answers that arrive whole and are no answers, through a real proxy."""

import base64
import json
import math
import struct

import pytest

from tests.support.chat import QUESTION, answer, conversation
from tests.support.process import eventually
from tests.support.simulator import TEXT, Answer, CleanEnd, Cut, OneToken, Reply, ToolCall
from tests.support.wire import DONE, delta, event, said

AGAIN = "I will look at it again.\n"
TOOLS = [{"type": "function", "function": {"name": "write", "parameters": {"required": ["path"]}}}]
SSE = {"Content-Type": "text/event-stream"}
both = pytest.mark.parametrize("stream", [True, False])


def in_turn(*answers):
    """The box gives these, and then the last one for good."""
    left = list(answers)
    return lambda request: left.pop(0) if len(left) > 1 else left[0]


def ends(data, finish, prompt, output):
    usage = event({"choices": [], "usage": {"prompt_tokens": prompt, "completion_tokens": output}})
    return Reply(200, data + delta(finish) + usage + DONE, SSE)


@both
async def test_a_loop_in_reasoning_is_stopped_and_sampled_otherwise(box, serve, stream):
    a = await box("llamacpp", {"m": 10**6}, answer=in_turn(Answer(reasoning=AGAIN * 4000), Answer()))
    proxy = await serve(a)
    assert (await answer(proxy, stream, temperature=0, top_k=1, seed=7))[0] == TEXT
    first, second = (request.body for request in a.requests)
    assert (first["temperature"], second["temperature"], "top_k" in second, second["seed"] != 7) == (
        0,
        0.6,
        False,
        True,
    )
    assert await proxy.metric("failures_total", cause="loop") == 1
    assert "look at it" not in proxy.log


async def test_a_loop_that_the_client_has_begun_to_read_and_no_box_can_continue_is_an_error_unless_held(box, serve):
    a = await box("generic", {"m": 10**6}, answer=in_turn(*[Answer(AGAIN * 4000)] * 2, Answer()))
    proxy = await serve(a, models={"held": {"targets": ["a/m"], "hold": True}})
    streamed = await proxy.stream()
    assert (len(streamed.text) < 500, streamed.finish_reasons, len(a.requests)) == (True, [], 1)
    assert "repeating itself" in streamed.errors[0]["message"]
    assert (await answer(proxy, True, model="held"))[0] == TEXT


async def test_a_held_stream_survives_a_box_that_cannot_continue(box, serve):
    a = await box("ollama")
    a.fail(CleanEnd(9))
    assert (await answer(await serve(a, models={"m": {"hold": True}}), True))[0] == TEXT


async def test_only_garbage_counts_against_a_box(box, serve):
    for said_first, tries in (("!" * 400, 3), ("", 5)):
        a, b = await box("omlx", answer=Answer(said_first)), await box("omlx")
        proxy = await serve(a, b)
        assert [(await answer(proxy, True, [{"role": "user", "content": q}]))[0] for q in "vwxyz"] == [TEXT] * 5
        assert len(a.requests) == tries


@pytest.mark.parametrize(("said_first", "asked"), [("!" * 400, (2, 1)), ("", (3, 0))])
async def test_a_fallback_gets_the_last_sample_only_in_place_of_an_error(box, serve, said_first, asked):
    a, b = await box("omlx", answer=Answer(said_first)), await box("omlx", {"f": 8192})
    proxy = await serve(a, b, models={"m": {"fallbacks": ["f"]}})
    assert (await proxy.chat()).status_code == 200
    assert (len(a.requests), len(b.requests)) == asked


async def test_an_answer_that_can_be_used_outlives_a_worse_one_and_keeps_its_target(box, serve):
    a = await box("omlx", answer=Answer("", tool_calls=[ToolCall("wrote", "{}")]))
    b = await box("omlx", answer=Answer("!" * 400))
    a.answer = in_turn(a.answer, b.answer)
    proxy = await serve(a, b)
    reply = await proxy.chat(tools=TOOLS)
    assert reply.json()["choices"][0]["message"]["tool_calls"][0]["function"]["name"] == "wrote"
    assert (reply.headers["x-failwise-backend"], "then=accept" in proxy.log) == ("a", True)


async def test_text_before_a_bad_call_is_continued(box, serve):
    calls = (Answer(tool_calls=[ToolCall("write", each)]) for each in ('{"path": "a', '{"path": "a"}'))
    streamed = await (await serve(await box("llamacpp", answer=in_turn(*calls)))).stream(tools=TOOLS)
    [call] = [call for each in streamed.deltas for call in each.get("tool_calls", ())]
    assert (streamed.text, call["function"]["arguments"]) == (TEXT, '{"path": "a"}')


@pytest.mark.parametrize("path", ["chat/completions", "messages", "responses"])
async def test_a_spent_limit_shows_that_a_call_was_cut(box, serve, path):
    a, call = await box("llamacpp"), {"index": 0, "function": {"name": "write", "arguments": '{"path": "a'}}
    a.fail(ends(delta(tool_calls=[call]), "tool_calls", 10, 50))
    body = {"input": "Hi", "max_output_tokens": 50} if path == "responses" else {"messages": QUESTION, "max_tokens": 50}
    reply = await (await serve(a)).http.post(f"/v1/{path}", json={"model": "m", **body})
    assert (reply.status_code, '"write"' in reply.text, len(a.requests)) == (200, False, 1)
    assert any(word in reply.text for word in ('"length"', '"max_tokens"', '"incomplete"'))


@both
@pytest.mark.parametrize("roomy", [True, False])
async def test_an_answer_that_fills_the_window_goes_on(box, serve, stream, roomy):
    a, b = await box("llamacpp", {"m": 4096}), await box("llamacpp", {"m": 32768 if roomy else 4096})
    a.fail(ends(said("The", " lighthouse", " keeper"), "length", 4093, 3))
    proxy = await serve(a, b, compression="trim")
    history = conversation(3600)
    assert (await answer(proxy, stream, history, max_tokens=500))[0] == TEXT
    [last] = b.requests or a.requests[1:]
    assert (last.messages[: len(history)] == history) == roomy


@pytest.mark.parametrize(
    ("prompt", "output", "headers"),
    [(4093, 3, {"x-failwise-compression": "off"}), (1000, 3096, {}), (3596, 500, {}), (3000, 3, {})],
    ids=["compression is off", "a long answer", "the client's limit", "the server's own limit"],
)
async def test_length_stands(box, serve, prompt, output, headers):
    a = await box("llamacpp", {"m": 4096})
    a.fail(ends(said("The", " lighthouse", " keeper"), "length", prompt, output))
    streamed = await (await serve(a)).stream(
        conversation(prompt), headers=headers, max_tokens=max(500, 2 * output - 500)
    )
    assert (streamed.text, streamed.finish_reasons, len(a.requests)) == ("The lighthouse keeper", ["length"], 1)


@pytest.mark.parametrize(
    "vector", ["[null, 0.5]", "[NaN, 0.5]", json.dumps(base64.b64encode(struct.pack("f", math.nan)).decode())]
)
async def test_vectors_that_hold_no_numbers_are_garbage(box, serve, vector):
    a, b = await box("omlx"), await box("omlx")
    a.fail(Reply(200, f'{{"data": [{{"embedding": {vector}}}]}}', {"Content-Type": "application/json"}))
    proxy = await serve(a, b)
    reply = await proxy.http.post("/v1/embeddings", json={"model": "m", "input": "tide"})
    assert reply.headers["x-failwise-backend"] == "b"
    await eventually(lambda: "cause=garbage" in proxy.log)


async def test_guards_can_be_turned_off(box, serve):
    a = await box("omlx", answer=Answer("!" * 400))
    assert (await answer(await serve(a), True, headers={"x-failwise-guards": "off"}))[0] == "!" * 400
    assert (await answer(await serve(a, guards=False), False))[0] == "!" * 400


async def test_a_rescued_call_takes_none_of_the_text_before_it(box, serve):
    leaked = '<tool_call>{"name": "write", "arguments": {"path": "a"}}</tool_call>\n\n\n'
    proxy = await serve(await box("omlx", answer=Answer(f"I will write notes.txt\n{leaked}")))
    assert (await answer(proxy, False, tools=TOOLS))[0] == "I will write notes.txt"


@both
@pytest.mark.parametrize("path", ["chat/completions", "messages", "responses"])
async def test_a_call_written_as_text_is_a_call_in_every_dialect(box, serve, path, stream):
    leaked = '<tool_call>\n{"name": "write", "arguments": {"path": "a"}}\n</tool_call>'
    proxy = await serve(await box("omlx", answer=Answer(f"I will save it.\n{leaked}")))
    body, mark = {
        "chat/completions": ({"messages": QUESTION, "tools": TOOLS}, '"finish_reason":"tool_calls"'),
        "messages": (
            {"messages": QUESTION, "max_tokens": 99, "tools": [{"name": "write", "input_schema": {}}]},
            '"tool_use"',
        ),
        "responses": ({"input": "Hi", "tools": [{"type": "function", "name": "write"}]}, '"function_call"'),
    }[path]
    reply = await proxy.http.post(f"/v1/{path}", json={"model": "m", "stream": stream, **body})
    assert (mark in reply.text, "<tool_call>" in reply.text) == (True, False), reply.text
    assert await proxy.metric("recoveries_total", action="rescue_call") == 1


async def test_a_box_that_dies_early_in_a_loop_is_continued_from_what_the_client_has(box, serve):
    a, b = await box("omlx"), await box("llamacpp")
    a.answer = Answer(AGAIN * 4000)
    a.fail(Cut(100))
    streamed = await (await serve(a, b, models={"m": ["a/m", "b/m"]})).stream()
    assert b.requests[0].messages[-1]["content"].startswith(AGAIN)
    assert streamed.whole
    assert 0 < streamed.text.count(AGAIN.strip()) < 10


@both
@pytest.mark.parametrize("first_is_silent", [True, False])
async def test_silence_is_passed_on_only_where_no_earlier_sample_said_something(box, serve, stream, first_is_silent):
    a = await box(answer=Answer(""))
    if not first_is_silent:
        a.fail(OneToken())
    reply = await (await serve(a)).chat(stream=stream)
    assert (reply.status_code, len(a.requests)) == (200 if first_is_silent else 502, 3)
