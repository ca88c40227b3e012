import httpx
import pytest

from app.core.context import Target
from app.fleet.transport import is_local, proxy_for
from classifier import Cause, Reason
from tests.support.mocked import mocked_fleet


def listing(*rows):
    return {"object": "list", "data": list(rows)}


async def probed(pages, **config):
    fleet, router = mocked_fleet(**config)
    for path, page in pages.items():
        router.get(path).respond(**({"text": page} if isinstance(page, str) else {"json": page}))
    await fleet.backends["a"].probe()
    return fleet, fleet.backends["a"], router


OMLX = {"/v1/models": listing({"id": "m", "owned_by": "omlx", "max_model_len": 8192})}
LLAMA = {"/v1/models": listing({"id": "m", "owned_by": "llamacpp", "meta": {"n_ctx": 8192, "n_ctx_train": 99999}})}
OLD_LLAMA = {
    "/v1/models": listing({"id": "m", "owned_by": "llamacpp"}),
    "/props": {"default_generation_settings": {"n_ctx": 8192}},
}
OLLAMA = {
    "/v1/models": listing({"id": "m:latest", "owned_by": "library"}),
    "/": "Ollama is running",
    "/api/ps": {"models": [{"name": "m:latest", "context_length": 8192}]},
}
VLLM = {"/v1/models": listing({"id": "m", "owned_by": "vllm", "max_model_len": 8192})}


@pytest.mark.parametrize(
    ("pages", "engine"),
    [(OMLX, "omlx"), (LLAMA, "llamacpp"), (OLD_LLAMA, "llamacpp"), (OLLAMA, "ollama"), (VLLM, "vllm")],
)
async def test_each_engine_is_recognised_with_its_window(pages, engine):
    _, backend, _ = await probed(pages)
    assert (backend.up, backend.engine.name, backend.window("m")) == (True, engine, 8192)


@pytest.mark.parametrize(("props", "window"), [({}, 8192), ({"role": "router"}, None)])
async def test_only_a_llama_server_with_one_model_answers_to_any_name(props, window):
    _, backend, _ = await probed({**LLAMA, "/props": props})
    assert backend.window("whatever") == window


async def test_a_wrong_key_shows_though_the_list_needs_none():
    _, backend, router = await probed(LLAMA)
    router.get("/props").respond(401, json={"error": {"message": "Invalid API Key"}})
    await backend.probe()
    assert (backend.up, backend.problem.reason) == (False, Reason.AUTH)


async def test_the_list_outlives_an_outage():
    fleet, backend, router = await probed(LLAMA)
    router.get("/v1/models").respond(503, json={"error": {"message": "Loading model"}})
    await backend.probe()
    assert (backend.up, backend.problem.cause) == (False, Cause.MODEL_LOADING)
    router.get("/v1/models").respond(404)
    await backend.probe()
    assert not backend.up
    assert fleet.routes().for_client("m").targets == (Target("a", "m"),)


@pytest.mark.parametrize("window", [-1, 0, "8192", True, 1e99, 2**70, None, []])
async def test_nonsense_in_a_list_is_ignored(window):
    rows = [None, 3, {"id": None}, {"id": "a\nb"}, {"id": "m", "max_model_len": window, "meta": 1, "owned_by": []}]
    fleet, backend, _ = await probed({"/v1/models": listing(*rows)})
    assert (fleet.routes().names(), backend.window("m")) == (["m"], None)


async def test_a_backend_without_discovery_serves_only_what_names_it():
    backends = {"a": {"url": "http://a.test", "discover": False}}
    fleet, _, _ = await probed(OMLX, backends=backends, models={"coder": {"targets": ["a/m"]}})
    assert fleet.routes().names() == ["coder"]
    assert fleet.routes().for_client("m") is fleet.routes().for_client("a/m") is None


async def test_a_fallback_is_a_models_name_before_it_is_a_backends():
    pages = {"/v1/models": listing({"id": "a/m"}, {"id": "x"})}
    fleet, _, _ = await probed(pages, models={"coder": {"targets": ["a/x"], "fallbacks": ["a/m", "a/n"]}})
    fallbacks = fleet.routes().for_client("coder").fallbacks
    assert [route.targets for route in fallbacks] == [(Target("a", "a/m"),), (Target("a", "n"),)]


async def test_a_window_stated_in_an_error_stands_until_discovery_changes_or_it_expires():
    now = [0]
    _, backend, router = await probed(VLLM, clock=lambda: now[0])
    backend.stats["m"].learn_window(4096, 8192)
    await backend.probe()
    assert backend.window("m") == 4096
    now[0] = 601
    assert backend.window("m") == 8192
    backend.stats["m"].learn_window(4096, 8192)
    router.get("/v1/models").respond(json=listing({"id": "m", "max_model_len": 32768}))
    await backend.probe()
    assert backend.window("m") == 32768


@pytest.mark.parametrize("host", ["127.0.0.1", "::1", "192.168.1.9", "100.101.1.2", "studio", "studio.local"])
def test_a_local_backend_never_goes_through_a_proxy(host, monkeypatch):
    monkeypatch.setenv("http_proxy", "http://proxy.test:3128")
    monkeypatch.setenv("no_proxy", "other.test")
    assert is_local(host)
    assert proxy_for(httpx.URL(scheme="http", host=host)) is None
    assert proxy_for(httpx.URL("http://api.example.com")).url == "http://proxy.test:3128"


