"""The status page of a shared lab."""

from playwright.async_api import expect

from tests.observe.test_sharing import counted
from tests.service.test_team import QUICK
from tests.support.proxy import backend
from tests.support.simulator import MemoryRefusal


async def test_names_usage_the_cap_and_draining_are_shown(box, serve, page):
    local, cloud, spare = await box("omlx"), await box("llamacpp", {"f": 8192}), await box(models={"s": 8192})
    local.fail(MemoryRefusal(), times=None)
    cloud.fail(counted(990, 0, 10))
    proxy = await serve(
        local,
        backends={"cloud": backend(cloud, paid={"daily_tokens": 1000}), "spare": backend(spare, drain=True)},
        models={"m": {"targets": ["a/m"], "fallbacks": ["cloud/f"]}},
        api_keys={"ops": {"key": "key-of-ops", "admin": True}},
        **QUICK,
    )
    await proxy.chat()
    stopped = (await proxy.chat()).headers["x-request-id"]
    await page.goto(proxy.url)
    await page.locator("#key").fill(proxy.key)
    await page.locator("#key").press("Enter")
    for where, words in (
        (f"[data-key={stopped}] summary", "ops:"),
        (f"[data-key={stopped}] summary", "cloud daily cap"),
        ("#usage", "990 prompt (0 cached) · 10 completion"),
        ("#backends > [data-key=cloud]", "1,000 tokens today · daily cap 1,000"),
        ("#backends > [data-key=spare]", "Draining, and now idle"),
    ):
        await expect(page.locator(where)).to_contain_text(words)
