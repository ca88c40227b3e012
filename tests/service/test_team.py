"""Named keys, the cap on a paid backend, draining and a model's settings, through a real proxy."""

import asyncio
import json

import pytest

from tests.support.chat import QUESTION, conversation
from tests.support.process import eventually
from tests.support.proxy import backend
from tests.support.simulator import MemoryRefusal, SlowPrefill

QUICK = {"retry": {"backoff": 0.02, "deadline": 0.2}}


def key(name):
    return {"authorization": f"Bearer key-of-{name}"}


def keys(**rights):
    return {name: {"key": f"key-of-{name}", **its} for name, its in rights.items()}


@pytest.fixture
async def lab(box, serve):
    """A local box that is short of memory, and a paid fallback."""

    async def start(paid, **config):
        local, cloud = await box("omlx"), await box("llamacpp", {"f": 8192})
        local.fail(MemoryRefusal(), times=None)
        models = {"m": {"targets": ["a/m"], "fallbacks": ["cloud/f"]}}
        proxy = await serve(local, backends={"cloud": backend(cloud, paid=paid)}, models=models, **QUICK, **config)
        return proxy, cloud

    return start


async def test_a_model_that_a_key_may_not_use_is_not_listed_named_or_reached(box, serve):
    a = await box("omlx", {"small": 8192, "large": 8192})
    proxy = await serve(a, api_keys=keys(guest={"models": ["sm*"]}), models={"large": {"aliases": ["claude-*"]}})
    listed = (await proxy.http.get("/v1/models", headers=key("guest"))).json()["data"]
    assert [model["id"] for model in listed] == ["small"]
    refused = await proxy.chat(model="claude-x", headers=key("guest"))
    assert (refused.status_code, "large" in refused.text) == (404, False)
    assert (await proxy.http.get("/v1/models/large", headers=key("guest"))).status_code == 404
    assert (await proxy.chat(model=None, headers=key("guest"))).headers["x-failwise-model"] == "small"
    assert [request.body["model"] for request in a.requests] == ["small"]


async def test_a_key_keeps_to_its_concurrency_and_holds_up_no_other(box, serve):
    a = await box("omlx")
    a.fail(SlowPrefill(60), when=lambda request: "batch" in str(request.messages), times=None)
    proxy = await serve(a, api_keys=keys(nightly={"max_concurrency": 1}, laptop={}))
    job = [{"role": "user", "content": "batch"}]
    batch = [asyncio.create_task(proxy.chat(job, headers=key("nightly"))) for _ in range(2)]
    await eventually(lambda: a.requests)
    assert (await proxy.chat(headers=key("laptop"))).status_code == 200
    assert len(a.requests) == 2
    for each in batch:
        each.cancel()
    assert (await proxy.chat(headers=key("nightly"))).status_code == 200


async def test_a_summary_needs_no_second_place(box, serve):
    proxy = await serve(await box("llamacpp", {"m": 4096}), api_keys=keys(nightly={"max_concurrency": 1}))
    reply = await proxy.chat(conversation(6000), headers=key("nightly"))
    assert reply.headers["x-failwise-compressed"] == "summarize"


@pytest.mark.parametrize("limit", [100, None])
async def test_a_cap_holds_under_a_burst_and_the_client_hears_of_the_local_failure(lab, limit):
    proxy, cloud = await lab({"daily_tokens": 4000})
    replies = await asyncio.gather(*(proxy.chat(conversation(600), max_tokens=limit) for _ in range(20)))
    spent = sum(reply.json()["usage"]["total_tokens"] for reply in replies if reply.status_code == 200)
    assert 0 < spent <= 4000
    stopped = next(reply for reply in replies if reply.status_code != 200)
    assert (stopped.status_code, stopped.headers["x-failwise-reason"]) == (503, "overloaded")
    status = (await proxy.http.get("/status", params={"request_id": stopped.headers["x-request-id"]})).json()
    assert "daily cap of 4,000" in str(status["requests"])
    assert not any(model["set_aside"] for each in status["backends"] for model in each["models"])
    assert len(cloud.requests) == [reply.status_code for reply in replies].count(200)


async def test_what_was_reserved_and_not_used_comes_back(lab):
    proxy, cloud = await lab({"daily_tokens": 5000})
    assert [(await proxy.chat(max_tokens=4000)).status_code for _ in range(3)] == [200] * 3
    assert [request.body["max_tokens"] for request in cloud.requests] == [4000] * 3


@pytest.mark.parametrize("headers", [key("guest"), key("laptop") | {"x-failwise-paid": "off"}])
async def test_a_request_can_be_kept_off_paid_backends(lab, headers):
    proxy, cloud = await lab(True, api_keys=keys(guest={"paid": False}, laptop={}))
    assert [(await proxy.chat(model=name, headers=headers)).status_code for name in "mf"] == [503, 403]
    assert [model["id"] for model in (await proxy.http.get("/v1/models", headers=headers)).json()["data"]] == ["m"]
    assert not cloud.requests
    assert (await proxy.chat(headers=key("laptop"))).status_code == 200


async def test_its_summary_is_kept_off_them_too(box, serve):
    local, cloud = await box("llamacpp", {"m": 4096}), await box("llamacpp", {"f": 65536})
    backends, tasks = {"cloud": backend(cloud, paid=True)}, {"compression": {"model": "f"}}
    proxy = await serve(local, backends=backends, tasks=tasks)
    assert (await proxy.chat(conversation(6000), headers={"x-failwise-paid": "off"})).status_code == 200
    assert not cloud.requests
    await proxy.chat(conversation(7000), headers=key("another"))
    assert cloud.requests


