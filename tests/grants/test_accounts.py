"""Calls with each user's own grant, on one replica."""

import asyncio

import pytest

from sidecar.config import ConfigError
from sidecar.credentials.oauth import bearer, token_endpoint
from tests.grants.rig import (
    CALLBACK,
    CLIENT,
    HOUR,
    LINK,
    account,
    connect,
    credentials,
    outcome,
    reaches,
    refreshes,
    settings,
)
from tests.support import rpc
from tests.support.combined import call, listing, names
from tests.support.fake_mcp_server import FakeMcpServer
from tests.support.gateway import BOB
from tests.support.waiting import wait_until

ROUTES = ["/mcp/search", "/mcp"]


@pytest.mark.parametrize("path", ROUTES)
async def test_two_users_calls_always_carry_their_own_tokens(gateway, provider, clock, path):
    await connect(gateway, provider)
    assert await outcome(gateway, path, key=BOB) == "mcp_consent_required"
    await connect(gateway, provider, "bob")
    for _ in range(2):
        calls = [outcome(gateway, path, **options) for options in [{}, {"key": BOB}] * 10]
        assert await asyncio.gather(*calls) == ["alice", "bob"] * 10
        clock.advance(HOUR)
    assert refreshes(provider) == [200, 200]


async def test_a_caller_with_no_grant_gets_the_link_and_the_server_gets_nothing(gateway, target):
    assert (await gateway.call()).error["data"]["error"]["consent_url"] == LINK
    assert target.seen == []
    assert (await account(gateway)).state == "not_connected"


async def test_a_token_that_has_expired_when_a_list_is_asked_for_is_refreshed(gateway, provider, clock):
    await connect(gateway, provider)
    clock.advance(HOUR)
    assert await names(gateway) == ["search_echo"]
    assert refreshes(provider) == [200]


async def test_a_token_is_refreshed_before_it_expires_and_no_call_waits(gateway, provider, target, clock):
    await connect(gateway, provider)
    provider.configure(hold="request")
    clock.advance(HOUR - 30)
    assert await outcome(gateway) == "alice"
    await wait_until(lambda: provider.held)
    provider.configure(hold=None)

    async def has_new_token():
        return await outcome(gateway) == "alice" and len(set(target.seen)) == 2

    await wait_until(has_new_token)
    assert refreshes(provider) == [200]


@pytest.mark.parametrize("path", ROUTES)
@pytest.mark.parametrize("size", [1, 2_000_000])
async def test_a_401_gets_one_refresh_and_one_retry(gateway, provider, target, path, size):
    await connect(gateway, provider)
    assert await outcome(gateway, path) == "alice"
    target.reject_tokens_so_far()
    assert await outcome(gateway, path, arguments={"text": "x" * size}) == "alice"
    assert refreshes(provider) == [200]
    _, rejected, retried = target.received("tools/call")
    assert rejected.body == retried.body
    assert len(target.received("initialize")) == (path == "/mcp")  # The gateway's session goes on.


async def test_a_stream_that_gets_a_401_is_opened_again_with_a_new_token(gateway, provider, target):
    await connect(gateway, provider)
    session = await gateway.session()
    target.reject_tokens_so_far()
    await gateway.stream(headers=session)
    assert (len(target.streams_open), refreshes(provider)) == (1, [200])


async def test_the_gateways_own_listener_gets_a_refresh_and_ends_with_the_grant(gateway, provider, target):
    target.lists["logging"] = []  # A capability that makes it worth listening to.
    await connect(gateway, provider)
    session = await gateway.session("/mcp")
    await gateway.stream("/mcp", headers=session)
    target.rejects_next_get = True
    assert await outcome(gateway, "/mcp", headers=session) == "alice"
    (stream,) = await wait_until(lambda: target.streams_open)
    assert refreshes(provider) == [200]
    await credentials(gateway).disconnect("user:alice")
    await wait_until(lambda: stream.disconnected)


class TestHttpSse:
    @pytest.fixture
    async def gateway(self, start_gateway, provider, target):
        target.is_sse = True
        gateway = await start_gateway(**settings(server={"oauth": CLIENT, "type": "sse"}))
        await connect(gateway, provider)
        return gateway

    async def test_a_clients_message_gets_a_refresh_and_a_retry(self, gateway, provider, target):
        stream = await gateway.stream()
        endpoint = (await stream.next()).data
        target.reject_tokens_so_far()
        assert (await gateway.post(endpoint, rpc.call())).status == 202
        assert ((await stream.next()).json["result"]["user"], refreshes(provider)) == ("alice", [200])

    async def test_the_gateways_stream_outlasts_a_refresh(self, gateway, provider, target):
        assert await outcome(gateway, "/mcp") == "alice"
        target.reject_tokens_so_far()
        assert await outcome(gateway, "/mcp") == "alice"
        assert (refreshes(provider), len(target.streams_open)) == ([200], 1)


