"""Slots are leases. This takes as long as a real one lasts."""

import asyncio
import time

from tests.support import rpc
from tests.support.fleet import start_fleet
from tests.support.waiting import forever


async def take_slots(gateway, count):
    return [(await gateway.stream(body=rpc.call())).response.status for _ in range(count)]


async def test_a_killed_replicas_slots_come_back_while_longer_calls_keep_theirs(
    cleanup, shared_store, target
):
    capped = {"limits": {"maxConcurrent": 5}}
    survivor, victim = await start_fleet(cleanup, shared_store, target.url, size=2, server=capped)
    target.streams(rpc.progress(), forever)
    # These are the oldest leases, so unless they are renewed they run out no later than the victim's.
    assert await take_slots(survivor, 2) == [200] * 2
    assert await take_slots(victim, 4) == [200] * 3 + [429]

    victim.process.kill()
    killed_at, regained = time.monotonic(), 0
    while regained < 3:
        assert time.monotonic() - killed_at < 30
        if await take_slots(survivor, 1) == [200]:
            regained += 1
        else:
            await asyncio.sleep(0.25)

    assert await take_slots(survivor, 1) == [429]
    assert sum(not arrival.disconnected for arrival in target.arrivals) == 5
