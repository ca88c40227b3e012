"""What works direct works through failwise: the SDK's ordinary surface, sent both ways to real engines.

Each way has a fresh server, so both start from the same cache and the answers can be compared word for word.
"""

import json
import re

import openai
import pytest

WEATHER = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
TOOLS = [{"type": "function", "function": {"name": "weather", "description": "Get the weather", "parameters": WEATHER}}]
CALL = {"id": "call_1", "type": "function", "function": {"name": "weather", "arguments": '{"city":"Oslo"}'}}
SCHEMA = {"type": "json_schema", "json_schema": {"name": "place", "schema": WEATHER}}
RULES = " ".join(f"Rule {n}: keep the shelves of the library tidy." for n in range(25))


def asking(text, **fields):
    return {"messages": [{"role": "user", "content": text}], **fields}


def under_rules(text):
    return {"messages": [{"role": "system", "content": RULES}, {"role": "user", "content": text}], "max_tokens": 2}


IN_OSLO = asking("What is the weather in Oslo?", tools=TOOLS)
RESULT = [{"role": "assistant", "tool_calls": [CALL]}, {"role": "tool", "tool_call_id": "call_1", "content": "Rain"}]
SAME = {
    "text": asking("Name the capital of France."),
    "streamed": asking("Name the capital of Spain.", stream=True, stream_options={"include_usage": True}),
    "limit": asking("Tell a story.", max_tokens=3),
    "stop": asking("Count: 1, 2, 3, 4, 5, 6. Repeat that.", stop=["4"]),
    "logprobs": asking("Say hello.", logprobs=True, top_logprobs=2, max_tokens=3),
    "n": asking("Say yes.", n=2, max_tokens=3),
    "schema": asking("Give the capital of Norway as JSON.", response_format=SCHEMA),
    "call": IN_OSLO,
    "streamed call": IN_OSLO | {"stream": True, "stream_options": {"include_usage": True}},
    "required": IN_OSLO | {"tool_choice": "required"},
    "after a call": IN_OSLO | {"messages": IN_OSLO["messages"] + RESULT, "max_tokens": 8},
    "long prefix": under_rules("Is it warm?"),
    "long prefix again": under_rules("Who are you?"),
}
# An engine may ignore these, so failwise is held to what was asked for.
BETTER = {
    "json_object": (
        asking("Give JSON with the key color.", response_format={"type": "json_object"}),
        lambda choice: isinstance(json.loads(choice["text"]), dict),
    ),
    "a call demanded of a greeting": (
        asking("Hello!", tools=TOOLS, tool_choice="required"),
        lambda choice: [name for name, _ in choice["calls"]] == ["weather"],
    ),
    "none": (IN_OSLO | {"tool_choice": "none"}, lambda choice: choice["text"] and not choice["calls"]),
    "named": (
        IN_OSLO | {"tool_choice": {"type": "function", "function": {"name": "weather"}}},
        lambda choice: choice["calls"] == [("weather", {"city": "Oslo"})],
    ),
}


async def outcome(url, fields):
    async with openai.AsyncOpenAI(base_url=f"{url}/v1", api_key="unused", max_retries=0) as client:
        fields = {"model": "m", "temperature": 0, "max_tokens": 40} | fields
        if fields.pop("stream", False):
            async with client.chat.completions.with_streaming_response.create(stream=True, **fields) as response:
                state = openai.lib.streaming.chat.ChatCompletionStreamState()
                async for chunk in await response.parse():
                    state.handle_chunk(chunk)
            reply = state.current_completion_snapshot
        else:
            reply = await client.chat.completions.create(**fields)
    choices = [
        {
            "text": choice.message.content or "",
            "calls": [(c.function.name, json.loads(c.function.arguments)) for c in choice.message.tool_calls or ()],
            "finish": choice.finish_reason,
            "logprobs": [each.token for each in choice.logprobs.content] if choice.logprobs else None,
        }
        for choice in reply.choices
    ]
    return {"choices": choices, "usage": (reply.usage.prompt_tokens, reply.usage.completion_tokens)}


def tokens_read(server):
    """Of prompts, and not from the cache, as the engine's own log counts them."""
    if from_llama := re.findall(r"prompt eval time = +[\d.]+ ms / +(\d+) tokens", server.log):
        return sum(map(int, from_llama))
    return sum(map(int, re.findall(r'msg="loading cache slot".* remaining=(\d+)', server.log)))


@pytest.fixture(params=["llama-server", "ollama"])
def engine(request, llama, ollama):
    async def start(*flags):
        if request.param == "llama-server":
            return await llama("--jinja", "-np", 2, "-kvu", *flags, alias="m", granite=True)
        server = await ollama(2048)
        await server.create("m", granite=True)
        return server

    return start


async def test_chats_are_the_same_or_better_and_cost_the_engine_no_more(engine, serve):
    server = await engine()
    direct = {name: await outcome(server.url, fields) for name, fields in SAME.items()}
    read_direct = tokens_read(server)
    await server.kill()

    server = await engine()
    proxy = await serve(server, retry={"deadline": 120})
    assert {name: await outcome(proxy.url, fields) for name, fields in SAME.items()} == direct
    assert direct["call"]["choices"][0]["calls"] == [("weather", {"city": "Oslo"})]
    assert 0 < tokens_read(server) <= read_direct
    for name, (fields, holds) in BETTER.items():
        assert holds((await outcome(proxy.url, fields))["choices"][0]), name


async def test_a_schema_that_the_grammar_cannot_hold_is_answered(llama, serve):
    long_text = {"type": "object", "properties": {"city": {"type": "string", "maxLength": 100_000}}}
    tools = [{"type": "function", "function": TOOLS[0]["function"] | {"parameters": long_text}}]
    proxy = await serve(await llama("--jinja", alias="m", granite=True))
    assert (await outcome(proxy.url, IN_OSLO | {"tools": tools}))["choices"][0]["calls"] == [
        ("weather", {"city": "Oslo"})
    ]


async def test_json_object_does_not_replace_the_clients_own_constraint(llama, serve):
    proxy = await serve(await llama("--jinja", alias="m"))
    only_one = {"type": "object", "properties": {"a": {"const": 1}}, "required": ["a"]}
    for own in ({"json_schema": only_one}, {"grammar": r'root ::= "{\"a\":1}"'}):
        fields = asking("Name a colour.", response_format={"type": "json_object"}, extra_body=own)
        assert json.loads((await outcome(proxy.url, fields))["choices"][0]["text"]) == {"a": 1}


async def test_vectors_are_the_same(llama, serve):
    async def vectors(url, **fields):
        async with openai.AsyncOpenAI(base_url=f"{url}/v1", api_key="unused") as client:
            return [row.embedding for row in (await client.embeddings.create(model="m", input=["a b"], **fields)).data]

    server = await llama("--embeddings", "--pooling", "mean", alias="m")
    proxy = await serve(server)
    for fields in ({}, {"encoding_format": "float"}):
        assert (await vectors(proxy.url, **fields))[0] == pytest.approx(
            (await vectors(server.url, **fields))[0], abs=1e-3
        )
