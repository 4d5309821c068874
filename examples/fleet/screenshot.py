"""Make the README's picture of /admin from the demo fleet. Run `make screenshot`; it needs Chromium."""

import asyncio
import shutil
import sys
import time
from pathlib import Path

from playwright.async_api import async_playwright

from examples.fleet.processes import Fleet, running_fleet
from examples.fleet.traffic import send_forever

PICTURE = Path(__file__).parents[2] / "docs/admin.png"
TRAFFIC_SECONDS = 20


async def take(fleet: Fleet, chromium: str) -> None:
    traffic = asyncio.create_task(send_forever(fleet))
    await asyncio.sleep(TRAFFIC_SECONDS)
    await asyncio.sleep(max(0, 10 - time.time() % 60))  # The minute's counts have just started again.
    async with async_playwright() as playwright:
        browser = await playwright.chromium.launch(
            executable_path=chromium, args=["--disable-background-networking", "--no-proxy-server"]
        )
        page = await browser.new_page(viewport={"width": 1200, "height": 632})
        await page.goto(f"{fleet.replicas[0]}/admin")
        await page.get_by_label("API key").fill(fleet.keys["dana"])
        await page.keyboard.press("Enter")
        await page.get_by_role("row", name="tracker").get_by_text("open", exact=True).wait_for()
        await page.screenshot(path=PICTURE)
    traffic.cancel()


if __name__ == "__main__":
    program = shutil.which("chromium") or shutil.which("chromium-browser")
    if not program:
        sys.exit("This needs Chromium on the PATH: apt-get install chromium")
    with running_fleet() as running:
        asyncio.run(take(running, program))
    print(f"Wrote {PICTURE}, {PICTURE.stat().st_size // 1024} KiB")
