"""The cases. Each runs a bounded load against a gateway of its own, and returns what its caller saw."""

import asyncio
import gzip
import json
import signal
import sys
import time
from collections import Counter
from contextlib import suppress
from typing import NamedTuple

from benchmarks.cost.measures import cpu_seconds
from tests.support import rpc
from tests.support.fake_command import fake_command
from tests.support.gateway import wire
from tests.support.monitoring import scrape

MB = 10**6
FLOOD_SECONDS = 4
KEY = {"key": "heavy"}
FLOODER = """
import os, sys, time
sys.stdin.readline()
until = time.time() + %d
while time.time() < until:
    for descriptor in (1, 2):
        os.write(descriptor, b"a\\n" * 30000 + b"\\r\\x1b[2J\\n")
"""


class Case(NamedTuple):
    title: str
    run: object
    config: dict
    servers: int
    users: int
    descriptors: int


CASES = []


def case(title, servers=1, users=0, descriptors=0, **config):
    """`servers` are named s0, s1 and so on. `descriptors` is the gateway's limit on open files."""

    def register(run):
        CASES.append(Case(title, run, config, servers, users, descriptors))
        return run

    return register


def tally(outcomes):
    return ", ".join(f"{count} x {outcome}" for outcome, count in sorted(Counter(map(str, outcomes)).items()))


async def large_reply(gateway, path, name, shape, size, as_event):
    call = rpc.call(name, {"shape": shape, "size": size, "as_event": as_event})
    reply = await gateway.post(path, call, headers={"Accept": "text/event-stream"}, **KEY)
    assert len(reply.body) > size - 1000, reply.body[:300]
    return f"{len(reply.body) / MB:.0f} MB arrived"


@case("A reply of 30 MB of `{}`, as an event at `/mcp/NAME`")
def objects_as_event(gateway):
    return large_reply(gateway, "/mcp/s0", "t", "objects", 30 * MB, True)


@case("The same under `/mcp`")
def objects_combined(gateway):
    return large_reply(gateway, "/mcp", "s0_t", "objects", 30 * MB, True)


@case("30 MB of nested lists under `/mcp`")
def lists_combined(gateway):
    return large_reply(gateway, "/mcp", "s0_t", "lists", 30 * MB, False)


