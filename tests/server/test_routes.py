"""Listings, health routes and paths that lead nowhere."""

import pytest

from sidecar.server import router
from tests.support.gateway import AGENT, BOB, SERVER
from tests.support.refusals import assert_envelope, assert_rpc_refusal

HEALTH = ["/healthz", "/readyz"]
LISTINGS = ["/v1/mcp/servers", "/v1/agents"]


@pytest.fixture
def catalogue(target):
    return {
        "mcpServers": {name: {"url": target.url} for name in ["search", "files", "filer", "billing"]},
        "agents": {name: {"url": target.url} for name in ["writer", "planner"]},
    }


async def names(gateway, **options):
    servers = (await gateway.get("/v1/mcp/servers", **options)).json["servers"]
    agents = (await gateway.get("/v1/agents", **options)).json["agents"]
    return [each["name"] for each in servers], [each["name"] for each in agents]


async def test_the_server_listing_gives_gateway_paths(gateway):
    reply = await gateway.get("/v1/mcp/servers")
    assert reply.headers["Content-Type"].startswith("application/json")
    assert reply.json == {"servers": [{"name": "search", "url": SERVER}]}


async def test_the_agent_listing_gives_gateway_paths_and_cards(gateway):
    card = f"{AGENT}/.well-known/agent-card.json"
    assert (await gateway.get("/v1/agents")).json == {
        "agents": [{"name": "planner", "url": AGENT, "card": card, "baseUrl": f"{gateway.url}{AGENT}/"}]
    }


async def test_a_listed_card_path_leads_to_the_configured_card(start_gateway, target):
    gateway = await start_gateway(agent={"card": "/cards/main.json"})
    [agent] = (await gateway.get("/v1/agents")).json["agents"]
    await gateway.get(agent["card"])
    assert target.paths == ["/planner/cards/main.json"]


@pytest.mark.parametrize(
    ("group", "servers", "agents"),
    [
        ({}, ["billing", "filer", "files", "search"], ["planner", "writer"]),
        ({"mcpServers": [], "agents": []}, ["billing", "filer", "files", "search"], ["planner", "writer"]),
        ({"mcpServers": ["search", "file*"], "agents": False}, ["filer", "files", "search"], []),
        ({"mcpServers": False, "agents": ["w*"]}, [], ["writer"]),
    ],
)
async def test_listings_hold_what_the_caller_may_reach_by_name(
    start_gateway, catalogue, group, servers, agents
):
    gateway = await start_gateway(group=group, **catalogue)
    assert await names(gateway) == (servers, agents)


async def test_a_user_of_two_groups_sees_what_either_allows(start_gateway, catalogue):
    groups = {
        "team": {"mcpServers": ["search"], "agents": False},
        "finance": {"mcpServers": ["billing", "search"], "agents": ["writer"]},
    }
    gateway = await start_gateway(groups=groups, alice={"groups": ["team", "finance"]}, **catalogue)
    assert await names(gateway) == (["billing", "search"], ["writer"])
    assert await names(gateway, key=BOB) == (["search"], [])
    assert (await gateway.call("/mcp/billing")).status == 200
    assert (await gateway.call("/mcp/billing", key=BOB)).status == 403


@pytest.mark.parametrize("path", LISTINGS)
async def test_listings_need_a_key(gateway, path):
    assert_envelope(await gateway.get(path, key=None), 401)


@pytest.mark.parametrize("path", LISTINGS)
async def test_listings_check_host_and_origin(gateway, path):
    assert_envelope(await gateway.get(path, headers={"Host": "other.example"}), 421)
    assert_envelope(await gateway.get(path, headers={"Origin": "https://other.example"}), 403)


@pytest.mark.parametrize("path", LISTINGS)
async def test_listings_cannot_be_posted_to(gateway, path):
    reply = await gateway.post(path, b"")
    assert_envelope(reply, 405)
    assert "GET" in reply.headers["Allow"]


@pytest.mark.parametrize("path", HEALTH)
async def test_health_needs_no_key_no_known_host_and_no_target(start_gateway, dead_url, path):
    gateway = await start_gateway(dead_url)
    assert (await gateway.call()).status == 502
    assert (await gateway.get(path, key=None, headers={"Host": "pod.example"})).status == 200


@pytest.mark.parametrize("path", HEALTH + LISTINGS)
async def test_a_query_does_not_hide_a_route(gateway, path):
    assert (await gateway.get(f"{path}?verbose=1")).status == 200


@pytest.mark.parametrize("path", ["/", "/v1", "/v1/chat/completions", "/mcpx/search", "/a2a", "/a2a/"])
async def test_an_unknown_path_is_404(gateway, target, path):
    assert_envelope(await gateway.get(path), 404)
    assert not target.arrivals


async def test_a_server_and_an_agent_may_share_a_name(start_gateway, target):
    gateway = await start_gateway(agents={"search": {"url": f"{target.url}/agent"}})
    await gateway.call("/mcp/search")
    await gateway.call("/a2a/search")
    assert target.paths == ["/mcp", "/agent"]


async def test_a_target_is_known_only_under_its_own_kind(gateway):
    assert_rpc_refusal(await gateway.call("/mcp/planner"), 404, None)
    assert (await gateway.call("/a2a/search")).status == 404


async def test_the_public_urls_path_may_or_may_not_be_stripped_in_front(start_gateway, target):
    gateway = await start_gateway(publicUrl="https://gateway.example.com/tools")
    await gateway.call(f"/tools{SERVER}")
    await gateway.call(SERVER)
    assert target.paths == ["/mcp", "/mcp"]


async def test_invented_paths_do_not_grow_the_table_of_known_paths(gateway, monkeypatch):
    monkeypatch.setattr(router, "_MAX_KNOWN_PATHS", 3)
    for path in [*(f"/nowhere/{number}" for number in range(7)), "/" + "long" * 100]:
        assert (await gateway.get(path)).status == 404

    known = gateway.replica._router._known
    assert 0 < len(known) <= 3
    assert not any("long" in path for _, path in known)
