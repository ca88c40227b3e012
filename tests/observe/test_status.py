"""GET /status, the requests that it remembers, and the cures that it offers."""

import asyncio
import json
import re

import httpx
import pytest

from app.core.context import Target
from app.core.records import AttemptRecord, Observer, Outcome, RequestRecord
from app.diagnostics.cures import RESTORE_STATE
from app.diagnostics.troubles import Troubles
from app.observe.described import describe_request
from app.observe.history import KEPT, LISTED, Recent
from app.observe.kept import KeptRequests
from app.observe.status import ConfigFaults, status
from classifier import Reason, Verdict
from engines.inference.contract import Inventory, ModelInfo
from engines.inference.registry import ENGINES
from tests.support.chat import conversation, error
from tests.support.mocked import mocked_fleet
from tests.support.process import ROOT, eventually, free_port
from tests.support.proxy import backend as configured
from tests.support.simulator import Frozen, MemoryRefusal, Reply


def failure(number=1):
    return AttemptRecord(
        number=number,
        backend="a",
        model="m",
        seconds=0.1,
        result="failed",
        status=500,
        verdict=Verdict(Reason.SERVER_ERROR),
        then="wait",
    )


def keys_in(value):
    if isinstance(value, dict):
        return set(value) | keys_in(list(value.values()))
    return set().union(*map(keys_in, value)) if isinstance(value, list) else set()


def test_failures_outlast_a_flood():
    recent, troubled = (
        Recent(),
        [RequestRecord("/", outcome=Outcome.FAILED), RequestRecord("/", outcome=Outcome.RECOVERED)],
    )
    flood = [RequestRecord("/", outcome=outcome) for _ in range(KEPT + 1) for outcome in (Outcome.OK, Outcome.REJECTED)]
    for trace in troubled + flood:
        recent.request_ended(trace)
    listed = [seen.record.id for seen in recent.latest()]
    assert len(listed) == 2 + LISTED["ok"] + LISTED["rejected"]
    assert {flood[-1].id, *(trace.id for trace in troubled)} <= set(listed)
    assert [len(recent.find(trace.id)) for trace in flood[:4]] == [0, 0, 1, 1]


def test_a_long_retry_is_shown_once_by_its_two_ends_and_a_task_is_not_kept():
    recent, trace = Recent(), RequestRecord("/")
    observer = Observer(recent)
    observer.attempt_ended(RequestRecord("", task="title"), failure())
    for number in range(1, 101):
        observer.attempt_ended(trace, failure(number))
    [shown] = map(describe_request, recent.latest())
    assert shown["outcome"] == "retrying"
    assert [attempt["number"] for attempt in shown["attempts"]] == [*range(1, 11), *range(91, 101)]
    observer.request_ended(trace)
    assert [seen.outcome for seen in recent.latest()] == ["cancelled"]


@pytest.mark.parametrize(
    ("engine", "other_loaded", "evicts", "window", "wall", "settings"),
    [
        ("omlx", True, False, None, 10_000, ["evict_idle: true", "context_window: 2048"]),
        ("omlx", True, True, 9000, 10_000, ["context_window: 2048"]),
        ("omlx", False, False, 2048, 10_000, []),
        ("ollama", True, False, None, 2000, []),
    ],
)
async def test_a_wall_offers_only_cures_that_would_help(engine, other_loaded, evicts, window, wall, settings):
    fleet, _ = mocked_fleet(
        backends={"a": {"url": "http://a.test", "evict_idle": evicts}}, models={"m": {"context_window": window}}
    )
    backend = fleet.backends["a"]
    backend.engine = ENGINES[engine]
    backend.inventory = Inventory({"m": ModelInfo(32768, loaded=True), "other": ModelInfo(4096, loaded=other_loaded)})
    backend.stats["m"].learn_ratio(1000, 2000)
    observations = await fleet.observations()
    observations.limit_memory(Target("a", "m"), wall / 2)
    observations.eject(Target("a", "other"))

    walled, other = (await status(fleet, ConfigFaults(), Troubles(fleet), Recent(), KeptRequests(fleet.store)))[
        "backends"
    ][0]["models"]
    assert (walled["wall"], walled["set_aside"]) == (wall, False)
    assert walled["cures"][0].startswith("Free memory")
    assert re.findall(r"`(\w+: \w+)`", " ".join(walled["cures"])) == settings
    assert (other["wall"], other["set_aside"], other["cures"]) == (None, True, [])


