"""What `/mcp` lists, under which names, and what a failing server costs."""

import asyncio
import uuid

import pytest
from aiohttp import web

from sidecar.pipeline import catalog
from tests.support import rpc
from tests.support.combined import ONE, call, listing, names, result_of, stateless
from tests.support.fake_mcp_server import answer, tool
from tests.support.gateway import BOB
from tests.support.waiting import wait_until

UNAVAILABLE = "sidecar/unavailable"


@pytest.fixture
def no_cache(monkeypatch):
    monkeypatch.setattr(catalog, "FRESH_SECONDS", 0)


async def test_a_tool_is_listed_as_it_is_but_for_its_name(gateway, target):
    entry = tool("find", description="Finds", annotations={"readOnlyHint": True}, _meta={"n": 2**70})
    target.lists["tools"] = [entry]

    result = await listing(gateway)

    assert result == {"tools": [entry | {"name": "search_find"}], "cacheScope": "private"}


async def test_a_tool_that_is_listed_twice_is_its_last_entry(start_gateway, target):
    first = tool("find", annotations={"readOnlyHint": True}, outputSchema={"type": "array"})
    target.lists["tools"] = [first, tool("find")]
    gateway = await start_gateway()
    assert (await listing(gateway))["tools"] == [tool("search_find")]

    gateway.reload(target.url, group={"tools": {"readOnly": True}})
    assert await names(gateway) == []


async def test_every_page_of_tools_and_prompts_is_listed(gateway, target):
    target.page_size = 2
    target.offers(*"abcde")
    target.lists["prompts"] = [{"name": name} for name in "xyz"]

    assert await names(gateway) == [f"search_{name}" for name in "abcde"]
    assert await names(gateway, "prompts") == [f"search_{name}" for name in "xyz"]


async def test_a_server_without_prompts_is_not_called_unavailable(gateway):
    result = await listing(gateway, "prompts")

    assert (result["prompts"], "_meta" in result) == ([], False)


async def test_only_the_servers_that_the_caller_may_reach_are_listed_or_asked(start_servers, federate):
    servers = await start_servers(open=["a"], secret=["b"])
    gateway = await federate(servers, group={"mcpServers": ["open"]})

    assert await names(gateway) == ["open_a"]
    assert servers["secret"].arrivals == []


async def test_a_dead_and_a_hanging_server_are_named_and_the_rest_served(
    start_servers, federate, dead_url, monkeypatch, caplog
):
    assert catalog.WAIT_SECONDS < 5
    monkeypatch.setattr(catalog, "WAIT_SECONDS", 1)
    servers = await start_servers(one=["t"], two=["t"], three=["t"], hanging=["t"])
    servers["hanging"].hangs()
    gateway = await federate(servers | {"dead": {"url": dead_url}})

    result = await listing(gateway)

    assert [entry["name"] for entry in result["tools"]] == ["one_t", "three_t", "two_t"]
    assert result["_meta"] == {UNAVAILABLE: ["dead", "hanging"]}
    assert "MCP server dead refused the connection" in caplog.text
    assert "MCP server hanging did not list its tools in time" in caplog.text


async def test_a_server_that_recovers_is_in_the_very_next_list(gateway, target):
    target.answers(status=500)
    assert (await listing(gateway))["_meta"] == {UNAVAILABLE: ["search"]}

    target.recovers()

    assert await names(gateway) == ["search_echo"]


@pytest.mark.parametrize(
    "body",
    [
        b"<html>Welcome</html>",
        {"status": "ok"},
        rpc.result({"capabilities": 5, "protocolVersion": [], "tools": "none"}),
        rpc.result({"tools": [tool("again")], "nextCursor": "same"}),
        rpc.error(-32603, "Broken"),
    ],
)
async def test_a_server_that_talks_nonsense_spoils_only_its_own_list(start_servers, federate, body):
    servers = await start_servers(good=["t"], odd=[])
    servers["odd"].answers(body)

    result = await listing(await federate(servers))

    assert (result["tools"], result["_meta"]) == ([tool("good_t")], {UNAVAILABLE: ["odd"]})


