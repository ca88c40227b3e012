"""What clients written for llama-server leave out: /v1, and the model."""

import pytest

from tests.support.chat import QUESTION, text_of
from tests.support.simulator import TEXT, Reply
from tests.support.wire import DONE, delta, event

BODIES = {
    "/chat/completions": {"messages": QUESTION},
    "/completions": {"prompt": "Once"},
    "/messages": {"messages": QUESTION, "max_tokens": 99},
    "/messages/count_tokens": {"messages": QUESTION},
    "/responses": {"input": "Hi"},
    "/embeddings": {"input": "Hi"},
    "/rerank": {"query": "a", "documents": ["a"]},
    "/reranking": {"query": "a", "documents": ["a"]},
    "/audio/speech": {"input": "Hi"},
}
FILE = {"file": b"abc"}


@pytest.mark.parametrize("prefix", ["", "/v1"])
async def test_every_route_answers_for_the_only_model(box, serve, prefix):
    a = await box()
    proxy = await serve(a)
    replies = {path: await proxy.http.post(prefix + path, json=body) for path, body in BODIES.items()}
    replies["form"] = await proxy.http.post(f"{prefix}/audio/transcriptions", files=FILE)
    replies |= {path: await proxy.http.get(prefix + path) for path in ("/models", "/models/m", "/health")}
    assert {path: reply.status_code for path, reply in replies.items()} == dict.fromkeys(replies, 200)
    assert replies["form"].json()["text"] == "3 bytes of speech"
    assert {request.body["model"] for request in a.requests} == {"m"}
    assert await proxy.metric("requests_total", model="m") == len(BODIES) + 1
    for model in (None, ""):
        assert text_of(await proxy.chat(model=model)) == TEXT


async def test_with_two_models_the_refusal_names_them(box, serve):
    a = await box(models={"alpha": 8192, "beta": 8192})
    proxy = await serve(a)
    replies = [await proxy.http.post(path, json=body) for path, body in BODIES.items()]
    for reply in [*replies, await proxy.http.post("/audio/transcriptions", files=FILE)]:
        assert reply.status_code == 400
        assert "alpha, beta" in reply.json()["error"]["message"]
    assert a.requests == []


async def test_with_no_backend_heard_from_the_client_is_told_to_wait(box, serve):
    a = await box()
    await a.stop()
    reply = await (await serve(a)).chat(model=None)
    assert (reply.status_code, reply.json()["error"]["code"]) == (503, "backend_unavailable")


async def test_without_the_prefix_keys_and_error_shapes_are_the_same(box, serve):
    proxy = await serve(await box(), api_keys=["key"])
    del proxy.http.headers["Authorization"]
    for path, body in BODIES.items():
        bare, full = [await proxy.http.post(prefix + path, json=body) for prefix in ("", "/v1")]
        assert bare.status_code == full.status_code == 401
        assert bare.json().keys() == full.json().keys()
    assert (await proxy.http.get("/models")).status_code == 401


async def test_malformed_embedding_inputs_are_refused_by_place(box, serve):
    a = await box()
    proxy = await serve(a)
    for given in ([12, "a"], ["a", 12], ["a", None], ["a", 1.5], [1, True], [[1], []], [[1], [[2]]]):
        reply = await proxy.http.post("/v1/embeddings", json={"input": given})
        assert (reply.status_code, reply.json()["error"]["param"][:8]) == (400, "input[1]"), given
    assert a.requests == []
    for given in ([1, 2], ["a", [1, 2]], [[1, "a"]], [{"prompt_string": "a"}]):
        assert (await proxy.http.post("/v1/embeddings", json={"input": given})).status_code == 200


@pytest.mark.parametrize("told", [None, {"completion_tokens": 7}])
async def test_usage_that_the_backend_left_out_is_estimated(box, serve, told):
    a = await box()
    proxy = await serve(a)
    text = event({"choices": [{"index": 0, "delta": {"content": "word " * 50}}]})
    data = text + delta("stop") + (event({"choices": [], "usage": told}) if told else b"") + DONE
    a.fail(Reply(200, data, {"Content-Type": "text/event-stream"}))
    messages = [{"role": "user", "content": "word " * 400}]
    [usage] = (await proxy.stream(messages, stream_options={"include_usage": True})).usages
    assert 400 <= usage["prompt_tokens"] <= 800
    assert usage["completion_tokens"] in ([7] if told else range(50, 101))
    assert usage["total_tokens"] == usage["prompt_tokens"] + usage["completion_tokens"]