@case("Two gzip `ping`s that inflate to 30 MB of `{}`, and one that ends in 413")
async def gzip_pings(gateway):
    def ping(size):
        text = b'{"jsonrpc":"2.0","id":1,"method":"ping","params":{"x":[%b0]}}' % (b"{}," * (size // 3))
        return gateway.post("/mcp/s0", gzip.compress(text), headers={"Content-Encoding": "gzip"}, **KEY)

    replies = [*await asyncio.gather(ping(30 * MB), ping(30 * MB)), await ping(40 * MB)]
    return tally(reply.status for reply in replies)


@case(
    "A batch of 100 replies of 0.9 MB from a command, under a cap of 4 MB",
    mcpServers={"cmd": fake_command()},
    maxBodyBytes=MB,
    maxBufferedBytes=4 * MB,
)
async def command_batch(gateway):
    out = '{"jsonrpc": "2.0", "id": ID, "result": {"text": "FILL"}}\n'
    arguments = {"out": out, "repeat": 900_000, "then_answer": False}
    reply = await gateway.post("/mcp/cmd", [rpc.call("write", arguments, id=n) for n in range(100)], **KEY)
    return f"a reply of {len(reply.body) / MB:.1f} MB"


@case(
    "20 connections to `/mcp` that never read 7 MB, with `maxConcurrent: 1` and a cap of 32 MB",
    groups={"all": {"memberLimits": {"maxConcurrent": 1}}},
    maxBodyBytes=8 * MB,
    maxBufferedBytes=32 * MB,
)
async def unread_replies(gateway):
    call = rpc.call("s0_t", {"shape": "text", "size": 7 * MB})
    for _ in range(20):
        (await gateway.connect()).send(wire(path="/mcp", body=call, **KEY))
        await asyncio.sleep(0.2)
    return f"{(await scrape(gateway)).value('buffered_bytes') / MB:.0f} MB held"


@case(
    "A command that prints two-byte lines for 4 s",
    mcpServers={"cmd": {"command": sys.executable, "args": ["-c", FLOODER % FLOOD_SECONDS]}},
)
async def command_flood(gateway):
    await gateway.post("/mcp/cmd", rpc.call(), **KEY)
    log = gateway.process.stderr
    assert "\x1b" not in log
    return f"{log.count('MCP server cmd')} log lines"


@case("A command that hangs", mcpServers={"cmd": fake_command(requestTimeout=1)})
async def command_hang(gateway):
    await gateway.post("/mcp/cmd", rpc.call("hang"), **KEY)
    began = time.monotonic()
    for _ in range(10):
        if (await gateway.post("/mcp/cmd", rpc.call("about"), **KEY)).status == 200:
            return f"replaced {time.monotonic() - began:.1f} s after the timeout"
    raise AssertionError("the process was not replaced")


@case("300 idle keyless connections, with a limit of 256 descriptors", descriptors=256)
async def idle_connections(gateway):
    for _ in range(300):
        await gateway.connect()
    await asyncio.sleep(2)
    return tally([(await gateway.post("/mcp/s0", rpc.call(), **KEY)).status for _ in range(10)])


async def flood(gateway, connections, key):
    request, statuses = wire(path="/mcp/s0", body=rpc.call(), key=key), []

    async def repeat():
        client = await gateway.connect()
        while True:
            client.send(request)
            head = await client.reader.readuntil(b"\r\n\r\n")
            await client.reader.readexactly(int(head.lower().partition(b"content-length:")[2].split()[0]))
            statuses.append(int(head.split()[1]))
            if b"connection: close" in head.lower():
                client.hang_up()
                client = await gateway.connect()

    with suppress(TimeoutError):
        async with asyncio.timeout(FLOOD_SECONDS * 2):
            await asyncio.gather(*(repeat() for _ in range(connections)))
    return tally(statuses)


@case("1,000 connections that repeat a wrong key for 8 s")
def wrong_keys(gateway):
    return flood(gateway, 1000, "wrong")


@case(
    "100 connections that repeat a 30 KB bearer for 8 s",
    jwt={"issuer": "https://id.example.com", "audience": "gateway", "jwksUrl": "TARGET/jwks"},
)
def bad_tokens(gateway):
    return flood(gateway, 100, ".".join(["A" * 10_000] * 3))


async def list_tools(gateway):
    result = json.loads((await gateway.post("/mcp", rpc.request("tools/list"), **KEY)).body)["result"]
    return len(result["tools"]), len(result.get("_meta", {}).get("sidecar/unavailable", ()))


@case("`tools/list` at `/mcp` over 100 servers of 100 tools: 20 cached, then a batch of 40", servers=100)
async def cached_lists(gateway):
    await list_tools(gateway)
    before = cpu_seconds(gateway.process)
    for _ in range(20):
        await gateway.post("/mcp", rpc.request("tools/list"), **KEY)
    each = (cpu_seconds(gateway.process) - before) / 20
    await gateway.post("/mcp", [rpc.request("tools/list", id=n) for n in range(40)], **KEY)
    return f"{each * 1000:.0f} ms of CPU a cached list"


@case("A cold `tools/list` over 1,000 servers of 100 tools", servers=1000)
async def cold_list(gateway):
    return "{:,} tools, {} servers unavailable".format(*await list_tools(gateway))


@case("Five reloads with 1,000 servers and 10,000 users, then that list", servers=1000, users=10_000)
async def reloads(gateway):
    began = time.monotonic()
    for number in range(5):
        gateway.process.send_signal(signal.SIGHUP)
        while gateway.process.stderr.count("was reloaded") <= number:
            await asyncio.sleep(0.05)
    each = (time.monotonic() - began) / 5
    return f"{each:.1f} s a reload, {await cold_list(gateway)}"


@case("Five scrapes of `/metrics` with 1,000 busy targets", servers=1000)
async def scrapes(gateway):
    for number in range(1000):
        await gateway.post(f"/mcp/s{number}", rpc.call(), **KEY)
    sizes = [len((await gateway.get("/metrics", key=None)).body) for _ in range(5)]
    return f"{sizes[-1] / MB:.1f} MB each"
