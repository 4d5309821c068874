"""Users connect the official SDK's server, which a real provider protects, through two replicas."""

import asyncio
import contextlib
import json
import logging

import aiohttp
import mcp
import pytest
from mcp import types
from mcp.client.streamable_http import streamable_http_client
from mcp.shared._httpx_utils import create_mcp_http_client
from yarl import URL

from sidecar.frontends import account_offers
from tests.support import rpc
from tests.support.balancer import Balancer
from tests.support.browser import chromium, new_page, page, sign_in  # noqa: F401
from tests.support.gateway import ALICE, BOB
from tests.support.openid_provider import OpenIdProvider
from tests.support.processes import CHECKOUT, ServerProcess
from tests.support.sdk_processes import CURRENT
from tests.support.waiting import PATIENCE

LINK = "/connect/tracker"
ROUTES = [("/mcp", "tracker_whoami"), ("/mcp/tracker", "whoami")]


class Tracker(ServerProcess):
    def command(self):
        return CURRENT.command("sdk_mcp_protected_server", self.port)


@pytest.fixture(scope="module")
def provider():
    with OpenIdProvider() as provider:
        yield provider


@pytest.fixture(scope="module")
def tracker(provider):
    with Tracker({"PYTHONPATH": str(CHECKOUT), "ISSUER": provider.url}) as server:
        yield f"{server.url}/mcp"


@pytest.fixture
async def fleet(start_fleet, tracker, provider):
    provider.reset()
    return await start_fleet(tracker)


@pytest.fixture
async def balanced(fleet):
    async with Balancer([each.url for each in fleet], port=fleet.port) as balancer:
        yield balancer


@pytest.fixture
def authorize(provider):
    """Begin in this visitor's browser and sign in at the provider. Returns the callback's URL."""

    async def authorize(visitor, login="ann", key=ALICE):
        begun = await visitor.open(LINK, key=key)
        assert begun.status == 303, begun.text
        async with aiohttp.ClientSession(cookie_jar=aiohttp.CookieJar(unsafe=True)) as session:
            return await provider.sign_in(session, begun.headers["Location"], login)

    return authorize


@pytest.fixture
def connect(fleet, authorize):
    async def connect(login="ann", key=ALICE):
        visitor = fleet.visitor()
        assert (await visitor.open(await authorize(visitor, login, key))).status == 200

    return connect


@contextlib.asynccontextmanager
async def official_client(url, mode, **options):
    """Also gives a function that waits for the next `list_changed` of the tools."""
    heard = asyncio.Queue()
    async with (
        create_mcp_http_client(headers={"Authorization": f"Bearer {ALICE}"}) as http,
        mcp.Client(
            streamable_http_client(url, http_client=http), mode=mode, message_handler=heard.put, **options
        ) as client,
        contextlib.AsyncExitStack() as stack,
    ):
        if mode != "legacy":
            changes = aiter(await stack.enter_async_context(client.listen(tools_list_changed=True)))

        async def changed(kind=types.ToolListChangedNotification):
            async with asyncio.timeout(PATIENCE):
                if mode != "legacy":
                    return await anext(changes)
                while not isinstance(message := await heard.get(), kind):
                    pass
                return message

        yield client, changed


async def names(client):
    return [tool.name for tool in (await client.list_tools()).tools]


async def whoami(gateway, key=ALICE):
    """The user's login at the tracker, or the link that they are offered."""
    answer = (await gateway.post("/mcp", rpc.call("tracker_whoami"), key=key)).json
    if "error" in answer:
        return answer["error"]["data"]["error"]["consent_url"]
    return answer["result"]["content"][0]["text"]


async def listed(gateway, path="/mcp"):
    return [
        each["name"] for each in (await gateway.post(path, rpc.request("tools/list"))).json["result"]["tools"]
    ]


