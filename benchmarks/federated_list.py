"""How long `tools/list` takes on the one endpoint, over fifty servers of a hundred tools.

Run it with `make benchmark-list`. A cold list is a new gateway's first, with a connection and a handshake
for each server. The servers share this process, and each waits `--latency` before every reply, so the cold
time shows whether they are asked side by side. The exit status is 1 when a list is not whole.
"""

import argparse
import asyncio
import contextlib
import json
import statistics
import sys
import time

from tests.support import rpc
from tests.support.fake_mcp_server import FakeMcpServer, tool
from tests.support.gateway import configuration
from tests.support.served import served

CACHED_LISTS_A_ROUND = 10
SCHEMA = {
    "type": "object",
    "properties": {name: {"type": "string", "description": f"The {name} to use"} for name in ("id", "query")},
    "required": ["id"],
}


async def start_server(stack, tools, latency):
    server = FakeMcpServer()
    server.lists["tools"] = [
        tool(f"tool_{number}", description="Does one thing, and says how it went. " * 4, inputSchema=SCHEMA)
        for number in range(tools)
    ]
    answer = server.handler

    async def answer_late(arrival):
        await asyncio.sleep(latency)
        return await answer(arrival)

    server.handler = answer_late
    await server.start()
    stack.push_async_callback(server.close)
    return server


async def time_list(gateway, expected):
    """Milliseconds until the last byte, and the size of the list."""
    began = time.perf_counter()
    reply = await gateway.post("/mcp", rpc.request("tools/list"))
    took = time.perf_counter() - began
    listed = len(json.loads(reply.body)["result"]["tools"])
    if listed != expected:
        sys.exit(f"{listed} of {expected} tools were listed")
    return took * 1000, len(reply.body)


async def main(servers, tools, latency, rounds):
    times = {"cold": [], "cached": []}
    async with contextlib.AsyncExitStack() as stack:
        started = [await start_server(stack, tools, latency / 1000) for _ in range(servers)]
        entries = {f"server-{number}": server.entry for number, server in enumerate(started)}
        for _ in range(rounds):
            async with served(configuration(started[0].url, mcpServers=entries)) as gateway:
                for kind in ["cold", *["cached"] * CACHED_LISTS_A_ROUND]:
                    took, size = await time_list(gateway, servers * tools)
                    times[kind].append(took)

    print(f"{servers} servers of {tools} tools, {latency:g} ms a reply; the list is {size / 1e6:.1f} MB")
    for kind, samples in times.items():
        spread = f"{min(samples):.0f} to {max(samples):.0f} ms in {len(samples)} lists"
        print(f"{kind:<7} median {statistics.median(samples):.0f} ms   {spread}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--servers", type=int, default=50)
    parser.add_argument("--tools", type=int, default=100, help="on each server")
    parser.add_argument("--latency", type=float, default=20, help="milliseconds before each reply")
    parser.add_argument("--rounds", type=int, default=5, help="gateways to start, one after another")
    asyncio.run(main(**vars(parser.parse_args())))
