"""`maxConcurrent` holds across three replicas, and cancels leak no slot."""

import asyncio
import collections
import random

import pytest
from aiohttp import web

from tests.support import rpc
from tests.support.fleet import start_fleet
from tests.support.gateway import wire
from tests.support.monitoring import scrape
from tests.support.waiting import forever, wait_until

CAP = 5


@pytest.fixture
async def fleet(cleanup, shared_store, target):
    capped = {"limits": {"maxConcurrent": CAP}}
    return await start_fleet(cleanup, shared_store, target.url, server=capped, alice=capped)


async def test_the_target_never_sees_more_than_the_cap(fleet, target):
    at_once, peak, statuses = 0, 0, collections.Counter()
    full = asyncio.Event()

    async def work(_):
        nonlocal at_once, peak
        at_once += 1
        peak = max(peak, at_once)
        if at_once >= CAP:
            full.set()
        await full.wait()
        await asyncio.sleep(0.03)
        at_once -= 1
        return web.json_response(rpc.result())

    async def call_until_enough_passed(gateway):
        while statuses[200] < 60:
            statuses[(await gateway.call()).status] += 1

    target.handler = work
    await asyncio.gather(*map(call_until_enough_passed, fleet * 8))
    assert peak == CAP
    assert statuses.keys() == {200, 429}


async def test_a_thousand_cancels_at_random_points_leak_no_slot(fleet, target):
    chance, request = random.Random(7), wire(body=rpc.call())

    async def cancel_somewhere():
        client = await chance.choice(fleet).connect()
        point = chance.choice(["in the request", "at once", "a moment later", "in the reply"])
        client.send(request[: chance.randrange(1, len(request))] if point == "in the request" else request)
        if point == "a moment later":
            await asyncio.sleep(chance.uniform(0, 0.005))
        elif point == "in the reply":
            await client.reader.read(1)
        client.hang_up()

    async def cancel_many():
        for _ in range(250):
            await cancel_somewhere()

    async def all_are_free():
        ratios = (await scrape(fleet[0])).samples("limit_used_ratio", window="concurrent")
        return ratios[0].value == 0 and all(arrival.disconnected for arrival in target.arrivals)

    target.streams(rpc.progress(), forever)
    await asyncio.gather(*(cancel_many() for _ in range(4)))
    assert len(target.arrivals) > 100
    await wait_until(all_are_free)  # Sooner than a leaked lease would expire.
    streams = [await fleet[turn % 3].stream(body=rpc.call()) for turn in range(CAP + 1)]
    assert [stream.response.status for stream in streams] == [200] * CAP + [429]