@pytest.mark.parametrize(
    ("asked", "route"),
    [
        ("claude-opus", "big"),
        ("claude-haiku-5", "small"),
        ("claude-local", "claude-local"),
        ("x[1m]", "big"),
        ("gpt", None),
    ],
)
async def test_an_alias_yields_to_a_real_name_and_to_a_more_exact_alias(asked, route):
    models = {
        "big": {"targets": ["a/m"], "aliases": ["claude-*", "x[1m]"]},
        "small": {"targets": ["a/n"], "aliases": ["claude-haiku-*"]},
    }
    fleet, _, _ = await probed({"/v1/models": listing({"id": "claude-local"})}, models=models)
    fleet.backends["a"].is_remote = False  # its mocked address is a public one
    assert getattr(fleet.routes().for_client(asked), "name", None) == route


@pytest.mark.parametrize(("named", "route"), [({}, "big"), ({"claude-1": {}}, "claude-1")])
async def test_an_alias_keeps_its_prompts_from_a_cloud_that_lists_the_name(named, route):
    backends = {"a": {"url": "http://a.test", "paid": True}, "own": "http://own.test"}
    models = {"big": {"targets": ["own/m"], "aliases": ["claude-*"]}, **named}
    cloud = {"/v1/models": listing({"id": "claude-1"}, {"id": "other"})}
    routes = (await probed(cloud, backends=backends, models=models))[0].routes()
    assert routes.for_client("claude-1").name == route
    assert routes.names() == [*models, "other"]


async def test_a_routers_trained_window_is_not_the_real_one_and_an_alias_has_its_models():
    row = {"id": "m", "owned_by": "llamacpp", "aliases": ["short"], "context_length": 262144, "meta": {"n_ctx": 4096}}
    _, backend, _ = await probed({"/v1/models": listing(row), "/props": {"role": "router"}})
    assert (backend.window("m"), backend.window("short"), backend.describe("short").continues) == (4096, 4096, True)


async def test_omlx_answers_to_the_id_behind_an_alias():
    _, backend, _ = await probed(OMLX | {"/v1/models/status": {"models": [{"id": "real", "model_alias": "m"}]}})
    assert backend.window("real") == 8192


@pytest.mark.parametrize(("ours", "idle"), [({"base:fast"}, None), ({"other"}, "base")])
async def test_a_profile_is_never_unloaded_and_keeps_its_base_loaded(ours, idle):
    base = {"id": "base", "loaded": True, "pinned": False, "last_access": 9, "engine_type": "batched"}
    states = {"models": [base, base | {"id": "base:fast", "source_model_id": "base", "last_access": 1}]}
    _, backend, _ = await probed(OMLX | {"/v1/models/status": states, "/api/status": {"active_requests": 0}})
    assert await backend.engine.find_idle(backend.call, lambda: ours) == idle


async def test_a_model_that_stays_loaded_is_not_said_to_be_evicted(monkeypatch, caplog):
    monkeypatch.setattr("engines.inference.contract.UNLOAD_POLLS", 2)
    states = {"models": [{"id": "big", "loaded": True, "pinned": False, "engine_type": "vlm"}]}
    _, backend, router = await probed(OMLX | {"/v1/models/status": states, "/api/status": {"active_requests": 0}})
    router.post("/v1/models/big/unload").respond(202)
    assert not await backend.evict_idle(set)
    assert [record.message for record in caplog.records] == ["eviction failed"]


@pytest.mark.parametrize("fields", [{"engine_type": "audio_stt"}, {"last_access": 2**40}])
async def test_omlx_keeps_a_model_whose_use_it_does_not_count(fields):
    state = {"id": "m", "loaded": True, "pinned": False, "engine_type": "batched"} | fields
    _, backend, _ = await probed(
        OMLX | {"/v1/models/status": {"models": [state]}, "/api/status": {"active_requests": 0}}
    )
    assert await backend.engine.find_idle(backend.call, set) is None


async def test_omlx_tells_of_a_hidden_model_and_that_a_text_model_does_not_see():
    state = {"id": "hidden", "loaded": True, "engine_type": "batched", "max_context_window": 4096}
    _, backend, _ = await probed(OMLX | {"/v1/models/status": {"models": [state]}})
    info = backend.describe("hidden")
    assert (info.window, info.continues, info.lacks) == (4096, True, {"image"})
    assert "hidden" not in backend.inventory.models


@pytest.mark.parametrize(
    ("flags", "window"),
    [("--ctx-size 16384", 16384), ("-c 16384 -np 4", 4096), ("-c 16384 --parallel 4 --kv-unified", 16384), ("", None)],
)
async def test_a_routers_unloaded_model_has_the_window_of_its_flags(flags, window):
    status = {"value": "unloaded", "args": ["llama-server", *flags.split()]}
    row = {"id": "m", "owned_by": "llamacpp", "context_length": 262144, "status": status}
    _, backend, _ = await probed({"/v1/models": {"data": [row]}, "/props": {"role": "router"}})
    assert backend.window("m") == window
