"""A real llama-server is killed in mid-answer, and another finishes it."""

import json

from app.output.continuation import OPENING_LENGTH

STORY = [{"role": "user", "content": "Tell me a long story about a lighthouse keeper."}]


async def read_and_kill(proxy, server, messages, after, **fields):
    """Kills the server once `after` characters have come."""
    stream = await proxy.client.chat.completions.create(
        model="smol", messages=messages, stream=True, temperature=0, stream_options={"include_usage": True}, **fields
    )
    chunks, text = [], ""
    async for chunk in stream:
        chunks.append(chunk)
        text += "".join(choice.delta.content or "" for choice in chunk.choices)
        if len(text) >= after and server.process.poll() is None:
            await server.kill()
    assert await proxy.metric("recoveries_total", action="resume") == 1
    return text, chunks


async def test_the_join_is_clean(llama, serve):
    first, second = await llama(), await llama()
    text, chunks = await read_and_kill(await serve(first, second), first, STORY, after=60, max_tokens=60)
    assert len({chunk.id for chunk in chunks}) == 1
    assert [c.finish_reason for chunk in chunks for c in chunk.choices if c.finish_reason] == ["length"]
    assert [chunk.usage.completion_tokens for chunk in chunks if chunk.usage] == [60]
    assert text.count(text[:OPENING_LENGTH]) == 1
    assert "  " not in text
    # A lost or doubled space would make the whole text tokenise differently from how the model wrote it.
    tokens = (await second.http.post("/tokenize", json={"content": text})).json()["tokens"]
    assert len(tokens) == 60


async def test_json_stays_valid(llama, serve):
    first, second = await llama(), await llama()
    fields = {name: {"type": "string", "minLength": 60, "maxLength": 80} for name in ("start", "end")}
    schema = {"type": "object", "properties": fields, "required": list(fields), "additionalProperties": False}
    wanted = {"type": "json_schema", "json_schema": {"name": "story", "schema": schema}}
    proxy = await serve(first, second)
    text, _ = await read_and_kill(proxy, first, STORY, after=30, max_tokens=200, response_format=wanted)
    assert [60 <= len(value) <= 80 for value in json.loads(text).values()] == [True, True]
