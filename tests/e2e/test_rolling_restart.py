"""Three replicas behind a balancer that follows /readyz, restarted one by one under load."""

import asyncio
import itertools
from collections import Counter

from tests.support import rpc
from tests.support.balancer import Balancer
from tests.support.fake_target import succeed
from tests.support.gateway import configuration
from tests.support.processes import GatewayProcess, accepts_connections, running
from tests.support.served import Endpoint
from tests.support.sse import event
from tests.support.waiting import forever, wait_until

CALLERS = 4
LISTENERS = 6
DRAIN_DELAY = 1.0


class Tools:
    """`echo` answers at once, and `slow` when it is let go."""

    def __init__(self):
        self._gate = asyncio.Event()

    def let_go(self):
        self._gate.set()
        self._gate = asyncio.Event()

    def stop_holding(self):
        self._gate.set()

    async def __call__(self, arrival):
        if arrival.method == "GET":
            await arrival.start_stream()
            await forever()
        if arrival.json["params"].get("name") != "slow":
            return await succeed(arrival)
        gate, stream = self._gate, await arrival.start_stream()
        await gate.wait()
        await stream.write(event(rpc.result(id=arrival.json["id"])))
        return stream


class Load:
    """Calls and listening streams in one MCP session. The first that fails fails the test."""

    def __init__(self, clients, session):
        self.answered = []
        self.streams_opened = 0
        self.is_on = True
        self._clients = clients
        self._session = session
        self._ids = itertools.count(1)

    async def keep_calling(self, tool):
        while self.is_on:
            id = next(self._ids)
            reply = await self._clients.post("/mcp/search", rpc.call(tool, id=id), headers=self._session)
            assert reply.status == 200, reply.text
            assert (reply.events[-1] if tool == "slow" else reply).json == rpc.result(id=id)
            self.answered.append(id)
            await asyncio.sleep(0.03)

    async def keep_listening(self):
        while True:
            stream = await self._clients.stream(headers=self._session)
            self.streams_opened += 1
            async for _ in stream.response.content:  # Raises if the stream is broken off.
                pass
            assert stream.response.status == 200


async def restart(replica, balancer, tools):
    stopping = asyncio.create_task(asyncio.to_thread(replica.stop))
    await wait_until(lambda: replica.url not in balancer.ready and not accepts_connections(replica.port))
    tools.let_go()
    assert await stopping == 0
    assert "ERROR" not in replica.stderr
    await asyncio.to_thread(replica.start)
    served = balancer.served[replica.url]
    await wait_until(lambda: balancer.served[replica.url] > served + CALLERS)


async def test_no_call_fails_and_no_count_is_lost(target, shared_store):
    target.handler = tools = Tools()
    alice = {"admin": True, "limits": {"maxConcurrent": 100}}
    config = configuration(target.url, redis=shared_store, alice=alice, sseKeepAlive="1s")
    with running(*(GatewayProcess(config, "--drain-delay", DRAIN_DELAY) for _ in range(3))) as replicas:
        urls = [replica.url for replica in replicas]
        async with Balancer(urls, follow_readiness=True) as balancer, Endpoint(balancer) as clients:
            load = Load(clients, await clients.session())
            async with asyncio.TaskGroup() as group:
                listeners = [group.create_task(load.keep_listening()) for _ in range(LISTENERS)]
                await wait_until(lambda: load.streams_opened == LISTENERS)
                for tool in ["echo"] * CALLERS + ["slow"] * CALLERS * 3:
                    group.create_task(load.keep_calling(tool))
                for replica in replicas:
                    await restart(replica, balancer, tools)
                load.is_on = False
                tools.stop_holding()
                for listener in listeners:
                    listener.cancel()
            [search] = (await clients.get("/admin/api/targets")).json["mcpServers"]

    ran = [each.json["id"] for each in target.arrivals if b"tools/call" in each.body]
    assert Counter(ran) == Counter(load.answered)
    assert load.streams_opened >= 2 * LISTENERS  # Each lost its replica at least once.
    assert search["counters"]["requestsPerMonth"] == len(load.answered)
    assert (search["health"]["state"], search["breaker"]["state"]) == ("healthy", "closed")
