"""The status page, as an operator uses it."""

import asyncio
import re

from playwright.async_api import expect

from app.observe.history import LISTED
from app.observe.status import PAGE_FILES
from tests.support.chat import conversation, error
from tests.support.simulator import MemoryRefusal, Reply

SCRIPT = "<script>document.body.remove()</script><img src=x onerror=document.body.remove()>"


async def test_a_failover_appears_and_redraws_leave_the_reader_alone(box, serve, page):
    a, b = await box("omlx"), await box()
    proxy = await serve(a, b)
    await page.goto(proxy.url)
    await expect(page.locator("#headline")).to_have_text("2 of 2 backends up")

    a.fail(MemoryRefusal())
    request_id = (await proxy.chat(conversation(5000))).headers["x-request-id"]
    row = page.locator(f"[data-key={request_id}]")
    await expect(row.locator("summary .line > *")).to_have_text(["a out of memory", "next target →", "b ok"])
    await expect(page.locator("#notices")).to_contain_text("context_window: ")

    await row.locator("summary").press("Enter")
    await row.locator("code").evaluate("id => getSelection().selectAllChildren(id)")
    a.fail(error(503, "busy"), times=None)
    b.fail(error(503, "busy"), times=None)
    await proxy.chat()
    await expect(page.locator("#trouble .state")).to_have_text(["failed", "recovered"])
    await expect(row.locator("summary")).to_be_focused()
    await expect(row.locator("samp")).to_be_visible()
    assert await page.evaluate("getSelection().toString()") == request_id

    await page.get_by_role("searchbox").fill(f" {request_id} ")
    await expect(page.locator("#trouble .state")).to_have_text(["recovered"])
    await page.get_by_role("searchbox").fill("req_" + "0" * 20)
    await expect(page.locator("#hint")).to_contain_text("No recent request has this id")
    await page.get_by_role("searchbox").clear()

    a.heal()
    b.heal()
    oldest = page.locator(f"[data-key={(await proxy.chat()).headers['x-request-id']}]")
    await oldest.locator("summary").click()
    await asyncio.gather(*(proxy.chat() for _ in range(LISTED["ok"])))
    await expect(page.locator("#others > li")).to_have_count(LISTED["ok"] + 1)  # the opened row has stayed

    await proxy.close()
    await expect(page.locator("#headline")).to_contain_text("failwise is unreachable")
    await expect(row).to_be_visible()


async def test_the_key_is_asked_for_and_a_backends_markup_stays_text(box, serve, page):
    a = await box(models={SCRIPT: 8192})
    proxy = await serve(a, api_keys=["the-right-key"])
    a.fail(error(500, SCRIPT + "x" * 200))
    await proxy.chat(model=SCRIPT)
    asked = []
    page.on("request", lambda request: asked.append(request.url))
    await page.set_viewport_size({"width": 340, "height": 700})
    await page.goto(proxy.url)

    key = page.get_by_label("API key")
    await expect(key).to_be_focused()
    await key.fill("wrong-ключ")
    await key.press("Enter")
    await expect(page.get_by_role("alert")).to_have_text("That key was refused.")
    await key.fill("the-right-key")
    await key.press("Enter")
    await expect(key).to_be_hidden()
    await page.reload()  # the tab remembers the key

    await page.locator("#trouble summary").click()
    for place in ("#trouble .timeline samp", "#backends", "#models"):
        await expect(page.locator(place)).to_contain_text(SCRIPT)
    assert await page.locator("body script, body img").count() == 0
    assert await page.evaluate("document.documentElement.scrollWidth") <= 340
    assert await page.evaluate("localStorage.length") == 0
    assert {url.removeprefix(proxy.url) for url in asked} == {*PAGE_FILES, "/status"}


async def test_a_conversation_that_misses_its_cache_is_shown_without_its_text(box, serve, page):
    a = await box()
    proxy = await serve(a)
    choice = {"index": 0, "message": {"role": "assistant", "content": "Done."}, "finish_reason": "stop"}
    usage = {"prompt_tokens": 2000, "completion_tokens": 20, "prompt_tokens_details": {"cached_tokens": 200}}
    a.fail(Reply(200, {"choices": [choice], "usage": usage}), times=None)
    history = [{"role": "user", "content": "A secret task."}]
    for turn in range(4):
        history += [choice["message"], {"role": "user", "content": "Go on."}]
        await proxy.chat([{"role": "system", "content": "secret " * 75 + "ab"[turn % 2] * (turn + 1)}, *history])
    await page.goto(proxy.url)

    await expect(page.locator("#notices")).to_contain_text("3 turns: message 1 (system) changes about 500 characters")
    await expect(page.locator("#backends")).to_contain_text(re.compile(r"prefill .+ decode .+ 10% from cache · queued"))
    await page.locator("#others summary").first.click()
    await expect(page.get_by_text("Chosen: the only target").first).to_be_visible()
    status, metrics = [await (await page.request.get(f"{proxy.url}/{path}")).text() for path in ("status", "metrics")]
    assert "secret" not in status + metrics
    assert 'failwise_choices_total{backend="a",why="the only target"} 4.0' in metrics
    assert re.search(r'failwise_target_cache_missing_conversations\{backend="a",.*\} 1.0', metrics)
