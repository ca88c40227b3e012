"""Ollama's side routes, and releases that have only the OpenAI-compatible wire to trust."""

import asyncio
import json
from uuid import uuid4

import httpx
import pytest

from engines.inference.registry import ENGINES
from tests.support.chat import QUESTION, conversation, on_the_wire
from tests.support.mocked import mocked_fleet

DETAILS = {"family": "llama", "parameter_size": "134.52M", "quantization_level": "Q8_0"}


def model(name, weights="a", parameters="", **fields):
    shown = {
        "modelfile": f"# FROM {name}\n\nFROM /models/blobs/sha256-{weights * 64}\nTEMPLATE x\n",
        "parameters": parameters,
        "model_info": {"general.architecture": "llama", "llama.context_length": 8192},
    }
    return {"name": name, "digest": uuid4().hex, "details": DETAILS, **fields}, shown


async def probed(running, *others):
    tags = [tag for tag, _ in (running, *others)]
    shown = {tag["name"]: page for tag, page in (running, *others)}
    fleet, router = mocked_fleet()
    router.get("/v1/models").respond(json={"data": [{"id": name, "owned_by": "library"} for name in shown]})
    router.get("/api/version").respond(json={"version": "0.12.3"})
    router.get("/api/tags").respond(json={"models": tags})
    router.get("/api/ps", name="ps").respond(json={"models": [tags[0] | {"context_length": 8192}]})
    router.post("/api/show", name="show").mock(
        side_effect=lambda request: httpx.Response(200, json=shown[json.loads(request.content)["model"]])
    )
    await fleet.backends["a"].probe()
    return fleet.backends["a"], router


async def test_a_copy_has_the_window_of_its_original():
    original = model("m:latest")
    backend, _ = await probed(original, model("copy:latest", digest=original[0]["digest"]))
    assert (backend.window("copy"), backend.window("Copy")) == (8192, 8192)


@pytest.mark.parametrize(
    ("fields", "window"),
    [
        ({}, 8192),
        ({"parameters": "stop    x\nnum_ctx    8192"}, 8192),
        ({"parameters": "num_ctx    99999"}, 8192),  # more than it was trained for
        ({"parameters": "num_ctx    2048"}, None),
        ({"weights": "b"}, None),
    ],
)
async def test_a_derived_model_has_the_window_of_a_runner_only_if_it_would_share_it(fields, window):
    backend, router = await probed(model("m:latest"), model("derived:latest", **fields))
    await backend.probe()
    assert (backend.window("derived"), backend.describe("derived").loaded) == (window, bool(window))
    assert router["show"].call_count == 2


@pytest.mark.parametrize(
    ("name", "cuts"), [("far", False), ("x:cloud", False), ("x:120b-cloud", False), ("m", True), ("my-cloud", True)]
)
async def test_only_cloud_models_judge_what_fits(name, cuts):
    backend, _ = await probed(model("m:latest"), model("far:latest", remote_host="https://cloud.test", details={}))
    assert backend.cuts_silently(name) == cuts


async def test_it_is_up_with_its_windows_while_a_load_blocks_the_list_of_runners(monkeypatch):
    async def blocked(request):
        await asyncio.Event().wait()

    backend, router = await probed(model("m:latest"))
    router["ps"].mock(side_effect=blocked)
    monkeypatch.setattr("app.fleet.backend.PROBE_TIMEOUT", 0.1)
    backend.connect_timeout = -1  # it would lengthen the probe's limit
    await backend.probe()
    assert (backend.up, backend.window("m")) == (True, 8192)
    router["ps"].mock(side_effect=httpx.ConnectError("refused"))
    await backend.probe()
    assert not backend.up


async def test_the_limit_and_earlier_thinking_go_under_the_names_that_it_reads(box, serve):
    a = await box("ollama")
    proxy = await serve(a)
    earlier = {"role": "assistant", "content": "Yes."}
    await proxy.chat([*QUESTION, earlier | {"reasoning_content": "Hm."}, *QUESTION], max_completion_tokens=7)
    sent = a.requests[-1].body
    assert (sent["max_tokens"], sent["messages"][len(QUESTION)]) == (7, earlier | {"reasoning": "Hm."})


def test_respelling_leaves_the_history_as_it_was_for_the_next_backend():
    history = [{"role": "assistant", "reasoning_content": "Hm."}]
    ENGINES["ollama"].wire.respell({"messages": history})
    assert history == [{"role": "assistant", "reasoning_content": "Hm."}]


@pytest.mark.parametrize(("body", "effort"), [({}, "none"), ({"reasoning_effort": "low"}, "low")])
def test_thinking_is_turned_off_unless_the_client_chose_an_effort(body, effort):
    assert on_the_wire("ollama", thinks=False, **body) == {"reasoning_effort": effort}


@pytest.mark.parametrize("stream", [False, True])
async def test_a_count_that_did_not_grow_with_the_history_proves_a_cut(box, serve, stream):
    a = await box("ollama", {"m": 4096})
    proxy = await serve(a, compression={"engine": "trim"})
    history = conversation(3600)
    for earlier in (conversation(1000), history):
        await proxy.chat(earlier)
    a.chars_per_token = 3.4  # so the new turn is denser than the last one's count leads us to expect
    longer = [*history, {"role": "assistant", "content": "Yes. " * 60}, *QUESTION]
    await proxy.chat(longer, stream=stream)
    assert [request.truncated for request in a.requests] == [False, False, True, False]
    assert not any(probe.body.get("prompt") for probe in a.probes)
