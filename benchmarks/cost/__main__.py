"""The proxies have one core. The target, Redis and the clients share another.

The two sides of a comparison take turns in slices of about a quarter of a second, and each round
gives one ratio, so that drift in the machine's speed cancels.
"""

import argparse
import os
import resource
import shutil
import sys
import time
from collections import defaultdict
from contextlib import ExitStack, contextmanager
from pathlib import Path

import uvloop

from benchmarks.cost import gateways, measures, report
from benchmarks.cost.clients import WrongReply, connected
from benchmarks.cost.proxies import TOOLS, FastMcp, Traefik, pin
from tests.support.processes import CHECKOUT

RELEASED_PROGRAM = (TOOLS / "released/venv/bin/python", "-I", "-m", "sidecar")
OWN, OTHER, TRAEFIK, RELEASED, FASTMCP = "sidecar", "Other checkout", "Traefik", "Last release", "FastMCP"
OPTIONAL = ["fastmcp", "idle", "events"]
COMPLAINTS = ["Redis is unavailable", "not kept for the audit"]
IDLE_STREAMS = 5000
WARM_UP_CALLS, WARM_UP_CONNECTIONS = 500, 16


class Run:
    def __init__(self, options, stack, proxy_core):
        self._wanted, self._turns = options.measures, options.turns
        self._builds = {OWN: CHECKOUT} | ({OTHER: options.other.resolve()} if options.other else {})
        self._stack, self._core = stack, proxy_core
        self._services = stack.enter_context(gateways.services())
        self._proxies, self._faults = {}, []
        self._results = {build: defaultdict(list) for build in self._builds}
        self._costs, self._latencies = defaultdict(list), defaultdict(list)

    async def start(self):
        redis, _, (target, *_) = services = self._services
        if {"traefik", "latency"} & set(self._wanted):
            await self._add(TRAEFIK, Traefik(target, redis))
        if {"release", "latency"} & set(self._wanted):
            await self._add(RELEASED, gateways.Key(services, program=RELEASED_PROGRAM))
        if "fastmcp" in self._wanted:
            await self._add(FASTMCP, FastMcp(target), calls=4)
        for build, directory in self._builds.items():
            for name, variant in gateways.VARIANTS.items():
                if name == "key" or name in self._wanted:
                    await self._add(f"{build}, {name}", variant(services, directory))

    async def _add(self, name, proxy, calls=WARM_UP_CALLS):
        print(f"Starting {name}", file=sys.stderr)
        self._proxies[name] = self._stack.enter_context(proxy)
        pin(proxy, self._core)
        if isinstance(proxy, gateways.Key):
            await proxy.prepare()
        async with connected(proxy, min(calls, WARM_UP_CONNECTIONS)) as clients:
            await clients.call(max(calls, proxy.users))

    async def round(self):
        for gateway in self._gateways().values():
            await gateway.keep_fresh()
        if "latency" in self._wanted:
            with self._noting_failure("latency"):
                await self._compare_latencies()
        for build, results in self._results.items():
            for name in self._wanted:
                with self._noting_failure(name):
                    if (value := await self._measure(name, build)) is not None:
                        results[name].append(value)

    @contextmanager
    def _noting_failure(self, name):
        """When the machine stalls, a gateway sheds load. That costs one value, and not the whole run."""
        try:
            yield
        except WrongReply as error:
            self._faults.append(f"A round of {name} is left out, for a wrong reply: {error}")
            print(self._faults[-1], *error.__notes__, sep="\n", file=sys.stderr)

    async def _measure(self, name, build):
        key = f"{build}, key"
        match name:
            case "traefik":
                return await self._compare(TRAEFIK, key)
            case "release":
                return await self._compare(key, RELEASED)
            case "other" if build != OWN:
                return await self._compare(key, f"{OWN}, key")
            case "redis":
                (own,) = await self._costs_of([key])
                return own.redis_cpu_us
            case "fastmcp":  # Each of its calls takes too long for the usual slice.
                (slow,) = await self._costs_of([FASTMCP], connections=2, calls=8)
                (own,) = await self._costs_of([key])
                return slow.cpu_us / own.cpu_us
            case "idle" | "events":
                with gateways.Key(
                    self._services, self._builds[build]
                ) as fresh:  # Its heap has no spare room.
                    pin(fresh, self._core)
                    if name == "events":
                        return await measures.events_per_cpu_second(fresh)
                    return await measures.bytes_per_idle_stream(fresh, IDLE_STREAMS) / 1000
        return await self._compare(f"{build}, {name}", key) if name in gateways.VARIANTS else None

    async def _compare(self, *names):
        first, second = await self._costs_of(names)
        return first.cpu_us / second.cpu_us

    async def _costs_of(self, names, **load):
        proxies = [self._proxies[name] for name in names]
        costs = await measures.costs(proxies, self._services.redis, self._turns, **load)
        for name, cost in zip(names, costs, strict=True):
            self._costs[name].append(cost)
        return costs

    async def _compare_latencies(self):
        names = [TRAEFIK, RELEASED, *(f"{build}, key" for build in self._builds)]
        proxies = [self._proxies[name] for name in names]
        added = await measures.added_latencies_us(proxies, self._services.targets[0], 3 * self._turns)
        for name, latency in zip(names, added, strict=True):
            self._latencies[name].append(latency)
        for build, results in self._results.items():
            results["latency"].append(self._latencies[f"{build}, key"][-1] / self._latencies[TRAEFIK][-1])

    def _gateways(self):
        return {name: each for name, each in self._proxies.items() if isinstance(each, gateways.Key)}

    def report(self):
        report.print_goals(self._results)
        report.print_costs(self._costs, self._latencies)
        for name, gateway in self._gateways().items():
            for complaint in COMPLAINTS:
                if complaint in gateway.stderr:
                    self._faults.append(f"{name} logged {complaint!r}, so its figures may be too good")
        if self._faults:
            sys.exit("\n".join(self._faults))


async def main(options):
    deadline = time.monotonic() + options.seconds
    proxy_core, other_core, *_ = sorted(os.sched_getaffinity(0))
    os.sched_setaffinity(0, {other_core})
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (4 * IDLE_STREAMS, most_files))
    with ExitStack() as stack:
        run = Run(options, stack, proxy_core)
        await run.start()
        rounds, took = 0, 0
        while not rounds or time.monotonic() + took < deadline:
            rounds, began = rounds + 1, time.monotonic()
            print(f"Round {rounds}", file=sys.stderr)
            await run.round()
            took = time.monotonic() - began
        print(f"Python {sys.version.split()[0]}. The median of {rounds} rounds, and their range.\n")
        run.report()


def measure(name):
    if name not in report.GOALS:
        raise ValueError(name)
    return name


parser = argparse.ArgumentParser(prog="python -m benchmarks.cost", description=__doc__)
parser.add_argument(
    "measures",
    nargs="*",
    type=measure,
    default=[name for name in report.GOALS if name not in OPTIONAL],
    help=f"any of {', '.join(report.GOALS)}; by default all but the last {len(OPTIONAL)}",
)
parser.add_argument("--seconds", type=int, default=480, help="no round begins that would end after this")
parser.add_argument("--turns", type=int, default=4, help="slices for each side of a comparison in a round")
parser.add_argument("--other", type=Path, help="another checkout, to measure beside this one")
options = parser.parse_args()
if not (shutil.which("node") and shutil.which("redis-server")) or len(os.sched_getaffinity(0)) < 2:
    sys.exit("This needs two cores, Node and redis-server: apt-get install nodejs npm redis-server")
uvloop.run(main(options))
