"""Signals to a real process."""

import asyncio
import signal

from tests.support import rpc
from tests.support.gateway import configuration
from tests.support.processes import accepts_connections
from tests.support.redis_server import RedisServer
from tests.support.refusals import assert_rpc_error
from tests.support.served import served
from tests.support.waiting import forever, wait_until

NEVER = "10m"  # Far longer than any test waits.


async def test_on_sigterm_a_call_finishes_and_exit_does_not_wait_on_a_listening_stream(target):
    config = configuration(target.url, accessLog=True)
    async with served(config, "--shutdown-timeout", NEVER, "--drain-delay", "0.3s") as gateway:
        finish = asyncio.Event()
        target.streams(forever)
        listening = await gateway.stream()
        target.streams(finish.wait, rpc.result())
        call = await gateway.stream(body=rpc.call())

        gateway.process.send_signal(signal.SIGTERM)
        assert await listening.rest() == []
        assert not accepts_connections(gateway.port)
        finish.set()
        assert [event.json for event in await call.rest()] == [rpc.result()]
        assert await gateway.exit_status() == 0
        assert [(line["method"], line["outcome"]) for line in gateway.access_log] == [
            ("GET", "ok"),
            ("tools/call", "ok"),
        ]
        assert "Traceback" not in gateway.process.stderr


async def test_the_drain_delay_serves_unready_until_a_second_signal_ends_it(target):
    async with served(configuration(target.url), "--drain-delay", NEVER) as gateway:
        gateway.process.send_signal(signal.SIGTERM)
        await gateway.logged("Stopping")
        assert (await gateway.get("/readyz", key=None)).status == 503
        assert (await gateway.call()).json == rpc.result()
        target.streams(rpc.progress(), forever)
        assert (await (await gateway.stream(body=rpc.call())).next()).json == rpc.progress()

        assert await gateway.stop() == 1
        assert "second signal" in gateway.process.stderr


async def test_sigint_skips_the_delay_and_a_call_cut_by_the_timeout_gives_back_its_slot(
    target, start_gateway, shared_store
):
    keys = {"redis": shared_store, "alice": {"limits": {"maxConcurrent": 1}}}
    flags = ("--drain-delay", NEVER, "--shutdown-timeout", "200ms")
    survivor = await start_gateway(clock=None, **keys)
    async with served(configuration(target.url, **keys), *flags) as gateway:
        target.streams(forever)
        stuck = await gateway.stream(body=rpc.call(id=7))
        target.recovers()
        assert (await survivor.call()).status == 429

        gateway.process.send_signal(signal.SIGINT)
        [last] = await stuck.rest()
        assert_rpc_error(last.json, 503, 7)
        assert await gateway.exit_status() == 0
        assert (await survivor.call()).status == 200


async def test_a_frozen_redis_does_not_hold_up_the_exit(target):
    with RedisServer() as redis:
        keys = {"redis": {"address": redis.address}, "alice": {"limits": {"maxConcurrent": 1}}}
        async with served(configuration(target.url, **keys), "--shutdown-timeout", "0s") as gateway:
            target.streams(forever)
            await gateway.stream(body=rpc.call())
            redis.freeze()
            assert await gateway.stop() == 0
            assert "Traceback" not in gateway.process.stderr
            await wait_until(lambda: target.last.disconnected)