async def test_a_user_connects_in_a_browser_and_the_clients_gain_the_tools(fleet, balanced, provider, page):  # noqa: F811
    async with (
        official_client(f"{fleet.url}/mcp", "auto") as (new, new_changed),
        official_client(f"{fleet.url}/mcp", "legacy") as (old, old_changed),
    ):
        assert await names(new) == await names(old) == ["tracker_connect"]
        link = (await new.call_tool("tracker_connect")).structured_content["consent_url"]
        assert link == fleet.url + LINK

        await sign_in(page, link, ALICE)
        await provider.sign_in_page(page, "ann")
        assert "alice now reach tracker" in await page.locator(".notice.ok").inner_text()
        for client, changed in ((new, new_changed), (old, old_changed)):
            await changed()
            assert await names(client) == ["tracker_whoami"]
            assert (await client.call_tool("tracker_whoami")).content[0].text == "ann"

        await page.reload()
        assert "has been used" in await page.get_by_role("alert").inner_text()

        assert (await fleet[0].request("DELETE", LINK)).status == 204
        for client, changed in ((new, new_changed), (old, old_changed)):
            await changed()
            assert await names(client) == ["tracker_connect"]
    assert len(balanced.served) == 2


async def test_the_link_signs_a_user_in_at_the_companys_provider_first(start_fleet, tracker, provider, page):  # noqa: F811
    with OpenIdProvider(registration=False) as company:
        fleet = await start_fleet(
            tracker, login={"issuer": company.url, "clientId": "gw", "clientSecret": "s"}
        )
        company.add_client("gw", "s", f"{fleet.url}/oauth/login/callback")
        async with Balancer([each.url for each in fleet], port=fleet.port):
            await page.goto(fleet.url + LINK)
            await page.get_by_role("link", name="Sign in with").click()
            await company.sign_in_page(page, "carol")
            await page.wait_for_url(f"{provider.url}/**")
            await provider.sign_in_page(page, "ann")
            assert "carol" in await page.locator(".notice.ok").inner_text()
            await page.goto(f"{fleet.url}/console")
            await page.get_by_role("button", name="Disconnect").click()
            await page.get_by_role("link", name="Connect").wait_for()


async def lists_only_connect(fleet):
    return [await listed(each) for each in fleet] == [["tracker_connect"]] * 2


@pytest.mark.parametrize("mode", ["auto", "legacy"])
async def test_a_client_of_one_server_goes_on_without_a_reconnect(fleet, balanced, connect, mode):
    async with official_client(f"{fleet.url}/mcp/tracker", mode) as (client, changed):
        with pytest.raises(mcp.MCPError) as refused:
            await client.list_tools()
        error = json.loads(refused.value.message)["error"]
        assert (error["code"], error["consent_url"]) == ("mcp_consent_required", fleet.url + LINK)

        await connect()
        await changed()
        assert await names(client) == ["whoami"]
        assert (await client.call_tool("whoami")).content[0].text == "ann"


@pytest.mark.parametrize(("path", "tool"), ROUTES)
async def test_a_stateless_call_waits_for_the_link_that_the_user_opened(fleet, balanced, connect, path, tool):
    opened = []

    async def open_link(context, params):
        opened.append((params.url, asyncio.create_task(connect())))
        return types.ElicitResult(action="accept")

    async with official_client(fleet.url + path, "auto", elicitation_callback=open_link) as (client, _):
        assert (await client.call_tool(tool)).content[0].text == "ann"
    [(url, connecting)] = opened
    await connecting
    assert url == fleet.url + LINK


@pytest.mark.parametrize("action", ["decline", "accept"])
async def test_a_link_that_is_not_used_is_offered_once(fleet, balanced, monkeypatch, action):
    monkeypatch.setattr(account_offers, "WAIT_SECONDS", 0.01)
    asked = []

    async def answer(context, params):
        asked.append(params)
        return types.ElicitResult(action=action)

    async with official_client(f"{fleet.url}/mcp", "auto", elicitation_callback=answer) as (client, _):
        with pytest.raises(mcp.MCPError, match="mcp_consent_required"):
            await client.call_tool("tracker_whoami")
    assert len(asked) == 1


