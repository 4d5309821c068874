"""Sign-ins, tokens and accounts at a real OpenID provider, and the rotation of `encryptionKey`."""

import aiohttp
import pytest

from sidecar.store.records.transfer import export_records, import_records
from tests.control.admin_client import WRITER, block
from tests.grants.rig import CALLBACK, CLIENT, HOUR, PUBLIC_URL, ProtectedServer, outcome, settings
from tests.support.gateway import ALICE
from tests.support.monitoring import scrape
from tests.support.oauth_client import OAuthClient
from tests.support.openid_provider import OpenIdProvider
from tests.support.processes import free_port
from tests.support.visitor import Visitor

LINK = "/connect/search"


@pytest.fixture(scope="module")
def running_provider():
    with OpenIdProvider() as provider:
        yield provider


@pytest.fixture
def provider(running_provider):
    running_provider.reset()
    running_provider.add_client(CLIENT["clientId"], CLIENT["clientSecret"], CALLBACK)
    return running_provider


@pytest.fixture
async def target(start_target, provider):
    server = await start_target(ProtectedServer)
    server.issuer = provider.url
    return server


@pytest.fixture
def start_with_login(start_gateway, provider, cleanup):
    async def start(issuer):
        address = f"127.0.0.1:{free_port()}"
        url, login = f"http://{address}", {"issuer": issuer, "clientId": "site", "clientSecret": "secret"}
        provider.add_client("site", "secret", f"{url}/oauth/login/callback")
        gateway = await start_gateway(listen=address, publicUrl=url, encryptionKey="k" * 32, login=login)
        client = OAuthClient(url, provider)
        cleanup.push_async_callback(client.session.close)
        return gateway, client

    return start


async def counts(gateway, label, name):
    return {value: count for value, count in (await scrape(gateway)).by(label, name).items() if count}


async def connect(gateway, provider):
    visitor = Visitor([gateway], PUBLIC_URL)
    begun = await visitor.open(LINK, key=ALICE)
    async with aiohttp.ClientSession(cookie_jar=aiohttp.CookieJar(unsafe=True)) as browser:
        return await visitor.open(await provider.sign_in(browser, begun.headers["Location"], "ann"))


async def test_sign_ins_count_with_the_providers_failures_apart_from_its_refusals(
    start_with_login, provider, clock
):
    gateway, client = await start_with_login(provider.url)
    stolen, other = await client.sign_in(), await client.sign_in()
    await client.refresh(stolen)
    clock.advance(60)
    await client.refresh(stolen)
    provider.configure(outage=503)
    await client.refresh(other)
    provider.configure(outage=0)
    provider.revoke("carol")
    await client.refresh(other)

    once = dict.fromkeys(("refreshed", "token_replayed", "provider_failed", "provider_refused"), 1)
    assert await counts(gateway, "event", "sign_in_events_total") == {"signed_in": 2, **once}
    assert "carol" not in (await scrape(gateway)).text


async def test_a_provider_that_was_never_reached_counts_as_failed(start_with_login, dead_url):
    gateway, client = await start_with_login(dead_url)
    assert (await client.consent_page()).status == 503
    assert await counts(gateway, "event", "sign_in_events_total") == {"provider_failed": 1}


async def test_an_outage_loses_no_grant_and_a_refusal_does(start_gateway, provider, clock):
    gateway = await start_gateway(**settings())
    await connect(gateway, provider)
    clock.advance(HOUR)
    provider.configure(outage=503)
    assert await outcome(gateway) == "issuer_unavailable"
    provider.configure(outage=0)
    assert await outcome(gateway) == "ann"
    assert (await scrape(gateway)).by("target", "lost_grants_total") == {"search": 0}

    provider.revoke("ann")
    clock.advance(HOUR)
    assert [await outcome(gateway) for _ in range(2)] == ["mcp_consent_required"] * 2

    metrics = await scrape(gateway)
    results = metrics.by("result", "token_requests_total", target="search")
    assert results == {"ok": 2, "unavailable": 1, "user_refused": 1, "gateway_refused": 0}
    assert metrics.by("target", "lost_grants_total") == {"search": 1}
    assert metrics.by("status", "requests_total", outcome="refused") == {"503": 1, "403": 2}
    assert (metrics.value("requests_total", outcome="upstream_error"), metrics.value("target_healthy")) == (
        None,
        1,
    )
    assert not any(secret in metrics.text for secret in ("alice", provider.url, *provider.issued_tokens()))


@pytest.mark.parametrize(
    ("fault", "result"), [("clientSecret", "gateway_refused"), ("issuer", "unavailable")]
)
async def test_a_wrong_secret_and_an_issuer_that_cannot_be_found(start_gateway, dead_url, fault, result):
    wrong = {"clientSecret": "wrong", "issuer": dead_url}[fault]
    gateway = await start_gateway(server={"oauth": CLIENT | {"grant": "client_credentials", fault: wrong}})
    await outcome(gateway)
    assert await counts(gateway, "result", "token_requests_total") == {result: 1}


async def test_a_server_without_users_accounts_has_no_series_for_them(start_gateway):
    gateway = await start_gateway(server={"oauth": CLIENT | {"grant": "client_credentials"}})
    text = (await scrape(gateway)).text
    assert "sidecar_token_requests_total" in text
    assert "lost_grants" not in text
    assert "account_events" not in text


async def test_connecting_and_disconnecting_count(start_gateway, provider):
    gateway = await start_gateway(**settings())
    provider.configure(outage=503)
    assert (await connect(gateway, provider)).status == 502
    provider.configure(outage=0)
    assert (await connect(gateway, provider)).status == 200
    assert (await gateway.request("DELETE", LINK)).status == 204

    events = await counts(gateway, "event", "account_events_total")
    assert events == {"begun": 2, "connect_failed": 1, "connected": 1, "disconnected": 1}


async def test_records_need_the_old_key_until_they_are_imported(start_gateway, tmp_path):
    async def count_after_a_pass():
        await gateway.replica.reencryption.run_pass()
        return (await scrape(gateway)).value("records_with_old_key")

    new, old = "n" * 32, "o" * 32
    gateway = await start_gateway(dataDir=str(tmp_path), encryptionKey=old, bob=WRITER)
    await block(gateway, user="alice")
    await gateway.replica.close()
    gateway = await start_gateway(dataDir=str(tmp_path), encryptionKey=[new, old])
    assert await count_after_a_pass() == 2  # The block, and the note of who made it.

    storage = gateway.replica._records.storage
    await import_records(
        storage, [line async for line in export_records(storage)], [new.encode(), old.encode()]
    )
    assert await count_after_a_pass() == 0
