"""Servers that want each user's own credential."""

import asyncio
import json

import pytest
from aiohttp import web

from tests.support import rpc
from tests.support.gateway import ALICE, BOB, SERVER
from tests.support.issuer import Issuer
from tests.support.monitoring import ADMIN, admin_entry
from tests.support.sse import ACCEPT_EVENTS

PORTAL = "https://portal.example.com/connect"
PER_USER = {"perUserAuth": {"consentUrl": PORTAL}}
CONNECTED = {"credentials": {"search": "token-of-alice"}}
REQUESTS = [
    rpc.call(),
    rpc.request("tools/list"),
    rpc.request("resources/read", {"uri": "note://a"}),
    rpc.request("prompts/get", {"name": "review"}),
]


@pytest.fixture
async def gateway(start_gateway):
    """Alice has connected the server, and bob has not."""
    return await start_gateway(server=PER_USER, alice=CONNECTED, bob=ADMIN)


def consent_error(reply):
    assert (reply.status, reply.json["id"], reply.error["code"]) == (200, 1, -31403)
    assert json.loads(reply.error["message"]) == reply.error["data"]
    return reply.error["data"]["error"]


def challenges(target, status, challenge):
    target.answers(status=status, headers={"WWW-Authenticate": challenge})


@pytest.mark.parametrize("headers", [{}, rpc.OLD_CLIENT, rpc.NEW_CLIENT], ids=["bare", "old", "new"])
async def test_without_a_credential_every_request_asks_for_consent(gateway, target, headers):
    for request in REQUESTS:
        error = consent_error(await gateway.post(SERVER, request, key=BOB, headers=headers))
        assert error.pop("detail")
        assert error == {
            "code": "mcp_consent_required",
            "server": "search",
            "consent_url": f"{PORTAL}?server=search",
        }
    assert not target.arrivals


async def test_the_gateway_answers_the_handshake_itself(gateway, target):
    opened = await gateway.post(SERVER, rpc.initialize(), key=BOB)
    assert opened.json["result"]["protocolVersion"] == "2025-06-18"
    assert opened.json["result"]["capabilities"].keys() == {"tools", "resources", "prompts"}
    discovered = await gateway.post(SERVER, rpc.request("server/discover"), key=BOB)
    assert discovered.json["result"]["supportedVersions"] == ["2026-07-28"]
    assert (await gateway.post(SERVER, rpc.notification("notifications/initialized"), key=BOB)).status == 202
    assert not target.arrivals


async def test_a_stream_is_refused_with_the_way_to_consent(gateway, target):
    reply = await gateway.get(SERVER, key=BOB, headers=ACCEPT_EVENTS)
    assert reply.status == 405
    assert f"{PORTAL}?server=search" in reply.error["message"]
    assert not target.arrivals


async def test_each_request_of_a_batch_gets_the_error(gateway):
    reply = await gateway.post(SERVER, [rpc.call(id=1), rpc.call(id=2)], key=BOB)
    assert [(each["id"], each["error"]["code"]) for each in reply.json] == [(1, -31403), (2, -31403)]


async def test_it_is_http_200_even_with_in_band_refusals_off(start_gateway):
    gateway = await start_gateway(server=PER_USER, errors={"inBand": False})
    assert consent_error(await gateway.call())["code"] == "mcp_consent_required"


async def test_the_consent_url_keeps_its_own_query_and_fragment(start_gateway):
    gateway = await start_gateway(server={"perUserAuth": {"consentUrl": f"{PORTAL}?tenant=a%20b#top"}})
    assert consent_error(await gateway.call())["consent_url"] == f"{PORTAL}?tenant=a%20b&server=search#top"


async def test_a_credential_that_the_server_rejects_asks_for_consent_again(gateway, target):
    challenges(target, 401, 'Bearer error="invalid_token"')
    assert "result" in (await gateway.post(SERVER, rpc.initialize())).json
    for request in REQUESTS:
        reply = await gateway.post(SERVER, request)
        assert consent_error(reply)["code"] == "mcp_consent_required"
        assert "WWW-Authenticate" not in reply.headers
        assert "token-of-alice" not in reply.text


async def test_one_users_stale_credential_does_not_count_against_the_server(gateway, target):
    challenges(target, 401, "Bearer")
    await gateway.statuses(10)
    entry = await admin_entry(gateway)
    assert (entry["health"]["consecutiveFailures"], entry["breaker"]["state"]) == (0, "closed")


