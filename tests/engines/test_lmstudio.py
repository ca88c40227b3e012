"""LM Studio, against a box that answers as its documentation says."""

import pytest

from engines.inference.registry import ENGINES
from tests.support.chat import on_the_wire
from tests.support.simulator import Generic, Model, Reply

TURN = [{"role": "user", "content": "Say more of the sea. " * 20}, {"role": "assistant", "content": "It is wide."}]


class LmStudio(Generic):
    is_before_0_4 = False

    def describe(self, model):
        return {"owned_by": "organization_owner"}

    def overflow(self, request, window):
        return None

    def side_route(self, request):
        models = self.box.models.items()
        match request.method, request.path:
            case "GET", "/v1/models":
                return super().side_route(request)
            case "GET", "/api/v1/models" if not self.is_before_0_4:
                return Reply(200, {"models": [row(name, {name: m.window} if m.loaded else {}) for name, m in models]})
            case "GET", "/api/v0/models":
                return Reply(200, {"data": [old_row(name, model) for name, model in models]})
        error = f"Unexpected endpoint or method. ({request.method} {request.path}). Returning 200 anyway"
        return Reply(200, {"error": error})


def row(key, windows, **fields):
    instances = [{"id": name, "config": {"context_length": window}} for name, window in windows.items()]
    return {"type": "llm", "key": key, "max_context_length": 131072, "loaded_instances": instances} | fields


def old_row(name, model):
    state = {"state": "loaded", "loaded_context_length": model.window} if model.loaded else {"state": "not-loaded"}
    return {"id": name, "type": "llm", "max_context_length": 131072} | state


@pytest.fixture(params=["0.4", "0.3"])
async def studio(box, request):
    started = await box(models={"m": 2048, "cold": Model(16384, loaded=False)})
    started.engine = LmStudio(started)
    started.engine.is_before_0_4 = request.param == "0.3"
    return started


def chats(box):
    return [request for request in box.requests if request.path == "/v1/chat/completions"]


async def test_a_probe_finds_the_loaded_window_and_only_reads(studio, probed):
    backend = await probed(studio)
    assert backend.engine.name == "lmstudio"
    assert [(backend.window(name), backend.describe(name).loaded) for name in ("m", "cold")] == [
        (2048, True),
        (None, False),
    ]
    assert not studio.requests
    assert {probe.method for probe in studio.probes} == {"GET"}


async def test_a_long_chat_is_shortened_before_it_can_be_cut_and_no_sample_is_run(studio, serve):
    proxy = await serve(studio, compression={"engine": "trim"})
    assert (await proxy.chat(TURN * 40 + TURN[:1])).status_code == 200
    assert "/v1/completions" not in [request.path for request in studio.requests]
    assert [request.tokens < 2048 for request in chats(studio)] == [True]


async def test_a_cold_model_is_loaded_once_by_a_chat_and_keeps_its_whole_window(studio, serve):
    proxy, messages = await serve(studio), TURN * 70 + TURN[:1]
    for _ in range(2):
        assert (await proxy.chat(messages, "cold")).status_code == 200
    assert [len(request.messages) for request in chats(studio)] == [1, len(messages), len(messages)]
    assert chats(studio)[-1].tokens > ENGINES["lmstudio"].assumed_window
    assert {probe.method for probe in studio.probes} == {"GET"}


async def test_other_names_get_the_window_of_what_may_answer_them(box, probed):
    studio = await box(models={"m": 1, "m:2": 1, "named": 1})
    models = [
        row("m", {"m": 32768, "m:2": 8192}, capabilities={"vision": False}),
        row("named", {"mine": 16384}),
        row("embedder", {"embedder": 512}, type="embedding"),
    ]
    studio.overrides["/api/v1/models"] = Reply(200, {"models": models})
    backend = await probed(studio)
    windows = {"m": 32768, "m:2": 8192, "m@q4_k_m": 32768, "named": 16384, "local-model": 8192}
    assert {name: backend.window(name) for name in windows} == windows
    assert [backend.describe(name).lacks for name in ("m", "named")] == [{"image"}, set()]


@pytest.mark.parametrize("page", [{"models": [{"name": "m"}]}, {"error": "no such route"}, "<html>"])
async def test_another_server_that_answers_every_route_is_not_taken_for_it(box, probed, page):
    other = await box()
    other.overrides["/api/v1/models"] = Reply(200, page)
    assert (await probed(other)).engine.name == "generic"


def test_a_request_is_put_in_its_words():
    body = on_the_wire("lmstudio", thinks=False, max_completion_tokens=9)
    assert body == {"max_tokens": 9, "reasoning_effort": "none"}


@pytest.mark.parametrize(("configured", "kept"), [(65536, 8192), (4096, 4096)])
async def test_a_configured_window_cannot_be_wider_than_the_loaded_one(box, probed, configured, kept):
    studio = await box()
    studio.overrides["/api/v1/models"] = Reply(200, {"models": [row("m", {"m": 8192})]})
    backend = await probed(studio)
    backend.configure(backend.config.model_copy(update={"context_window": configured}), 3)
    assert backend.window("m") == kept
