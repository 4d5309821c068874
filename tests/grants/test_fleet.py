"""One refresh in the fleet, against a provider that ends a grant when a refresh token is used twice."""

import asyncio
import gc
import time
from collections import Counter

import pytest

from sidecar.credentials.oauth import bearer, refresh, refresh_claim
from sidecar.store.redis.scripts import ScriptRunner
from tests.grants.rig import (
    HOUR,
    account,
    connect,
    credentials,
    outcome,
    race,
    reaches,
    refreshes,
    settings,
)
from tests.support.combined import names
from tests.support.gateway import configuration
from tests.support.redis_server import RedisServer
from tests.support.redis_settings import user_without_the_bus
from tests.support.served import served
from tests.support.waiting import wait_until


@pytest.fixture
async def fleet(start_replicas, provider):
    """Three replicas that hold alice's token."""
    return await with_grant(await start_replicas(3), provider)


async def with_grant(replicas, provider):
    await connect(replicas[0], provider)
    for replica in replicas:
        await reaches(replica, "alice")
    return replicas


async def test_100_calls_at_a_tokens_expiry_cause_one_refresh(fleet, provider, target, clock):
    for round in (1, 2):
        target.reject_tokens_so_far()
        clock.advance(HOUR)
        assert await race(fleet) == ["alice"] * 100
        assert refreshes(provider) == [200] * round


async def test_100_calls_that_get_a_401_cause_one_refresh(fleet, provider, target):
    target.reject_tokens_so_far()
    assert (await race(fleet), refreshes(provider)) == (["alice"] * 100, [200])


async def test_a_refresh_leaves_no_reference_cycle(fleet, provider, clock):
    def kept():
        return sum(type(each) is refresh_claim.RefreshClaim for each in gc.get_objects())

    clock.advance(HOUR)
    gc.disable()
    try:
        before = kept()
        assert (await outcome(fleet[0]), refreshes(provider)) == ("alice", [200])
        await wait_until(lambda: kept() <= before)
    finally:
        gc.enable()


async def test_a_slow_refresh_is_not_taken_over(fleet, provider, clock, monkeypatch):
    monkeypatch.setattr(refresh_claim, "HEARTBEAT_SECONDS", 0.05)
    monkeypatch.setattr(refresh_claim, "ABANDONED_SECONDS", 0.5)
    clock.advance(HOUR)
    provider.configure(hold="answer")
    calls, own = race(fleet, 3), credentials(fleet[0])

    async def has_outlasted_it():
        claim = (await fleet[0].replica.oauth.grants.read(own._owner("user:alice"))).claim
        return int(claim.partition(":")[2] or 0) > 15

    await wait_until(has_outlasted_it)
    provider.configure(hold=None)
    assert (await calls, refreshes(provider)) == (["alice"] * 3, [200])


@pytest.mark.parametrize(
    ("hold", "expected", "statuses"),
    [("request", "alice", [200]), ("answer", "mcp_consent_required", [200, 400])],
    ids=["before the issuer has used the token", "with the only copy of the next token"],
)
async def test_the_refreshing_replica_is_killed(
    start_replicas, shared, provider, target, monkeypatch, hold, expected, statuses
):
    monkeypatch.setattr(refresh_claim, "ABANDONED_SECONDS", 0.6)
    async with served(configuration(target.url, **settings(redis=shared))) as victim:
        *survivors, _ = await with_grant([*await start_replicas(2, clock=None), victim], provider)
        target.reject_tokens_so_far()
        provider.configure(hold=hold)
        lost = asyncio.gather(*(outcome(victim) for _ in range(33)), return_exceptions=True)
        await wait_until(lambda: provider.held)
        victim.process.kill()
        provider.configure(hold=None, outage=503)  # A request that it still holds comes to nothing.
        provider.configure(outage=0)
        assert Counter(await race(survivors, 67)) == {expected: 67}
        assert all(isinstance(each, Exception) for each in await lost)
    assert refreshes(provider) == statuses


