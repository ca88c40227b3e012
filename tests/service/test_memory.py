"""A memory ceiling never shortens a conversation, however it arrives. Its look-alikes keep their own meaning."""

import json

import pytest

from tests.support.chat import answer, conversation, error
from tests.support.simulator import GUARD_MESSAGE, TEXT, Abort, ErrorIn200, MemoryRefusal, Ollama

HISTORY = conversation(7000)  # over three quarters of the window, so that only the verdict protects it
TRIM = {"engine": "trim"}
ROUTES = {
    "400": ("omlx", MemoryRefusal()),
    "400-without-code": ("omlx", error(400, GUARD_MESSAGE)),
    "409": ("omlx", error(409, "Model 'm' load aborted: process memory limit exceeded")),
    "413": ("omlx", error(413, "Prefill would require ~51.5 GB peak but ceiling is 48.0 GB. Reduce context length.")),
    "500": ("generic", error(500, Ollama.abort_message)),
    "507": ("omlx", error(507, "Cannot load m: projected memory 52.00GB would exceed the memory ceiling 48.00GB")),
    "code-alone": ("omlx", error(400, "", code="prefill_memory_exceeded")),
    "inside-200": ("omlx", ErrorIn200()),
    "inside-200-unstreamed": ("generic", ErrorIn200({"error": {"message": GUARD_MESSAGE}})),
    "abort-before-output": ("omlx", Abort()),
    "nested": ("generic", error(502, "upstream said: " + json.dumps({"error": {"message": GUARD_MESSAGE}}))),
    "full-kv-pool": ("llamacpp", MemoryRefusal()),
}


@pytest.mark.parametrize(("engine", "fault"), ROUTES.values(), ids=ROUTES)
async def test_a_passing_ceiling_is_waited_out(box, serve, engine, fault):
    a = await box(engine)
    proxy = await serve(a, compression=TRIM, retry={"deadline": 10})
    for stream in (False, True):
        a.fail(fault, times=2)
        text, headers = await answer(proxy, stream, HISTORY)
        assert (text, headers["x-failwise-attempts"]) == (TEXT, "3")
        assert "x-failwise-compressed" not in headers
    assert all(request.messages == HISTORY for request in a.requests)
    assert await proxy.metric("failures_total", backend="a", reason="overloaded", cause="memory_ceiling") == 4


@pytest.mark.parametrize("stream", [False, True])
async def test_a_lasting_ceiling_is_a_503_that_no_client_takes_for_an_overflow(box, serve, stream):
    a = await box("omlx")
    a.fail(MemoryRefusal(), times=None)
    proxy = await serve(a, compression=TRIM)
    response = await proxy.chat(HISTORY, stream=stream)

    assert (response.status_code, response.json()["error"]["code"]) == (503, "overloaded")
    assert response.headers["x-failwise-reason"] == "overloaded"
    assert 1 <= int(response.headers["retry-after"]) <= 60
    assert not any(word in response.text.lower() for word in ("context", "token", "too long", "prefill", "reduce"))
    assert len(a.requests) > 2, "overload is retried until the deadline, past retry.rounds"
    assert all(request.messages == HISTORY for request in a.requests)
    assert "memory guard" in proxy.log
    assert response.headers["x-request-id"] in proxy.log


async def test_another_target_takes_over_at_once(box, serve):
    a, b = await box("omlx"), await box("llamacpp")
    a.fail(MemoryRefusal(), times=None)
    proxy = await serve(a, b)
    _, headers = await answer(proxy, True, HISTORY)
    assert (headers["x-failwise-backend"], headers["x-failwise-attempts"]) == ("b", "2")
    assert b.requests[0].messages == HISTORY
    assert await proxy.metric("recoveries_total", action="next_target") == 1


async def test_an_abort_in_mid_answer_is_invisible_to_a_client_that_does_not_stream(box, serve):
    a = await box("omlx")
    a.fail(Abort(after=3))
    text, _ = await answer(await serve(a), False, HISTORY)
    assert text == TEXT


@pytest.mark.parametrize(
    ("fault", "status", "reason"),
    [
        (error(402, "Insufficient credits. Add more to continue."), 402, "billing"),
        (error(429, "You exceeded your current quota, check your billing.", code="insufficient_quota"), 402, "billing"),
        (error(413, "Request body exceeds the maximum allowed size of 1048576 bytes."), 413, "payload_too_large"),
    ],
    ids=["402", "429-quota", "413-bytes"],
)
async def test_other_limits_stay_what_they_are(box, serve, fault, status, reason):
    a = await box()
    a.fail(fault, times=None)
    response = await (await serve(a)).chat(HISTORY)
    assert (response.status_code, response.headers["x-failwise-reason"], len(a.requests)) == (status, reason, 1)


async def test_a_plain_409_or_507_is_no_ceiling(box, serve):
    a = await box("omlx")
    proxy = await serve(a)
    for fault in (error(409, "Conflict"), error(507, "Insufficient Storage")):
        a.fail(fault)
        await proxy.chat(HISTORY)
    assert await proxy.metric("failures_total") == 2
    assert await proxy.metric("failures_total", cause="memory_ceiling") == 0