async def test_the_gateways_session_is_ended_with_a_token_that_is_current(gateway, provider, target, clock):
    await connect(gateway, provider)
    await names(gateway)
    target.reject_tokens_so_far()
    gateway.reload(target.url, **settings(mcpServers={}))
    await wait_until(lambda: not target.sessions)
    assert refreshes(provider) == [200]


async def test_a_replica_that_is_stopping_starts_no_refresh(gateway, provider, clock):
    await connect(gateway, provider)
    await names(gateway)
    clock.advance(HOUR)
    await gateway.replica.close()
    assert refreshes(provider) == []


async def test_a_server_that_rejects_every_token_causes_one_refresh(gateway, provider, target):
    await connect(gateway, provider)
    target.rejects_all = True
    assert [await outcome(gateway) for _ in range(8)] == ["mcp_consent_required"] * 8
    assert (refreshes(provider), len(target.seen)) == ([200], 9)
    await shows(gateway, "expired")
    target.rejects_all = False
    assert await outcome(gateway) == "alice"  # The grant is kept, and the breaker is closed.
    await shows(gateway, "connected")


async def shows(gateway, state):
    async def has_it():
        return (await account(gateway)).state == state

    await wait_until(has_it)


async def test_a_grant_does_not_pass_to_the_same_subject_of_another_issuer(
    start_gateway, issuer, provider, target
):
    gateway = await start_gateway(**settings(jwt=issuer.config))
    await connect(gateway, provider, "carol", kind="jwt")
    assert await outcome(gateway, key=issuer.token(sub="carol")) == "carol"
    gateway.reload(target.url, **settings(jwt=issuer.config | {"issuer": "https://other.test"}))
    token = issuer.token(sub="carol", iss="https://other.test")
    assert await outcome(gateway, key=token) == "mcp_consent_required"


async def test_a_grant_stays_with_its_user_when_their_issuer_changes_its_place(
    start_gateway, issuer, provider, target
):
    gateway, token = await start_gateway(**settings(jwt=issuer.config)), issuer.token(sub="carol")
    await connect(gateway, provider, "carol", kind="jwt")
    gateway.reload(
        target.url, **settings(jwt=[issuer.config | {"issuer": "https://other.test"}, issuer.config])
    )
    assert await outcome(gateway, key=token) == "carol"
    assert (await gateway.request("DELETE", "/connect/search", key=token)).status == 204
    gateway.reload(target.url, **settings(jwt=issuer.config))
    assert await outcome(gateway, key=token) == "mcp_consent_required"


@pytest.mark.parametrize("path", ROUTES)
async def test_a_grant_that_the_issuer_has_revoked_brings_the_link_again(gateway, provider, clock, path):
    await connect(gateway, provider)
    provider.revoke("alice")
    clock.advance(HOUR)
    assert [await outcome(gateway, path) for _ in range(2)] == ["mcp_consent_required"] * 2
    assert (refreshes(provider), (await account(gateway)).state) == ([400], "expired")
    await connect(gateway, provider)
    assert await outcome(gateway, path) == "alice"


async def test_a_server_added_later_offers_its_link(start_gateway, target):
    gateway = await start_gateway(**settings(mcpServers={}))
    assert await names(gateway) == []
    gateway.reload(target.url, **settings())
    assert await outcome(gateway, "/mcp") == "mcp_consent_required"


async def test_a_reload_cannot_add_oauth_with_the_first_key(start_gateway, target):
    gateway = await start_gateway()
    with pytest.raises(ConfigError, match=r"encryptionKey.*restart"):
        gateway.reload(target.url, **settings())


async def test_a_grant_with_no_refresh_token_lasts_as_long_as_its_access_token(gateway, provider, clock):
    provider.configure(refresh_tokens=False)
    await connect(gateway, provider)
    assert await outcome(gateway) == "alice"
    clock.advance(HOUR)
    assert (await outcome(gateway), (await account(gateway)).state) == ("mcp_consent_required", "expired")


