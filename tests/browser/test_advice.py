"""Advice is a claim. Applied, it cures the failure that it names, and it goes when the cause has gone."""

import asyncio
import re

import pytest
import yaml
from playwright.async_api import expect

from app.scheduling.fair_queue import MAX_WAITING
from tests.browser.test_questions import CODER, row_of
from tests.observe.test_sharing import counted
from tests.support.chat import conversation, error
from tests.support.process import eventually
from tests.support.proxy import backend
from tests.support.simulator import Cut, Frozen, Loop, MemoryRefusal, Reply, SlowPrefill

NO_RETRY = {"retry": {"rounds": 1, "deadline": 0.01}}


def merged(config, change):
    return config | {key: merged(config.get(key, {}), v) if isinstance(v, dict) else v for key, v in change.items()}


async def apply(proxy, change):
    await proxy.edit(merged(yaml.safe_load(proxy.config_path.read_text()), change))


async def offered(page, name):
    return yaml.safe_load(await page.locator(".setting", has_text=name).inner_text())


async def all_is_well(page):
    await expect(page.locator("#all-well")).to_be_visible()
    await expect(page.locator("#notices")).to_be_empty()


@pytest.mark.parametrize(("engine", "chars_per_token"), [("omlx", 5), ("llamacpp", 5), ("generic", 5), ("omlx", 3)])
async def test_the_window_advised_for_a_box_that_never_answered_cures_it(box, serve, page, engine, chars_per_token):
    a = await box(engine, {"m": 65536})
    a.chars_per_token = chars_per_token
    refusal = error(507, "projected memory 52.00GB would exceed the memory ceiling 48.00GB")
    a.fail(refusal, times=None, when=lambda request: request.tokens > 0.8 * 18_000 * 4 / chars_per_token)
    proxy = await serve(a, models=CODER)
    history = conversation(18_000)
    assert (await proxy.chat(history, model="coder")).status_code == 503
    await page.goto(proxy.url)
    await expect(page.locator("#notices")).not_to_contain_text("max_concurrency")  # nothing overlapped
    await apply(proxy, await offered(page, "context_window"))
    assert (await proxy.chat(history, model="coder")).status_code == 200
    await all_is_well(page)


async def test_no_window_is_advised_below_what_the_box_has_served(box, serve, page):
    a, b = await box("omlx", {"m": 65536}), await box(models={"m": 65536})
    proxy = await serve(a, b, models={"m": {"targets": ["a/m", "b/m"]}, "alone": {"targets": ["a/m"]}})
    await page.goto(proxy.url)
    a.fail(MemoryRefusal())
    await proxy.chat(conversation(3600))
    await expect(page.locator("#notices")).to_contain_text("a/m runs out of memory")
    for _ in range(2):
        await proxy.chat(conversation(25_800), model="alone")
    served = a.requests[-1].tokens
    await all_is_well(page)

    a.fail(MemoryRefusal(), times=None)
    await proxy.chat(conversation(30_000), model="alone")
    assert (await offered(page, "context_window"))["models"]["alone"]["context_window"] >= served
    await expect(row_of(page, await proxy.chat(conversation(3600), model="alone"))).to_be_visible()
    await expect(page.locator("#notices")).to_contain_text("a/m runs out of memory")
    await expect(page.locator("#notices")).not_to_contain_text("context_window")  # so size is not the cause


async def test_no_window_is_advised_where_nothing_may_be_shortened(box, serve, page):
    a = await box("omlx", {"m": 65536})
    a.fail(MemoryRefusal(), times=None)
    proxy = await serve(a, compression="off")
    await proxy.chat(conversation(18_000))
    await page.goto(proxy.url)
    await expect(page.locator("#notices")).to_contain_text("a/m runs out of memory")
    await expect(page.locator(".setting")).to_have_count(0)


async def test_unloading_idle_models_cures_it(box, serve, page):
    a = await box("omlx", {"m": 8192, "idle": 8192})
    a.fail(MemoryRefusal(), times=None, when=lambda _: a.models["idle"].loaded)
    proxy = await serve(a)
    assert (await proxy.chat(conversation(5000))).status_code == 503
    await page.goto(proxy.url)
    await apply(proxy, await offered(page, "evict_idle"))
    assert (await proxy.chat(conversation(5000))).status_code == 200
    await all_is_well(page)


