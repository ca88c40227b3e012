"""Edits of the config, signals, and web pages."""

import asyncio
import signal
import sys

import httpx
import pytest

from app.simulator import TEXT, MemoryRefusal, Stall
from tests.support.chat import conversation
from tests.support.process import ROOT, eventually
from tests.support.proxy import backend


async def edit(proxy, config):
    reloads = proxy.log.count("config reloaded")
    proxy.write_config(config)
    await eventually(lambda: proxy.log.count("config reloaded") > reloads)


async def test_an_edit_drops_no_stream_even_from_a_backend_that_it_removes(box, serve):
    old, new = await box("omlx"), await box("llamacpp")
    old.fail(Stall(3, seconds=3))
    proxy = await serve(old)
    streaming = asyncio.create_task(proxy.stream())
    await eventually(lambda: old.requests)
    await edit(proxy, {"backends": {"z": backend(new)}, "api_keys": ["fresh"]})
    assert (await proxy.chat()).status_code == 401
    assert (await proxy.chat(headers={"x-api-key": "fresh"})).headers["x-failwise-backend"] == "z"
    streamed = await streaming
    assert (streamed.whole, streamed.text, len(old.requests)) == (True, TEXT, 1)

    async def is_left_alone():
        probes = len(old.probes)
        await asyncio.sleep(0.6)
        return len(old.probes) == probes

    await eventually(is_left_alone)


async def test_what_was_learned_outlives_an_edit_and_a_broken_one_changes_nothing(box, serve):
    a, b = await box("omlx"), await box("omlx")
    a.fail(MemoryRefusal())
    proxy = await serve(a, b)
    await proxy.chat(conversation(3000))

    proxy.config_path.write_text("backends:\n  a: {urll: x}\n")
    await eventually(lambda: "not reloaded" in proxy.log)
    assert "line 2" in proxy.log
    assert (await proxy.metric("config_ok"), (await proxy.chat()).status_code) == (0, 200)

    await edit(proxy, {"backends": {"a": backend(a, max_concurrency=4), "b": backend(b)}, "listen": "127.0.0.1:0"})
    await eventually(lambda: "needs a restart keys=listen" in proxy.log)
    assert await proxy.metric("config_ok") == 1
    assert await proxy.metric("memory_wall_tokens", backend="a") > 0

    proxy.signal(signal.SIGHUP)
    await eventually(lambda: proxy.log.count("config reloaded") == 2)


async def test_sigterm_takes_no_new_work_lets_answers_finish_and_is_bounded(box, serve):
    a = await box("llamacpp")
    a.fail(Stall(3, seconds=1))
    a.fail(Stall(3))
    impatient = "import sys, app.server, app.cli; app.server.DRAIN = 4; sys.exit(app.cli.main())"
    proxy = await serve(a, command=[sys.executable, "-c", impatient], env={"PYTHONPATH": str(ROOT)})
    streams = asyncio.gather(proxy.stream(), proxy.stream())
    await eventually(lambda: len(a.requests) == 2)
    proxy.signal(signal.SIGTERM)
    await eventually(lambda: "stopping" in proxy.log)
    await asyncio.sleep(0.2)
    with pytest.raises(httpx.TransportError):
        await proxy.chat()
    stuck, finished = sorted(await streams, key=lambda streamed: streamed.whole)
    assert (finished.whole, stuck.finish_reasons, stuck.errors[0]["code"]) == (True, [], "overloaded")
    assert await proxy.exited() == 0


async def test_a_web_page_has_no_way_in_unless_it_is_named(box, serve):
    a = await box()
    proxy = await serve(a, allowed_hosts=["*.home.example"], cors_origins=["https://App.example/"])
    for headers in [
        {"Origin": "https://evil.example"},
        {"Origin": "null"},
        {"Origin": "http://127.0.0.1:1"},
        {"Origin": "https://app.example.evil.example"},
        {"Host": "evil.example"},
        {"Host": "localhost.evil.example", "Origin": "http://localhost.evil.example"},
    ]:
        assert (await proxy.chat(headers=headers)).status_code == 403, headers
        assert (await proxy.http.get("/v1/models", headers=headers)).status_code == 403, headers
    assert not a.requests

    hosts = ["localhost:8400", "[::1]:8400", "studio.local", "host.docker.internal:1", "ai.home.example", "10.0.0.2"]
    for headers in [{"Origin": proxy.url}, *({"Host": host} for host in hosts)]:
        assert (await proxy.chat(headers=headers)).status_code == 200, headers

    page = {"Origin": "https://app.example"}
    asked = await proxy.http.options("/v1/chat/completions", headers=page | {"Access-Control-Request-Headers": "x-a"})
    assert (asked.status_code, asked.headers["access-control-allow-headers"]) == (204, "x-a")
    assert (await proxy.stream(headers=page)).headers["access-control-allow-origin"] == "https://app.example"
