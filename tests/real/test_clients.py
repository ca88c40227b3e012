"""Clients of other APIs than OpenAI's, in front of real engines."""

import asyncio
import json

from tests.real.test_differential import TOOLS, WEATHER
from tests.support.ollama import ollama_path
from tests.support.process import clean_environment

CAPITAL = [{"role": "user", "content": "Name the capital of France."}]
COUNT = "Write the numbers from one to twenty in words, with commas between them."


async def test_the_ollama_command_goes_on_through_a_server_that_is_killed(llama, serve, tmp_path):
    first, second = [await llama("-np", 1) for _ in range(2)]
    model = {"targets": ["a/smol", "b/smol"], "overrides": {"temperature": 0, "max_tokens": 40}}
    proxy = await serve(first, second, models={"smol": model}, retry={"deadline": 60})
    env = clean_environment() | {"OLLAMA_HOST": proxy.url, "HOME": str(tmp_path)}

    async def ollama(*args, after_some_output=None):
        pipes = {"stdin": asyncio.subprocess.DEVNULL, "stdout": asyncio.subprocess.PIPE}
        child = await asyncio.create_subprocess_exec(ollama_path(), *args, env=env, **pipes)
        output = await child.stdout.readexactly(10)
        if after_some_output:
            await after_some_output()
        output += await child.stdout.read()
        assert await child.wait() == 0
        return output.decode()

    assert "smol:latest" in await ollama("list")
    assert "2048" in await ollama("show", "smol")
    whole = await ollama("run", "smol", COUNT)
    resumed = await ollama("run", "smol", COUNT, after_some_output=first.kill)
    assert "then=resume" in proxy.log
    assert resumed[:40] == whole[:40]


def shape(value):
    """Its fields and their types. Counts, text and the like are compared beside it."""
    if isinstance(value, dict):
        return {name: shape(each) for name, each in value.items()}
    return [shape(each) for each in value[:1]] if isinstance(value, list) else type(value).__name__


IN_OSLO = {"messages": [{"role": "user", "content": "What is the weather in Oslo?"}], "tools": TOOLS}
ASKED = {
    "chat": ("chat", {"messages": CAPITAL}),
    "stream": ("chat", {"messages": CAPITAL, "stream": True}),
    "limit": ("chat", {"messages": CAPITAL, "options": {"temperature": 0, "num_predict": 2}}),
    "call": ("chat", IN_OSLO),
    "streamed call": ("chat", IN_OSLO | {"stream": True}),
    "format": ("chat", {"messages": CAPITAL, "format": WEATHER}),
    "logprobs": ("chat", {"messages": CAPITAL, "logprobs": True, "options": {"temperature": 0, "num_predict": 2}}),
    "load": ("chat", {"messages": []}),
    "generate": ("generate", {"prompt": "Name the capital of Spain.", "system": "Be brief."}),
    "raw": ("generate", {"prompt": "One, two,", "raw": True, "options": {"temperature": 0, "num_predict": 4}}),
    "unknown model": ("chat", {"model": "nothing", "messages": CAPITAL}),
}
ALIKE = ("model", "done", "done_reason", "prompt_eval_count", "eval_count")


async def outcome(server, route, fields):
    body = {"model": "m", "stream": False, "options": {"temperature": 0, "num_predict": 40}} | fields
    reply = await server.http.post(f"/api/{route}", json=body, timeout=300)
    lines = [json.loads(line) for line in reply.text.splitlines()]
    messages = [line.get("message", {}) for line in lines]
    return {
        "head": (reply.status_code, reply.headers["content-type"].partition(";")[0]),
        "shapes": (shape(lines[0]), shape(lines[-1])),
        "text": "".join(each.get("content", "") + each.get("response", "") for each in (*messages, *lines)),
        "calls": [call["function"] for each in messages for call in each.get("tool_calls", ())],
        **{name: lines[-1].get(name) for name in ALIKE},
    }


async def test_our_ollama_api_is_ollamas_field_by_field(ollama, serve):
    server = await ollama(2048)
    await server.create("m", granite=True)
    proxy = await serve(server, retry={"deadline": 120})
    for name, asked in ASKED.items():
        assert await outcome(proxy, *asked) == await outcome(server, *asked), name
    for route in ("tags", "ps"):
        [ours], [theirs] = [(await each.http.get(f"/api/{route}")).json()["models"] for each in (proxy, server)]
        assert {name: shape(ours.get(name)) for name in theirs} == shape(theirs)
        assert ours["name"] == theirs["name"]
    assert (ours["context_length"], theirs["context_length"]) == (32768, 2048)  # ours is what it can grow to


async def test_llama_servers_own_routes_give_what_it_gives(llama, serve):
    first, second = [await llama("-np", 1) for _ in range(2)]
    proxy = await serve(first, second, models={"smol": ["a/smol", "b/smol"]})
    await first.kill()
    bodies = {
        "/tokenize": {"content": "Hello there", "with_pieces": True},
        "/detokenize": {"tokens": [100, 200]},
        "/apply-template": {"messages": CAPITAL},
    }
    for path, body in bodies.items():
        assert (await proxy.http.post(path, json=body)).json() == (await second.http.post(path, json=body)).json()
    assert (await proxy.http.get("/props")).json() == (await second.http.get("/props")).json()

    body = {"prompt": "One, two,", "n_predict": 4, "temperature": 0, "cache_prompt": False}
    ours, theirs = [(await each.http.post("/completion", json=body)).json() for each in (proxy, second)]
    assert ours | {"timings": None} == theirs | {"timings": None}
    streamed = await proxy.http.post("/completion", json=body | {"stream": True})
    events = [json.loads(line[5:]) for line in streamed.text.splitlines() if line.startswith("data:")]
    assert ("".join(each["content"] for each in events), events[-1]["stop"]) == (theirs["content"], True)

    too_long = {"prompt": "tide " * 3000}
    ours, theirs = [(await each.http.post("/completion", json=too_long)).json()["error"] for each in (proxy, second)]
    assert [ours[name] for name in ("n_ctx", "n_prompt_tokens")] == [2048, theirs["n_prompt_tokens"]]
    for path, bad in (("/completion", []), ("/completion", {"stream": "yes"}), ("/infill", {"model": 3})):
        assert (await proxy.http.post(path, json=bad)).json()["error"]["type"] == "invalid_request_error"
    for path in ("/props", "/slots/0?action=erase", "/lora-adapters", "/models/unload"):
        assert (await proxy.http.post(path, json={})).status_code in (404, 405)


async def test_counts_and_progress_are_the_servers_own(llama, serve):
    proxy = await serve(await llama("-np", 1))
    streamed = await proxy.stream(CAPITAL, "any", max_tokens=2, return_progress=True)
    total = next(each["prompt_progress"]["total"] for each in streamed.events if "prompt_progress" in each)
    for path, field in (("/v1/messages/count_tokens", "messages"), ("/v1/responses/input_tokens", "input")):
        assert (await proxy.http.post(path, json={"model": "smol", field: CAPITAL})).json()["input_tokens"] == total