@pytest.mark.parametrize("fault", [MemoryRefusal(), error(429, "Rate limit reached")], ids=["memory", "rate"])
async def test_one_request_at_a_time_cures_it(box, serve, page, fault):
    a = await box("omlx")
    a.fail(fault, times=None, when=lambda _: a.active > 1)
    a.fail(SlowPrefill(1), times=None)
    proxy = await serve(backends={"a": backend(a, max_concurrency=2)}, **NO_RETRY)

    async def both():
        return [each.status_code for each in await asyncio.gather(proxy.chat(), proxy.chat())]

    await page.goto(proxy.url)
    for _ in range(3):  # the other request's answer comes after each refusal
        assert await both() != [200, 200]
    await expect(page.locator("#notices")).to_contain_text("max_concurrency")
    by_hand = {"backends": {"a": {"max_concurrency": 1}}}
    await apply(proxy, await offered(page, "max_concurrency") if fault == MemoryRefusal() else by_hand)
    assert await both() == [200, 200]
    await all_is_well(page)


NAMED = {
    "api_key": (error(401, "Invalid API key"), lambda r: "Authorization" not in r.headers, {}),
    "timeouts.output": (SlowPrefill(0.6), None, {"timeouts": {"output": 0.2}}),
    "defaults": (Loop(), lambda r: "min_p" not in r.body, {}),
}
CHANGES = {
    "api_key": {"backends": {"a": {"api_key": "key-of-the-box"}}},
    "timeouts.output": {"timeouts": {"output": 30}},
    "defaults": {"models": {"m": {"defaults": {"min_p": 0.05}}}},
}


@pytest.mark.parametrize("setting", NAMED)
async def test_the_setting_that_a_failure_names_cures_it(box, serve, page, setting):
    fault, when, config = NAMED[setting]
    a = await box()
    a.fail(fault, times=None, when=when)
    proxy = await serve(a, **config)
    assert (await proxy.chat()).status_code != 200
    await page.goto(proxy.url)
    await expect(page.locator("#notices code")).to_have_text(setting)
    await apply(proxy, CHANGES[setting])
    assert (await proxy.chat()).status_code == 200
    await all_is_well(page)


@pytest.mark.parametrize("setting", ["url", "api_key"])
async def test_the_setting_that_a_box_that_is_down_names_cures_it(box, serve, page, setting):
    a, off = await box(key="key-of-the-box"), await box()
    await off.stop()
    wrong = {"url": off.url, "api_key": "another-key"}
    proxy = await serve(backends={"a": backend(a) | {setting: wrong[setting]}}, models=CODER)
    assert (await proxy.chat(model="coder")).status_code != 200
    await page.goto(proxy.url)
    await expect(page.locator("#notices code")).to_have_text(setting)
    await apply(proxy, {"backends": {"a": backend(a)}})
    await all_is_well(page)
    assert (await proxy.chat(model="coder")).status_code == 200


async def test_a_full_queue_is_cured_by_more_at_once(box, serve, page):
    a = await box()
    a.fail(Frozen(), times=None, when=lambda request: "user" in request.body)
    proxy = await serve(backends={"a": backend(a, max_concurrency=1)}, limits={"max_requests": 1000})
    body = b'{"model": "m", "user": "x", "messages": [{"role": "user", "content": "Hi"}]}'
    head = b"POST /v1/chat/completions HTTP/1.1\r\nhost: localhost\r\ncontent-length: %d\r\n\r\n" % len(body)
    writers = [(await asyncio.open_connection("127.0.0.1", proxy.port))[1] for _ in range(MAX_WAITING + 1)]
    for writer in writers:
        writer.write(head + body)

    async def is_full():
        return await proxy.metric("backend_waiting") == MAX_WAITING

    await eventually(is_full)
    assert (await proxy.chat()).status_code == 503
    await page.goto(proxy.url)
    await expect(page.locator("#notices")).to_contain_text("raise this backend's max_concurrency")
    await apply(proxy, {"backends": {"a": {"max_concurrency": 2 * MAX_WAITING}}})
    assert (await proxy.chat()).status_code == 200
    await all_is_well(page)
    for writer in writers:
        writer.close()


@pytest.mark.parametrize("is_only_reserved", [False, True])
async def test_the_notice_of_a_cap_goes_when_it_is_raised(box, serve, page, is_only_reserved):
    a = await box()
    a.fail(Frozen() if is_only_reserved else counted(990, 0, 10))
    proxy = await serve(backends={"a": backend(a, paid={"daily_tokens": 1000})})
    first = asyncio.create_task(proxy.chat())
    await (eventually(lambda: a.requests) if is_only_reserved else first)
    assert (await proxy.chat()).status_code != 200
    await page.goto(proxy.url)
    await expect(page.locator("#notices")).to_contain_text("this backend's paid.daily_tokens")
    await apply(proxy, {"backends": {"a": {"paid": {"daily_tokens": 100_000}}}})
    await all_is_well(page)
    assert (await proxy.chat()).status_code == 200
    first.cancel()


