"""Ollama's API, through Ollama's own Python client, in front of boxes that are not Ollama."""

import asyncio
import base64
import json

import httpx
import ollama
import pytest

from app.api.dialects.ollama.request import from_chat
from tests.support.chat import QUESTION, conversation
from tests.support.process import eventually
from tests.support.proxy import backend
from tests.support.simulator import TEXT, Answer, Cut, MemoryRefusal, Stall, ToolCall

PNG = b"\x89PNG\r\n\x1a\n\x00\x00\x00\rIHDR" + bytes(40)


def weather(city: str) -> str:
    """Get the weather"""


def client_of(proxy, **options):
    return ollama.AsyncClient(proxy.url, trust_env=False, **options)


def calls_then_answers(request):
    if any(message["role"] == "tool" for message in request.messages):
        return Answer()
    return Answer(
        "", tool_calls=[ToolCall("weather", '{"city": "Oslo"}'), ToolCall("weather", '{"city": "Rome"}', "2")]
    )


async def test_a_tool_loop_goes_on_through_a_box_that_is_killed_half_way(box, serve):
    a, b = [await box("llamacpp", answer=calls_then_answers) for _ in "ab"]
    client = client_of(await serve(a, b, models={"m": ["a/m", "b/m"]}))
    first = await client.chat("m:latest", QUESTION, tools=[weather])
    assert [call.function.arguments for call in first.message.tool_calls] == [{"city": "Oslo"}, {"city": "Rome"}]

    a.fail(Stall(after=12))
    results = [{"role": "tool", "content": text} for text in ("Rain", "Sun")]
    lines = []
    async for line in await client.chat("m:latest", [*QUESTION, first.message, *results], tools=[weather], stream=True):
        lines.append(line)
        await a.stop()
    assert "".join(line.message.content for line in lines) == TEXT
    assert [(line.model, line.done_reason) for line in lines if line.done] == [("m:latest", "stop")]
    _, asked, *told, _ = b.requests[-1].messages
    assert [(each["tool_call_id"], each["content"]) for each in told] == [
        (call["id"], text) for call, text in zip(asked["tool_calls"], ("Rain", "Sun"), strict=True)
    ]


async def test_a_stream_that_cannot_be_finished_ends_in_an_error_and_a_cut(box, serve):
    a = await box("ollama")
    a.fail(Cut(after=12), times=None)
    proxy = await serve(a)
    lines = []
    with pytest.raises(httpx.RemoteProtocolError):
        async with proxy.http.stream("POST", "/api/chat", json={"model": "m", "messages": QUESTION}) as reply:
            async for line in reply.aiter_lines():
                lines.append(line)
    assert (lines[-1].startswith('{"error":"'), '"done":true' in "".join(lines)) == (True, False)


async def test_options_format_thinking_and_images_reach_the_box(box, serve):
    a = await box(answer=Answer('{"a": 1}', reasoning="Hm."))
    asked = [{"role": "user", "content": "What is this?", "images": [PNG]}]
    options = {"temperature": 0.5, "num_predict": 30, "stop": ["END"], "num_ctx": 2048, "seed": -1}
    reply = await client_of(await serve(a)).chat("m", asked, format={"type": "object"}, options=options, think="low")
    assert (reply.message.content, reply.message.thinking, reply.eval_count > 0) == ('{"a": 1}', "Hm.", True)
    [sent] = a.requests
    assert (
        sent.messages[0]["content"][1]["image_url"]["url"] == f"data:image/png;base64,{base64.b64encode(PNG).decode()}"
    )
    assert sent.body.keys().isdisjoint({"num_ctx", "seed", "options"})
    assert sent.body["response_format"]["json_schema"]["schema"] == {"type": "object"}
    assert [sent.body[name] for name in ("temperature", "max_tokens", "stop", "reasoning_effort")] == [
        0.5,
        30,
        ["END"],
        "low",
    ]


async def test_generate_goes_on_from_its_context_and_a_raw_prompt_skips_the_template(box, serve):
    a = await box()
    client = client_of(await serve(a))
    first = await client.generate("m", "One?")
    await client.generate("m", "Two?", context=first.context)
    assert [each["content"] for each in a.requests[-1].messages] == ["One?", TEXT, "Two?"]
    assert (await client.generate("m", "def f(", raw=True, options={"num_predict": 2})).done_reason == "length"
    assert (a.requests[-1].path, a.requests[-1].body["prompt"]) == ("/v1/completions", "def f(")


async def test_vectors_come_in_both_shapes(box, serve):
    proxy = await serve(await box())
    direct = (await proxy.http.post("/v1/embeddings", json={"model": "m", "input": ["a", "b"]})).json()["data"]
    assert (await client_of(proxy).embed("m", ["a", "b"])).embeddings == [row["embedding"] for row in direct]
    assert (await client_of(proxy).embeddings("m", "a")).embedding == direct[0]["embedding"]


async def test_a_key_lists_and_asks_only_its_own_models(box, serve):
    keys = {"ann": {"key": "anns-secret-key", "models": ["m"]}}
    proxy = await serve(await box("omlx", {"m": 4096, "other": 4096}), api_keys=keys)
    client = client_of(proxy, headers={"Authorization": "Bearer anns-secret-key"})
    assert [each.model for each in (await client.list()).models] == ["m:latest"]
    info = (await client.show("m:latest")).modelinfo
    assert info[f"{info['general.architecture']}.context_length"] == 4096
    for ask, status in (
        (client.show("other"), 404),
        (client.chat("other", QUESTION), 404),
        (client_of(proxy).ps(), 401),
    ):
        with pytest.raises(ollama.ResponseError) as refusal:
            await ask
        assert (refusal.value.status_code, type(refusal.value.error)) == (status, str)


