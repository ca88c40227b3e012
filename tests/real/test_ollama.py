"""Against a real Ollama, whose default window is scaled down for a CPU."""

import json

import pytest

DEFAULT = 256
CHAT = "/v1/chat/completions"
HELLO = [{"role": "user", "content": "Count from one to a hundred, in words: one, two, three,"}]
STORY = [{"role": "user", "content": "Tell me a long story about a lighthouse keeper."}]
PATIENT = {"deadline": 120}


def history(turns):
    pair = [{"role": "user", "content": "one two three " * 20}, {"role": "assistant", "content": "Noted."}]
    return pair * turns + HELLO


async def test_probes_load_nothing_and_a_model_that_was_just_made_is_found(ollama, serve):
    server = await ollama(DEFAULT)
    await server.create("m")
    proxy = await serve(server, health={"interval": 600})
    assert (await proxy.http.get("/v1/models/m")).json()["max_model_len"] == 8192
    assert server.loads == 0
    await server.create("new", "SYSTEM Be brief.")
    assert (await proxy.chat(HELLO, "new", max_tokens=1)).status_code == 200


@pytest.mark.parametrize("limit_in", ["config", "modelfile"])
async def test_a_chat_that_grows_is_whole_up_to_its_limit_and_then_shortened(ollama, serve, limit_in):
    server = await ollama(DEFAULT)
    await server.create("m", *(["PARAMETER num_ctx 1024"] if limit_in == "modelfile" else []))
    model = {"context_window": 1024} if limit_in == "config" else {}
    proxy = await serve(server, models={"m": model}, retry=PATIENT, compression={"engine": "trim"})
    replies = [await proxy.chat(history(turns), max_tokens=1) for turns in range(16)]
    whole = [each.json()["usage"]["prompt_tokens"] for each in replies if "x-failwise-compressed" not in each.headers]
    print("The prompt counts:", whole)
    growth = whole[1] - whole[0]
    assert whole == list(range(whole[0], 1024, growth))
    assert [each.status_code for each in replies] == [200] * 16
    assert server.loads == (3 if limit_in == "config" else 1)


async def test_a_larger_window_lasts_until_another_client_reloads_the_model(ollama, serve):
    server = await ollama(DEFAULT)
    await server.create("m")
    proxy = await serve(server, health={"interval": 600})
    for messages in (history(4), HELLO):
        await proxy.chat(messages, max_tokens=1)
    assert (await server.loaded_windows(), server.loads) == ([512], 2)
    await server.http.post(CHAT, json={"model": "m", "messages": HELLO, "max_tokens": 1})
    await proxy.chat(HELLO, max_tokens=1)
    assert (await server.loaded_windows(), server.loads) == ([DEFAULT], 3)


async def test_an_answer_that_fills_the_largest_window_says_so(ollama, serve):
    server = await ollama(DEFAULT)
    await server.create("m", "PARAMETER num_ctx 128")
    headers = {"x-failwise-compression": "off"}
    reply = (await (await serve(server)).chat(STORY, headers=headers, temperature=0, max_tokens=200)).json()
    assert (reply["choices"][0]["finish_reason"], reply["usage"]["total_tokens"]) == ("length", 129)


@pytest.mark.parametrize("kill", ["kill_runners", "kill"])
async def test_an_answer_that_is_killed_midway_does_not_pass_as_whole(ollama, serve, kill):
    server = await ollama(DEFAULT)
    await server.create("m")
    proxy, events = await serve(server), []
    body = {"model": "m", "messages": HELLO, "stream": True, "temperature": 0, "max_tokens": 300}
    async with proxy.http.stream("POST", CHAT, json=body) as response:
        async for line in response.aiter_lines():
            if line.startswith("data: {"):
                events.append(json.loads(line.removeprefix("data: ")))
                if len(events) == 3:
                    await getattr(server, kill)()
    assert "error" in events[-1]
    assert not any(choice.get("finish_reason") for event in events[:-1] for choice in event["choices"])


@pytest.mark.parametrize("own", [128, DEFAULT])
async def test_a_model_is_not_held_to_the_window_of_one_that_was_derived_from_it(ollama, serve, own):
    server = await ollama(DEFAULT)
    await server.create("m")
    await server.create("small", f"PARAMETER num_ctx {own}")
    proxy = await serve(server, health={"interval": 600})
    windows = []
    for model, messages in [("small", HELLO), ("m", HELLO)] * 2 + [("m", history(4))]:
        assert "x-failwise-compressed" not in (await proxy.chat(messages, model, max_tokens=1)).headers
        await proxy.chat(HELLO, "unknown")  # which makes it probe
        windows += await server.loaded_windows()
    assert windows == [own, DEFAULT, own, DEFAULT, 512]