@pytest.mark.parametrize("status", [401, 503])
async def test_an_issuers_outage_drops_no_grant_and_is_no_verdict_on_the_server(
    start_gateway, provider, clock, status, monkeypatch
):
    monkeypatch.setattr(bearer, "_MAX_PAUSE_SECONDS", 0)
    gateway = await start_gateway(**settings(targetBreaker={"failureThreshold": 1}))
    await connect(gateway, provider)
    clock.advance(HOUR)
    provider.configure(outage=status)
    assert [await outcome(gateway, path) for path in ROUTES] == ["issuer_unavailable"] * 2
    provider.configure(outage=0)
    assert await outcome(gateway) == "alice"


async def test_a_wrong_client_secret_drops_no_grant(gateway, provider, target, clock):
    await connect(gateway, provider)
    clock.advance(HOUR)
    provider.add_client(CLIENT["clientId"], "the new secret", CALLBACK)
    assert await outcome(gateway) == "issuer_refused"
    gateway.reload(target.url, **settings(CLIENT | {"clientSecret": "the new secret"}))
    assert await outcome(gateway) == "alice"


async def test_a_hanging_issuer_holds_up_neither_the_handshake_nor_other_servers(
    start_gateway, start_target, provider, target, clock, monkeypatch
):
    # Each of these would outlast the test's patience.
    monkeypatch.setattr("sidecar.pipeline.catalog.WAIT_SECONDS", HOUR)
    monkeypatch.setattr("sidecar.frontends.combined.handshake.WAIT_SECONDS", HOUR)
    monkeypatch.setattr(bearer, "WAIT_SECONDS", HOUR)
    monkeypatch.setattr(bearer, "LIST_WAIT_SECONDS", 0)
    other = await start_target(FakeMcpServer)
    servers = {"search": target.entry | {"oauth": CLIENT}, "other": other.entry}
    gateway = await start_gateway(**settings(mcpServers=servers))
    await connect(gateway, provider)
    clock.advance(HOUR)
    provider.configure(hold="answer")
    assert "result" in (await gateway.post("/mcp", rpc.initialize())).json
    assert [tool["name"] for tool in (await listing(gateway))["tools"]] == ["other_echo"]
    assert "result" in (await call(gateway, "other_echo")).json
    await wait_until(lambda: provider.held)
    provider.configure(hold=None)
    await reaches(gateway, "alice", path="/mcp")
    assert refreshes(provider) == [200]


@pytest.mark.parametrize("capabilities", [{}, {"elicitation": {"url": {}}}], ids=["proxied", "own session"])
@pytest.mark.parametrize("has_expired", [True, False], ids=["expired", "rejected"])
async def test_a_hanging_issuer_does_not_hold_up_the_handshake_of_one_server(
    gateway, provider, target, clock, monkeypatch, capabilities, has_expired
):
    monkeypatch.setattr(bearer, "WAIT_SECONDS", HOUR)
    monkeypatch.setattr(bearer, "LIST_WAIT_SECONDS", 0)
    await connect(gateway, provider)
    assert await outcome(gateway) == "alice"
    target.reject_tokens_so_far()
    clock.advance(HOUR * has_expired)
    provider.configure(hold="answer")
    session = await handshake(gateway, capabilities)
    provider.configure(hold=None)
    assert (await outcome(gateway, headers=session), refreshes(provider)) == ("alice", [200])


async def test_a_client_whose_handshake_finds_the_grant_revoked_goes_on_after_a_connect(
    gateway, provider, clock
):
    await connect(gateway, provider)
    provider.revoke("alice")
    clock.advance(HOUR)
    session = await handshake(gateway, {})
    assert await outcome(gateway, headers=session) == "mcp_consent_required"
    await connect(gateway, provider)
    assert await outcome(gateway, headers=session) == "alice"


async def handshake(gateway, capabilities):
    request = rpc.initialize()
    request["params"] |= {"protocolVersion": "2025-11-25", "capabilities": capabilities}
    reply = await gateway.post("/mcp/search", request)
    assert "result" in reply.json
    session = {"Mcp-Session-Id": reply.headers["Mcp-Session-Id"]}
    initialized = {"jsonrpc": "2.0", "method": "notifications/initialized"}
    assert (await gateway.post("/mcp/search", initialized, headers=session)).status == 202
    return session


async def test_a_refresh_outlives_the_calls_that_gave_up_on_it(gateway, provider, clock, monkeypatch):
    await connect(gateway, provider)
    clock.advance(HOUR)
    provider.configure(hold="answer")
    abandoned = asyncio.create_task(outcome(gateway))
    await wait_until(lambda: provider.held)
    abandoned.cancel()
    with monkeypatch.context() as patch:
        patch.setattr(bearer, "WAIT_SECONDS", 0.05)
        assert await outcome(gateway) == "issuer_unavailable"
    provider.configure(hold=None)
    assert (await outcome(gateway), refreshes(provider)) == ("alice", [200])