class TestWithRedisAway:
    @pytest.fixture
    def redis(self):
        with RedisServer("--appendonly", "yes") as server:
            yield server

    @pytest.fixture(autouse=True)
    def without_pauses(self, monkeypatch):
        monkeypatch.setattr(bearer, "_MAX_PAUSE_SECONDS", 0)

    async def test_a_token_serves_until_it_expires_and_no_refresh_is_sent(
        self, fleet, provider, redis, clock
    ):
        redis.stop()
        clock.advance(HOUR - 30)
        assert await race(fleet) == ["alice"] * 100
        clock.advance(30)
        assert (await race(fleet), refreshes(provider)) == (["store_unavailable"] * 100, [])
        redis.start()
        for replica in fleet:
            await reaches(replica, "alice")
        assert refreshes(provider) == [200]

    async def test_a_new_grant_works_on_replicas_that_have_not_used_it(self, start_replicas, provider, redis):
        fleet = await start_replicas(2)
        await connect(fleet[0], provider)
        slots, owner = [each.replica.oauth.grants.slots for each in fleet], credentials(fleet[0])._owner
        await wait_until(lambda: all(each.use(owner("user:alice")).token for each in slots))
        redis.stop()
        for path in ("/mcp/search", "/mcp"):
            assert [await outcome(each, path) for each in fleet] == ["alice"] * 2
        assert await names(fleet[1]) == ["search_echo"]

    async def test_new_tokens_are_kept_and_not_used_until_they_are_stored(
        self, fleet, provider, redis, target, clock, monkeypatch
    ):
        clock.advance(HOUR)
        provider.configure(hold="answer")
        first = asyncio.create_task(outcome(fleet[0]))
        await wait_until(lambda: provider.held)
        redis.stop()
        provider.configure(hold=None)
        await wait_until(lambda: fleet[0].replica.oauth.grants.is_store_down)
        with monkeypatch.context() as patch:
            patch.setattr(bearer, "WAIT_SECONDS", 0.1)
            assert await race(fleet) == ["store_unavailable"] * 100
        assert len(set(target.seen)) == 1
        redis.start()
        assert await first == "alice"
        for replica in fleet:
            await reaches(replica, "alice")
        assert refreshes(provider) == [200]


async def test_tokens_that_are_stored_late_replace_the_refusal_of_a_takeover(
    fleet, provider, clock, monkeypatch
):
    monkeypatch.setattr(refresh_claim, "HEARTBEAT_SECONDS", HOUR)  # As if the first replica were cut off.
    monkeypatch.setattr(refresh_claim, "ABANDONED_SECONDS", 0)
    answered, reconnected, store = asyncio.Event(), asyncio.Event(), refresh.Refresh._store

    async def store_late(*arguments):
        answered.set()
        await reconnected.wait()
        return await store(*arguments)

    monkeypatch.setattr(refresh.Refresh, "_store", store_late)
    clock.advance(HOUR)
    first = asyncio.create_task(outcome(fleet[0]))
    await answered.wait()
    assert await outcome(fleet[1]) == "mcp_consent_required"
    reconnected.set()
    await first
    await reaches(fleet[1], "alice")


async def test_an_outage_of_the_issuer_is_met_by_one_replica_at_a_time(fleet, provider, clock):
    clock.advance(HOUR)
    provider.configure(hold="request", outage=503)
    calls = race(fleet, 3)
    slots = [each.replica.oauth.grants.slots.get(credentials(each)._owner("user:alice")) for each in fleet]
    await wait_until(lambda: provider.held and all(slot.waiters for slot in slots))
    assert provider.held == 1
    provider.configure(hold=None)
    assert await calls == ["issuer_unavailable"] * 3


async def test_a_replica_that_stops_stores_the_refresh_that_it_has_sent(fleet, provider, clock):
    clock.advance(HOUR - 30)
    provider.configure(hold="answer")
    await outcome(fleet[0])
    await wait_until(lambda: provider.held)
    stopping = asyncio.create_task(fleet[0].replica.close())
    await asyncio.wait([stopping], timeout=0.2)
    provider.configure(hold=None)
    await stopping
    clock.advance(30)
    assert (await outcome(fleet[1]), refreshes(provider)) == ("alice", [200])


async def test_a_replica_that_stops_keeps_its_claim_meanwhile(fleet, provider, clock, monkeypatch):
    monkeypatch.setattr(refresh_claim, "HEARTBEAT_SECONDS", 0.02)
    clock.advance(HOUR - 30)
    provider.configure(hold="answer")
    await outcome(fleet[0])
    await wait_until(lambda: provider.held)
    stopping, claims = asyncio.create_task(fleet[0].replica.oauth.close()), set()

    async def has_changed_often():
        grant = await fleet[1].replica.oauth.grants.read(credentials(fleet[1])._owner("user:alice"))
        claims.add(grant.claim)
        return len(claims) > 3

    await wait_until(has_changed_often)
    provider.configure(hold=None)
    await stopping


@pytest.mark.parametrize("has_bus", [True, False])
async def test_a_connect_and_a_disconnect_hold_on_every_replica(
    start_replicas, redis, shared, provider, target, has_bus
):
    if not has_bus:
        user_without_the_bus(redis)
        shared |= {"username": "sidecar", "password": "PASSWORD", "keyPrefix": "sidecar"}
    here, there = await start_replicas(2)
    heard = []
    there.replica.oauth.grants.on_change.append(heard.append)
    assert await outcome(there) == "mcp_consent_required"
    await connect(here, provider)
    await wait_until(lambda: heard == [{("user:alice", "search")}])
    assert (await outcome(there), await names(there)) == ("alice", ["search_echo"])

    await credentials(here).disconnect("user:alice")
    await wait_until(lambda: len(heard) == 2)
    target.seen.clear()
    assert "search_echo" not in await names(there)
    assert [await outcome(each) for each in (here, there)] == ["mcp_consent_required"] * 2
    assert target.seen == []


