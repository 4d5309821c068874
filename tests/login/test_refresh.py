"""Refresh tokens, revocation, and both in a fleet whose store fails."""

import asyncio
import logging
import time

import aiohttp
import pytest

from sidecar.auth import sign_ins
from sidecar.credentials.oauth import refresh_claim
from sidecar.server.login import refresh
from tests.support.gateway import configuration
from tests.support.processes import GatewayProcess
from tests.support.waiting import forever, wait_until


@pytest.fixture
async def fleet(start_site, redis):
    return await start_site(redis=redis, replicas=3)


async def is_ended_everywhere(site, tokens):
    async def is_refused():
        return [(await each.call(key=tokens["access_token"])).status for each in site.replicas]

    async with asyncio.timeout(10):
        while set(await is_refused()) != {401}:
            await asyncio.sleep(0.01)
    return True


def snapshot(site, redis):
    """Returns a function that rolls the site's keys back to this moment."""
    store, pattern = redis.client(decode_responses=False), f"{site.keys['redis']['keyPrefix']}:*"
    saved = {key: store.dump(key) for key in store.keys(pattern)}

    def roll_back():
        store.delete(*store.keys(pattern))
        for key, value in saved.items():
            store.restore(key, 0, value, replace=True)

    return roll_back


async def test_each_refresh_asks_the_provider_and_rotates_both_tokens(client, provider):
    seen = [await client.sign_in()]
    for _ in range(3):
        seen.append((await client.refresh(seen[-1])).json)
    assert len({tokens["refresh_token"] for tokens in seen}) == 4
    assert [request["status"] for request in provider.token_requests("refresh_token")] == [200] * 3
    assert (await client.call(seen[-1])).status == 200


async def test_racing_retries_on_three_replicas_share_one_refresh(fleet, provider):
    client = fleet.client()
    tokens = await client.sign_in()
    provider.configure(hold="answer")
    sent = fleet.balancer.served.total()
    racing = asyncio.gather(*(client.refresh(tokens) for _ in range(12)))
    await wait_until(lambda: provider.held and fleet.balancer.served.total() == sent + 12)
    provider.configure(hold=None)
    replies = [*await racing, await client.refresh(tokens)]
    assert len({reply.json["refresh_token"] for reply in replies}) == 1
    assert len(provider.token_requests("refresh_token")) == 1
    assert {(await client.call(reply.json)).status for reply in replies} == {200}
    assert (await client.refresh(replies[0].json)).status == 200


async def test_a_later_replay_ends_the_sign_in_on_every_replica(fleet, clock):
    client = fleet.client()
    first, unrelated = await client.sign_in(), await client.sign_in()
    second = (await client.refresh(first)).json
    clock.advance(refresh.RETRY_SECONDS + 1)
    assert [(await client.refresh(tokens)).error for tokens in (first, second)] == ["invalid_grant"] * 2
    assert await is_ended_everywhere(fleet, second)
    assert (await client.refresh(unrelated)).status == 200


async def test_a_token_whose_successor_was_used_is_a_replay_at_once(client):
    first = await client.sign_in()
    third = (await client.refresh((await client.refresh(first)).json)).json
    assert [(await client.refresh(tokens)).status for tokens in (first, third)] == [400, 400]


async def test_another_client_or_a_guess_can_neither_use_nor_end_a_sign_in(site, client):
    tokens, other = await client.sign_in(), site.client()
    await other.register()
    guess = tokens["refresh_token"].partition(".")[0] + ".a.b"
    assert (await other.refresh(tokens)).error == "invalid_grant"
    assert (await other.post("/oauth/revoke", token=tokens["refresh_token"])).status == 400
    assert (await client.refresh({"refresh_token": guess})).error == "invalid_grant"
    assert (await client.post("/oauth/revoke", token=guess)).status == 200
    assert (await client.refresh(tokens, resource=client.url)).error == "invalid_target"
    assert (await client.refresh(tokens)).status == 200


@pytest.mark.parametrize("kind", ["access_token", "refresh_token"])
async def test_revoking_either_token_ends_both(client, kind):
    tokens = await client.sign_in()
    for _ in range(2):
        assert (await client.post("/oauth/revoke", token=tokens[kind])).status == 200
    assert (await client.call(tokens)).status == 401
    assert (await client.refresh(tokens)).error == "invalid_grant"


async def test_revoking_ends_the_streams_that_are_open(site, client, target):
    tokens = await client.sign_in()
    target.streams(b": open\n\n", forever)
    await site.replicas[0].stream(key=tokens["access_token"])
    await client.post("/oauth/revoke", token=tokens["refresh_token"])
    await wait_until(lambda: target.last.disconnected)


