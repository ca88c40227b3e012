"""Anthropic's SDK against a real proxy."""

import anthropic
import pytest

from tests.support.chat import QUESTION, conversation
from tests.support.simulator import TEXT, Abort, Answer, MemoryRefusal, SlowPrefill, ToolCall

TOOLS = [{"name": "write", "input_schema": {"type": "object"}}]


def sdk(proxy, key="any"):
    http = anthropic.DefaultAsyncHttpxClient(trust_env=False)
    return anthropic.AsyncAnthropic(base_url=proxy.url, api_key=key, max_retries=0, timeout=60, http_client=http)


async def created(client, messages=QUESTION, **fields):
    return await client.messages.create(model="m", max_tokens=500, messages=messages, **fields)


async def streamed(client, messages=QUESTION, **fields):
    async with client.messages.stream(model="m", max_tokens=500, messages=messages, **fields) as stream:
        return await stream.get_final_message()


async def test_a_tool_round_trip_with_a_key(box, serve):
    calling = Answer(reasoning="The log first.", tool_calls=[ToolCall("write", '{"line": "north"}')])
    a = await box("llamacpp", answer=lambda asked: Answer() if asked.messages[-1]["role"] == "tool" else calling)
    proxy = await serve(a, api_keys=["the-right-key"])
    async with sdk(proxy, "the-right-key") as client:
        for ask in (created, streamed):
            message = await ask(client, tools=TOOLS)
            thought, said, call = message.content
            assert (thought.thinking, said.text, call.input) == ("The log first.", TEXT, {"line": "north"})
            assert (message.stop_reason, message.model) == ("tool_use", "m")
            assert message.usage.input_tokens + message.usage.cache_read_input_tokens == a.requests[-1].tokens
            result = {"role": "user", "content": [{"type": "tool_result", "tool_use_id": call.id, "content": "Saved."}]}
            turns = [*QUESTION, {"role": "assistant", "content": message.content}, result]
            message = await ask(client, turns, tools=TOOLS, thinking={"type": "disabled"})
            assert (message.stop_reason, message.content[0].text) == ("end_turn", TEXT)
            assert a.requests[-1].messages[-1] == {"role": "tool", "tool_call_id": call.id, "content": "Saved."}
            assert a.requests[-1].body["chat_template_kwargs"] == {"enable_thinking": False}

        a.answer = Answer(tool_calls=[ToolCall("write", '{"line": "nor')])
        for ask in (created, streamed):
            with pytest.raises(anthropic.APIStatusError) as broken:
                await ask(client, tools=TOOLS)
            assert broken.value.body["error"]["type"] == "api_error"
    async with sdk(proxy, "a-wrong-key") as client:
        with pytest.raises(anthropic.AuthenticationError) as refusal:
            await created(client)
        assert refusal.value.body["error"]["type"] == "authentication_error"


async def test_a_memory_ceiling_a_break_and_a_long_wait(box, serve):
    a = await box("omlx")
    proxy = await serve(a, stream={"heartbeat": 0.3})
    async with sdk(proxy) as client:
        for fault in (MemoryRefusal(), Abort(6)):
            a.fail(fault)
            assert [block.text for block in (await streamed(client)).content] == [TEXT]
        assert await proxy.metric("recoveries_total", action="resume") == 1

        a.fail(SlowPrefill(0.8))
        async with client.messages.with_streaming_response.create(
            model="m", max_tokens=500, messages=QUESTION, stream=True
        ) as response:
            names = [line.removeprefix("event: ") async for line in response.iter_lines() if line.startswith("event")]
        assert (names[:2], names[-1], names.count("message_start")) == (["message_start", "ping"], "message_stop", 1)

        a.fail(Abort(6))
        a.fail(MemoryRefusal(), times=None)
        await proxy.edit({"backends": {"a": a.url}})  # so that a whole reply fails before it is given its 200
        for ask, status in ((streamed, 200), (created, 503)):
            with pytest.raises(anthropic.APIStatusError) as failure:
                await ask(client)
            assert (failure.value.status_code, failure.value.body["error"]["type"]) == (status, "overloaded_error")
        assert failure.value.response.headers["retry-after"]


async def test_an_overflow_and_the_count_of_tokens(box, serve):
    a = await box("llamacpp", {"m": 2048})
    a.chars_per_token = 2
    proxy = await serve(a, compression={"engine": "trim"}, models={"m": "a/m"})
    fitting, long = conversation(600)[1:], conversation(4000)[1:]
    async with sdk(proxy) as client:
        guess = await client.messages.count_tokens(model="m", messages=fitting)
        assert not a.requests
        await created(client, fitting)
        learned = await client.messages.count_tokens(model="m", messages=fitting)
        assert guess.input_tokens < learned.input_tokens == pytest.approx(a.requests[0].tokens, rel=0.02)
        with pytest.raises(anthropic.NotFoundError) as unknown:
            await client.messages.count_tokens(model="other", messages=fitting)
        assert unknown.value.body["error"]["type"] == "not_found_error"

        with pytest.raises(anthropic.BadRequestError, match=r"prompt is too long: \d+ tokens > 2048 maximum"):
            await streamed(client, long, extra_headers={"x-failwise-compression": "off"})
        assert (await streamed(client, long)).content[0].text == TEXT
        assert a.requests[-1].messages[-1] == QUESTION[0]


async def test_a_compaction_is_asked_for_and_then_stands_for_what_came_before(box, serve):
    a = await box("llamacpp")
    async with sdk(await serve(a)) as client:
        asked = {"model": "m", "max_tokens": 500, "messages": QUESTION, "compaction": {"type": "summarize"}}
        whole = await client.beta.messages.create(**asked)
        async with client.beta.messages.stream(**asked) as stream:
            replies = [whole, await stream.get_final_message()]
        assert [(each.stop_reason, [block.content for block in each.content]) for each in replies] == [
            ("compaction", [TEXT])
        ] * 2
        others = [{"type": "fallback"}, {"type": "mcp_tool_listing"}]
        compacted = {"role": "assistant", "content": [*whole.content, *others, {"type": "text", "text": "Go on."}]}
        await created(client, [{"role": "user", "content": "Old words"}, compacted, *QUESTION])
    assert [TEXT in a.requests[-1].messages[0]["content"], b"Old words" in a.requests[-1].raw] == [True, False]


async def test_no_tokens_only_warms_the_cache_and_a_model_tells_its_window(box, serve):
    a = await box("llamacpp")
    async with sdk(await serve(a)) as client:
        reply = await client.messages.create(model="m", max_tokens=0, messages=QUESTION)
        model = await client.models.retrieve("m")
    assert (reply.content, reply.stop_reason, len(a.requests)) == ([], "max_tokens", 1)
    assert (model.lifecycle, model.max_input_tokens) == ("active", 8192)
