"""An operator's three questions: is anything wrong, what is running, and what happened to this request?"""

import asyncio
import re

import pytest
import yaml
from playwright.async_api import expect

from app.fleet.learning import BROKEN_AFTER
from tests.service.test_prefix import ASK, turn
from tests.service.test_team import key, keys
from tests.support.chat import conversation, error
from tests.support.process import eventually
from tests.support.proxy import backend
from tests.support.simulator import Abort, Frozen, MemoryRefusal

DESK, PHONE = {"width": 1280, "height": 800}, {"width": 375, "height": 740}
CODER = {"coder": {"targets": ["a/m"]}}


def row_of(page, response):
    return page.locator(f"[data-key={response.headers['x-request-id']}]")


async def opened(page, response):
    """By keyboard."""
    await row_of(page, response).locator("summary").press("Enter")
    return row_of(page, response).locator(".story")


async def sign_in(page, proxy, name):
    await page.goto(proxy.url)
    await page.get_by_label("API key").fill(f"key-of-{name}")
    await page.keyboard.press("Enter")


@pytest.mark.parametrize("fault", [Abort(after=3), MemoryRefusal()])
async def test_memory_trouble_gets_advice_though_the_request_recovered(box, serve, page, fault):
    a = await box("omlx")
    proxy = await serve(a, await box("omlx"), models={"coder": {"targets": ["a/m", "b/m"]}})
    await page.goto(proxy.url)
    await expect(page.locator("#all-well")).to_be_visible()
    a.fail(fault)
    await proxy.stream(conversation(5000), model="coder")
    await expect(page.locator("#trouble .state")).to_have_text("recovered")
    await expect(page.locator("#notices")).to_contain_text(re.compile("a/m runs out of memory.*Free memory"))
    await expect(page.locator("#all-well")).to_be_hidden()


async def test_the_advised_setting_names_the_route_stands_still_and_works_as_pasted(box, serve, page):
    a = await box("omlx", {"m": 32768})
    proxy = await serve(a, models=CODER)
    a.fail(MemoryRefusal(), times=None)
    await proxy.chat(conversation(10_000), model="coder")
    await page.goto(proxy.url)
    setting = page.locator(".setting", has_text="context_window")
    advised = await setting.inner_text()
    for tokens in (8500, 14_000):
        await expect(row_of(page, await proxy.chat(conversation(tokens), model="coder"))).to_be_visible()
        assert await setting.inner_text() == advised

    [(name, pasted)] = yaml.safe_load(advised)["models"].items()
    await proxy.edit({"backends": {"a": backend(a)}, "models": {name: CODER[name] | pasted}})
    await expect(setting).to_have_count(0)
    assert (await proxy.http.get("/v1/models/coder")).json()["max_model_len"] == pasted["context_window"]


async def test_a_misspelt_or_removed_model_is_shown_as_unusable(box, serve, page):
    a = await box("omlx", {"qwen": 8192, "gemma": 8192})
    models = {"typo": {"targets": ["a/qwne"]}, "gone": {"targets": ["a/gemma"], "fallbacks": ["qwem"]}}
    proxy = await serve(a, models=models)
    await page.goto(proxy.url)
    await expect(page.locator("#models [data-key=typo]")).to_contain_text("unusable: the box does not have it")
    for name in ("a/qwne", "qwem"):
        await expect(page.locator(".notice", has_text=f"{name} cannot be used")).to_contain_text("nearest is qwen")
    await expect(page.locator("#models [data-key=gone]")).not_to_contain_text("unusable")
    del a.models["gemma"]
    await expect(page.locator("#models [data-key=gone]")).to_contain_text("unusable")


@pytest.mark.parametrize("screen", [DESK, PHONE])
async def test_boxes_and_models_are_on_the_first_screen_and_long_names_can_be_read(box, serve, page, screen):
    name = "mlx-community/Qwen3-Coder-30B-A3B-Instruct-8bit"
    a = await box("omlx", {name: 8192})
    proxy = await serve(a)
    a.fail(MemoryRefusal())
    for _ in range(12):
        last = await proxy.chat(model=name)
    await page.set_viewport_size(screen)
    await page.goto(proxy.url)
    for place in ("#backends h3", "#models strong"):
        await expect(page.locator(place)).to_be_in_viewport(ratio=1)
    for place in (page.locator("#models strong"), row_of(page, last).locator("summary > strong")):
        assert (await place.bounding_box())["height"] < 45  # two lines
    assert await page.evaluate("document.documentElement.scrollWidth") <= screen["width"]