async def test_an_entry_that_would_make_a_client_reject_the_list_is_mended_or_dropped(gateway, target):
    target.lists["tools"] = [None, {"name": 7}, {"name": "bare"}]

    assert (await listing(gateway))["tools"] == [tool("search_bare")]


async def test_an_output_schema_that_is_no_object_is_shown_only_to_stateless_clients(gateway, target):
    target.lists["tools"] = [tool("all", outputSchema={"type": "array"})]

    new = await gateway.post(ONE, stateless(rpc.request("tools/list")))

    assert new.json["result"]["tools"] == [tool("search_all", outputSchema={"type": "array"})]
    assert (await listing(gateway))["tools"] == [tool("search_all")]


async def test_fifty_servers_of_a_hundred_tools_are_listed_side_by_side(target, federate):
    target.offers(*map(str, range(100)))
    all_asked, serve = asyncio.Barrier(50), target.handler

    async def answer_once_all_have_asked(arrival):
        if b"tools/list" in arrival.body:
            await all_asked.wait()
        return await serve(arrival)

    target.handler = answer_once_all_have_asked
    gateway = await federate({f"s{number}": target for number in range(50)})

    assert len(set(await names(gateway))) == 5000


async def test_callers_with_the_same_credential_share_one_fetch(gateway, target):
    await asyncio.gather(names(gateway), names(gateway, key=BOB))
    await names(gateway)

    assert len(target.received("tools/list")) == 1


async def test_a_list_is_fetched_again_once_it_is_stale(gateway, target, no_cache):
    await names(gateway)
    target.offers("new")

    assert await names(gateway) == ["search_new"]


@pytest.mark.parametrize(
    "keys",
    [
        {"server": {"forwardIdentity": True}},
        {
            "server": {"perUserAuth": {"consentUrl": "https://portal.example.com"}},
            "alice": {"credentials": {"search": "token-of-alice"}},
            "bob": {"credentials": {"search": "token-of-bob"}},
        },
    ],
)
async def test_a_list_made_for_one_user_is_not_shown_to_another(start_gateway, target, keys):
    gateway = await start_gateway(**keys)
    await names(gateway)
    target.offers("for_bob")

    assert await names(gateway, key=BOB) == ["search_for_bob"]
    assert await names(gateway) == ["search_echo"]


async def test_a_caller_who_leaves_does_not_spoil_the_fetch_that_another_awaits(gateway, target):
    may_answer, serve = asyncio.Event(), target.handler
    target.handler = lambda arrival: _after(may_answer, serve, arrival)
    leaving = asyncio.create_task(names(gateway))
    await wait_until(lambda: target.arrivals)
    staying = asyncio.create_task(names(gateway, key=BOB))

    leaving.cancel()
    await gateway.get("/healthz")
    may_answer.set()

    assert await staying == ["search_echo"]


async def _after(event, serve, arrival):
    await event.wait()
    return await serve(arrival)


@pytest.mark.parametrize("has_listed", [True, False])
async def test_each_name_reaches_the_tool_that_was_listed(start_servers, federate, has_listed):
    servers = await start_servers(a=["b_c", "b_d_e", "x"], a_b=["c", "f_g"])
    gateway = await federate(servers)
    if has_listed:
        assert await names(gateway) == ["a_b_d_e", "a_x", "a_b_c", "a_b_f_g"]

    for name, server, own_name in [
        ("a_b_c", "a_b", "c"),
        ("a_b_f_g", "a_b", "f_g"),
        ("a_b_d_e", "a", "b_d_e"),
        ("a_x", "a", "x"),
    ]:
        result = await result_of(gateway, name)
        assert (result["port"], result["params"]["name"]) == (servers[server].port, own_name)


async def test_the_loser_of_a_clash_is_logged_once(start_servers, federate, caplog):
    shared = uuid.uuid4().hex
    gateway = await federate(await start_servers(a=[f"b_{shared}"], a_b=[shared]))

    assert await names(gateway) == await names(gateway) == [f"a_b_{shared}"]
    assert caplog.text.count(f"'a_b_{shared}' belongs to MCP server a_b, so the one of a is hidden") == 1


