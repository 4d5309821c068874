"""`isolation: user` gives each user one process in the whole fleet."""

import asyncio
import secrets

import pytest

from sidecar.backends import child_process
from sidecar.frontends.isolation import processes
from sidecar.frontends.isolation.leases import LEASE_SECONDS
from sidecar.frontends.sessions import peers
from tests.support import combined, rpc
from tests.support.fake_command import fake_command
from tests.support.gateway import BOB
from tests.support.process_table import is_running
from tests.support.redis_server import RedisServer
from tests.support.waiting import wait_until

PATH = "/mcp/cmd"


@pytest.fixture(autouse=True)
def quick(monkeypatch):
    monkeypatch.setattr(processes, "RENEW_SECONDS", 0.02)
    monkeypatch.setattr(processes, "RETRY_SECONDS", 0.02)
    monkeypatch.setattr(child_process, "GRACE_SECONDS", 0.05)


@pytest.fixture
def start_fleet(start_gateway, redis):
    async def start(store=redis, **entry):
        keys = {
            "redis": {"address": store.address, "keyPrefix": secrets.token_hex(4), "timeout": 2},
            "mcpServers": {"cmd": fake_command(isolation="user", **entry)},
        }
        return [await start_gateway(**keys) for _ in range(2)]

    return start


async def pid_of(gateway, **options):
    return (await combined.result_of(gateway, "about", path=PATH, **options))["pid"]


async def test_without_redis_each_user_has_a_process_of_their_own(start_gateway):
    gateway = await start_gateway(mcpServers={"cmd": fake_command(isolation="user")})
    alices, bobs = await pid_of(gateway), await pid_of(gateway, key=BOB)
    assert alices != bobs
    assert (await combined.result_of(gateway, "cmd_about"))["pid"] == alices


async def test_racing_first_calls_on_two_replicas_reach_one_process(start_fleet):
    fleet = await start_fleet()
    pids = await asyncio.gather(*(pid_of(gateway) for gateway in fleet * 5))
    assert len(set(pids)) == 1
    assert await pid_of(fleet[1], key=BOB) not in pids
    assert sum(len(gateway.replica.user_processes) for gateway in fleet) == 2


async def test_progress_a_cancel_and_large_messages_cross_replicas(start_fleet):
    holder, other = await start_fleet()
    await pid_of(holder)
    text = "x" * 1_500_000

    stream = await other.stream(PATH, combined.with_progress(rpc.call("wait", {"text": text})))

    assert (await stream.next()).json["params"] == {"progressToken": "t", "progress": 1, "message": text}
    stream.hang_up()

    async def was_cancelled():
        received = (await combined.result_of(holder, "about", path=PATH))["received"]
        return "notifications/cancelled" in [each.get("method") for each in received]

    await wait_until(was_cancelled)


async def test_a_crash_fails_the_call_on_the_other_replica_and_the_next_call_starts_again(start_fleet):
    holder, other = await start_fleet()
    first = await pid_of(holder)
    reply = await combined.call(other, "write", {"then_exit": 3}, PATH)
    assert (reply.status, "exited with status 3" in reply.error["message"]) == (502, True)
    assert await pid_of(other) != first


async def test_max_processes_holds_across_the_fleet_until_one_goes_idle(start_fleet, clock):
    one, other = await start_fleet(maxProcesses=1, idleTimeout=3)
    first = await pid_of(one)
    refused = await combined.call(other, "about", path=PATH, key=BOB)
    assert (refused.status, refused.error["data"]["reason"]) == (503, "too_many_processes")

    async def has_stopped():
        clock.advance(1)
        await asyncio.sleep(0.03)
        return not is_running(first)

    await wait_until(has_stopped)
    assert await pid_of(other, key=BOB)


async def test_a_replica_that_stops_hands_over_at_once(start_fleet):
    holder, other = await start_fleet()
    first = await pid_of(holder)
    await holder.close()
    assert await pid_of(other) != first


async def test_after_its_replica_dies_the_next_call_starts_another(start_fleet, clock, monkeypatch):
    monkeypatch.setattr(peers, "REPLY_SECONDS", 0.1)
    holder, other = await start_fleet()
    first = await pid_of(holder)
    for task in holder.replica._tasks:  # It renews nothing and answers nobody, like a killed process.
        task.cancel()
    await holder.replica._bus.close()

    calling = asyncio.create_task(pid_of(other))
    clock.advance(LEASE_SECONDS + 1)

    assert await calling != first
    assert await pid_of(holder, key=BOB)


async def test_while_redis_is_away_a_running_process_serves_and_none_starts(start_fleet, cleanup):
    store = cleanup.enter_context(RedisServer())
    holder, _ = await start_fleet(store)
    first = await pid_of(holder)

    store.kill()

    refused = await combined.call(holder, "about", path=PATH, key=BOB)
    assert (refused.status, refused.error["data"]["reason"]) == (503, "store_unavailable")
    assert await pid_of(holder) == first
    assert len(holder.replica.user_processes) == 1


async def test_a_reload_that_changes_the_command_replaces_the_process(start_gateway):
    gateway = await start_gateway(mcpServers={"cmd": fake_command(isolation="user")})
    first = await pid_of(gateway)
    gateway.reload("http://unused", mcpServers={"cmd": fake_command("changed", isolation="user")})
    assert await pid_of(gateway) != first
    await wait_until(lambda: not is_running(first))
