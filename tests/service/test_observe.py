"""Logs and metrics tell what happened, and give away no key or prompt."""

import signal

import pytest

from tests.support.chat import answer, error
from tests.support.process import eventually
from tests.support.simulator import MemoryRefusal

PRIVATE = "My diagnosis from Doctor Quillfeather is strictly confidential and must stay between us."


async def test_one_json_line_for_each_attempt(box, serve):
    a, b = await box("omlx"), await box()
    a.fail(MemoryRefusal())
    proxy = await serve(a, b, args=["--log-format", "json"])
    _, headers = await answer(proxy, False)
    await eventually(lambda: proxy.log.count(headers["x-request-id"]) >= 2)
    lines = [line for line in proxy.json_log() if line.get("request_id") == headers["x-request-id"]]
    first, second = (line for line in lines if "attempt" in line)
    assert (first["backend"], first["reason"], first["cause"]) == ("a", "overloaded", "memory_ceiling")
    assert second["backend"] == "b"


@pytest.mark.parametrize("log_format", ["text", "json"])
async def test_no_key_or_prompt_is_logged(box, serve, log_format):
    a = await box("omlx", key="box-secret-0123")
    proxy = await serve(a, api_keys=["client-secret-4567"], args=["--log-format", log_format])
    a.fail(error(500, f"Tokenizer crashed on '{PRIVATE}' with key box-secret-0123\n\x1b[2J" + " trace" * 5000))
    await answer(proxy, False, [{"role": "user", "content": PRIVATE}])
    await proxy.chat(headers={"Authorization": "Bearer mistyped-secret"})
    proxy.signal(signal.SIGTERM)
    await proxy.exited()

    assert "Tokenizer crashed" in proxy.log
    for hidden in ("box-secret", "client-secret", "mistyped-secret", "Quillfeather", "\x1b[2J", "Traceback"):
        assert hidden not in proxy.log
    assert len(proxy.log) < 10_000


async def test_the_counters_add_up(box, serve):
    a = await box("omlx")
    proxy = await serve(a)
    await answer(proxy, True)
    a.fail(MemoryRefusal())
    await answer(proxy, False)
    a.fail(error(402, "Insufficient credits"))
    await proxy.chat()

    for outcome in ("ok", "recovered", "failed"):
        assert await proxy.metric("requests_total", model="m", outcome=outcome) == 1
    assert await proxy.metric("failures_total", backend="a") == 2
    assert await proxy.metric("recoveries_total") == await proxy.metric("recoveries_total", action="retry") == 1
    assert await proxy.metric("backend_up", backend="a") == 1
    assert (await proxy.http.get("/metrics")).text.count(" histogram\n") >= 2
