"""Runs each case beside a bystander. The exit status is 1 if that saw a failure or waited over a second.

All traffic stays on loopback, and each case stops by itself. It reads /proc, so it needs Linux.
"""

import argparse
import asyncio
import json
import resource
import subprocess
import sys

from benchmarks.cost.measures import cpu_seconds
from benchmarks.overload.cases import CASES, MB
from benchmarks.overload.timed_gateway import longest_hold
from benchmarks.relay_memory import memory
from tests.support import gateway as gateway_clients
from tests.support.processes import CHECKOUT, ServerProcess
from tests.support.served import served

MAX_WAIT_SECONDS = 1
CASE_SECONDS = 120
HEADINGS = (
    "Case",
    "Bystander's worst wait",
    "Failures",
    "`/readyz` worst wait",
    "Longest hold",
    "Peak memory",
    "CPU",
    "Result",
)


class Target(ServerProcess):
    def command(self):
        return [sys.executable, CHECKOUT / "benchmarks/overload/target.py", self.port]


def configuration(case, quiet, busy):
    keys = json.loads(json.dumps(case.config).replace("TARGET", busy.url))
    servers = {f"s{number}": {"url": f"{busy.url}/{number}"} for number in range(case.servers)}
    names = ("bystander", "heavy", *(f"user-{number}" for number in range(case.users)))
    users = [{"name": name, "group": "all", "apiKey": name} for name in names]
    servers |= {"quiet": {"url": quiet.url}} | keys.pop("mcpServers", {})
    return {"groups": {"all": {}}, "users": {"inline": users}, "mcpServers": servers} | keys


async def measure(case, quiet, busy):
    limit = f"ulimit -n {case.descriptors}; " if case.descriptors else ""
    script = CHECKOUT / "benchmarks/overload/timed_gateway.py"
    program = ("sh", "-c", f'{limit}exec "$@"', "sh", sys.executable, script)
    async with served(configuration(case, quiet, busy), program=program) as gateway:
        command = [sys.executable, CHECKOUT / "benchmarks/overload/bystander.py", gateway.url]
        with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as bystander:
            bystander.stdout.readline()
            cpu = cpu_seconds(gateway.process)
            async with asyncio.timeout(CASE_SECONDS):
                result = await case.run(gateway)
            cpu = cpu_seconds(gateway.process) - cpu
            (call_wait, call_failures), (ready_wait, ready_failures) = json.loads(bystander.communicate()[0])
        peak, hold = memory(gateway.process.pid, "VmHWM"), longest_hold(gateway.process.stderr)
    failures = call_failures + ready_failures
    times = [f"{seconds * 1000:.0f} ms" for seconds in (call_wait, ready_wait, hold)]
    print_row(case.title, times[0], failures, *times[1:], f"{peak / MB:.0f} MB", f"{cpu:.1f} s", result)
    return not failures and max(call_wait, ready_wait) <= MAX_WAIT_SECONDS


def print_row(*cells):
    print(f"| {' | '.join(map(str, cells))} |", flush=True)


def main(only):
    _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(hard, 20_000), hard))
    gateway_clients.PATIENCE = CASE_SECONDS
    print_row(*HEADINGS)
    print_row(*["---"] * len(HEADINGS))
    with Target() as quiet, Target() as busy:
        cases = [case for case in CASES if not only or case.run.__name__ in only]
        passed = [asyncio.run(measure(case, quiet, busy)) for case in cases]
    return not all(passed)


parser = argparse.ArgumentParser(prog="python -m benchmarks.overload", description=__doc__)
parser.add_argument("only", nargs="*", help=f"of: {', '.join(case.run.__name__ for case in CASES)}")
sys.exit(main(parser.parse_args().only))
