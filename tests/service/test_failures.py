"""Retries, fallbacks, and the error that the client gets when nothing helps."""

import asyncio

import openai
import pytest

from tests.support.chat import QUESTION, answer, error, text_of
from tests.support.process import eventually
from tests.support.simulator import TEXT, Frozen, Raw, Reply

BROKEN = error(500, "Internal server error")
FINAL = {  # the fault, then the client's status, the reason, and whether the box is asked again
    "server_error": (BROKEN, 502, "server_error", True),
    "html": (Reply(502, "<h1>502 Bad Gateway</h1>", {"Content-Type": "text/html"}), 502, "server_error", True),
    "connection": (Raw(), 502, "connection", True),
    "not-http": (Raw(b"SSH-2.0-OpenSSH\r\n\r\n"), 502, "server_error", True),
    "loading": (error(503, "Loading model"), 503, "overloaded", True),
    "rate_limit": (error(429, "Rate limit reached for requests"), 429, "rate_limit", True),
    "auth": (error(401, "Invalid API key"), 502, "auth", False),
    "model_not_found": (error(404, "Model 'm' not found"), 404, "model_not_found", False),
    "unsupported": (error(500, "image input is not supported - hint: provide the mmproj"), 400, "unsupported", False),
}


@pytest.mark.parametrize(("fault", "status", "reason", "retried"), FINAL.values(), ids=FINAL)
async def test_the_final_error(box, serve, fault, status, reason, retried):
    a = await box()
    a.fail(fault, times=None)
    proxy = await serve(a, retry={"deadline": 0.5})
    for stream in (False, True):
        a.requests.clear()
        with pytest.raises(openai.APIStatusError) as raised:
            await proxy.client.chat.completions.create(model="m", messages=QUESTION, stream=stream)
        response = raised.value.response
        assert response.status_code == status
        assert response.headers["x-failwise-reason"] == reason
        assert response.headers["x-request-id"]
        assert response.json()["error"].keys() >= {"message", "type", "code"}
        assert ("retry-after" in response.headers) == (status in (429, 503))
        assert (len(a.requests) > 1) == retried
    assert await proxy.metric("requests_total", outcome="failed") == 2


async def test_a_bad_request_keeps_the_backends_message(box, serve):
    a = await box("omlx")
    a.fail(error(400, "Grammar compilation error: unexpected '}'"), times=None)
    response = await (await serve(a)).chat()
    assert response.status_code == 400
    assert "Grammar compilation error" in response.json()["error"]["message"]


async def test_a_content_refusal_is_passed_on_and_not_shopped_around(box, serve):
    a, b = await box(), await box()
    a.fail(error(400, "Your request was rejected by our content policy.", code="content_policy_violation"))
    response = await (await serve(a, b)).chat()
    assert (response.status_code, response.json()["error"]["code"], b.requests) == (400, "content_policy_violation", [])


async def test_a_long_retry_after_goes_to_the_client_cut_to_a_minute(box, serve):
    a = await box()
    a.fail(error(429, "Rate limit reached", {"Retry-After": "3600"}), times=None)
    response = await (await serve(a)).chat()
    assert (response.status_code, response.headers["retry-after"], len(a.requests)) == (429, "60", 1)


async def test_fallbacks_take_their_turn_in_order_after_the_rounds(box, serve):
    a, b = await box(), await box(models={"first": 8192, "second": 8192})
    a.fail(BROKEN, times=None)
    b.fail(error(402, "Insufficient credits"), times=None, when=lambda request: request.model == "first")
    routes = {"r": {"targets": ["a/m"], "fallbacks": ["first", "b/second"]}}
    proxy = await serve(a, b, models=routes, retry={"rounds": 2, "deadline": 10})
    response = await proxy.chat(model="r")
    assert (text_of(response), response.json()["model"]) == (TEXT, "second")
    assert [request.model for request in a.requests + b.requests] == ["m", "m", "first", "second"]
    assert await proxy.metric("recoveries_total", action="fallback") >= 1
    assert await proxy.metric("requests_total", model="r", outcome="recovered") == 1


async def test_a_box_that_is_known_to_be_down_costs_no_waiting(box, serve):
    a, b = await box(), await box(models={"small": 8192})
    routes = {"r": {"targets": ["a/m"], "fallbacks": ["small"]}}
    proxy = await serve(a, b, models=routes, retry={"backoff": 100, "deadline": 600})
    await a.stop()
    await proxy.sees("a", up=False)
    _, headers = await asyncio.wait_for(answer(proxy, False, model="r"), 20)
    assert headers["x-failwise-model"] == "small"


async def test_the_only_box_rides_out_a_restart(box, serve):
    a = await box("llamacpp")
    proxy = await serve(a, retry={"rounds": 1, "deadline": 20})
    await a.stop()
    pending = asyncio.create_task(proxy.chat())
    await eventually(lambda: proxy.metric("failures_total", reason="connection"))
    await a.start()
    assert text_of(await pending) == TEXT


async def test_a_box_that_never_answers_is_asked_once(box, serve):
    a, b = await box(), await box()
    a.fail(Frozen(), times=None)
    proxy = await serve(a, b, timeouts={"output": 1})
    assert text_of(await proxy.chat()) == TEXT
    b.fail(Frozen(), times=None)
    response = await proxy.chat()
    assert (response.status_code, response.headers["x-failwise-reason"]) == (504, "timeout")
    assert (len(a.requests), len(b.requests)) == (2, 2)
    await eventually(lambda: a.active == b.active == 0)


async def test_a_stale_connection_is_no_failure(box, serve):
    a = await box()
    proxy = await serve(a)
    await answer(proxy, False)
    a.fail(Raw(), times=None, when=lambda request: request.reused)
    for stream in (False, True, False):
        _, headers = await answer(proxy, stream)
        assert headers["x-failwise-attempts"] == "1"
    assert any(request.reused for request in a.requests[1:])
    assert await proxy.metric("failures_total") == 0


async def test_llama_servers_close_after_each_stream_is_no_failure(box, serve):
    proxy = await serve(await box("llamacpp"))
    for _ in range(25):
        await answer(proxy, True)
    assert await proxy.metric("failures_total") == 0
