"""Keys and bad input: refused at the door, in OpenAI's shape, before any box is asked."""

import json

from tests.support.chat import QUESTION, text_of
from tests.support.process import free_port
from tests.support.simulator import TEXT, Reply

CHAT = "/v1/chat/completions"
GOOD = {"model": "m", "messages": QUESTION}
BAD_BODIES = {
    "empty": b"",
    "malformed": b'{"model": "m", ',
    "not-utf-8": b'{"model": "\xff", "messages": []}',
    "a-list": b"[]",
    "null": b"null",
    "deep": b'{"model": "m", "messages": ' + b"[" * 100_000 + b"]" * 100_000 + b"}",
    "numeric-model": GOOD | {"model": 7},
    "no-messages": {"model": "m"},
    "text-for-messages": GOOD | {"messages": "hello"},
    "text-for-a-message": GOOD | {"messages": ["hello"]},
    "text-for-stream": GOOD | {"stream": "maybe"},
}


def status_of(refusal):
    assert refusal.json()["error"].keys() >= {"message", "type", "code"}
    return refusal.status_code


async def test_bad_bodies_get_a_400(box, serve):
    a = await box()
    proxy = await serve(a)
    statuses = {}
    for name, body in BAD_BODIES.items():
        content = body if isinstance(body, bytes) else json.dumps(body)
        statuses[name] = status_of(
            await proxy.http.post(CHAT, content=content, headers={"Content-Type": "application/json"})
        )
    assert statuses == dict.fromkeys(BAD_BODIES, 400)
    assert a.requests == []
    assert "Traceback" not in proxy.log


async def test_an_oversized_body_gets_a_413_with_or_without_a_length(box, serve):
    a = await box()
    proxy = await serve(a, limits={"max_body_mb": 1})
    body = json.dumps(GOOD | {"padding": "x" * 1_200_000}).encode()

    async def chunked():
        yield body

    for content in (body, chunked()):
        assert status_of(await proxy.http.post(CHAT, content=content)) == 413
    assert a.requests == []


async def test_an_unknown_model_gets_the_known_ones_and_no_label(box, serve):
    a = await box(models={"alpha": 8192, "beta": 8192})
    proxy = await serve(a)
    response = await proxy.chat(model="made-up-by-a-client")
    assert status_of(response) == 404
    assert "alpha" in response.text
    assert "beta" in response.text
    assert a.requests == []
    assert await proxy.metric("requests_total", outcome="rejected") == 1
    assert "made-up" not in (await proxy.http.get("/metrics")).text


async def test_nothing_else_is_relayed(box, serve):
    a = await box("omlx")
    proxy = await serve(a)
    for path in ("/v1/models/m/unload", "/admin/api/login", "/v1/files"):
        assert status_of(await proxy.http.post(path, json=GOOD)) in (404, 405)
    assert [probe for probe in a.probes if probe.method == "POST"] == []


async def test_client_keys(box, serve):
    a = await box()
    proxy = await serve(a, api_keys=["first-key", "second-key"])
    del proxy.http.headers["Authorization"]
    for wrong in (b"Bearer", b"Bearer first-ke", b"Bearer first-key2", "Bearer clé".encode()):
        assert status_of(await proxy.chat(headers={"Authorization": wrong})) == 401
    assert status_of(await proxy.chat()) == 401
    statuses = {
        path: (await proxy.http.get(path)).status_code for path in ("/health", "/ready", "/metrics", "/v1/models")
    }
    assert statuses == {"/health": 200, "/ready": 200, "/metrics": 401, "/v1/models": 401}
    assert a.requests == []
    assert text_of(await proxy.chat(headers={"Authorization": "Bearer second-key"})) == TEXT


async def test_a_box_sees_its_own_key_and_never_the_clients(box, serve):
    a, b = await box(models={"one": 8192}, key="box-key"), await box(models={"two": 8192})
    proxy = await serve(a, b, api_keys=["client-key"])
    for model in ("one", "two"):
        assert text_of(await proxy.chat(model=model)) == TEXT
    assert a.requests[0].headers["Authorization"] == "Bearer box-key"
    assert "Authorization" not in b.requests[0].headers
    assert not any("client-key" in str(request.headers) for request in a.requests + b.requests)


async def test_listening_off_loopback_needs_a_key(box, serve):
    proxy = await serve(await box(), listen=f"0.0.0.0:{free_port()}", wait=False)
    assert await proxy.exited() != 0
    assert "api_keys" in proxy.log
    assert "Traceback" not in proxy.log


async def test_a_local_box_is_not_reached_through_http_proxy(box, serve):
    a, gateway = await box(), await box()
    env = dict.fromkeys(("HTTP_PROXY", "http_proxy", "ALL_PROXY", "all_proxy"), gateway.url)
    assert text_of(await (await serve(a, env=env)).chat()) == TEXT
    assert gateway.requests + gateway.probes == []


async def test_redirects_are_not_followed(box, serve):
    a, elsewhere = await box(key="box-key"), await box()
    a.fail(Reply(307, headers={"Location": elsewhere.url + CHAT}), times=None)
    a.overrides["/props"] = Reply(307, headers={"Location": f"{elsewhere.url}/props"})
    response = await (await serve(a)).chat()
    assert status_of(response) == 502
    assert "location" not in response.headers
    assert elsewhere.requests + elsewhere.probes == []
