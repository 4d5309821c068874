"""Replicas share one health record and one breaker."""

import asyncio
import collections
import contextlib
import time

from aiohttp import web

from tests.support import rpc
from tests.support.fleet import keep_calling, start_fleet
from tests.support.gateway import wire
from tests.support.monitoring import admin_entry, breaker_of, scrape
from tests.support.waiting import wait_until


async def trip(gateway, target):
    target.answers(status=502)
    assert await gateway.statuses(5) == [502] * 5
    target.arrivals.clear()


async def all_see(fleet, *states):
    async def agree():
        return all([await breaker_of(gateway) in states for gateway in fleet])

    await wait_until(agree)


@contextlib.asynccontextmanager
async def load_on(fleet):
    """Gives the count of each status, for each replica."""
    counts = [collections.Counter() for _ in fleet]
    async with asyncio.TaskGroup() as group:
        callers = [group.create_task(keep_calling(*pair)) for pair in zip(fleet * 3, counts * 3, strict=True)]
        yield counts
        for caller in callers:
            caller.cancel()


async def test_within_a_second_a_replica_that_sent_nothing_refuses_too(cleanup, shared_store, target):
    breaker = {"openDuration": "1m"}
    sender, bystander = await start_fleet(cleanup, shared_store, target.url, size=2, targetBreaker=breaker)
    await trip(sender, target)
    await asyncio.sleep(1)  # The promise under test. Asking a replica would make it look sooner.

    assert await bystander.statuses(1) == [503]
    metrics, entry = await scrape(bystander), await admin_entry(bystander)
    assert metrics.value("target_healthy", target="search") == 0
    assert metrics.value("breaker_state", target="search") == 2
    assert (entry["health"]["state"], entry["breaker"]["state"]) == ("unhealthy", "open")
    assert target.arrivals == []
    openings = [(await scrape(each)).value("breaker_opened_total") for each in (sender, bystander)]
    assert openings == [1, 0]


async def test_under_load_exactly_one_trial_reaches_the_target(cleanup, shared_store, target):
    fleet = await start_fleet(cleanup, shared_store, target.url, targetBreaker={"openDuration": "1s"})
    verdicts = asyncio.Queue()

    async def await_verdict(_):
        return web.Response(status=await verdicts.get())

    async def each_replica_refuses_more():
        before = [count[503] for count in counts]
        await wait_until(lambda: all(now[503] > then + 40 for now, then in zip(counts, before, strict=True)))

    await trip(fleet[0], target)
    target.handler = await_verdict
    await all_see(fleet, "open", "half_open")
    async with load_on(fleet) as counts:
        await wait_until(lambda: target.arrivals)
        await each_replica_refuses_more()
        assert len(target.arrivals) == 1

        verdicts.put_nowait(502)
        failed_at = time.monotonic()
        await wait_until(lambda: len(target.arrivals) > 1)
        assert time.monotonic() - failed_at > 1.9
        await each_replica_refuses_more()
        assert len(target.arrivals) == 2

        target.recovers()
        verdicts.put_nowait(200)
        await wait_until(lambda: all(count[200] for count in counts))


async def test_killing_the_trials_replica_does_not_wedge_the_breaker(cleanup, shared_store, target):
    breaker = {"openDuration": "200ms"}
    victim, survivor = await start_fleet(cleanup, shared_store, target.url, size=2, targetBreaker=breaker)
    await trip(victim, target)
    await all_see([victim, survivor], "half_open")
    target.hangs()
    (await victim.connect()).send(wire(body=rpc.call()))
    await wait_until(lambda: target.arrivals)

    victim.process.kill()
    target.recovers()
    async with load_on([survivor]) as (statuses,):
        await wait_until(lambda: statuses[200])
    assert statuses[503]
    assert await breaker_of(survivor) == "closed"
