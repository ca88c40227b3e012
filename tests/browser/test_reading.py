"""What is on the screen is whole, is the reader's own, and stays where it is."""

import asyncio
import re

import pytest
from playwright.async_api import expect

from tests.browser.test_questions import DESK, PHONE, opened, row_of, sign_in
from tests.observe.test_sharing import counted
from tests.service.test_team import key, keys
from tests.support.chat import error
from tests.support.simulator import Frozen

TEAM = keys(ops={"admin": True}, ann={}, bob={})


@pytest.mark.parametrize("screen", [DESK, PHONE])
async def test_eight_models_are_all_shown_and_more_are_counted(box, serve, page, screen):
    a = await box(models={f"model-{number}": 8192 for number in range(8)})
    proxy = await serve(a)
    await page.set_viewport_size(screen)
    await page.goto(proxy.url)
    await expect(page.locator("#models .route:visible")).to_have_count(8)
    assert await page.locator("#models").evaluate("card => card.scrollHeight <= card.clientHeight")
    a.models |= dict.fromkeys(("x", "y", "z"), a.models["model-0"])
    await page.locator("#models").get_by_text("3 more").click()
    await expect(page.locator("#models .route:visible")).to_have_count(11)


@pytest.mark.parametrize("how", ["by the button", "withdrawn", "no longer an admin"])
async def test_nothing_of_one_key_is_left_for_the_next(box, serve, page, how):
    a = await box()
    proxy = await serve(a, api_keys=TEAM)
    bobs = await proxy.chat(headers=key("bob"))
    anns = await proxy.chat(headers=key("ann"))
    a.fail(Frozen())
    stuck = asyncio.create_task(proxy.chat(headers=key("bob")))
    await sign_in(page, proxy, "ops")
    await expect(page.locator("#viewer")).to_contain_text("Key: ops (admin)")
    await page.locator("#running summary").click()
    await expect(await opened(page, bobs)).to_be_visible()

    if how == "by the button":
        await page.get_by_role("button", name="Change key").click()
    else:
        rest = keys(ann={}, bob={}) if how == "withdrawn" else keys(ops={}, ann={}, bob={})
        await proxy.edit({"backends": {"a": a.url}, "api_keys": rest})
    if how == "no longer an admin":
        await expect(page.locator("#viewer-name")).to_have_text("Key: ops")
    else:
        await page.get_by_label("API key").fill("key-of-ann")
        await page.keyboard.press("Enter")
        await expect(page.locator("#viewer-name")).to_have_text("Key: ann")
        await expect(row_of(page, anns)).to_be_visible()
    assert "bob" not in await page.content()
    stuck.cancel()


async def test_the_list_stays_put_as_requests_start_and_an_open_one_stays_open_when_it_ends(box, serve, page):
    a = await box()
    proxy = await serve(a)
    first = await proxy.chat()
    await page.goto(proxy.url)
    before = await row_of(page, first).bounding_box()
    a.slots = asyncio.Semaphore(0)
    held = [asyncio.create_task(proxy.chat()) for _ in range(15)]  # more than are listed once they have ended
    await expect(page.locator("#running-hint")).to_have_text("15 requests")
    assert await row_of(page, first).bounding_box() == before

    await page.locator("#running summary").first.click()
    request_id = await page.locator("#running code").first.inner_text()
    a.slots.release()
    await asyncio.gather(*held)
    await expect(page.locator("#running summary")).to_have_text([re.compile("ok · ")])
    await expect(page.locator("#running").get_by_text(request_id)).to_be_visible()
    await page.locator("#running summary").click()
    await expect(page.locator("#running")).to_be_empty()


async def test_a_search_says_why_it_finds_nothing(box, serve, page):
    proxy = await serve(await box(), api_keys=TEAM)
    request_id = (await proxy.chat(headers=key("bob"))).headers["x-request-id"]
    await sign_in(page, proxy, "ann")
    for pasted, why in (("timeout", "holds no request id"), (request_id[:-3], "not a whole id"), (request_id, "admin")):
        await page.get_by_role("searchbox").fill(pasted)
        await expect(page.locator("#hint")).to_contain_text(why)


async def test_while_failwise_is_unreachable_that_stays_in_view_and_a_search_shows_no_other_result(box, serve, page):
    proxy = await serve(await box())
    found, other = [(await proxy.chat()).headers["x-request-id"] for _ in range(2)]
    await page.set_viewport_size(PHONE)
    await page.goto(proxy.url)
    await page.get_by_role("searchbox").fill(found)
    await expect(page.locator("#trouble .story")).to_contain_text(found)
    await proxy.close()
    await page.get_by_role("searchbox").fill(other)
    await expect(page.locator("#hint")).to_contain_text("cannot be looked up while failwise is unreachable")
    await expect(page.locator("#trouble")).to_be_empty()
    assert await page.evaluate("scrollTo(0, 1e6), scrollY") > 100
    await expect(page.locator("#headline", has_text="unreachable")).to_be_in_viewport(ratio=1)


async def test_usage_has_a_total_for_each_key(box, serve, page):
    a = await box(models={"m": 8192, "n": 8192})
    a.fail(counted(990, 500, 10), times=None)
    proxy = await serve(a, api_keys=TEAM)
    for name, model in (("ann", "m"), ("ann", "n"), ("bob", "m")):
        await proxy.chat(model=model, headers=key(name))
    await sign_in(page, proxy, "ops")
    await expect(page.locator("#usage strong")).to_have_text(["ann", "2,000 in all", "bob", "1,000 in all"])


async def test_equal_attempts_are_one_block(box, serve, page):
    a = await box()
    proxy = await serve(a, retry={"rounds": 20, "deadline": 30})
    a.fail(error(500, "broken"), times=6)
    await page.goto(proxy.url)
    story = await opened(page, await proxy.chat())
    await expect(story.locator("samp")).to_have_text(["broken"])
    await expect(story.locator("li.bad")).to_contain_text("6 times")
    await expect(story.locator("li").last).to_contain_text("ok")


async def test_hidden_text_is_explained_and_a_boxs_lines_are_kept(box, serve, page):
    a = await box()
    proxy = await serve(a)
    prompt = "the vault opens to marmalade"
    await page.goto(proxy.url)
    a.fail(error(400, f"First line.\nSecond line. I cannot read: {prompt}"), times=None)
    story = await opened(page, await proxy.chat([{"role": "user", "content": prompt}]))
    words = story.locator(".timeline samp").first
    assert re.match(r"First line\.\nSecond line.*\[…\]", await words.inner_text())
    explained = story.get_by_text("hides text that the request or the answer also holds")
    await expect(explained).to_have_count(await story.locator("samp", has_text="[…]").count())
    await expect(await opened(page, await proxy.chat([]))).not_to_contain_text("hides text")
