"""Each page of the console does its jobs in a real browser, with every request on the other replica."""

import json
import uuid

import pytest

from sidecar.config import from_mapping
from tests.approvals import people
from tests.support.balancer import Balancer
from tests.support.browser import sign_in
from tests.support.gateway import ALICE, BOB, SERVER, configuration
from tests.support.openid_provider import OpenIdProvider
from tests.support.processes import free_port
from tests.support.waiting import PATIENCE

MARKUP = "<img src=x onerror=alert(1)>\"'&amp;"
CALLER, APPROVER, GROUP = f"alice{MARKUP}", f"bob{MARKUP}", f"ops{MARKUP}"
TOOL = f"delete{MARKUP}"
PHONE = {"viewport": {"width": 360, "height": 740}, "color_scheme": "dark"}


@pytest.fixture
def start_fleet(start_gateway, redis, cleanup):
    """Two replicas behind a balancer. Returns them, and the public URL."""

    async def start(prefix, port=None, **keys):
        port = port or free_port()
        url = f"http://127.0.0.1:{port}{prefix}"
        store = {"address": redis.address, "keyPrefix": uuid.uuid4().hex, "timeout": "10s"}
        fleet = [await start_gateway(publicUrl=url, redis=store, **keys) for _ in range(2)]
        await cleanup.enter_async_context(Balancer([each.url for each in fleet], port=port))
        return fleet, url

    return start


@pytest.fixture
def expect():
    assertions = pytest.importorskip("playwright.async_api").expect
    assertions.set_options(timeout=1000 * PATIENCE)
    return assertions


async def fits_its_screen(page):
    return await page.evaluate("document.documentElement.scrollWidth <= innerWidth")


async def test_a_user_finds_a_server_copies_its_settings_sees_usage_and_signs_out(
    start_fleet, new_page, expect, target
):
    servers = {name: {"url": f"{target.url}/mcp"} for name in ["search", *(f"s{n:02}" for n in range(30))]}
    fleet, url = await start_fleet(
        "/tools",
        mcpServers=servers,
        groups={GROUP: {}},
        users={
            "inline": [{"name": CALLER, "groups": [GROUP], "apiKey": ALICE, "limits": {"requestsPerDay": 2}}]
        },
    )
    for gateway in fleet:
        await gateway.call()
    page = await new_page(permissions=["clipboard-read", "clipboard-write"])

    await sign_in(page, f"{url}/console", "wrong")
    await expect(page.get_by_role("alert")).to_contain_text("not valid")
    await page.keyboard.insert_text(ALICE)
    await page.keyboard.press("Enter")
    await expect(page.locator("#usage")).to_contain_text("Today 2 of 2 Limit reached", use_inner_text=True)
    assert page.url == f"{url}/console"
    assert CALLER in await page.inner_text("header") and GROUP in await page.inner_text("main")
    assert await page.evaluate("[document.cookie, document.images.length]") == ["", 0]

    await page.get_by_role("link", name="Next").press("Enter")
    await expect(page.get_by_role("row", name="planner")).to_contain_text(f"{url}/a2a/planner/")
    await page.get_by_role("searchbox").fill("SEAR")
    await page.keyboard.press("Enter")
    await expect(page.locator("tbody tr")).to_have_count(1)
    await page.get_by_role("link", name="Settings for search").press("Enter")
    await expect(page.locator("#settings h2")).to_contain_text("search")
    await page.get_by_role("link", name="Cursor").press("Enter")
    await expect(page.locator("#settings")).to_contain_text(".cursor/mcp.json")
    await page.get_by_role("button", name="Copy the settings").press("Enter")
    await expect(page.get_by_text("Copied")).to_be_visible()
    copied = json.loads(await page.evaluate("navigator.clipboard.readText()"))
    assert copied["mcpServers"]["search"]["url"] == f"{url}{SERVER}"
    await page.set_viewport_size(PHONE["viewport"])
    assert await fits_its_screen(page)

    await page.get_by_role("button", name="Sign out").press("Enter")
    await expect(page.get_by_label("API key")).to_be_visible()
    await page.goto(f"{url}/console")
    await expect(page.get_by_label("API key")).to_be_visible()