@pytest.mark.parametrize("account", [None, {"groups": []}], ids=["deleted", "in no group"])
async def test_it_ends_when_the_provider_no_longer_vouches_for_the_user(client, provider, account):
    tokens = await client.sign_in()
    provider.configure(accounts={"carol": account})
    assert (await client.refresh(tokens)).error == "invalid_grant"
    assert (await client.call(tokens)).status == 401


async def test_the_providers_outage_is_no_refusal(client, provider, clock):
    tokens = await client.sign_in()
    for status in (500, 429, 401):
        provider.configure(outage=status)
        reply = await client.refresh(tokens)
        assert (reply.status, reply.error) == (503, "temporarily_unavailable")
    assert (await client.call(tokens)).status == 200
    provider.configure(outage=0)
    clock.advance(3600)
    assert (await client.refresh(tokens)).status == 200


async def test_a_client_that_hangs_up_may_try_again_much_later(site, client, provider, clock):
    tokens = await client.sign_in()
    provider.configure(hold="answer")
    abandoned = asyncio.create_task(client.refresh(tokens))
    await wait_until(lambda: provider.held)
    abandoned.cancel()
    await wait_until(lambda: not site.replicas[0].replica._pipeline.active)
    provider.configure(hold=None)
    await site.replicas[0].replica._routes._login.server.refresher.close()
    clock.advance(3600)
    assert (await client.refresh(tokens)).status == 200
    assert [request["status"] for request in provider.token_requests("refresh_token")] == [200, 200]


@pytest.mark.parametrize(("rotates", "status"), [(False, 200), (True, 400)])
async def test_a_replica_is_killed_while_it_refreshes(
    start_site, redis, provider, target, clock, monkeypatch, rotates, status
):
    monkeypatch.setattr(refresh_claim, "ABANDONED_SECONDS", 0.2)
    clock.advance(time.time() - clock())
    provider.configure(rotate=rotates)
    site = await start_site(redis=redis, replicas=1)
    client, other = site.client(), site.client()
    tokens = await client.sign_in()
    with GatewayProcess(configuration(target.url, **site.keys)) as process:
        other.url, other.id = process.url, client.id
        provider.configure(hold="answer")
        lost = asyncio.create_task(other.refresh(tokens))
        await wait_until(lambda: provider.held)
        process.kill()
        with pytest.raises(aiohttp.ClientError):
            await lost
    provider.configure(hold=None)
    assert [(await client.call(tokens)).status, (await client.refresh(tokens)).status] == [200, status]


async def test_a_slow_refresh_is_not_taken_over(fleet, provider, monkeypatch):
    monkeypatch.setattr(refresh_claim, "HEARTBEAT_SECONDS", 0.1)
    monkeypatch.setattr(refresh_claim, "ABANDONED_SECONDS", 0.5)
    monkeypatch.setattr(refresh, "WAIT_SECONDS", 1)
    client = fleet.client()
    tokens = await client.sign_in()
    provider.configure(hold="answer")
    slow = asyncio.create_task(client.refresh(tokens))
    await wait_until(lambda: provider.held)
    assert (await client.refresh(tokens)).status == 503
    provider.configure(hold=None)
    assert ((await slow).status, len(provider.token_requests("refresh_token"))) == (200, 1)


async def test_with_no_refresh_token_it_lasts_as_long_as_the_providers_token(client, provider, clock, caplog):
    provider.configure(refresh_tokens=False, access_seconds=1000)
    tokens, revoked = await client.sign_in(), await client.sign_in()
    assert caplog.text.count("gave no refresh token") == 1
    clock.advance(900)
    tokens = (await client.refresh(tokens)).json
    assert tokens["expires_in"] == 100
    provider.configure(accounts={"carol": None})
    assert (await client.refresh(revoked)).error == "invalid_grant"
    provider.configure(accounts={})
    clock.advance(100)
    assert (await client.refresh(tokens)).error == "invalid_grant"


async def test_a_sign_in_ends_after_30_idle_days_or_90_in_all(client, clock):
    idle, busy = await client.sign_in(), await client.sign_in()
    for _ in range(3):
        clock.advance(29 * 86400)
        busy = (await client.refresh(busy)).json
    assert (await client.refresh(idle)).error == "invalid_grant"
    clock.advance(3 * 86400)
    assert (await client.refresh(busy)).error == "invalid_grant"


