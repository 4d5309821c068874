"""What an operator sees of a fleet."""

import asyncio

from tests.support.fleet import start_fleet
from tests.support.gateway import AGENT
from tests.support.monitoring import admin_page, scrape
from tests.support.redis_server import RedisServer
from tests.support.waiting import wait_until

FLEET_WIDE = ("target_healthy", "breaker_state", "target_window_requests", "limit_used_ratio")


async def test_every_replica_gives_the_same_answer(cleanup, shared_store, target):
    fleet = await start_fleet(cleanup, shared_store, target.url, group={"limits": {"requestsPerMonth": 10}})
    for gateway in fleet:
        target.recovers()
        await gateway.call()
        target.answers(status=500)
        await gateway.call(AGENT)

    async def answer_of(gateway):
        metrics = await scrape(gateway)
        pages = [await admin_page(gateway, page) for page in ("targets", "usage")]
        return *pages, [metrics.samples(name) for name in FLEET_WIDE]

    async def common_answer():
        first, *others = [await answer_of(gateway) for gateway in fleet]
        return all(other == first for other in others) and first

    targets, usage, _ = await wait_until(common_answer)
    (server,), (agent,) = targets["mcpServers"], targets["agents"]
    assert (server["health"]["state"], server["counters"]["requestsPerMonth"]) == ("healthy", 3)
    assert (agent["health"]["state"], agent["health"]["consecutiveFailures"]) == ("unhealthy", 3)
    assert usage["total"]["requestsPerDay"] == 6


async def test_a_scrape_does_not_wait_for_a_frozen_redis(cleanup, target):
    redis = cleanup.enter_context(RedisServer())
    (gateway,) = await start_fleet(cleanup, {"address": redis.address}, target.url, size=1)

    async def is_sharing():
        return (await scrape(gateway)).value("store_up")

    await gateway.statuses(2)
    await wait_until(is_sharing)
    redis.freeze()
    async with asyncio.timeout(3):  # Waiting out redis.timeout each time would take 5 s.
        scrapes = [await scrape(gateway) for _ in range(20)]
    for metrics in scrapes:
        assert metrics.value("store_up") == 0
        assert metrics.value("target_healthy", target="search") == 1
        assert metrics.value("target_window_requests", target="search", window="month") == 2