async def test_status_tells_the_story_and_no_secret(box, serve):
    a, b = await box("omlx"), await box(models={"small": 4096}, key="the-backends-key")
    models = {"coder": {"targets": ["a/m"], "fallbacks": ["small"], "aliases": ["claude-*"]}}
    proxy = await serve(a, b, models=models, api_keys=["the-clients-key"], retry={"deadline": 2})

    async def report(**query):
        return (await proxy.http.get("/status", params=query)).raise_for_status().json()

    async def is_retrying():
        return any(request["outcome"] == "retrying" for request in (await report())["requests"])

    prompt = "the vault opens to marmalade"
    a.fail(error(422, f"cannot read {prompt} \ud800"), times=None)
    fell_back = await proxy.chat([{"role": "user", "content": prompt}], model="claude-chosen-by-client")
    a.heal()
    await proxy.chat(model="no-such-model")
    a.fail(MemoryRefusal(), times=None)
    await asyncio.gather(proxy.chat(conversation(5000)), eventually(is_retrying))
    b.overrides["/v1/models"] = Reply(401, {"error": {"message": "the-backends-key is wrong"}})
    await proxy.sees("b", up=False)

    whole = await report()
    assert not re.search("marmalade|chosen-by-client|the-backends-key|the-clients-key", json.dumps(whole))
    assert [request["outcome"] for request in whole["requests"]] == ["failed", "rejected", "recovered"]
    assert whole["requests"][0]["attempts"][-1]["note"].startswith("Free memory")
    assert "no-such-model" in whole["requests"][1]["message"]
    assert [backend["state"] for backend in whole["backends"]] == ["up", "down"]
    assert whole["backends"][1]["problem"]["detail"] == "[key] is wrong"
    assert whole["models"][0] == {"name": "coder", "usable": True, "window": 8192, **models["coder"]}
    [found] = (await report(request_id=fell_back.headers["x-request-id"]))["requests"]
    assert [(each["backend"], each["then"]) for each in found["attempts"][-2:]] == [("a", "fallback"), ("b", None)]
    assert [each["chosen"] for each in found["attempts"][-2:]] == ["the only target", "a fallback"]
    assert (await report(request_id="req_none"))["requests"] == []
    assert keys_in(whole) <= set(re.findall(r"`(\w+)`", (ROOT / "docs/status.md").read_text(encoding="utf-8")))

    async with httpx.AsyncClient(base_url=proxy.url, trust_env=False) as keyless:
        assert (await keyless.get("/status")).status_code == 401
        for path in ("/", "/status.css", "/status.js"):
            headers = (await keyless.get(path)).raise_for_status().headers
            assert {"default-src 'none'", "frame-ancestors 'none'"} <= set(
                headers["content-security-policy"].split("; ")
            )
            assert headers["x-content-type-options"] == "nosniff"


async def test_the_page_is_under_the_host_check_and_a_refused_edit_is_told(box, serve):
    proxy = await serve(await box())
    for path in ("/", "/status.js", "/status"):
        assert (await proxy.http.get(path, headers={"host": "rebound.example"})).status_code == 403

    async def complaint():
        return (await proxy.http.get("/status")).json()["config"]["error"]

    assert await complaint() is None
    proxy.config_path.write_text(proxy.config_path.read_text() + "retyr: {}\n")
    assert "retyr" in await eventually(complaint)


async def test_a_box_that_is_down_shows_no_memory_use_and_a_wrong_method_is_told_the_right_one(box, serve):
    a = await box("omlx")
    proxy = await serve(a)
    assert (await proxy.http.get("/status")).json()["backends"][0]["memory_used"] > 0
    await a.stop()
    await proxy.sees("a", up=False)
    assert (await proxy.http.get("/status")).json()["backends"][0]["memory_used"] is None

    posted = await proxy.http.post("/status")
    assert (posted.status_code, "/v1" in posted.text) == (405, False)
    assert posted.headers["allow"] in ("GET", "GET, HEAD")  # newer FastAPI answers a HEAD wherever it takes a GET
    assert "ends in /v1" in (await proxy.http.get("/no-such-route")).text


async def test_time_queued_is_told_for_the_attempt_and_for_its_target(box, serve):
    a = await box()
    a.fail(Frozen())
    proxy = await serve(backends={"a": configured(a, max_concurrency=1)})
    stuck = asyncio.create_task(proxy.chat())
    await eventually(lambda: a.requests)
    waiting = asyncio.create_task(proxy.chat())
    await eventually(lambda: proxy.metric("backend_waiting"))
    await asyncio.sleep(0.02)  # more than is rounded away
    stuck.cancel()
    report = (await proxy.http.get("/status", params={"request_id": (await waiting).headers["x-request-id"]})).json()
    mean = report["backends"][0]["models"][0]["queued"]
    assert 0 < mean < report["requests"][0]["attempts"][0]["queued"]
    assert await proxy.metric("target_queued_seconds") == pytest.approx(mean, abs=0.001)


async def test_an_unknown_fallback_is_logged_once_with_its_line(box, serve):
    a = await box()
    proxy = await serve(a)
    await proxy.edit(
        {"backends": {"a": configured(a)}, "models": {"m": {"fallbacks": ["gone", "https://u:hunter2@x"]}}}
    )
    line = proxy.config_path.read_text().splitlines().index("    - gone") + 1
    await eventually(lambda: "kind=unserved" in proxy.log)
    await proxy.edit({"backends": {"a": configured(a)}, "models": {"m": {"fallbacks": ["a/m"]}}})
    await eventually(lambda: "notice gone kind=unserved" in proxy.log)
    (warning,) = [each for each in proxy.log.splitlines() if "WARNING" in each and "gone" in each]
    assert f"config.yaml, line {line}" in warning
    assert "hunter2" not in proxy.log


async def test_a_cap_that_cannot_be_read_is_blamed_on_the_state(box, serve):
    config = {"backends": {"a": configured(await box(), paid={"daily_tokens": 100_000})}}
    proxy = await serve(**config, models={"m": {"targets": ["a/m"]}}, state=f"redis://127.0.0.1:{free_port()}")
    assert (await proxy.chat()).status_code == 503
    (notice,) = (await proxy.http.get("/status")).json()["advice"]
    assert (notice["title"], notice["cure"]) == ("a is not asked", RESTORE_STATE)
