"""A page in the system's Chromium. Playwright downloads no browser."""

import os
import re
import shutil

import pytest
from playwright.async_api import async_playwright, expect

# Chromium logs these by itself, and tests bring both about on purpose.
PROVOKED = re.compile(r"Failed to load resource: .*(status of 401|net::ERR_CONNECTION_|net::ERR_EMPTY_RESPONSE)")

expect.set_options(timeout=20_000)


@pytest.fixture
async def page():
    """Any console error, which is how a CSP violation shows too, fails the test."""
    chromium = shutil.which("chromium")
    if not chromium:
        give_up = pytest.fail if os.environ.get("CI") == "true" else pytest.skip
        give_up("needs chromium on the PATH: apt-get install chromium")
    errors = []
    async with async_playwright() as playwright:
        browser = await playwright.chromium.launch(
            executable_path=chromium,
            chromium_sandbox=os.geteuid() != 0,
            args=["--disable-background-networking", "--no-proxy-server"],
        )
        page = await browser.new_page()
        page.on("console", lambda message: message.type == "error" and errors.append(message.text))
        page.on("pageerror", lambda error: errors.append(str(error)))
        yield page
        await browser.close()
    assert [error for error in errors if not PROVOKED.match(error)] == []
