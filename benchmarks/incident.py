"""What keys and blocks cost a call, and how soon a change holds on three replicas under load.

Run `python -m benchmarks.incident` on Linux, with redis-server on the PATH. All traffic is on loopback.
"""

import argparse
import asyncio
import contextlib
import secrets
import signal
import statistics
import sys
import time

from benchmarks.bad_tokens import cpu_seconds
from sidecar.auth.controls import Controls
from sidecar.auth.encryption import Cipher
from sidecar.config import RedisConfig
from sidecar.store.memory import MemoryStore
from sidecar.store.pubsub import LocalBus
from sidecar.store.records import Records, open_storage
from tests.control.admin_client import WRITER, block, delete, new_key
from tests.support import rpc
from tests.support.gateway import AGENT, BOB, SERVER, configuration, wire
from tests.support.processes import CHECKOUT, GatewayProcess, ServerProcess
from tests.support.redis_server import RedisServer
from tests.support.served import serving

CALLERS = 200
CALL = rpc.call("echo", {"text": "hi"})
LONG_CALL = rpc.call("doomed", {"events": 5000})  # Streams for ten seconds.
EXPIRY_SECONDS = 1.5
PATIENCE = 10


class Target(ServerProcess):
    def command(self):
        return [sys.executable, CHECKOUT / "benchmarks/cost/target.py", self.port]


def start_gateway(stack, target, redis, **keys):
    config = configuration(target.url, bob=WRITER, redis={"address": redis.address, "timeout": "2s"}, **keys)
    return stack.enter_async_context(serving(GatewayProcess(config)))


async def store_records(redis, keys, blocks):
    """Returns the keys. Every kind of block is there, and none matches the calls that are measured."""
    records = Records(open_storage(RedisConfig(address=redis.address), None), LocalBus())
    controls = Controls(records, MemoryStore(), Cipher(()))
    await records.start()
    made = [controls.keys.new({"user": f"user-{number}", "groups": ["team"]}, None) for number in range(keys)]
    kinds = [
        lambda number: {"user": f"other-{number}"},
        lambda number: {"keyId": f"{number:012x}"},
        lambda number: {"tool": f"search/tool-{number}"},
        lambda number: {"tool": f"*/delete-{number}-*"},
        lambda number: {"user": f"user-{number}", "agent": "planner"},
    ]
    values = [kinds[number % len(kinds)](number) | {"reason": "benchmark"} for number in range(blocks)]
    added = [record for _, record in made] + list(map(controls.blocks.collection.new, values))
    for start in range(0, len(added), 200):
        await records.write(add=added[start : start + 200])
    await records.close()
    return [key for key, _ in made]


async def measure_cost(stack, target, options):
    """The two gateways take short turns, so that noise affects both, and each is called by as many users."""
    plain, full = (stack.enter_context(RedisServer()) for _ in range(2))
    configured = [secrets.token_hex(34) for _ in range(CALLERS)]
    users = [
        {"name": f"user-{number}", "group": "team", "apiKey": key} for number, key in enumerate(configured)
    ]
    issued = await store_records(full, options.keys, options.blocks)
    sides = {
        "no records": (plain, await start_gateway(stack, target, plain, users={"inline": users}), configured),
        f"{options.keys} keys, {options.blocks} blocks": (
            full,
            await start_gateway(stack, target, full),
            issued,
        ),
    }
    rounds = {name: [] for name in sides}
    for _ in range(options.rounds + 1):
        for name, (redis, gateway, keys) in sides.items():
            rounds[name].append(await one_round(redis, gateway, keys[:CALLERS], options.requests))
    baseline = None
    for name, (_, *results) in rounds.items():  # The first round warms up.
        cpu, scripts = (statistics.median(column) for column in zip(*results, strict=True))
        baseline = baseline or cpu
        print(f"{name:26} {cpu * 1e6:5.0f} µs a call {cpu / baseline - 1:+6.1%}  {scripts:.2f} round trips")


