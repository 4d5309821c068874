"""Where a call's CPU time goes: `make benchmark-profile`.

Library code and system calls count with the innermost frame of the gateway that called them.
"""

import json
import os
import signal
import sys
import time
from collections import Counter

import uvloop

from benchmarks.cost import gateways, report, sampled
from benchmarks.cost.clients import connected
from benchmarks.cost.measures import CALLS_IN_A_SLICE, CONNECTIONS
from benchmarks.cost.proxies import pin
from tests.support.waiting import wait_until

SECONDS = 15
CASES = {
    f"{CONNECTIONS} connections": ("key", CONNECTIONS),
    "One connection": ("key", 1),
    "`/mcp`": ("combined", CONNECTIONS),
    "A rule": ("rule", CONNECTIONS),
    "10,000 users": ("large", CONNECTIONS),
}
AIOHTTP = "aiohttp's request loop"
# A module belongs to the first part that has a prefix of its name.
PARTS = {
    "Reading and parsing requests": ("server.connection.",),
    "Writing replies": ("server.downstream",),
    "Charging callers and shedding": ("pipeline.load", "server.shedding", "server.connection_table"),
    "Routing and authentication": ("server.", "auth."),
    "Limits and Redis": ("store.", "ratelimit.", "pipeline.admission"),
    "Metrics and the access log": ("telemetry.",),
    "Guards and CEL": ("guards.", "pipeline.guard", "protocol.cel", "protocol.tool_arguments"),
    "HTTP to the target": ("upstream.",),
    "`frontends` and `backends`": ("frontends.", "backends."),
    "JSON-RPC and headers": ("protocol.",),
    "The rest, mostly `pipeline` and `health`": ("",),
}


def part_of(module):
    matching = (part for part, prefixes in PARTS.items() if f"{module}.".startswith(prefixes))
    return next(matching) if module else AIOHTTP


async def sample(gateway, connections):
    """The number of samples in each part."""
    async with connected(gateway, connections) as clients:
        await clients.call(max(CALLS_IN_A_SLICE, gateway.users))
        gateway.send_signal(signal.SIGUSR1)
        ends = time.monotonic() + SECONDS
        while time.monotonic() < ends:
            await clients.call(CALLS_IN_A_SLICE)
        gateway.send_signal(signal.SIGUSR2)
    output, samples = gateway.directory / sampled.OUTPUT, Counter()
    await wait_until(output.exists)
    for module, count in json.loads(output.read_text()).items():
        samples[part_of(module)] += count
    return samples


async def main():
    proxy_core, other_core, *_ = sorted(os.sched_getaffinity(0))
    os.sched_setaffinity(0, {other_core})
    columns = []
    with gateways.services() as services:
        for variant, connections in CASES.values():
            with gateways.VARIANTS[variant](
                services, program=(sys.executable, "-P", sampled.__file__)
            ) as gateway:
                pin(gateway, proxy_core)
                await gateway.prepare()
                columns.append(await sample(gateway, connections))
    rows = [
        [part, *(f"{samples[part] / samples.total():.0%}" for samples in columns)]
        for part in (AIOHTTP, *PARTS)
    ]
    report.print_table(["Part", *CASES], *rows, ["Samples", *(f"{each.total():,}" for each in columns)])


uvloop.run(main())