async def test_a_fallback_says_which_targets_were_skipped_and_why(box, serve, page):
    a, b, c = await box(), await box(), await box(models={"f": 8192})
    backends = {"a": backend(a), "b": backend(b, drain=True), "c": backend(c)}
    proxy = await serve(backends=backends, models={"m": {"targets": ["a/m", "b/m"], "fallbacks": ["c/f"]}})
    await a.stop()
    await proxy.sees("a", up=False)
    await page.goto(proxy.url)
    story = await opened(page, await proxy.chat())
    for words in ("Skipped a/m: its box was down", "Skipped b/m: its box is being taken out of use", "sent to c/f"):
        await expect(story).to_contain_text(words)
    await expect(page.locator(".notice", has_text="a is down")).to_contain_text("Start the server")


async def test_a_shortened_request_says_what_did_not_fit_and_a_rejected_one_says_why(box, serve, page):
    a = await box("omlx")
    proxy = await serve(a, models={"coder": CODER["coder"] | {"context_window": 4096}})
    await page.goto(proxy.url)
    history = conversation(6000)
    story = await opened(page, await proxy.chat(history, model="coder"))
    lost = sum(message not in a.requests[-1].body["messages"] for message in history)
    await expect(story).to_contain_text("in coder, which holds 4,096 by its context_window setting")
    await expect(story).to_contain_text(f"Lost: the full text of {lost} of {len(history)} messages")
    await expect(story).to_contain_text("In their place: excerpts, since")
    await expect(story).to_contain_text("Recalled: nothing.")
    await expect(story.get_by_role("list", name="Timeline")).to_contain_text("shortening the conversation")
    await expect(await opened(page, await proxy.chat(conversation(12_000)))).to_contain_text("8,192 as its box reports")
    await expect(await opened(page, await proxy.chat([]))).to_contain_text("messages must not be empty")


async def test_any_text_that_holds_an_id_finds_its_request(box, serve, page):
    proxy = await serve(await box())
    await page.goto(proxy.url)
    for path, pasted in (("/v1/models/x", "{id}"), ("/v1/models/y", "{body}"), ("/nowhere", "X-Request-Id: {id}")):
        refused = await proxy.http.get(path)
        request_id = refused.headers["x-request-id"]
        await page.get_by_role("searchbox").fill(pasted.format(id=request_id, body=refused.text))
        await expect(page.locator("#trouble .story")).to_contain_text(re.compile(f"{request_id}{path}.*status 404"))
        await expect(page.locator("#trouble .story")).to_be_visible()
        assert request_id in proxy.log


@pytest.mark.parametrize("broken", ["retyr: {}", "limits: {max_requests: many}", "models: {x: {targets: [z/m]}}", "]"])
async def test_a_broken_config_is_shown_with_its_line(box, serve, page, broken):
    proxy = await serve(await box())
    sound = proxy.config_path.read_text()
    await page.goto(proxy.url)
    proxy.config_path.write_text(f"{sound}{broken}\n")
    line = len(sound.splitlines()) + 1
    await expect(page.locator("#notices samp")).to_contain_text(re.compile(rf"line {line}\b"))


async def test_a_plugin_that_fails_to_load_is_shown_with_its_error(box, serve, page):
    proxy = await serve(await box(), plugins=["no_such_plugin"])
    await page.goto(proxy.url)
    await expect(page.locator("#notices samp")).to_contain_text(re.compile("no_such_plugin.*ModuleNotFoundError"))


@pytest.mark.parametrize("screen", [DESK, PHONE])
async def test_an_open_row_stays_put_while_requests_arrive(box, serve, page, screen):
    a = await box()
    proxy = await serve(a)
    await page.set_viewport_size(screen)
    await page.goto(proxy.url)
    story = await opened(page, await proxy.chat())
    await story.scroll_into_view_if_needed()
    before = (await story.bounding_box())["y"]
    a.fail(error(500, "broken"))
    for _ in range(12):
        last = await proxy.chat()
    await expect(row_of(page, last)).to_be_attached()
    assert (await story.bounding_box())["y"] == pytest.approx(before, abs=2)


