"""Pages are shaped from mudler/LocalAI: core/http/routes/localai.go and core/http/endpoints/ollama/models.go."""

import json

import httpx

from engines.inference.contract import ModelInfo
from tests.support.chat import on_the_wire
from tests.support.mocked import mocked_fleet

WINDOWS = {"m": 32768, "cold": 2048, "unset": None}


def show(request):
    window = WINDOWS[json.loads(request.content)["model"].split(":")[0]]
    return httpx.Response(200, json={"model_info": {"general.context_length": window} if window else None})


def localai(running=({"name": "m:latest"}, {"name": "m:q4"})):
    fleet, router = mocked_fleet()
    router.get("/v1/models").respond(json={"data": [{"id": name, "object": "model"} for name in (*WINDOWS, "m:q4")]})
    router.get("/.well-known/localai.json").respond(json={"endpoints": {"chat_completions": "/v1/chat/completions"}})
    router.get("/").respond(text="Ollama is running")
    router.get("/api/ps", name="ps").respond(json={"models": running})
    router.post("/api/show").mock(side_effect=show)
    router.post("/v1/tokenize", name="tokenize", json={"model": "m", "content": "a b"}).respond(json={"tokens": [5, 6]})
    return fleet.backends["a"], router


async def test_it_is_not_taken_for_ollama_though_it_gives_that_greeting():
    backend, _ = localai()
    await backend.probe()
    assert (backend.engine.name, backend.cuts_silently("m")) == ("localai", False)


async def test_a_probe_tells_windows_and_what_is_loaded_and_loads_nothing():
    backend, router = localai()
    await backend.probe()
    assert backend.inventory.models == {
        "m": ModelInfo(32768, loaded=True),
        "cold": ModelInfo(2048, loaded=False),
        "unset": ModelInfo(None, loaded=False),
        "m:q4": ModelInfo(None, loaded=True),
    }
    assert not router["tokenize"].called


async def test_null_means_that_nothing_is_loaded():
    backend, _ = localai(running=None)
    await backend.probe()
    assert backend.describe("m") == ModelInfo(32768, loaded=False)


async def test_a_release_without_ollamas_routes_tells_only_its_list():
    backend, router = localai()
    router["ps"].respond(404)
    await backend.probe()
    assert (backend.up, backend.inventory.models["m"]) == (True, ModelInfo())


async def test_it_counts_with_the_models_tokenizer():
    backend, _ = localai()
    await backend.probe()
    assert await backend.engine.count_tokens(backend.call, "m", "a b") == 2


def test_the_limit_and_thinking_off_go_under_the_names_that_it_reads():
    body = on_the_wire("localai", thinks=False, max_completion_tokens=7)
    assert body == {"max_tokens": 7, "reasoning_effort": "none"}
