"""A box's words reach the page, but for what a conversation holds."""

from playwright.async_api import expect

from tests.browser.test_questions import opened
from tests.core.test_masking import traceback
from tests.support.chat import error


async def test_a_boxs_words_are_shown_though_the_prompt_holds_them_too(box, serve, page):
    a = await box()
    a.fail(error(500, "Internal Server Error"))
    proxy = await serve(a)
    response = await proxy.chat([{"role": "user", "content": "My app says Internal Server Error. Why?"}])
    await page.goto(proxy.url)
    await expect((await opened(page, response)).locator(".timeline samp")).to_have_text("Internal Server Error")


async def test_an_unknown_model_is_named_but_a_sentence_in_its_place_is_not(box, serve, page):
    proxy = await serve(await box())
    named, said = await proxy.chat(model="qwen3:8b"), await proxy.chat(model="my private question")
    await page.goto(proxy.url)
    await expect(await opened(page, named)).to_contain_text("No backend serves the model 'qwen3:8b'")
    await expect(await opened(page, said)).to_contain_text("No backend serves the model […]")


async def test_a_long_traceback_shows_its_start_its_cause_and_the_cut(box, serve, page):
    a = await box()
    a.fail(error(500, traceback(100, "KeyError: rope_theta")))
    proxy = await serve(a)
    response = await proxy.chat()
    await page.goto(proxy.url)
    words = (await opened(page, response)).locator(".timeline samp")
    for part in ("Traceback (most recent call last)", "[… cut …]", "KeyError: rope_theta"):
        await expect(words).to_contain_text(part)
