"""A real Chromium for the tests of pages.

Import `chromium` and `new_page` (and `page`, for a test with one user) into a test file. Chromium starts once
for the file, and each test drives it from its own event loop, beside in-process replicas.
"""

import contextlib
import os
import shutil
import signal
import subprocess
import time

import pytest

from tests.support.waiting import PATIENCE

_FLAGS = [
    "--headless",
    "--no-sandbox",  # Containers lack the privileges for it.
    "--no-first-run",
    "--no-proxy-server",
    "--disable-gpu",
    "--disable-dev-shm-usage",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-extensions",
    "--disable-sync",
    "--disable-features=WebUIOmniboxPopup,WebUIOmniboxAimPopup,InitialWebUI",  # Each is a page to load.
    "--no-startup-window",
    "--host-resolver-rules=MAP *.test 127.0.0.1, MAP * ~NOTFOUND, EXCLUDE localhost, EXCLUDE 127.0.0.1",
    "--remote-debugging-port=0",
]


@pytest.fixture(scope="module")
def chromium(tmp_path_factory):
    """The URL by which Playwright drives it. It reaches only loopback, also under any name in `.test`."""
    pytest.importorskip("playwright", reason="needs Playwright: pip install playwright")
    program = shutil.which("chromium") or shutil.which("chromium-browser")
    if not program:
        pytest.skip("needs Chromium: apt-get install chromium")
    profile = tmp_path_factory.mktemp("chromium")
    command, port_file = [program, *_FLAGS, f"--user-data-dir={profile}"], profile / "DevToolsActivePort"
    with (profile / "log").open("wb") as log:
        process = subprocess.Popen(command, stdout=log, stderr=log, start_new_session=True)
    try:
        deadline = time.monotonic() + 60
        while not (port_file.exists() and len(lines := port_file.read_text().split()) == 2):
            assert process.poll() is None and time.monotonic() < deadline, (profile / "log").read_text()
            time.sleep(0.02)
        yield f"ws://127.0.0.1:{lines[0]}{lines[1]}"
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


@pytest.fixture
async def new_page(chromium):
    """Opens a page with cookies of its own, given Playwright's options for a context.

    The test fails if a page breaks the content policy or its script fails, unless it clears `page.problems`.
    """
    from playwright.async_api import async_playwright

    pages = []
    async with async_playwright() as playwright:
        browser = await playwright.chromium.connect_over_cdp(chromium)

        async def open_page(**options):
            context = await browser.new_context(**options)
            context.set_default_timeout(2000 * PATIENCE)
            page = await context.new_page()
            page.problems = []
            page.on("pageerror", page.problems.append)
            page.on(
                "console", lambda line: "Content Security" in line.text and page.problems.append(line.text)
            )
            pages.append(page)
            return page

        yield open_page
        for each in pages:
            await each.context.close()
    assert [problem for each in pages for problem in each.problems] == []


@pytest.fixture
async def page(new_page):
    return await new_page()


async def sign_in(page, url, key):
    """Open `url`, which leads to the sign-in page, and sign in there with a key."""
    await page.goto(url)
    await page.get_by_label("API key").fill(key)
    async with page.expect_navigation():
        await page.keyboard.press("Enter")