async def test_an_approver_follows_a_link_approves_one_call_and_denies_the_next(
    start_fleet, new_page, expect, target
):
    users = [
        {"name": CALLER, "groups": ["team"], "apiKey": ALICE},
        {"name": APPROVER, "groups": [GROUP], "apiKey": BOB},
    ]
    rules = [{"tools": ["*/delete*"], "action": "approve", "approvers": [GROUP]}]
    keys = people.settings(groups={"team": {}, GROUP: {}}, users={"inline": users}, rules=rules)
    (first, second), _ = await start_fleet("/tools", **keys)
    arguments = {MARKUP: "</pre>report\u202efdp.exe"}
    link = people.payload_of(await people.call(first, arguments, tool=TOOL))["url"]
    page = await new_page(**PHONE)
    await page.clock.install()

    await sign_in(page, link, BOB)
    assert page.url == link
    await expect(page.get_by_role("heading", name=f"search/{TOOL}")).to_be_visible()
    assert json.loads(await page.inner_text("pre")) == {MARKUP: "</pre>reportU+202Efdp.exe"}
    assert CALLER in await page.inner_text("main") and await fits_its_screen(page)
    await page.get_by_role("button", name="Approve").press("Enter")
    await expect(page.get_by_text("Nothing is waiting")).to_be_visible()
    await expect(page.get_by_text(f"Approved search/{TOOL} for {CALLER}.")).to_be_visible()
    await people.call(second, arguments, tool=TOOL)
    assert [each.json["params"]["arguments"] for each in target.arrivals] == [arguments]

    await people.call(first, {"n": 2}, tool=TOOL)
    await page.clock.run_for(5000)
    await page.get_by_label("Comment").fill(MARKUP)
    await page.keyboard.press("Enter")
    await page.clock.run_for(5000)
    await expect(page.get_by_text("Updates are paused")).to_be_visible()
    await page.get_by_role("button", name="Deny").press("Enter")
    await expect(page.locator("#decided")).to_contain_text(f"by {APPROVER}, 0 s ago: {MARKUP}")
    assert await page.evaluate("document.images.length") == 0 and await fits_its_screen(page)
    denial = people.payload_of(await people.call(second, {"n": 2}, tool=TOOL))
    assert (denial["error"], denial["comment"], len(target.arrivals)) == ("approval_denied", MARKUP, 1)

    await page.context.set_offline(True)
    await page.clock.run_for(5000)
    await expect(page.get_by_text("may be out of date")).to_be_visible()


async def test_a_user_signs_in_at_the_provider_and_connects_and_disconnects_an_account(
    start_fleet, page, expect, target, cleanup
):
    provider, port = cleanup.enter_context(OpenIdProvider()), free_port()
    provider.add_client("gateway", "secret", f"http://127.0.0.1:{port}/oauth/login/callback")
    keys = {
        "encryptionKey": "k" * 32,
        "login": {"issuer": provider.url, "clientId": "gateway", "clientSecret": "secret"},
        "server": {"oauth": {"issuer": provider.url, "scopes": ["openid"]}},
    }
    fleet, url = await start_fleet("", port, **keys)

    await page.goto(f"{url}/console")
    await page.get_by_role("link", name="Sign in with 127.0.0.1").press("Enter")
    await provider.sign_in_page(page, "carol")
    await expect(page.locator("#settings")).to_contain_text("opens your browser to sign in")
    await expect(page.locator("#accounts")).to_contain_text("Not connected")

    await page.get_by_role("link", name="Connect search").press("Enter")
    await page.get_by_role("button", name="Continue").press("Enter")
    await expect(page.locator(".notice.ok")).to_contain_text("carol")
    await page.get_by_role("link", name="Open the console").press("Enter")
    await page.get_by_role("button", name="Disconnect search").press("Enter")
    await expect(page.locator("#accounts")).to_contain_text("Not connected")

    keys["login"]["groupsClaim"] = "roles"  # So her claims give her no group.
    for gateway in fleet:
        gateway.replica.reload(from_mapping(configuration(target.url, publicUrl=url, **keys)).config)
    await page.reload()
    await expect(page.get_by_label("API key")).to_be_visible()


async def test_a_targets_page_runs_no_script_in_the_gateways_origin(start_gateway, page, target):
    gateway = await start_gateway(users={"anonymousGroup": "team"})
    html = b"<title>inert</title><script>document.title = 'ran'</script>"
    for headers in ({"Content-Type": "text/html"}, {"Content-Type": "unknown/unknown"}):
        target.answers(html, headers=headers)
        await page.goto(f"{target.url}/mcp/page")
        assert await page.title() == "ran"
        await page.goto(f"{gateway.url}{SERVER}/page")
        assert await page.title() == "inert"