async def test_the_notices_of_a_box_go_when_it_has_restarted_and_answers(box, serve, page):
    a = await box()
    proxy = await serve(a)
    await page.goto(proxy.url)
    a.fail(Cut(), times=None)
    for _ in range(3):
        await proxy.chat()
    await expect(page.locator("#notices")).to_contain_text("a/m keeps failing")
    await eventually(lambda: re.search("WARNING notice kind=failing subject=a/m .*cure=", proxy.log))
    await a.stop()
    for _ in range(3):
        await proxy.chat()
    await expect(page.locator("#notices summary")).to_have_text(["a is down"])
    await eventually(lambda: re.search('backend down backend=a .*cure="start the server', proxy.log))
    a.heal()
    await a.start()
    await proxy.sees("a", up=True)
    assert (await proxy.chat()).status_code == 200
    await all_is_well(page)
    assert "notice gone kind=failing subject=a/m" in proxy.log


async def test_draining_every_box_marks_its_models_and_the_top(box, serve, page):
    a, b = await box(), await box()
    proxy = await serve(backends={"a": backend(a, drain=True), "b": backend(b)})
    await page.goto(proxy.url)
    await all_is_well(page)
    await apply(proxy, {"backends": {"b": {"drain": True}}})
    assert (await proxy.chat()).status_code == 503
    await expect(page.locator("#headline.bad")).to_contain_text("No model can be used")
    await expect(page.locator("#models")).to_contain_text(re.compile("m cannot be used.*a/m · draining.*b/m · drain"))
    await expect(page.locator("#all-well")).to_be_hidden()
    await apply(proxy, await offered(page, "b:\n    drain"))
    assert (await proxy.chat()).status_code == 200
    await all_is_well(page)


@pytest.mark.parametrize("models", [{}, CODER])
async def test_a_box_that_lists_no_models_is_told_until_it_has_one(box, serve, page, models):
    a = await box("omlx")
    proxy = await serve(a, models=models)
    await proxy.chat()
    listed = a.models.pop("m")
    await page.goto(proxy.url)
    await expect(page.locator("#headline.bad")).to_contain_text("No model can be used")
    await expect(page.locator("#notices summary")).to_have_text(["a lists no models"])
    await expect(page.locator("#models .chip")).to_have_text(["a/m · its box lists no models"] * len(models))
    a.models["m"] = listed
    await all_is_well(page)


async def test_a_box_that_answers_with_no_list_is_not_blamed(box, serve, page):
    a, b = await box(), await box()
    a.overrides["/v1/models"] = Reply(200, {"data": []})
    b.overrides["/v1/models"] = Reply(404)
    proxy = await serve(a, b, models={"coder": {"targets": ["a/m"], "fallbacks": ["b/m"]}})
    await page.goto(proxy.url)
    await expect(page.locator("#notices summary")).to_have_text(["a lists no models"])
    assert (await proxy.chat(model="coder")).headers["x-failwise-backend"] == "a"
    await all_is_well(page)


async def test_a_refused_edit_is_told_as_not_applied_until_it_is_mended(box, serve, page):
    proxy = await serve(await box(), plugins=["no_such_plugin"])
    sound = proxy.config_path.read_text()
    await page.goto(proxy.url)
    proxy.config_path.write_text(f"{sound}retyr: {{}}\n")
    await expect(page.locator("#notices summary")).to_have_text(["This edit was not applied", "A plugin did not load"])
    proxy.config_path.write_text(sound)
    await expect(page.locator("#notices summary")).to_have_text(["A plugin did not load"])


async def test_a_used_up_cap_is_told_after_a_restart_before_any_request(box, serve, page, tmp_path):
    a = await box()
    a.fail(counted(990, 0, 10))
    config = {"backends": {"a": backend(a, paid={"daily_tokens": 1000})}, "state": str(tmp_path / "state.db")}
    first = await serve(**config, models=CODER)
    assert (await first.chat(model="coder")).status_code == 200
    first.process.terminate()
    await first.exited()
    proxy = await serve(**config, models=CODER)
    await page.goto(proxy.url)
    await expect(page.locator("#notices summary")).to_have_text(["a is not asked: daily cap"])
    await expect(page.get_by_text("No model can be used")).to_be_visible()
    await expect(page.get_by_text("a/m · closed by its daily cap").first).to_be_visible()
    await eventually(lambda: "notice kind=failing subject=a " in proxy.log)
    assert (await proxy.chat(model="coder")).status_code == 503
    assert len((await proxy.http.get("/status")).json()["advice"]) == 1
    await apply(proxy, {"backends": {"a": {"paid": {"daily_tokens": 100_000}}}})
    await all_is_well(page)
    assert (await proxy.chat(model="coder")).status_code == 200
