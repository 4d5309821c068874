"""The jobs of each admin page, done in Chromium on one replica and checked on another."""

import pytest

from tests.control import admin_client as api
from tests.support import rpc
from tests.support.browser import chromium, new_page, page, sign_in  # noqa: F401
from tests.support.gateway import ALICE, BOB
from tests.support.redis_server import RedisServer
from tests.support.waiting import wait_until

MARKUP = "<img src=x>\"'&amp;{{7*7}}"
FASTER_TIMERS = "const later = setTimeout; window.setTimeout = (run, delay) => later(run, delay / 8)"
TABS = ("", "/targets/mcp/search", "/usage", "/calls", "/blocks", "/keys", "/changes")


@pytest.fixture
async def admin(page):  # noqa: F811
    await page.add_init_script(FASTER_TIMERS)
    return Admin(page)


class Admin:
    def __init__(self, tab):
        self.page = tab

    def row(self, text):
        return self.page.locator("tbody tr", has_text=text).first

    async def click(self, name, row=None):
        """Follow a link or press a button, in the row with the given text if there is one."""
        within = self.row(row) if row else self.page.locator("main")
        async with self.page.expect_navigation():
            await within.locator(f":is(a, button):text-is('{name}')").first.click()

    async def fill(self, **fields):
        for name, value in fields.items():
            await self.page.locator(f"main [name='{name}']").fill(value)

    async def text(self):
        assert await self.page.locator("img").count() == 0
        return await self.page.locator("main").inner_text()

    async def refreshed_until(self, text):
        await self.page.get_by_text(text).wait_for()


async def until_status(gateway, status, **options):
    async def has_it():
        return (await gateway.call(**options)).status == status

    await wait_until(has_it)


async def test_a_failing_target_comes_first_by_itself_and_is_reset_and_blocked_from_its_row(
    start_fleet, target, admin
):
    first, second = await start_fleet()
    await sign_in(admin.page, f"{first.url}/admin", BOB)
    names = admin.page.locator("tbody th a")
    assert await names.all_inner_texts() == ["planner", "search"]
    assert "Close breaker" not in await admin.text()

    await admin.fill(q="half typed")
    target.answers(status=502)
    await second.statuses(5)
    await admin.refreshed_until("Close breaker")
    assert await names.all_inner_texts() == ["search", "planner"]
    assert (await admin.row("search").inner_text()).split()[2] == "unhealthy"
    assert await admin.row("search").locator("[data-label='This minute']").inner_text() == "5"
    assert await admin.page.evaluate("document.activeElement.value") == "half typed"

    target.recovers()
    await admin.click("Close breaker", row="search")
    await admin.click("Close the breaker")
    await until_status(second, 200)

    await admin.click("See the targets")
    await admin.click("Block", row="search")
    await admin.fill(reason=MARKUP, expiresIn="soon")
    await admin.click("Block")
    assert "expiresIn: must be a duration" in await admin.text()
    assert await admin.page.input_value("[name=reason]") == MARKUP
    assert await admin.page.input_value("[aria-invalid]") == "soon"
    await admin.fill(expiresIn="2h")
    await admin.click("Block")
    assert MARKUP in await admin.text()
    await until_status(second, 403)

    await admin.page.goto(f"{second.url}/admin/targets/mcp/search")  # Cookies do not go by port.
    assert "blocked" in await admin.text()
    await admin.click("Unblock")
    await admin.click("Unblock")
    await until_status(first, 200)
    await admin.click("Changes")
    assert await admin.page.locator("tbody .badge").all_inner_texts() == ["unblock", "block", "reset"]
    assert MARKUP in await admin.text()


async def test_a_key_is_shown_once_and_its_user_is_traced_reset_and_revoked(start_fleet, admin):
    first, second = await start_fleet(audit={"calls": True})
    await sign_in(admin.page, f"{first.url}/admin/keys", BOB)
    await admin.click("New key")
    await admin.fill(user=MARKUP, groups="team", **{"limits.requestsPerMinute": "1"})
    await admin.click("Make the key")
    key = await admin.page.locator("pre").inner_text()
    assert key not in admin.page.url
    await admin.page.reload()
    assert "already sent" in await admin.text()
    assert key not in await admin.page.content()
    assert [each["user"] for each in await api.listed(second, "keys")] == [MARKUP]

    for status in (200, 429):
        assert (
            await second.post("/mcp/search", rpc.call(MARKUP), key=key, headers=rpc.NEW_CLIENT)
        ).status == status
    await second.call()
    await api.listed(second, "calls")  # It writes what it has queued.
    await admin.click("Usage")
    assert "1 of 1" in await admin.row(MARKUP).inner_text()
    await admin.click("Calls", row=MARKUP)
    assert await admin.page.locator("tbody .badge").all_inner_texts() == ["refused", "ok"]
    assert f"search/{MARKUP}" in await admin.text()
    await admin.click("Explain", row="rate_limited")
    assert "Refused" in await admin.text()
    await admin.click("Reset", row="1 of 1 requests per minute")
    await admin.click("Reset to zero")
    assert (await second.call(key=key)).status == 200

    await admin.click("Keys")
    await admin.click("Delete", row=MARKUP)
    assert MARKUP in await admin.text()
    await admin.click("Delete the key")
    await until_status(second, 401, key=key)


async def test_a_read_only_admin_on_a_phone_is_offered_only_what_works(start_fleet, target, admin):
    first, second = await start_fleet(alice={"admin": True}, audit={"calls": True})
    target.answers(status=502)
    await first.statuses(5)
    await api.new_key(second, MARKUP + "x" * 200)
    await api.block(second, tool="search/echo", reason=MARKUP)
    await admin.page.set_viewport_size({"width": 360, "height": 700})
    await sign_in(admin.page, f"{first.url}/admin", ALICE)
    links = set()
    for path in (*TABS, "/explain?user=alice&tool=search/echo"):
        await admin.page.goto(f"{first.url}/admin{path}")
        assert await admin.row("").count() and await admin.text()
        assert await admin.page.locator("main form[method=post]").count() == 0
        assert await admin.page.evaluate("document.documentElement.scrollWidth") <= 360
        links.update(await admin.page.locator("main a").evaluate_all("links => links.map(a => a.href)"))
    statuses = {link: (await admin.page.request.get(link)).status for link in links}
    assert statuses == dict.fromkeys(links, 200)


async def test_while_redis_is_away_the_pages_say_so_and_a_form_keeps_its_text(start_gateway, admin):
    with RedisServer() as redis:
        gateway = await start_gateway(redis={"address": redis.address, "timeout": "10s"})
        await api.block(gateway, user="mallory")
        await sign_in(admin.page, f"{gateway.url}/admin", BOB)
        assert "store is up" in await admin.text()
        redis.kill()
        await admin.refreshed_until("Redis is away")
        await admin.click("Blocks")
        assert "mallory" in await admin.text()
        await admin.click("New block")
        await admin.fill(user="alice", reason=MARKUP)
        await admin.click("Block")
        assert "The store is unavailable" in await admin.text()
        redis.start()
        await wait_until(lambda: gateway.replica._store.up)
        await admin.click("Block")
        assert MARKUP in await admin.text()
        assert (await gateway.call()).status == 403
