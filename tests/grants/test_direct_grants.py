"""`client_credentials` and `token_exchange`."""

import asyncio

import pytest

from sidecar.credentials.oauth import bearer
from tests.check.command import calling, check, configured
from tests.grants.rig import CLIENT, HOUR, outcome, token_of
from tests.support.combined import names
from tests.support.fake_mcp_server import answer
from tests.support.gateway import BOB
from tests.support.openid_provider import TOKEN_EXCHANGE
from tests.support.waiting import wait_until

OWN = CLIENT | {"grant": "client_credentials"}
EXCHANGE = CLIENT | {"grant": "token_exchange"}


async def test_all_callers_share_the_gateways_token_until_it_expires(start_gateway, provider, target, clock):
    gateway = await start_gateway(server={"oauth": OWN})
    for count in (1, 2):
        calls = [outcome(gateway), outcome(gateway, "/mcp", key=BOB)]
        assert await asyncio.gather(*calls) == ["gateway"] * 2
        gateway.reload(target.url, server={"oauth": OWN})
        assert await outcome(gateway) == "gateway"
        assert len(provider.token_requests("client_credentials")) == count
        clock.advance(HOUR)
    form = provider.token_requests()[0]["form"]
    assert (form["resource"], form["scope"]) == (target.entry["url"], "mcp")


async def test_a_401_gets_a_new_token_and_a_second_is_the_operators_problem(start_gateway, provider, target):
    gateway = await start_gateway(server={"oauth": OWN})
    assert await outcome(gateway) == "gateway"
    target.reject_tokens_so_far()
    assert await names(gateway) == ["search_echo"]
    target.rejects_all = True
    assert (await outcome(gateway), len(provider.token_requests())) == ("upstream_unauthorized", 3)


async def test_probes_have_the_gateways_token(start_gateway, target):
    await start_gateway(server={"oauth": OWN}, targetHealth={"enabled": True})
    (probe,) = await wait_until(lambda: target.received("initialize"))
    assert token_of(probe)


async def test_an_issuers_outage_opens_no_breaker(start_gateway, provider):
    gateway = await start_gateway(server={"oauth": OWN}, targetBreaker={"failureThreshold": 1})
    provider.configure(outage=503)
    assert await outcome(gateway) == "issuer_unavailable"
    provider.configure(outage=0)
    assert await outcome(gateway) == "gateway"


async def test_a_hanging_issuer_does_not_hold_up_the_handshake(start_gateway, provider, monkeypatch):
    monkeypatch.setattr(bearer, "WAIT_SECONDS", HOUR)
    monkeypatch.setattr(bearer, "LIST_WAIT_SECONDS", 0)
    gateway = await start_gateway(server={"oauth": OWN})
    provider.configure(hold="answer")
    session = await gateway.session()
    provider.configure(hold=None)
    assert await outcome(gateway, headers=session) == "gateway"


async def test_an_issuer_that_refuses_the_resource_is_explained(start_gateway, provider, target):
    provider.configure(resource=False)
    gateway = await start_gateway(server={"oauth": OWN})
    assert "sendResource" in (await gateway.call()).error["message"]
    gateway.reload(target.url, server={"oauth": OWN | {"sendResource": False}})
    assert "result" in (await gateway.call()).json


class TestCheck:
    @pytest.fixture(autouse=True)
    def in_empty_directory(self, tmp_path, monkeypatch):
        monkeypatch.chdir(tmp_path)

    async def test_it_gets_a_token_and_hides_it_if_the_server_echoes_it(self, target, provider):
        async def echo(arrival):
            return answer(
                arrival, {"isError": True, "content": [{"type": "text", "text": token_of(arrival)}]}
            )

        target.on_call = echo
        entry = target.entry | {"oauth": OWN | {"issuer": provider.url}}
        result = await check(*configured(entry), *calling({"tool": "echo"}), "--json")
        assert target.received("tools/call")
        assert provider.issued_tokens()[0][:30] not in result.output

    async def test_it_names_the_issuers_refusal(self, target, provider):
        oauth = OWN | {"issuer": provider.url, "clientSecret": "wrong"}
        assert "invalid_client" in (await check(*configured(target.entry | {"oauth": oauth}))).stderr

    async def test_it_sends_no_secret_to_an_issuer_that_only_the_server_names(self, target, provider):
        result = await check(*configured(target.entry | {"oauth": OWN}))
        assert provider.token_requests("client_credentials") == []
        assert "oauth.issuer" in result.stderr and provider.url in result.stderr


class TestExchange:
    @pytest.fixture
    async def gateway(self, start_gateway, issuer):
        return await start_gateway(server={"oauth": EXCHANGE}, jwt=issuer.config)

    @pytest.mark.parametrize("path", ["/mcp/search", "/mcp"])
    async def test_each_callers_token_is_exchanged_once_and_never_passed_on(
        self, gateway, issuer, provider, target, path
    ):
        tokens = {name: issuer.token(sub=name) for name in ("carol", "dave")}
        calls = [outcome(gateway, path, key=token) for token in list(tokens.values()) * 5]
        assert await asyncio.gather(*calls) == list(tokens) * 5
        sent = [request["form"]["subject_token"] for request in provider.token_requests(TOKEN_EXCHANGE)]
        assert sorted(sent) == sorted(tokens.values())
        assert set(target.seen).isdisjoint(tokens.values())

    async def test_a_callers_next_token_is_exchanged_anew_in_the_same_session(
        self, gateway, issuer, provider, target
    ):
        for jti in ("first", "second"):
            assert await outcome(gateway, "/mcp", key=issuer.token(sub="carol", jti=jti)) == "carol"
        assert [token_of(each) for each in target.received("tools/call")] == provider.issued_tokens()
        assert len(target.received("initialize")) == 1

    async def test_refusals_name_their_cause(self, gateway, issuer, provider):
        provider.configure(accounts={"carol": None})
        assert await outcome(gateway) == "token_required"
        assert await outcome(gateway, key=issuer.token(sub="carol")) == "token_exchange_refused"