@pytest.mark.parametrize(("path", "tool"), ROUTES)
async def test_a_handshake_client_gets_a_url_elicitation(fleet, balanced, connect, path, tool):
    async def never_called(context, params):
        raise AssertionError

    await connect()  # So the session begins while there is a grant.
    async with official_client(fleet.url + path, "legacy", elicitation_callback=never_called) as (
        client,
        heard,
    ):
        await fleet[0].request("DELETE", LINK)
        assert await lists_only_connect(fleet)
        with pytest.raises(mcp.MCPError) as refused:
            await client.call_tool(tool)
        await connect()
        complete = await heard(types.ElicitCompleteNotification)
        assert (await client.call_tool(tool)).content[0].text == "ann"
    [elicitation] = mcp.UrlElicitationRequiredError.from_error(refused.value.error).elicitations
    assert (elicitation.url, elicitation.elicitation_id) == (fleet.url + LINK, complete.params.elicitation_id)


async def test_the_link_connects_whoever_opens_it(fleet, connect):
    await connect("ben", BOB)
    assert await whoami(fleet[0]) == fleet.url + LINK

    await connect("ann")
    assert [await whoami(each, key) for each in fleet for key in (ALICE, BOB)] == ["ann", "ben"] * 2


async def test_every_replica_lists_a_change_at_once(fleet, connect):
    assert await lists_only_connect(fleet)
    await connect()
    assert [await listed(each) for each in fleet] == [["tracker_whoami"]] * 2
    await fleet[0].request("DELETE", LINK)
    assert await lists_only_connect(fleet)


async def test_a_callback_works_only_in_the_browser_that_began_and_only_once(fleet, authorize, provider):
    own, other = fleet.visitor(), fleet.visitor()
    callback = await authorize(own)
    await other.open(LINK, key=BOB)

    assert (await fleet.visitor().open(callback, key=ALICE)).status == 400
    assert (await other.open(callback)).status == 400
    assert provider.token_requests() == []

    replies = await asyncio.gather(*(own.open(callback) for _ in range(6)))
    assert sorted(each.status for each in replies) == [200] + [400] * 5
    assert len(provider.token_requests()) == 1
    assert await whoami(fleet[0], BOB) == fleet.url + LINK


async def test_a_callback_is_refused_once_another_user_has_the_browser(fleet, authorize, provider):
    visitor = fleet.visitor()
    await visitor.sign_in(ALICE)
    callback = await authorize(visitor, key=None)
    await visitor.post("/console/sign-out")
    await visitor.sign_in(BOB)

    assert (await visitor.open(callback)).status == 400
    assert provider.token_requests() == []


async def test_another_attempts_code_is_refused(fleet, authorize):
    mallory, alice = fleet.visitor(), fleet.visitor()
    stolen = URL(await authorize(alice)).query["code"]
    callback = URL(await authorize(mallory, "mal", BOB)).update_query(code=stolen)

    assert (await mallory.open(str(callback))).status == 502
    assert await whoami(fleet[0], BOB) == fleet.url + LINK


@pytest.mark.parametrize("iss", ["http://127.0.0.1", "{}/", "", None])
@pytest.mark.parametrize("outcome", [{}, {"error": "call_this_number"}])
async def test_a_wrong_iss_is_refused_before_all_else(fleet, authorize, provider, iss, outcome):
    visitor = fleet.visitor()
    callback = URL(await authorize(visitor)).without_query_params("iss").update_query(outcome)
    if iss is not None:
        callback = callback.update_query(iss=iss.format(provider.url))

    reply = await visitor.open(str(callback))
    assert (reply.status, "wrong_issuer" in reply.text, "call_this" in reply.text) == (400, True, False)
    assert provider.token_requests() == []


