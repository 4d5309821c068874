"""Three replicas probe as one."""

import asyncio
import itertools
import time

import aiohttp

from tests.support import rpc
from tests.support.fake_target import succeed
from tests.support.fleet import start_fleet
from tests.support.monitoring import health_of
from tests.support.sdk_processes import SdkServer
from tests.support.waiting import wait_until

INTERVAL = 0.5


async def test_a_quiet_target_gets_one_probe_an_interval_and_keeps_no_session(
    cleanup, shared_store, target, start_target
):
    official, stuck, greeted_at = cleanup.enter_context(SdkServer("mcp")), await start_target(), []
    endpoint = f"{official.url}/streamed-stateful/mcp"

    async def note_the_time(arrival):
        if arrival.method == "POST":
            greeted_at.append(time.monotonic())
        return await succeed(arrival)

    target.handler = note_the_time
    stuck.hangs()
    fleet = await start_fleet(
        cleanup,
        shared_store,
        target.url,
        mcpServers={
            "search": {"url": target.url},
            "official": {"url": endpoint},
            "stuck": {"url": stuck.url},
        },
        agents={},
        targetHealth={"enabled": True, "probeInterval": INTERVAL},
    )
    greeted_at.clear()
    await wait_until(lambda: len(greeted_at) >= 5)
    assert min(later - earlier for earlier, later in itertools.pairwise(greeted_at)) > 0.9 * INTERVAL
    assert sum(not arrival.disconnected for arrival in stuck.arrivals) <= 1 <= len(stuck.arrivals)
    for gateway in fleet:
        health = await health_of(gateway, "official")
        assert (health["state"], health["source"]) == ("healthy", "probe")

    requests = await asyncio.to_thread(official.take_requests)
    finished = requests[: len(requests) // 2 * 2 - 2]  # The last probe may still be running.
    assert [request["method"] for request in finished] == ["POST", "DELETE"] * (len(finished) // 2)
    assert finished
    async with aiohttp.ClientSession(headers={"Accept": "application/json, text/event-stream"}) as http:
        for goodbye in finished[1::2]:
            session = {"Mcp-Session-Id": goodbye["headers"]["mcp-session-id"]}
            async with http.post(endpoint, json=rpc.request("ping"), headers=session) as reply:
                assert reply.status == 404