async def test_compression_the_cap_and_metrics_apply(box, serve):
    small, cloud = await box("llamacpp", {"m": 2048}), await box(models={"paid": 8192})
    proxy = await serve(small, backends={"cloud": backend(cloud, paid={"daily_tokens": 10})}, compression="trim")
    small.fail(MemoryRefusal())
    assert (await client_of(proxy).chat("m", conversation(4000))).message.content == TEXT
    assert small.requests[-1].tokens < 2048
    with pytest.raises(ollama.ResponseError) as refusal:
        await client_of(proxy).chat("paid", conversation(400))
    assert (refusal.value.status_code, cloud.requests) == (503, [])

    async def counted():
        return await proxy.metric("requests_total") == 2

    await eventually(counted)


@pytest.mark.parametrize(
    ("start", "told"),
    [
        (b"\xff\xd8\xff\xe1", "data:image/jpeg;base64,"),
        (b"RIFF\n\0\0\0WEBPVP8 ", "data:image/webp;base64,"),
        (b"GIF89a", "data:image/gif;base64,"),
        (b"RIFF\n\0\0\0WAVE", '"format": "wav"'),
        (b"ID3\4", '"format": "mp3"'),
    ],
)
def test_media_is_told_by_its_first_bytes_and_loses_its_line_breaks(start, told):
    data = start + bytes(200)
    sent = json.dumps(from_chat({"messages": [{"role": "user", "images": [base64.encodebytes(data).decode()]}]}))
    assert (told in sent, base64.b64encode(data).decode() in sent) == (True, True)


def test_whole_numbers_may_be_spelled_as_floats():
    sent = from_chat({"messages": QUESTION, "options": {"num_predict": 30.0, "top_k": 40.0, "seed": 7.0}})
    assert json.dumps([sent[name] for name in ("max_tokens", "top_k", "seed")]) == "[30, 40, 7]"


def test_results_find_their_calls_by_id_then_name_then_order():
    calls = [{"id": f"id{place}", "function": {"name": name}} for place, name in enumerate("ffgh")]
    clues = [{"tool_call_id": "id1"}, {"tool_name": "h"}, {"tool_call_id": "id1", "tool_name": "f"}, {}]
    results = [{"role": "tool", "content": str(place), **clue} for place, clue in enumerate(clues)]
    _, asked, *told = from_chat({"messages": [*QUESTION, {"role": "assistant", "tool_calls": calls}, *results]})[
        "messages"
    ]
    by_call = {each["tool_call_id"]: each["content"] for each in told}
    assert [by_call[call["id"]] for call in asked["tool_calls"]] == ["2", "0", "3", "1"]


def chat(**fields):
    return "/api/chat", {"model": "m", "messages": QUESTION} | fields


def saying(**message):
    return chat(messages=[{"role": "user", **message}])


BAD_INPUT = [
    (*chat(messages="Hello"), "messages"),
    (*chat(options={"temperature": "hot"}), "options.temperature"),
    (*chat(options=[]), "options"),
    (*chat(format="yaml"), "format"),
    (*chat(think="hard"), "think"),
    (*chat(stream="yes"), "stream"),
    (*chat(tools=[{"type": "function"}]), "tools[0].function"),
    (*saying(role="robot"), "messages[0].role"),
    (*saying(content=[{"type": "text"}]), "messages[0].content"),
    (*saying(images=["data:image/png;base64,AAAA"]), "messages[0].images[0]"),
    (*saying(images=[base64.b64encode(b"%PDF-1.4 and so on").decode()]), "messages[0].images[0]"),
    (*saying(images=[""]), "messages[0].images[0]"),
    (*saying(role="assistant", tool_calls=[{"function": {"name": "f", "arguments": "{}"}}]), "arguments"),
    ("/api/generate", {"model": "m", "prompt": 3}, "prompt"),
    ("/api/generate", {"model": "m", "prompt": "a", "context": [70000]}, "context"),
    ("/api/generate", {"model": "m", "prompt": "a", "template": "{{ .Prompt }}"}, "template"),
    ("/api/generate", {"model": "m", "prompt": "a", "context": list(json.dumps([""] * 50_001).encode())}, "turns"),
    ("/api/embed", {"model": "m", "input": [1]}, "input"),
    ("/api/embeddings", {"model": "m", "prompt": ["a"]}, "prompt"),
    ("/api/show", {}, "model"),
    ("/api/show", [], "object"),
    ("/api/pull", {"model": "m"}, "Do that on the box"),
]


async def test_bad_input_is_named_in_ollamas_shape(box, serve):
    a = await box()
    proxy = await serve(a)
    replies = await asyncio.gather(*(proxy.http.post(path, json=body) for path, body, _ in BAD_INPUT))
    for reply, (_, body, named) in zip(replies, BAD_INPUT, strict=True):
        assert (reply.status_code, list(reply.json()), named in reply.json()["error"]) == (400, ["error"], True), body
    assert a.requests == []
    unknown = await proxy.http.get("/api/nothing")
    assert (unknown.status_code, "chat, generate" in unknown.json()["error"]) == (404, True)