async def test_a_late_callback_is_refused(fleet, authorize, clock):
    visitor = fleet.visitor()
    callback = await authorize(visitor)
    clock.advance(601)
    assert (await visitor.open(callback)).status == 400


async def test_a_user_who_lost_access_meanwhile_cannot_finish(fleet, authorize, provider):
    visitor = fleet.visitor()
    callback = await authorize(visitor)
    fleet.reload(group={"mcpServers": ["other"]})
    assert (await visitor.open(callback)).status == 403
    assert (await visitor.open(LINK, key=ALICE)).status == 403
    assert provider.token_requests() == []


async def test_a_revoked_grant_brings_the_link_back(fleet, connect, provider, clock):
    await connect()
    stream = await fleet[1].stream("/mcp", headers=await fleet[1].session("/mcp"))
    await stream.wait_for_comments(1)
    provider.revoke("ann")
    clock.advance(3600)

    assert await whoami(fleet[0]) == fleet.url + LINK
    assert (await stream.next()).json["method"] == "notifications/tools/list_changed"
    assert await listed(fleet[1]) == ["tracker_connect"]
    await connect()
    assert await whoami(fleet[0]) == "ann"


async def test_a_server_that_is_added_later_is_offered(fleet, tracker):
    stream = await fleet[1].stream("/mcp", headers=await fleet[1].session("/mcp"))
    await stream.wait_for_comments(1)
    fleet.reload(mcpServers={name: {"url": tracker, "oauth": {}} for name in ("tracker", "wiki")})

    assert (await stream.next()).json["method"] == "notifications/tools/list_changed"
    assert await listed(fleet[0]) == ["tracker_connect", "wiki_connect"]


async def test_toolsets_search_and_tool_rules_keep_the_connect_tool(fleet, connect):
    fleet.reload(
        toolsets={"few": {"tools": ["tracker/who*"]}, "all": {"tools": ["*"], "search": True}},
        group={"tools": {"allow": ["tracker/whoami"]}},
    )

    async def call(tool, **arguments):
        return (await fleet[0].post("/mcp/all", rpc.call(tool, arguments))).json["result"][
            "structuredContent"
        ]

    assert await listed(fleet[0], "/mcp/few") == ["tracker_connect"]
    assert [each["name"] for each in (await call("find_tools", query="tracker"))["tools"]] == [
        "tracker_connect"
    ]
    assert await call("find_tools", query="whoami") == {"tools": [], "connect": ["tracker_connect"]}
    assert (await call("call_tool", name="tracker_connect"))["consent_url"] == fleet.url + LINK

    await connect()
    assert await listed(fleet[0], "/mcp/few") == ["tracker_whoami"]
    assert (await call("call_tool", name="tracker_connect"))["connected"] is True


async def test_the_consoles_disconnect_needs_its_form(fleet, connect):
    await connect()
    visitor = fleet.visitor()
    await visitor.sign_in(ALICE)

    assert (await visitor.open(f"{LINK}/disconnect", form={"csrf": "guessed"})).status == 403
    assert await whoami(fleet[0]) == "ann"
    assert (await visitor.post(f"{LINK}/disconnect")).status == 303
    assert await lists_only_connect(fleet)


async def test_the_store_and_the_log_hold_no_secret(fleet, authorize, provider, redis, caplog):
    caplog.set_level(logging.DEBUG, "sidecar")
    visitor, store = fleet.visitor(), redis.client()

    def dump():
        return "".join(store.get(key) or "" for key in store.scan_iter(_type="string"))

    callback = await authorize(visitor)
    seen = dump()
    await visitor.open(callback)
    [request] = provider.token_requests()
    secrets = [ALICE, request["form"]["code"], request["form"]["code_verifier"], *provider.issued_tokens()]
    assert "connect-attempts" in seen
    assert [each for each in secrets if each in seen + dump() + caplog.text] == []