@pytest.mark.parametrize(
    ("parameters", "scopes", "query"),
    [
        ('scope="read write"', ["read", "write"], "&scopes=read+write"),
        ("Scope=files:read", ["files:read"], "&scopes=files%3Aread"),
        ('scope="read", error_description="had scope=\\"none\\""', ["read"], "&scopes=read"),
        ('resource_metadata="https://a.example/?scope=x", scope="read"', ["read"], "&scopes=read"),
        ('granted-scope="read"', [], ""),
        ('scope="files\\/read"', ["files/read"], "&scopes=files%2Fread"),
    ],
)
async def test_a_missing_scope_is_named(gateway, target, parameters, scopes, query):
    challenges(target, 403, f'Bearer error="insufficient_scope", {parameters}')
    for request in REQUESTS:
        error = consent_error(await gateway.post(SERVER, request))
        assert (error["code"], error["scopes_required"]) == ("mcp_insufficient_scope", scopes)
        assert error["consent_url"] == f"{PORTAL}?server=search{query}"


async def test_any_other_403_passes_untouched(gateway, target):
    target.answers(b"Not your project", status=403)
    reply = await gateway.call()
    assert (reply.status, reply.body) == (403, b"Not your project")


async def test_the_one_endpoint_gives_the_same_errors(gateway, target):
    call = rpc.call("search_echo")
    assert consent_error(await gateway.post("/mcp", call, key=BOB))["code"] == "mcp_consent_required"
    challenges(target, 401, "Bearer")
    assert consent_error(await gateway.post("/mcp", call))["code"] == "mcp_consent_required"
    challenges(target, 403, 'Bearer error="insufficient_scope", scope="write"')
    assert consent_error(await gateway.post("/mcp", call))["scopes_required"] == ["write"]


async def test_a_consent_error_is_never_normalised_or_counted_as_a_loop(start_gateway, target):
    gateway = await start_gateway(
        server=PER_USER | {"normalizeErrors": True},
        alice=CONNECTED,
        loopBreaker={"enabled": True, "limit": 2},
    )
    challenges(target, 403, 'Bearer error="insufficient_scope"')
    assert {consent_error(await gateway.call())["code"] for _ in range(4)} == {"mcp_insufficient_scope"}

    own_error = json.dumps({"error": {"code": "mcp_consent_required", "server": "inner"}})
    tool_error = rpc.result({"isError": True, "content": [{"type": "text", "text": own_error}]})
    for answer in (rpc.error(-32603, own_error), tool_error):
        target.answers(answer)
        assert [(await gateway.call()).json for _ in range(4)] == [answer] * 4


async def test_two_users_racing_never_get_each_others_credential(start_gateway, target):
    async def echo_credential(arrival):
        await asyncio.sleep(0.001 * (arrival.json["id"] % 3))
        seen = arrival.headers.getall("Authorization")
        return web.json_response(rpc.result({"seen": seen}, arrival.json["id"]))

    target.handler = echo_credential
    gateway = await start_gateway(
        server=PER_USER, alice=CONNECTED, bob={"credentials": {"search": "token-of-bob"}}
    )

    async def credentials_seen(key):
        return {
            each for n in range(20) for each in (await gateway.call(key=key, id=n)).json["result"]["seen"]
        }

    seen = await asyncio.gather(*map(credentials_seen, [ALICE, BOB] * 5))
    assert seen == [{"Bearer token-of-alice"}, {"Bearer token-of-bob"}] * 5


async def test_a_tokens_caller_gets_the_credentials_of_its_subjects_entry(
    start_gateway, start_target, target
):
    issuer = await start_target(Issuer)
    entries = [
        {"name": "alice", "group": "team", "apiKey": ALICE, **CONNECTED},
        {"name": "carol", "subject": "id-17", "credentials": {"search": "token-of-carol"}},
    ]
    gateway = await start_gateway(server=PER_USER, jwt=issuer.config, users={"inline": entries})
    await gateway.call(key=issuer.token(sub="id-17"))
    assert target.last.headers.getall("Authorization") == ["Bearer token-of-carol"]
    for name in ("alice", "carol"):
        assert consent_error(await gateway.call(key=issuer.token(sub=name)))["code"] == "mcp_consent_required"