async def one_round(redis, gateway, keys, requests):
    def scripts():
        return redis.client().info("commandstats").get("cmdstat_evalsha", {"calls": 0})["calls"]

    client = await gateway.connect()
    prepared = [wire(body=CALL, key=keys[number % len(keys)]) for number in range(requests)]
    cpu_before, scripts_before = cpu_seconds(gateway.process.pid), scripts()
    for request in prepared:
        reply = await client.ask(request)
        assert reply.status == 200, reply
    return (cpu_seconds(gateway.process.pid) - cpu_before) / requests, (scripts() - scripts_before) / requests


async def measure_delays(stack, target, options):
    redis = stack.enter_context(RedisServer())
    fleet = [await start_gateway(stack, target, redis) for _ in range(3)]
    served = []
    load = [asyncio.create_task(keep_calling(gateway, served)) for gateway in fleet for _ in range(4)]
    began = time.monotonic()
    print("From the admin's request, or from the expiry, to the slowest replica:")
    try:
        for kind in ("user", "keyId", "server", "agent", "tool", "deletion", "expiry"):
            delays = [await one_change(fleet, kind) for _ in range(options.changes)]
            refused, ended = (max(column) * 1000 for column in zip(*delays, strict=True))
            print(f"{kind:9} calls refused after {refused:4.0f} ms, streams ended after {ended:4.0f} ms")
    finally:
        for task in load:
            task.cancel()
    print(f"The load was {len(served) / (time.monotonic() - began):.0f} calls a second")


async def keep_calling(gateway, served):
    client, request = await gateway.connect(), wire(body=CALL, key=BOB)
    while True:
        served.append((await client.ask(request)).status)


async def one_change(fleet, kind):
    """Returns how long the slowest replica took to refuse a call, and to end a stream."""
    user, path = secrets.token_hex(4), AGENT if kind == "agent" else SERVER
    began = time.monotonic() + EXPIRY_SECONDS
    key = await new_key(fleet[0], user, **{"expiresIn": EXPIRY_SECONDS} if kind == "expiry" else {})

    async def until(gateway, is_served):
        while (
            (await gateway.post(path, rpc.call("doomed", {"text": ""}), key=key["key"])).status == 200
        ) != is_served:
            await asyncio.sleep(0.005)
        return time.monotonic()

    async def until_end(stream):
        assert "error" in (await stream.rest())[-1].json
        return time.monotonic()

    async with asyncio.timeout(PATIENCE):
        await asyncio.gather(*(until(gateway, True) for gateway in fleet))
        streams = [await gateway.stream(path, LONG_CALL, key=key["key"]) for gateway in fleet]
        watching = asyncio.gather(*(until(gateway, False) for gateway in fleet), *map(until_end, streams))
        fields = {
            "user": user,
            "keyId": key["id"],
            "server": "search",
            "agent": "planner",
            "tool": "*/doomed",
        }
        if kind != "expiry":
            began = time.monotonic()
        id = await block(fleet[0], **{kind: fields[kind]}) if kind in fields else None
        if kind == "deletion":
            await delete(fleet[0], "keys", key["id"])
        moments = await watching
    if id:
        await delete(fleet[0], "blocks", id)
    return max(moments[: len(fleet)]) - began, max(moments[len(fleet) :]) - began


async def main(options):
    asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, asyncio.current_task().cancel)
    for name, measure in (("cost", measure_cost), ("delays", measure_delays)):
        if options.only in (None, name):
            async with contextlib.AsyncExitStack() as stack:
                await measure(stack, stack.enter_context(Target()), options)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=["cost", "delays"])
    parser.add_argument("--keys", type=int, default=10_000)
    parser.add_argument("--blocks", type=int, default=1000)
    parser.add_argument("--requests", type=int, default=200, help="to each gateway in each round")
    parser.add_argument("--rounds", type=int, default=60)
    parser.add_argument("--changes", type=int, default=5, help="of each kind")
    asyncio.run(main(parser.parse_args()))
