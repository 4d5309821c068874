"""One measurement each. CPU time and memory come from /proc, so they need Linux."""

import asyncio
import os
import subprocess
import time
from pathlib import Path
from typing import NamedTuple

import aiohttp

from benchmarks.relay_memory import memory

CALLS = Path(__file__).with_name("calls.lua")
HEADERS = {"Authorization": "Bearer key-of-user-0", "Accept": "text/event-stream"}


class Load(NamedTuple):
    requests_per_second: float
    median_latency_us: float
    cpu_us: float
    redis_cpu_us: float


def cpu_seconds(process):
    """User and system time of all its threads."""
    fields = Path(f"/proc/{process.pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def load(proxy, redis, connections, seconds):
    command = ["wrk", "-t1", f"-c{connections}", f"-d{seconds}s", "--timeout", "30s", "-s", CALLS, proxy.url]
    before = cpu_seconds(proxy), cpu_seconds(redis)
    output = subprocess.check_output([*command, "--", str(proxy.users), str(proxy.targets), proxy.path])
    after = cpu_seconds(proxy), cpu_seconds(redis)
    requests, failed, median = map(int, output.rpartition(b"RESULT")[2].split())
    if failed or not requests:
        raise SystemExit(f"{type(proxy).__name__}: {failed} of {requests} replies were wrong\n{proxy.stderr}")
    own, shared = ((end - start) / requests * 1e6 for start, end in zip(before, after, strict=True))
    return Load(requests / seconds, median, own, shared)


def wait_until_idle(proxy):
    """A slow proxy is still working on wrk's last requests, on the core that the next one needs."""
    for _ in range(100):
        before = cpu_seconds(proxy)
        time.sleep(0.2)
        if cpu_seconds(proxy) - before < 0.02:
            return


def session():
    return aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(limit=0), headers=HEADERS, raise_for_status=True
    )


async def bytes_per_idle_stream(gateway, streams):
    async def listen():
        response = await client.get(gateway.url + gateway.path % 0)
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
        async with client.post(gateway.url + gateway.path % 0, json=request) as response:
            assert (await response.read()).count(b"notifications/progress") == events

    async with session() as client:
        before = cpu_seconds(gateway)
        await asyncio.gather(*(call() for _ in range(streams)))
        return streams * events / (cpu_seconds(gateway) - before)