async def test_a_call_for_a_server_that_is_down_never_reaches_its_namesake(start_servers, federate, no_cache):
    servers = await start_servers(a=["b_c"], a_b=["c"])
    gateway = await federate(servers)
    await names(gateway)
    servers["a_b"].answers(status=503)

    assert await names(gateway) == []
    assert (await call(gateway, "a_b_c")).status == 503
    assert servers["a"].received("tools/call") == []


async def test_the_loser_of_a_clash_cannot_hold_up_the_winners_calls(start_servers, federate):
    servers = await start_servers(a=["b_c"], a_b=["c"])
    servers["a"].hangs()

    assert (await result_of(await federate(servers), "a_b_c"))["port"] == servers["a_b"].port
    assert servers["a"].arrivals == []


async def test_a_server_that_the_caller_cannot_reach_takes_no_name_from_one_it_can(start_servers, federate):
    servers = await start_servers(a=["b_c"], a_b=["c"])
    gateway = await federate(servers, group={"mcpServers": ["a"]})

    assert await names(gateway) == ["a_b_c"]
    assert (await result_of(gateway, "a_b_c"))["port"] == servers["a"].port


@pytest.mark.parametrize("schema", [None, {}])
async def test_a_tool_with_an_empty_schema_is_given_one_that_clients_accept(gateway, target, schema):
    target.lists["tools"] = [{"name": "sloppy", "inputSchema": schema}]

    assert (await listing(gateway))["tools"] == [{"name": "search_sloppy", "inputSchema": {"type": "object"}}]


async def test_a_server_that_offers_no_prompts_is_not_asked_for_them(gateway, target):
    assert "_meta" not in await listing(gateway, "prompts")
    assert not target.received("prompts/list")


def pages(server, by_cursor):
    """Each page is its tools' names and its `nextCursor`. Any other cursor is refused."""
    serve = server.handler

    async def serve_page(arrival):
        if b"tools/list" not in arrival.body:
            return await serve(arrival)
        if (cursor := arrival.json["params"].get("cursor")) not in by_cursor:
            return web.json_response(rpc.error(-32602, "Invalid cursor", arrival.json["id"]))
        listed, after = by_cursor[cursor]
        return answer(arrival, {"tools": [tool(name) for name in listed], "nextCursor": after})

    server.handler = serve_page


@pytest.mark.parametrize(
    "by_cursor",
    [
        {None: ("a", ""), "": ("bc", None)},
        {None: ("abc", ""), "": ("abc", "")},
        {None: ("ab", "2"), "2": ("c", ""), "": ("ab", "2")},
        {None: ("abc", "")},
    ],
    ids=["a second page", "the only page again", "the first page again", "refused"],
)
async def test_an_empty_cursor_may_be_a_page_or_the_end(gateway, target, by_cursor):
    pages(target, by_cursor)

    assert await names(gateway) == ["search_a", "search_b", "search_c"]


async def test_a_list_that_comes_late_is_announced_and_kept(gateway, target, monkeypatch):
    monkeypatch.setattr(catalog, "WAIT_SECONDS", 0.01)
    may_answer, serve, changed = asyncio.Event(), target.handler, asyncio.Event()
    target.handler = lambda arrival: _after(may_answer, serve, arrival)
    gateway.replica._catalog.on_change.append(changed.set)
    assert await names(gateway) == await names(gateway) == []

    may_answer.set()
    await changed.wait()

    assert await names(gateway) == ["search_echo"]
    assert len(target.received("tools/list")) == 1


async def test_a_change_that_a_server_announces_ends_its_cached_list(gateway, target):
    await names(gateway)
    target.offers("new")
    gateway.replica._catalog.server_changed("search", "prompts")
    assert await names(gateway) == ["search_echo"]

    gateway.replica._catalog.server_changed("search", "tools")

    assert await names(gateway) == ["search_new"]


async def test_a_list_for_a_client_with_other_capabilities_is_fetched_with_them(gateway, target):
    await names(gateway)
    target.offers("echo", "confirm")
    request = stateless(rpc.request("tools/list"))
    request["params"]["_meta"]["io.modelcontextprotocol/clientCapabilities"] = {"elicitation": {}}

    assert len((await gateway.post(ONE, request)).json["result"]["tools"]) == 2
    assert target.received("initialize")[-1].json["params"]["capabilities"] == {"elicitation": {}}
    assert await names(gateway) == ["search_echo"]
