"""One measurement each. CPU time and memory come from /proc, so they need Linux."""

import asyncio
import time
from collections import Counter
from contextlib import AsyncExitStack
from pathlib import Path
from statistics import median
from typing import NamedTuple

import aiohttp

from benchmarks.cost.clients import connected
from benchmarks.relay_memory import memory

HEADERS = {"Authorization": "Bearer key-of-user-0", "Accept": "text/event-stream"}
CONNECTIONS = 64
CALLS_IN_A_SLICE = 512
LATENCY_CALLS_IN_A_SLICE = 50


class Cost(NamedTuple):
    requests_per_second: float
    cpu_us: float
    redis_cpu_us: float


def cpu_seconds(process):
    """User and system time of all its threads."""
    threads = Path(f"/proc/{process.pid}/task").glob("*/schedstat")
    return sum(int(thread.read_text().split()[0]) for thread in threads) / 1e9


def in_turns(proxies, turns):
    """Forwards, then backwards, so that a steady drift in the machine's speed is the same for all."""
    for turn in range(turns):
        yield from proxies[:: -1 if turn % 2 else 1]


async def costs(proxies, redis, turns, connections=CONNECTIONS, calls=CALLS_IN_A_SLICE):
    """The Cost of each. Its CPU also counts between its slices, where it finishes work that it put off."""
    seconds, redis_seconds = Counter(), Counter()
    async with AsyncExitStack() as stack:
        clients = {each: await stack.enter_async_context(connected(each, connections)) for each in proxies}
        for proxy in proxies:
            await clients[proxy].call(2 * connections)  # Opens its connections to the target.
        cpu_before = {proxy: cpu_seconds(proxy) for proxy in proxies}
        for proxy in in_turns(proxies, turns):
            redis_before, began = cpu_seconds(redis), time.perf_counter()
            await clients[proxy].call(calls)
            seconds[proxy] += time.perf_counter() - began
            redis_seconds[proxy] += cpu_seconds(redis) - redis_before
        cpu = {proxy: cpu_seconds(proxy) - cpu_before[proxy] for proxy in proxies}
    total = turns * calls
    return [
        Cost(total / seconds[each], cpu[each] / total * 1e6, redis_seconds[each] / total * 1e6)
        for each in proxies
    ]


async def added_latencies_us(proxies, target, turns):
    """The median of each on one connection, less that of calls straight to the target."""
    latencies = {each: [] for each in (target, *proxies)}
    async with AsyncExitStack() as stack:
        clients = {each: await stack.enter_async_context(connected(each, 1)) for each in latencies}
        for each in in_turns(list(latencies), turns):
            latencies[each] += await clients[each].call(LATENCY_CALLS_IN_A_SLICE)
    return [(median(latencies[proxy]) - median(latencies[target])) * 1e6 for proxy in proxies]


def session():
    return aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(limit=0), headers=HEADERS, raise_for_status=True
    )


async def bytes_per_idle_stream(gateway, streams):
    async def listen():
        response = await client.get(gateway.url + gateway.route(0)[0])
        await response.content.readuntil(b"\n\n")
        return response

    async with session() as client:
        before, held = memory(gateway.pid, "VmRSS"), []
        while len(held) < streams:
            held += await asyncio.gather(*(listen() for _ in range(100)))
        growth = memory(gateway.pid, "VmRSS") - before
        assert not any(response.content.at_eof() for response in held)
    return growth / len(held)


async def events_per_cpu_second(gateway, streams=16, events=2000):
    async def call():
        params = {"name": "echo", "arguments": {"events": events}}
        request = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params}
        async with client.post(gateway.url + gateway.route(0)[0], json=request) as response:
            assert (await response.read()).count(b"notifications/progress") == events

    async with session() as client:
        before = cpu_seconds(gateway)
        await asyncio.gather(*(call() for _ in range(streams)))
        return streams * events / (cpu_seconds(gateway) - before)
