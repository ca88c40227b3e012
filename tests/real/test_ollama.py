"""Against a real Ollama. FAILWISE_TEST_OLLAMA names the program; without it these are skipped, in CI too."""

import asyncio
import json
import os
import time

import httpx
import psutil
import pytest

from app.config import BackendConfig
from app.fleet.backend import Backend
from tests.support.llama import model_path
from tests.support.process import Server, free_port

PROGRAM = os.environ.get("FAILWISE_TEST_OLLAMA")
WINDOW = 512  # far from the 4,096 that is assumed where it will not tell
CHAT = "/v1/chat/completions"
HELLO = [{"role": "user", "content": "Count from one to a hundred, in words: one, two, three,"}]

pytestmark = [
    pytest.mark.skipif(not PROGRAM, reason="set FAILWISE_TEST_OLLAMA to an ollama program"),
    pytest.mark.xdist_group("real-engine"),
]


class OllamaServer(Server):
    def __init__(self, folder):
        port = free_port()
        env = {
            "HOME": str(folder),
            "OLLAMA_HOST": f"127.0.0.1:{port}",
            "OLLAMA_MODELS": str(folder / "models"),
            "OLLAMA_NO_CLOUD": "1",
            "OLLAMA_CONTEXT_LENGTH": str(WINDOW),
        }
        super().__init__([PROGRAM, "serve"], port, folder / "ollama.log", env=env, cwd=folder)

    async def _is_healthy(self):
        assert self.process.poll() is None, self.log
        try:
            return (await self.http.get("/")).status_code == 200
        except httpx.TransportError:
            return False

    async def run(self, *args):
        child = await asyncio.create_subprocess_exec(PROGRAM, *args, env=self._env, cwd=self._cwd)
        assert await child.wait() == 0

    async def create(self, name, modelfile):
        (self._cwd / "Modelfile").write_text(modelfile, encoding="utf-8")
        await self.run("create", name)

    async def kill_runners(self):
        for runner in psutil.Process(self.process.pid).children(recursive=True):
            runner.kill()


@pytest.fixture
async def ollama(tmp_path):
    server = OllamaServer(tmp_path)
    try:
        await server.start()
        await server.create("m", f"FROM {model_path()}\nPARAMETER num_thread 1\n")
        yield server
    finally:
        await server.close()


def history(turns):
    pair = [{"role": "user", "content": "one two three " * 15}, {"role": "assistant", "content": "Noted."}]
    return pair * turns + HELLO


async def direct(ollama, messages, **fields):
    return (await ollama.http.post(CHAT, json={"model": "m", "messages": messages, **fields})).json()


async def window(proxy, model):
    return (await proxy.http.get(f"/v1/models/{model}:latest")).json().get("max_model_len")


async def test_it_is_recognised_and_probes_load_nothing(ollama):
    async with httpx.AsyncHTTPTransport() as transport:
        backend = Backend("a", BackendConfig(url=ollama.url), transport, time.monotonic, 3)
        await backend.probe()
    assert (backend.engine.name, backend.describe("m").loaded) == ("ollama", False)
    assert (await ollama.http.get("/api/ps")).json()["models"] == []


async def test_copies_and_derived_models_have_their_real_window(ollama, serve):
    await ollama.run("cp", "m", "copy")
    await ollama.create("derived", "FROM m\nSYSTEM Be brief.\n")
    await ollama.create("wide", "FROM m\nPARAMETER num_ctx 1024\n")
    proxy = await serve(ollama)
    for model in ("m", "copy", "derived"):
        assert (await proxy.chat(HELLO, model, max_tokens=1)).status_code == 200
        assert await window(proxy, model) == WINDOW
    assert [row["name"] for row in (await ollama.http.get("/api/ps")).json()["models"]] == ["m:latest"]
    assert await window(proxy, "wide") is None
    await proxy.chat(HELLO, "wide", max_tokens=1)
    assert await window(proxy, "wide") == 1024


async def test_an_overflow_is_not_cut_in_silence_and_what_fits_is_sent_whole(ollama, serve):
    cut = await direct(ollama, history(16), max_tokens=1)
    assert cut["usage"]["prompt_tokens"] <= WINDOW < 16 * 45
    proxy = await serve(ollama, retry={"deadline": 120})
    fitting, long = await proxy.chat(history(6), max_tokens=1), await proxy.chat(history(16), max_tokens=1)
    assert (fitting.status_code, "x-failwise-compressed" in fitting.headers) == (200, False)
    assert fitting.json()["usage"]["prompt_tokens"] > 6 * 45
    assert (long.status_code, "x-failwise-compressed" in long.headers) == (200, True)


async def test_the_newer_name_for_the_limit_works_only_through_failwise(ollama, serve):
    fields = {"max_completion_tokens": 2, "temperature": 0, "reasoning_effort": "none", "stop": ["ten"]}
    assert (await direct(ollama, HELLO, **fields))["usage"]["completion_tokens"] > 2
    assert (await (await serve(ollama)).chat(HELLO, **fields)).json()["usage"]["completion_tokens"] == 2


@pytest.mark.parametrize("kill", ["kill_runners", "kill"])
async def test_an_answer_that_is_killed_midway_does_not_pass_as_whole(ollama, serve, kill):
    proxy, events = await serve(ollama), []
    body = {"model": "m", "messages": HELLO, "stream": True, "temperature": 0, "max_tokens": 300}
    async with proxy.http.stream("POST", CHAT, json=body) as response:
        async for line in response.aiter_lines():
            if line.startswith("data: {"):
                events.append(json.loads(line.removeprefix("data: ")))
                if len(events) == 3:
                    await getattr(ollama, kill)()
    assert "error" in events[-1]
    assert not any(choice.get("finish_reason") for event in events[:-1] for choice in event["choices"])