async def test_there_is_no_jargon_and_a_rules_name_is_explained(box, serve, page):
    a, b = await box("omlx"), await box()
    proxy = await serve(a, b, await box(), models={"m": {"targets": ["a/m", "b/m", "c/m"]}})
    a.fail(MemoryRefusal(), times=None)
    b.fail(error(500, "broken"), times=None)
    await page.goto(proxy.url)
    sessions = [{"x-session-id": str(number)} for number in range(BROKEN_AFTER + 1)]  # one would keep to its cache
    first, *_, last = [await proxy.chat(conversation(5000), headers=session) for session in sessions]
    await opened(page, last)
    story = await opened(page, first)
    await expect(story).to_contain_text("failwise read this as “out of memory”, by its rule named")
    for words in ("short of memory for long prompts", "failed lately, so tried last"):
        await expect(page.locator("#backends")).to_contain_text(words)
    await expect(page.locator("#notices")).to_contain_text("b/m keeps failing: server error")
    assert not re.search(r"\bwall\b|set.aside|memory.ceiling", await page.locator("body").inner_text())


async def test_what_runs_the_plot_and_the_advice_are_shown_only_to_their_owner_and_an_admin(box, serve, page):
    a = await box("omlx")
    proxy = await serve(
        backends={"a": backend(a, max_concurrency=1)}, api_keys=keys(ops={"admin": True}, ann={}, bob={})
    )
    a.fail(MemoryRefusal(), times=None)
    await proxy.chat(conversation(5000), headers=key("bob"))
    a.heal()
    a.fail(MemoryRefusal())
    await proxy.chat(headers=key("bob"))
    a.fail(Frozen())
    asked = len(a.requests)
    stuck = asyncio.create_task(proxy.chat(headers=key("bob")))
    await eventually(lambda: len(a.requests) > asked)
    queued = asyncio.create_task(proxy.chat(headers=key("ann")))
    rows = page.locator("#running summary")
    bobs, anns = re.compile(r"for bob.*sent to a/m.*has waited \d"), re.compile(r"for ann.*queued for a/m.*has waited")

    await sign_in(page, proxy, "ops")
    await expect(rows).to_have_text([bobs, anns])
    await expect(page.locator("#hour")).to_contain_text(re.compile("1 recovered.*longest"))
    await expect(page.get_by_role("img", name="Requests in each minute").locator("rect.info")).to_have_count(1)
    await expect(page.locator("#notices")).to_contain_text("runs out of memory")
    others = (await proxy.http.get("/status")).json()["running"][0]["id"]

    await page.evaluate("sessionStorage.clear()")
    await sign_in(page, proxy, "ann")
    await expect(rows).to_have_text([anns])
    await expect(page.locator("#hour")).to_contain_text("No request has ended")
    await expect(page.locator("#all-well")).to_be_visible()
    found = await proxy.http.get("/status", params={"request_id": others}, headers=key("ann"))
    assert (found.json()["requests"], found.json()["running_count"], "bob" in found.text) == ([], 1, False)
    stuck.cancel()
    await expect(await opened(page, await queued)).to_contain_text(re.compile("queued for a/m.*sent to a/m"))


async def test_changes_that_keep_the_cache_are_named(box, serve, page):
    proxy = await serve(await box())
    await page.goto(proxy.url)
    story = await opened(page, await proxy.chat(**turn("chat/completions", 900, "ab", [ASK])))
    await expect(story).to_contain_text("Changed to keep the box's cache: moved_fragment")


async def test_a_model_that_cannot_be_used_comes_before_one_that_is_short_of_memory(box, serve, page):
    a = await box("omlx")
    proxy = await serve(a, models=CODER | {"other": {"targets": ["a/absent"]}})
    a.fail(MemoryRefusal(), times=None)
    await proxy.chat(conversation(5000), model="coder")
    await page.goto(proxy.url)
    await expect(page.locator("#notices")).to_contain_text(re.compile("a/absent cannot be used.*a/m runs out"))
