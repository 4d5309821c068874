"""How long each admin page takes with 1,000 targets and 10,000 users, and how long it holds the event loop.

Run `python -m benchmarks.admin_pages`, with redis-server on the PATH. The replica runs in this process, on
loopback. A hold is the CPU time between two turns of the loop, so other programs do not add to it.
"""

import argparse
import asyncio
import gc
import statistics
import time

from benchmarks.incident import store_records
from sidecar.config import from_mapping
from sidecar.server.replica import Replica
from sidecar.telemetry.request_record import RequestRecord
from tests.control.test_pages import signed_in
from tests.support.gateway import BOB, RunningGateway, configuration
from tests.support.redis_server import RedisServer
from tests.support.waiting import wait_until

CALLS = 10_000
LONG_NAME = "名\u200b" * 128  # The longest that is kept, of characters that cost the most to show.
PAGES = (
    "",
    "?q=server-9",
    "/targets/mcp/search",
    "/usage",
    "/usage?q=member-99",
    "/calls",
    "/calls?user=nobody",
    "/explain?user=member-1&tool=search/echo",
    "/blocks",
    "/blocks/new",
    "/keys?q=user-9",
    "/changes",
)


async def watch_holds(holds):
    while True:
        began = time.thread_time()
        await asyncio.sleep(0)
        holds.append(time.thread_time() - began)


async def measure(visitor, path, rounds):
    times, holds = [], []
    for _ in range(rounds):
        began = time.perf_counter()
        await visitor.text(path)
        times.append(time.perf_counter() - began)
    watching = asyncio.create_task(watch_holds(holds))  # In rounds of its own, because it spins.
    for _ in range(rounds):
        await visitor.text(path)
    watching.cancel()
    print(f"{path:48} {statistics.median(times) * 1000:7.0f} ms {max(holds) * 1000:10.0f} ms")


async def main(options, redis):
    url = "http://127.0.0.1:9"  # Nothing is sent to a target.
    users = [{"name": f"member-{n}", "group": "team", "apiKey": f"key-{n}"} for n in range(options.users)]
    config = configuration(
        url,
        mcpServers={
            name: {"url": url} for name in ("search", *(f"server-{n}" for n in range(options.targets)))
        },
        users={"inline": [*users, {"name": "bob", "group": "team", "apiKey": BOB, "admin": "write"}]},
        redis={"address": redis.address, "timeout": "10s"},
        audit={"calls": True},
    )
    await store_records(redis, options.records, options.records)
    replica = Replica(from_mapping(config).config)
    await replica.start()
    gc.freeze()  # As `sidecar serve` does.
    gateway = RunningGateway(replica)
    try:
        control = replica._routes._control
        await wait_until(lambda: control.status.store(replica.snapshot).has_records)
        for n in range(CALLS):
            control.calls.writer.add(
                RequestRecord(f"{n:032}", kind="mcp", user=LONG_NAME, target="search", tool=LONG_NAME)
            )
        await control.calls.writer.flush()
        for n in range(options.records):
            await control.changes.write(None, "reset", {"usage": f"member-{n}"})
        visitor = await signed_in(gateway)
        print(f"{'page':48} {'median':>10} {'longest hold':>13}")
        for path in PAGES:
            await measure(visitor, f"/admin{path}", options.rounds)
    finally:
        await gateway.close()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--targets", type=int, default=1000)
    parser.add_argument("--users", type=int, default=10_000)
    parser.add_argument("--records", type=int, default=2000, help="of each of keys, blocks and changes")
    parser.add_argument("--rounds", type=int, default=3)
    with RedisServer() as server:
        asyncio.run(main(parser.parse_args(), server))