async def test_a_draining_box_finishes_its_answer_and_its_queue_and_conversations_move_on(box, serve):
    a, b = await box("omlx"), await box("omlx")
    a.fail(SlowPrefill(2))
    proxy = await serve(a, backends={"a": backend(a, max_concurrency=1)})
    running = asyncio.create_task(proxy.stream())
    await eventually(lambda: a.requests)
    queued = asyncio.create_task(proxy.chat())
    await proxy.edit({"backends": {"a": backend(a, max_concurrency=1, drain=True), "b": backend(b)}})
    assert ((await running).whole, (await queued).headers["x-failwise-backend"]) == (True, "b")
    assert ((await proxy.chat()).headers["x-failwise-backend"], len(a.requests)) == ("b", 1)


async def test_with_every_box_draining_the_client_is_told_so(box, serve):
    a = await box("omlx")
    reply = await (await serve(a, backends={"a": backend(a, drain=True)})).chat()
    assert (reply.status_code, "drained" in reply.text, a.requests) == (503, True, [])


@pytest.mark.parametrize(
    ("path", "body"),
    [
        ("/v1/chat/completions", {"messages": QUESTION, "top_k": None}),
        ("/v1/messages", {"messages": QUESTION, "max_tokens": 500}),
        ("/v1/responses", {"input": "Hello"}),
        ("/v1/completions", {"prompt": "Hello"}),
    ],
)
async def test_a_models_settings_apply_in_every_dialect(box, serve, path, body):
    a = await box("omlx")
    proxy = await serve(a, models={"m": {"defaults": {"top_k": 20, "top_p": 0.8}, "overrides": {"temperature": 0.6}}})
    assert (await proxy.http.post(path, json={"model": "m", "top_p": 0.5, "temperature": 1, **body})).status_code == 200
    assert [a.requests[0].body[name] for name in ("top_k", "top_p", "temperature")] == [20, 0.5, 0.6]


async def test_a_fallback_has_its_own_settings(box, serve):
    a, b = await box("omlx"), await box("omlx", {"f": 8192})
    a.fail(MemoryRefusal(), times=None)
    models = {"m": {"fallbacks": ["f"], "defaults": {"top_k": 20}}, "f": {"defaults": {"min_p": 0.1}}}
    await (await serve(a, b, models=models, **QUICK)).chat()
    assert (b.requests[0].body.get("top_k"), b.requests[0].body["min_p"]) == (None, 0.1)


@pytest.mark.parametrize("rights", [{}, {"job": {"paid": False}}, {"job": {"models": ["other"]}}])
async def test_a_waiting_request_loses_what_its_key_has_lost(box, serve, rights):
    cloud = await box("omlx")
    cloud.fail(SlowPrefill(60))
    backends = {"a": backend(cloud, paid=True, max_concurrency=1)}
    proxy = await serve(cloud, backends=backends, api_keys=keys(laptop={}, job={}))
    running = asyncio.create_task(proxy.chat(headers=key("laptop")))
    await eventually(lambda: cloud.requests)
    waiting = asyncio.create_task(proxy.chat(headers=key("job")))
    await proxy.http.get("/v1/models", headers=key("job"))
    await proxy.edit({"backends": backends, "api_keys": keys(laptop={}, **rights)})
    reply = await asyncio.wait_for(waiting, 10)
    running.cancel()
    assert (reply.status_code, reply.json()["error"]["code"], len(cloud.requests)) == (403, "key_withdrawn", 1)


async def test_every_name_of_the_output_limit_is_held_to_the_cap(lab):
    proxy, cloud = await lab({"daily_tokens": 1000})
    await proxy.chat(model="f", max_completion_tokens=10, max_tokens=4000)
    assert cloud.requests[0].body["max_tokens"] < 1000


async def test_a_key_with_high_priority_gets_more_of_a_busy_box_and_the_other_is_served_too(box, serve):
    a = await box("omlx")
    a.fail(SlowPrefill(1))
    a.fail(SlowPrefill(0.05), times=None)
    api_keys = keys(batch={"priority": "low"}, laptop={"priority": "high"})
    proxy = await serve(a, backends={"a": backend(a, max_concurrency=1)}, api_keys=api_keys)
    names = ["batch"] * 6 + ["laptop"] * 6
    asked = (proxy.chat([{"role": "user", "content": name}], headers=key(name)) for name in names)
    assert {reply.status_code for reply in await asyncio.gather(*asked)} == {200}
    assert [request.messages[0]["content"] for request in a.requests[-4:]] == ["batch"] * 4


async def test_a_key_that_is_removed_while_its_body_arrives_is_refused(box, serve):
    a = await box("omlx")
    proxy = await serve(a, api_keys=keys(laptop={}, job={}))
    body = json.dumps({"model": "m", "messages": QUESTION}).encode()

    async def slowly():
        yield body[:20]
        await proxy.edit({"backends": {"a": backend(a)}, "api_keys": keys(laptop={})})
        yield body[20:]

    reply = await proxy.http.post("/v1/chat/completions", content=slowly(), headers=key("job"))
    assert reply.status_code == 401
    assert not a.requests