@pytest.mark.parametrize("path", ["/mcp/search", "/mcp"])
async def test_a_call_right_after_a_connect_is_not_refused_from_the_cache(
    start_replicas, provider, monkeypatch, path
):
    here, there = await start_replicas(2)
    monkeypatch.setattr(there.replica.oauth.grants._notices, "_on_change", None)  # The notice is late.
    assert await outcome(there, path) == "mcp_consent_required"
    await connect(here, provider)
    assert await outcome(there, path) == "alice"


async def test_a_disconnect_wins_over_a_refresh_in_flight(fleet, provider, target, clock):
    clock.advance(HOUR)
    provider.configure(hold="answer")
    waiting = asyncio.create_task(outcome(fleet[0]))
    await wait_until(lambda: provider.held)
    assert await credentials(fleet[1]).disconnect("user:alice")
    provider.configure(hold=None)
    assert await waiting == "mcp_consent_required"
    assert ((await account(fleet[2])).state, len(set(target.seen))) == ("not_connected", 1)


def snapshot_of_grants(redis, shared):
    """Returns the function that puts them back."""
    client = redis.client()
    saved = {key: client.get(key) for key in client.keys(f"{shared['keyPrefix']}:*:lookup:grants:*")}
    assert saved
    return lambda: client.mset(saved)


async def test_a_rollback_does_not_undo_a_disconnect(fleet, redis, shared, start_replicas):
    roll_back = snapshot_of_grants(redis, shared)
    await credentials(fleet[0]).disconnect("user:alice")
    roll_back()
    for replica in [*fleet, *await start_replicas(1)]:
        await reaches(replica, "mcp_consent_required")
    assert not redis.client().keys(f"{shared['keyPrefix']}:*:lookup:grants:*")  # Its notice will expire.


async def test_after_a_rollback_the_replica_with_the_latest_token_puts_it_back(
    fleet, redis, shared, provider, clock
):
    roll_back = snapshot_of_grants(redis, shared)
    clock.advance(HOUR)
    assert await outcome(fleet[0]) == "alice"
    roll_back()
    clock.advance(HOUR)
    assert [await outcome(each) for each in fleet] == ["alice"] * 3
    assert refreshes(provider) == [200, 200]


class TestAfterAFlush:
    async def test_the_latest_tokens_are_put_back(self, fleet, redis, provider, clock, start_replicas):
        clock.advance(HOUR)
        assert await outcome(fleet[0]) == "alice"
        redis.client().flushall()
        clock.advance(HOUR)
        assert await outcome(fleet[1]) == "alice"  # Its own refresh token has been used.
        assert (await outcome(*await start_replicas(1)), refreshes(provider)) == ("alice", [200, 200])

    async def test_a_refresh_in_flight_is_stored(self, start_replicas, redis, provider, clock):
        (gateway,) = await with_grant(await start_replicas(1), provider)
        clock.advance(HOUR)
        provider.configure(hold="answer")
        waiting = asyncio.create_task(outcome(gateway))
        await wait_until(lambda: provider.held)
        redis.client().flushall()
        provider.configure(hold=None)
        assert (await waiting, await outcome(*await start_replicas(1))) == ("alice", "alice")

    async def test_a_disconnect_holds(self, fleet, redis):
        redis.client().flushall()
        assert await credentials(fleet[0]).disconnect("user:alice")
        assert [(await account(each)).state for each in fleet] == ["not_connected"] * 3
        await wait_until(lambda: not redis.client().keys("*:lookup:grants:*"))

    async def test_a_disconnect_holds_if_it_comes_before_the_grant_is_back(
        self, start_replicas, redis, provider, clock, monkeypatch
    ):
        (slow,) = await with_grant(await start_replicas(1), provider)
        monkeypatch.setattr(slow.replica._records._replicator, "on_loss", [])
        redis.client().flushall()
        (new,) = await start_replicas(1)
        await credentials(new).disconnect("user:alice")
        assert (await account(slow)).state == "not_connected"
        assert [await outcome(each) for each in (slow, new)] == ["mcp_consent_required"] * 2
        await connect(new, provider)
        assert await outcome(slow) == "alice"


async def test_a_call_with_a_cached_grant_waits_on_redis_once(start_replicas, provider, monkeypatch):
    (gateway,) = await with_grant(
        await start_replicas(1, alice={"limits": {"requestsPerMinute": 1000}}), provider
    )
    scripts, run = Counter(), ScriptRunner.run

    def counted(self, script, *arguments, **options):
        scripts[script] += 1
        return run(self, script, *arguments, **options)

    monkeypatch.setattr(ScriptRunner, "run", counted)
    began = time.monotonic()
    assert [await outcome(gateway) for _ in range(100)] == ["alice"] * 100
    (_, admissions), *polls = scripts.most_common()
    assert admissions == 100
    assert all(count <= 2 + 4 * (time.monotonic() - began) for _, count in polls)  # They run by the clock.
