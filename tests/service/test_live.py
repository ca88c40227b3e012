"""Edits of the config, signals, and web pages."""

import asyncio
import contextlib
import signal
import sys

import httpx
import pytest
import yaml

from app.api.cors import origin_matches
from app.config import load_config
from app.fleet.fleet import Fleet
from app.server.reload import Reloader
from app.service import Service
from tests.support.chat import conversation
from tests.support.process import ROOT, eventually
from tests.support.proxy import backend
from tests.support.simulator import TEXT, MemoryRefusal, Stall


async def test_an_edit_drops_no_stream_even_from_a_backend_that_it_removes(box, serve):
    old, new = await box("omlx"), await box("llamacpp")
    old.fail(Stall(3, seconds=3))
    proxy = await serve(old)
    streaming = asyncio.create_task(proxy.stream())
    await eventually(lambda: old.requests)
    await proxy.edit({"backends": {"z": backend(new)}, "api_keys": ["fresh"]})
    assert (await proxy.chat()).status_code == 401
    assert (await proxy.chat(headers={"x-api-key": "fresh"})).headers["x-failwise-backend"] == "z"
    streamed = await streaming
    assert (streamed.whole, streamed.text, len(old.requests)) == (True, TEXT, 1)

    async def is_left_alone():
        probes = len(old.probes)
        await asyncio.sleep(0.6)
        return len(old.probes) == probes

    await eventually(is_left_alone)


async def test_a_request_that_is_retrying_gains_from_a_corrected_address(box, serve):
    off, live = await box(), await box()
    proxy = await serve(off, retry={"deadline": 30})
    await off.stop()
    asking = asyncio.create_task(proxy.chat())
    await eventually(lambda: "then=wait" in proxy.log)
    await proxy.edit({"backends": {"a": backend(live)}})
    assert (await asking).status_code == 200


async def test_what_was_learned_outlives_an_edit_and_a_broken_one_changes_nothing(box, serve):
    a, b = await box("omlx"), await box("omlx")
    a.fail(MemoryRefusal())
    proxy = await serve(a, b)
    await proxy.chat(conversation(3000))

    proxy.config_path.write_text("backends:\n  a: {urll: x}\n")
    await eventually(lambda: "not reloaded" in proxy.log)
    assert "line 2" in proxy.log
    assert (await proxy.metric("config_ok"), (await proxy.chat()).status_code) == (0, 200)

    await proxy.edit({"backends": {"a": backend(a, max_concurrency=4), "b": backend(b)}, "listen": "127.0.0.1:0"})
    await eventually(lambda: "needs a restart keys=listen" in proxy.log)
    assert await proxy.metric("config_ok") == 1
    assert await proxy.metric("memory_wall_tokens", backend="a") > 0

    proxy.signal(signal.SIGHUP)
    await eventually(lambda: proxy.log.count("config reloaded") == 2)


@pytest.fixture
def after_edit(box, tmp_path):
    """await after_edit(before, after) -> the service, which listens nowhere."""
    file = tmp_path / "failwise.yaml"

    def load(path, listen=None):
        return load_config(path, listen=listen, environ={})

    async def run(before, after):
        backends = {"backends": [(await box()).url]}
        file.write_text(yaml.safe_dump(backends | before))
        async with contextlib.aclosing(Service(Fleet(load(file)))) as service:
            file.write_text(yaml.safe_dump(backends | after))
            await Reloader(service, file, load, None).reload()
            return service

    return run


@pytest.mark.parametrize(
    ("key", "value", "waits"),
    [("compression", "mine", True), ("tasks", {"title": {"timeout": 5}}, True), ("compression", "trim", False)],
)
async def test_a_setting_that_needs_a_new_plugin_waits_with_it(after_edit, key, value, waits):
    service = await after_edit({}, {"plugins": ["mine.py"], key: value, "api_keys": ["fresh"]})
    assert (service.config_error, service.config.client_keys) == (None, ("fresh",))
    assert service.needs_restart == (["plugins", key] if waits else ["plugins"])


async def test_an_unknown_engine_with_no_new_plugin_is_refused(after_edit):
    service = await after_edit({}, {"compression": "mine", "api_keys": ["fresh"]})
    assert ("none named 'mine'" in service.config_error, service.config.client_keys) == (True, ())


async def test_keys_go_with_a_warning_and_never_from_an_open_address(after_edit, caplog):
    service = await after_edit({"listen": "0.0.0.0:1", "api_keys": ["old"]}, {"listen": "127.0.0.1:1"})
    assert service.config.client_keys == ("old",)
    assert "only at a restart, and until then" in service.config_error
    assert "need no key" not in caplog.text
    assert (await after_edit({"api_keys": ["old"]}, {})).config.client_keys == ()
    assert "need no key" in caplog.text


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


@pytest.mark.parametrize(
    ("allowed", "passes", "refused"),
    [
        ("http://[::1]:3000", "http://[::1]:3000", "http://1:3000"),
        ("http://[::1]:*", "http://[::1]", "http://[::2]"),
        ("https://app.example:443", "https://app.example", "https://app.example:8443"),
        ("https://app.example", "https://app.example", "http://app.example"),
        ("http://localhost:*", "http://localhost", "http://localhost.evil.example"),
        ("app.example", "https://app.example", "https://app.example:8443"),
        ("localhost:3000", "http://localhost:3000", "other://localhost:3000"),
        ("chrome-extension://abc", "chrome-extension://abc", "http://abc"),
    ],
)
def test_ordinary_ways_to_write_an_origin(allowed, passes, refused):
    assert (origin_matches(passes, allowed), origin_matches(refused, allowed)) == (True, False)