async def test_a_call_does_not_retry_with_its_rejected_token_when_the_cache_is_refilled(
    gateway, provider, target
):
    await connect(gateway, provider)
    await outcome(gateway)
    target.reject_tokens_so_far()
    provider.configure(hold="answer")
    waiting = asyncio.create_task(outcome(gateway))
    await wait_until(lambda: provider.held)
    grants, owner = gateway.replica.oauth.grants, credentials(gateway)._owner("user:alice")
    grants.slots.drop(owner)
    await grants.current(owner)
    provider.configure(hold=None)
    assert (await waiting, refreshes(provider)) == ("alice", [200])


async def test_a_refresh_that_gets_no_answer_is_tried_again_later(gateway, provider, clock, monkeypatch):
    await connect(gateway, provider)
    clock.advance(HOUR)
    provider.configure(hold="answer", rotate=False)
    with monkeypatch.context() as patch:
        patch.setattr(token_endpoint, "ANSWER_SECONDS", 0.1)
        assert await outcome(gateway) == "issuer_unavailable"
    provider.configure(hold=None)
    assert await outcome(gateway) == "alice"


async def test_send_resource_false_works_with_an_issuer_that_refuses_it(start_gateway, provider, clock):
    provider.configure(resource=False)
    gateway = await start_gateway(**settings(CLIENT | {"sendResource": False}))
    await connect(gateway, provider)
    clock.advance(HOUR)
    assert "result" in (await gateway.call()).json
    assert ["resource" in request["form"] for request in provider.token_requests()] == [False, False]


async def test_a_refreshed_token_is_for_the_servers_url(gateway, provider, target, clock):
    await connect(gateway, provider)
    clock.advance(HOUR)
    assert (await gateway.call()).json["result"]["audience"] == target.entry["url"]


async def test_a_grant_is_not_sent_to_another_url(gateway, provider, target):
    await connect(gateway, provider)
    assert await outcome(gateway) == "alice"
    for url in (f"{target.url}/other", f"{target.url}/mcp?tenant=other"):
        gateway.reload(target.url, **settings(server={"oauth": CLIENT, "url": url}))
        assert await outcome(gateway) == "mcp_consent_required"
    assert len(target.seen) == 1


async def test_a_refresh_goes_to_the_grants_issuer_whichever_the_server_names(
    gateway, provider, target, start_target, clock
):
    await connect(gateway, provider)
    impostor = await start_target()
    target.issuer = impostor.url
    gateway.reload(target.url, **settings())
    clock.advance(HOUR)
    assert (await outcome(gateway), impostor.arrivals) == ("alice", [])


async def test_missing_scopes_are_kept_for_the_next_connect_and_asked_for_twice(gateway, provider, target):
    await connect(gateway, provider)
    target.needs_scope = "write"
    for _ in range(2):
        error = (await gateway.call()).error["data"]["error"]
        assert (error["code"], error["consent_url"]) == ("mcp_insufficient_scope", LINK)
        assert (await account(gateway))[::3] == ("needs_scopes", ("write",))
        await connect(gateway, provider, scopes=("mcp", "write"))
    assert (await gateway.call()).error["data"] == {"reason": "mcp_insufficient_scope"}


async def test_another_account_gets_another_session_with_the_server(gateway, provider, target):
    await connect(gateway, provider)
    assert await outcome(gateway, "/mcp") == "alice"
    await connect(gateway, provider, login="alice-at-work")
    assert await outcome(gateway, "/mcp") == "alice-at-work"
    first, second = target.received("tools/call")
    assert first.headers["Mcp-Session-Id"] != second.headers["Mcp-Session-Id"]


async def test_a_disconnect_revokes_the_grant_and_ends_its_streams(gateway, provider, target):
    await connect(gateway, provider)
    await gateway.stream(headers=await gateway.session())
    own, slot = credentials(gateway), gateway.replica.oauth.grants.slots
    grant = slot.get(own._owner("user:alice")).grant
    assert await own.disconnect("user:alice")
    assert not await own.disconnect("user:alice")
    await wait_until(lambda: target.streams_open[0].disconnected)
    form = {"grant_type": "refresh_token", "refresh_token": grant.refresh_token}
    with pytest.raises(token_endpoint.IssuerRefused, match="invalid_grant"):
        await token_endpoint.request_tokens(*await own._issuer_and_client(grant), form, 0)
