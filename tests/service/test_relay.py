"""What the client sends reaches the box, and what the box says reaches the client."""

import json

import pytest

from tests.support.chat import QUESTION, answer, error
from tests.support.simulator import TEXT, Answer, ToolCall, vector

engines = pytest.mark.parametrize("engine", ["omlx", "llamacpp", "llamacpp-router", "ollama", "generic"])
both_ways = pytest.mark.parametrize("engine", ["omlx", "llamacpp"])  # oMLX's reply is assembled, the other relayed
CALLS = [ToolCall("tide", '{"port": "Oban", "days": 3}', "call_a"), ToolCall("wind", '{"at": "dawn"}', "call_b")]
TOOLS = [{"type": "function", "function": {"name": call.name, "parameters": {"type": "object"}}} for call in CALLS]


@engines
async def test_the_sdk_gets_the_answer_and_its_usage(box, serve, engine):
    a = await box(engine, key="box-key" if engine != "ollama" else None)
    chat = (await serve(a)).client.chat.completions

    raw = await chat.with_raw_response.create(model="m", messages=QUESTION)
    reply = raw.parse()
    assert (reply.choices[0].message.content, reply.choices[0].finish_reason, reply.model) == (TEXT, "stop", "m")
    assert reply.usage.prompt_tokens == a.requests[0].tokens
    assert [raw.headers[f"x-failwise-{name}"] for name in ("backend", "model", "attempts")] == ["a", "m", "1"]
    assert raw.headers["x-request-id"]
    assert "x-failwise-compressed" not in raw.headers

    stream = await chat.create(model="m", messages=QUESTION, stream=True, stream_options={"include_usage": True})
    chunks = [chunk async for chunk in stream]
    assert "".join(choice.delta.content or "" for chunk in chunks for choice in chunk.choices) == TEXT
    assert {chunk.model for chunk in chunks} == {"m"}
    assert len({chunk.id for chunk in chunks}) == 1
    assert chunks[-1].usage.total_tokens == reply.usage.total_tokens


@both_ways
async def test_unknown_fields_pass_both_ways(box, serve, engine):
    a = await box(engine, answer=Answer(extra={"timings": {"predicted_n": 7}}))
    proxy = await serve(a)
    messages = [{"role": "user", "content": [{"type": "text", "text": "é\u2028潮"}], "mine": {"x": None}}]
    fields = {"top_k": 20, "temperature": 0.1, "seed": 2**63 + 1, "chat_template_kwargs": {"enable_thinking": False}}

    assert (await proxy.chat(messages, **fields)).json()["timings"] == {"predicted_n": 7}
    assert any("timings" in event for event in (await proxy.stream(messages, **fields)).events)
    for request in a.requests:
        assert {name: request.body[name] for name in fields} == fields
        assert request.messages == messages


@both_ways
async def test_reasoning_and_tool_calls_arrive_whole(box, serve, engine):
    proxy = await serve(await box(engine, answer=Answer("Checking both.", "The tide matters most here.", CALLS)))
    chat = proxy.client.chat.completions
    plain = await chat.create(model="m", messages=QUESTION, tools=TOOLS)
    async with chat.stream(model="m", messages=QUESTION) as stream:
        streamed = await stream.get_final_completion()

    for choice in (plain.choices[0], streamed.choices[0]):
        message = choice.message
        assert (message.content, message.reasoning_content) == ("Checking both.", "The tide matters most here.")
        assert [ToolCall(c.function.name, c.function.arguments, c.id) for c in message.tool_calls] == CALLS
        assert choice.finish_reason == "tool_calls"


@both_ways
async def test_awkward_text_is_unchanged(box, serve, engine):
    text = 'def f():\n    return "潮\u2028\x85🌊"\r\n\ndata: [DONE]\n\n[Error: written by the model] out of memory'
    proxy = await serve(await box(engine, answer=Answer(text)))
    assert [(await answer(proxy, stream))[0] for stream in (False, True)] == [text, text]


@both_ways
async def test_a_token_limit_and_an_empty_answer_are_whole(box, serve, engine):
    a = await box(engine)
    proxy = await serve(a)
    assert (await proxy.chat(max_tokens=2)).json()["choices"][0]["finish_reason"] == "length"
    assert len(a.requests) == 1
    a.answer = Answer("")
    assert (await proxy.stream()).whole
    assert len(a.requests) == 1 + 3  # silence is accepted once two more samples have agreed


@both_ways
async def test_several_choices(box, serve, engine):
    proxy = await serve(await box(engine))
    assert [choice["message"]["content"] for choice in (await proxy.chat(n=2)).json()["choices"]] == [TEXT, TEXT]
    assert (await proxy.stream(n=2)).finish_reasons == ["stop", "stop"]


async def test_omlx_is_always_streamed_and_usage_is_sent_only_if_asked(box, serve):
    a = await box("omlx")
    proxy = await serve(a)
    assert (await proxy.chat()).json()["object"] == "chat.completion"
    assert a.requests[0].stream
    assert (await proxy.stream()).usages == []


@both_ways
@pytest.mark.filterwarnings("ignore:deprecated")  # the SDK says so of this route
async def test_text_completions(box, serve, engine):
    completions = (await serve(await box(engine))).client.completions
    assert (await completions.create(model="m", prompt="Once")).choices[0].text == TEXT
    stream = await completions.create(model="m", prompt="Once", stream=True)
    assert "".join([choice.text async for chunk in stream for choice in chunk.choices]) == TEXT


async def test_embeddings_change_target_but_never_model(box, serve):
    a, b, c = await box(), await box(), await box(models={"other": 8192})
    proxy = await serve(a, b, c, models={"embed": {"targets": ["a/m", "b/m"], "fallbacks": ["other"]}})
    a.fail(error(500, "Internal server error"), times=None)
    reply = await proxy.client.embeddings.create(model="embed", input=["tide", "wind"])
    assert [row.embedding for row in reply.data] == [vector("m", "tide"), vector("m", "wind")]

    b.fail(error(500, "Internal server error"), times=None)
    assert (await proxy.http.post("/v1/embeddings", json={"model": "embed", "input": "tide"})).status_code == 502
    assert c.requests == []


async def test_a_route_sends_the_backends_own_id(box, serve):
    a = await box("omlx", {"org/Coder-30B": 8192})
    response = await (await serve(a, models={"coder": {"targets": ["a/org/Coder-30B"]}})).chat(model="coder")
    assert json.loads(a.requests[0].raw)["model"] == "org/Coder-30B"
    assert response.json()["model"] == response.headers["x-failwise-model"] == "org/Coder-30B"
