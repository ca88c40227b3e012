"""A real mlx_lm.server, named by FAILWISE_TEST_MLXLM. It downloads its model. Prompts are short, as a CPU is slow."""

import asyncio
import os
import re

import openai
import pytest

from tests.support.process import Server, eventually, free_port
from tests.support.proxy import backend

PROGRAM = os.environ.get("FAILWISE_TEST_MLXLM")
MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
NAME = "default_model"
WINDOW = 256
HELLO = [{"role": "user", "content": "Hi"}]
STORY = [{"role": "user", "content": "Tell me a long story."}]

pytestmark = [
    pytest.mark.skipif(not PROGRAM, reason="set FAILWISE_TEST_MLXLM to the path of mlx_lm.server"),
    pytest.mark.xdist_group("real-engine"),
]


@pytest.fixture
async def mlx(tmp_path):
    """await mlx(*flags, env=None, wait=True) -> a running server."""
    started = []

    async def start(*flags, env=None, wait=True):
        port = free_port()
        command = [PROGRAM, *flags, "--host", "127.0.0.1", "--port", port]
        started.append(Server(command, port, tmp_path / f"mlx-{port}.log", env=env))
        return await started[-1].start(wait)

    yield start
    for server in started:
        await server.close()


async def test_it_is_recognised_and_its_own_limit_does_not_end_an_answer(mlx, serve):
    server = await mlx("--model", MODEL, "--max-tokens", 2)
    proxy = await serve(server)
    assert "mlxlm" in proxy.log
    direct = await server.http.post("/v1/chat/completions", json={"messages": HELLO, "temperature": None})
    assert direct.status_code == 400
    reply = await proxy.client.chat.completions.create(model=NAME, messages=HELLO, temperature=None, max_tokens=None)
    assert reply.choices[0].finish_reason == "stop"
    assert reply.usage.completion_tokens > 2


async def test_it_is_up_with_no_cache_to_list(mlx, serve, tmp_path):
    server = await mlx(env={"HF_HUB_CACHE": str(tmp_path / "none")})
    assert (await server.http.get("/v1/models")).content == b""
    await (await serve(server)).sees("a", up=True)


async def test_it_is_down_once_its_generation_thread_has_died(mlx, serve, tmp_path):
    server = await mlx("--model", tmp_path, wait=False)  # a folder with no model in it
    await eventually(lambda: "generation thread died" in server.log, timeout=60)
    assert (await server.http.get("/v1/models")).status_code == 200
    proxy = await serve(server, wait=False)
    await eventually(lambda: "backend down" in proxy.log)


async def test_an_overflow_of_the_configured_window_never_reaches_it(mlx, serve):
    server = await mlx("--model", MODEL)
    proxy = await serve(backends={"a": backend(server, context_window=WINDOW)}, compression={"engine": "trim"})
    assert (await proxy.http.get(f"/v1/models/{NAME}")).json()["max_model_len"] == WINDOW
    turn = [{"role": "user", "content": "Name a colour of the sea."}, {"role": "assistant", "content": "It is blue."}]
    reply = await proxy.client.chat.completions.create(model=NAME, messages=turn * 60 + HELLO, max_tokens=4)
    assert reply.choices[0].message.content
    [read] = set(map(int, re.findall(r"progress: \d+/(\d+)", server.log)))
    assert read < WINDOW < reply.usage.prompt_tokens  # usage is of the conversation as the client sent it


async def test_a_stream_cut_by_a_kill_ends_in_an_error(mlx, serve):
    server = await mlx("--model", MODEL)
    proxy = await serve(server, retry={"deadline": 2})
    stream = await proxy.client.chat.completions.create(model=NAME, messages=STORY, stream=True, max_tokens=200)
    with pytest.raises(openai.APIError):
        async for chunk in stream:
            assert not chunk.choices[0].finish_reason
            if chunk.choices[0].delta.content:
                await server.kill()
    assert server.process.poll() is not None


async def test_another_answers_after_a_kill_when_nothing_was_sent(mlx, serve):
    first, second = await mlx("--model", MODEL), await mlx("--model", MODEL)
    proxy = await serve(first, second)
    asked = asyncio.create_task(proxy.client.chat.completions.create(model=NAME, messages=STORY, max_tokens=20))
    await eventually(lambda: re.search(r"progress: (\d+)/\1\b", first.log), timeout=60)
    await first.kill()
    assert (await asked).usage.completion_tokens == 20
    assert "POST /v1/chat/completions" in second.log
