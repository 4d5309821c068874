import argparse
import asyncio
import sys
import time
from collections import Counter
from contextlib import ExitStack
from pathlib import Path
from random import Random

import aiohttp

from benchmarks import soak
from benchmarks.soak import faults, report
from benchmarks.soak.endpoint_drills import DRILLS, Drills
from benchmarks.soak.fleet import Fleet
from benchmarks.soak.issuer import Issuer
from benchmarks.soak.plan import POOL_USER, key_of
from benchmarks.soak.records import Notes, Records
from benchmarks.soak.traffic import LONG_CALL_SECONDS, Traffic
from benchmarks.soak.workloads import WORKLOADS
from tests.release.support.versions import RELEASED

MIN_RUN = 45
# Far less than a lease lasts, so a slot that was not given back cannot lapse unseen.
RELEASE_SECONDS = 1
# By then the idle connections to targets have been dropped.
REST_SECONDS = 10
DRILL_CALLS = 1500


async def watch(fleet, seconds):
    footprints, most_held = [], Counter()
    ends = time.time() + seconds
    while time.time() < ends:
        footprints.append(fleet.footprint())
        most_held |= Counter(await asyncio.to_thread(fleet.slots_if_reachable))
        await asyncio.sleep(1)
    return footprints, most_held


async def retire(replica, urls, after):
    """As in an upgrade: the replica gets no more requests, finishes those that it has, and stops."""
    await asyncio.sleep(after)
    urls.remove(replica.url)
    await asyncio.sleep(min(after, LONG_CALL_SECONDS + 1))
    await asyncio.to_thread(replica.stop)


async def record(fleet, issuer, seconds, seed):
    planned = faults.schedule(Random(seed), fleet.victims, seconds)
    before = fleet.footprint()
    connector, no_timeout = aiohttp.TCPConnector(limit=0), aiohttp.ClientTimeout()
    async with aiohttp.ClientSession(connector=connector, timeout=no_timeout) as http:
        notes, urls = Notes(), [*fleet.replica_urls.values(), fleet.released.url]
        traffic = Traffic(http, urls, Random(seed), notes)
        workloads = [each(http, fleet.replica_urls, issuer, Random(seed), notes) for each in WORKLOADS]
        episodes, (footprints, most_held), *_ = await asyncio.gather(
            faults.inflict(planned, fleet.victims),
            watch(fleet, seconds),
            retire(fleet.released, urls, seconds / 2),
            *(each.run(seconds) for each in (traffic, *workloads)),
        )
        await asyncio.sleep(RELEASE_SECONDS)
        still_held = fleet.slots() | fleet.open_work()
    await asyncio.sleep(REST_SECONDS)
    return Records(
        calls=notes.calls,
        runs=fleet.runs(),
        episodes=episodes,
        logs=[],
        most_held=most_held,
        still_held=still_held,
        footprints=footprints,
        rested=(before, fleet.footprint()),
        losses=notes.losses,
        decisions=notes.decisions,
        tried=notes.tried,
        grants=list(issuer.grants.values()),
        released_requests=traffic.requests[fleet.released.url],
    )


async def drill_endpoints(fleet):
    urls = [f"{replica.url}/mcp/pool" for replica in fleet.replicas]
    async with Drills(urls, key_of(POOL_USER), fleet.endpoints, DRILL_CALLS) as drills:
        return {name: await getattr(drills, name)() for name in DRILLS}


async def run(seconds, seed):
    async with Issuer(Random(seed)).running() as issuer:
        with ExitStack() as stack:
            # In a thread, so that the issuer can answer the replicas as they start.
            fleet = await asyncio.to_thread(stack.enter_context, Fleet(issuer.url).running())
            records = await record(fleet, issuer, seconds, seed)
            drills = await drill_endpoints(fleet)
            records.logs = [*(replica.log for replica in fleet.replicas), fleet.released.stderr]
    return records, drills


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.soak", description=soak.__doc__)
    parser.add_argument("--seconds", type=int, default=600, help="how long the traffic lasts")
    parser.add_argument("--seed", type=int, default=1, help="decides the schedule of faults")
    parser.add_argument("--logs", type=Path, help="a file for the faults, the losses and the replicas' logs")
    options = parser.parse_args()
    if options.seconds < MIN_RUN:
        parser.error(f"--seconds must be at least {MIN_RUN}, to leave room for a fault")
    if not RELEASED.source.exists():
        parser.error("the last release is not installed: run `make released`")

    print(f"Soaking 3 replicas for {options.seconds} s, seed {options.seed}", flush=True)
    records, drills = asyncio.run(run(options.seconds, options.seed))
    if options.logs:
        options.logs.write_text("\n".join([*map(str, records.episodes + records.losses), *records.logs]))
    report.print_faults(records.episodes)
    report.print_calls(records.calls)
    return 0 if report.print_verdicts(records, drills) else 1


if __name__ == "__main__":
    sys.exit(main())
