"""The simulator, asked directly: the other tests prove little unless it really misbehaves."""

import json

import httpx
import pytest

from tests.support.chat import QUESTION, Streamed, conversation, text_of
from tests.support.process import eventually
from tests.support.simulator import (
    TEXT,
    Abort,
    Answer,
    CleanEnd,
    Cut,
    CutCall,
    EmptyTurn,
    ErrorIn200,
    Frozen,
    LeakedCall,
    Loop,
    MemoryRefusal,
    OneToken,
    Raw,
    Reply,
    SlowPrefill,
    ToolCall,
)

ENGINES = ["omlx", "llamacpp", "llamacpp-router", "ollama", "generic"]


@pytest.fixture
async def http():
    async with httpx.AsyncClient(trust_env=False) as client:
        yield client


async def ask(http, box, messages=QUESTION, **fields):
    return await http.post(f"{box.url}/v1/chat/completions", json={"model": "m", "messages": messages, **fields})


@pytest.mark.parametrize("engine", ENGINES)
async def test_answers_and_keeps_to_the_limits(box, http, engine):
    a = await box(engine)
    assert text_of(await ask(http, a)) == TEXT
    assert text_of(await ask(http, a, stop=" at dusk")) == "The lighthouse keeper climbed the stairs"
    streamed = Streamed(await ask(http, a, stream=True, max_tokens=3))
    assert (streamed.text, streamed.finish_reasons, streamed.done) == ("The lighthouse keeper", ["length"], 1)
    assert not any(request.hung_up for request in a.requests)


@pytest.mark.parametrize(
    ("engine", "flag", "expected"),
    [("omlx", {"partial": True}, TEXT[15:]), ("omlx", {}, TEXT), ("llamacpp", {}, TEXT[14:]), ("generic", {}, TEXT)],
)
async def test_continues_in_the_engines_way(box, http, engine, flag, expected):
    messages = [*QUESTION, {"role": "assistant", "content": "The lighthouse", **flag}]
    assert Streamed(await ask(http, await box(engine), messages, stream=True)).text == expected


@pytest.mark.parametrize("engine", ["omlx", "llamacpp"])
async def test_an_answer_or_a_loop_ends_with_the_window(box, http, engine):
    a = await box(engine, {"m": 30})
    a.fail(Loop(unit=" and on"))
    for start in ("and on and on", "The lighthouse"):
        reply = (await ask(http, a)).json()
        [choice] = reply["choices"]
        assert choice["message"]["content"].lstrip().startswith(start)
        assert (choice["finish_reason"], reply["usage"]["total_tokens"]) == ("length", 30)


ARGUMENTS = json.dumps({"a": 1234})


@pytest.mark.parametrize(
    ("fault", "expected"),
    [
        (Loop("reasoning", " hm"), ("", " hm" * 5, [], "length")),
        (Loop("arguments", " hm"), ("Yes", "", ['{"text": " hm hm'], "length")),
        (OneToken(), ("!!!!!", "", [], "length")),
        (EmptyTurn(), ("", "", [], "stop")),
        (EmptyTurn("Well."), ("", "Well.", [], "stop")),
        (LeakedCall(), (f'Yes\n<tool_call>\n{{"name": "f", "arguments": {ARGUMENTS}}}\n</tool_call>', "", [], "stop")),
        (CutCall(), ("Yes", "", ['{"a":'], "tool_calls")),
    ],
)
async def test_a_bad_answer_ends_properly(box, http, fault, expected):
    a = await box(answer=Answer("Yes", tool_calls=[ToolCall("f", ARGUMENTS)]))
    a.fail(fault)
    [choice] = (await ask(http, a, max_tokens=5)).json()["choices"]
    message = choice["message"]
    arguments = [call["function"]["arguments"] for call in message.get("tool_calls", [])]
    assert (message["content"], message.get("reasoning_content", ""), arguments, choice["finish_reason"]) == expected


async def test_omlx_hides_failures_behind_a_200(box, http):
    a = await box("omlx")
    a.keepalive = 0.01
    a.fail(ErrorIn200())
    a.fail(SlowPrefill(0.1))
    a.fail(Abort(after=1), times=2)
    refused = await ask(http, a)
    assert (refused.status_code, refused.json()["error"]["code"]) == (200, "prefill_memory_exceeded")
    assert (await ask(http, a, stream=True)).text.count("keepalive") > 1
    assert Streamed(await ask(http, a, stream=True)).text.startswith("The lighthouse keeper\n\n[Error: ")
    with pytest.raises(httpx.RemoteProtocolError):
        await ask(http, a)


async def test_ollama_loads_on_demand_and_truncates_in_silence(box, http):
    a = await box("ollama", {"m": 1000})
    assert (await http.get(f"{a.url}/api/ps")).json() == {"models": []}
    assert (await ask(http, a, conversation(3000))).json()["usage"]["prompt_tokens"] < 1000
    assert a.requests[0].truncated
    assert (await http.get(f"{a.url}/api/ps")).json()["models"][0]["context_length"] == 1000


@pytest.mark.parametrize(
    "roles", ["user system", "system", "user user", "assistant user", "user assistant tool", "user narrator"]
)
async def test_the_template_is_strict(box, http, roles):
    messages = [{"role": role, "content": "x"} for role in roles.split()]
    assert (await ask(http, await box(), messages)).status_code == 400


async def test_faults_follow_the_script(box, http):
    a = await box("omlx")
    a.fail(Reply(418), times=None, when=lambda request: request.tokens > 500)
    a.fail(MemoryRefusal(), times=2)
    assert [(await ask(http, a)).status_code for _ in range(3)] == [400, 400, 200]
    assert (await ask(http, a, conversation(1000))).status_code == 418
    a.fail(CleanEnd(after=1))
    assert not Streamed(await ask(http, a, stream=True)).finish_reasons
    for fault in (Cut(after=1), Raw(), Raw(b"not HTTP\r\n\r\n")):
        a.fail(fault)
        with pytest.raises(httpx.RemoteProtocolError):
            await ask(http, a, stream=True)


async def test_notices_a_hang_up_and_restarts_on_its_port(box, http):
    a = await box()
    a.fail(Frozen())
    with pytest.raises(httpx.ReadTimeout):
        await http.post(f"{a.url}/v1/completions", json={"model": "m", "prompt": "x"}, timeout=0.3)
    await eventually(lambda: a.requests[0].hung_up and a.active == 0)
    url = a.url
    await a.stop()
    with pytest.raises(httpx.ConnectError):
        await ask(http, a)
    await a.start()
    assert (a.url, text_of(await ask(http, a))) == (url, TEXT)


async def test_rerank_and_audio(box, http):
    a = await box()
    ranked = await http.post(f"{a.url}/v1/rerank", json={"model": "m", "query": "tide", "documents": ["x", "a tide"]})
    assert [result["index"] for result in ranked.json()["results"]] == [1, 0]
    speech = await http.post(f"{a.url}/v1/audio/speech", json={"model": "m", "input": "hello"})
    await http.post(f"{a.url}/v1/audio/transcriptions", data={"model": "m"}, files={"file": ("a.wav", speech.content)})
    assert a.requests[-1].body == {"model": "m", "file": speech.content}