async def test_one_user_cannot_fill_the_store(site, client, clock, monkeypatch):
    monkeypatch.setattr(sign_ins, "MAX_PER_USER", 2)
    dave = site.client()
    daves, used, unused = await dave.sign_in("dave"), await client.sign_in(), await client.sign_in()
    clock.advance(1)
    used = (await client.refresh(used)).json
    newest = await client.sign_in()
    assert [(await client.refresh(each)).status for each in (used, unused, newest)] == [200, 400, 200]
    assert (await dave.refresh(daves)).status == 200


async def test_a_code_works_once_when_replicas_race_and_after_a_rollback(fleet, redis):
    client = fleet.client()
    code = await client.code()
    replies = await asyncio.gather(*(client.redeem(code) for _ in range(6)))
    assert sorted(reply.status for reply in replies) == [200] + [400] * 5

    code = await client.code()
    roll_back = snapshot(fleet, redis)
    assert (await client.redeem(code)).status == 200
    for each in fleet.replicas:
        await each.replica.snapshot.controls.records.refresh()
    roll_back()
    assert "already used" in (await client.redeem(code)).text


async def test_a_rollback_does_not_bring_back_a_revoked_sign_in(fleet, redis):
    client = fleet.client()
    tokens = await client.sign_in()
    roll_back = snapshot(fleet, redis)
    await client.post("/oauth/revoke", token=tokens["refresh_token"])
    assert await is_ended_everywhere(fleet, tokens)
    roll_back()
    assert {(await client.refresh(tokens)).error for _ in fleet.replicas} == {"invalid_grant"}


async def test_whoever_uses_an_old_refresh_token_after_a_rollback_is_found_out(fleet, redis, provider):
    provider.configure(rotate=False)  # One that rotates refuses the old token behind it.
    client = fleet.client()
    old = await client.sign_in()
    roll_back = snapshot(fleet, redis)
    current = (await client.refresh(old)).json
    roll_back()
    thiefs = (await client.refresh(old)).json
    assert (await client.refresh(current)).error == "invalid_grant"
    assert await is_ended_everywhere(fleet, thiefs)


async def test_while_the_store_refuses_writes_tokens_work_and_none_is_lost(fleet, redis, provider):
    client = fleet.client()
    tokens, store = await client.sign_in(), redis.client()
    provider.configure(hold="answer")
    refreshing = asyncio.create_task(client.refresh(tokens))
    await wait_until(lambda: provider.held)
    store.config_set("min-replicas-to-write", 1)
    try:
        provider.configure(hold=None)
        assert {(await client.call(tokens)).status for _ in fleet.replicas} == {200}
        assert (await client.send("GET", await client.callback_url())).status == 503
    finally:
        store.config_set("min-replicas-to-write", 0)
    assert (await refreshing).status == 200
    assert [request["status"] for request in provider.token_requests("refresh_token")] == [200]


async def test_no_token_is_in_redis_or_the_debug_log(start_site, redis, provider, caplog, access_log):
    caplog.set_level(logging.DEBUG)
    client = (await start_site(redis=redis, access_log=access_log, accessLog=True)).client()
    with redis.client().monitor() as monitor:
        code = await client.code()
        first = (await client.redeem(code)).json
        second = (await client.refresh(first)).json
        third = (await client.refresh(second)).json
        await client.call(third)
        await client.refresh(first)
        redis.client().echo("the end")
        commands = list(iter(lambda: monitor.next_command()["command"], "ECHO the end"))
    written = "\n".join([*commands, caplog.text, *(str(vars_of(record)) for record in access_log)])
    assert "sign-ins" in written and "used again" in written
    ours = [each[kind][-20:] for each in (first, second, third) for kind in ("access_token", "refresh_token")]
    assert [token for token in (code, *ours, *provider.issued_tokens()) if token in written] == []


def vars_of(record):
    return [getattr(record, name) for name in dir(record) if not name.startswith("_")]


async def test_a_new_encryption_key_loses_no_sign_in_and_no_client(start_site, start_gateway, redis):
    site = await start_site(redis=redis, replicas=1)
    client, old, new = site.client(), site.keys["encryptionKey"], "n" * 32
    tokens = await client.sign_in()
    both, only_new = await asyncio.gather(
        *(start_gateway(**site.keys | {"encryptionKey": keys}) for keys in ([new, old], [new]))
    )
    assert (await both.call(key=tokens["access_token"])).status == 200

    stored = only_new.replica.snapshot.controls.sign_ins
    async with asyncio.timeout(10):
        while not await stored.get(refresh.RefreshToken.parse(tokens["refresh_token"]).sign_in):
            await asyncio.sleep(0.02)
    client.url = only_new.url
    assert (await client.call(tokens)).status == 401
    assert (await client.call((await client.refresh(tokens)).json)).status == 200
