"""`maxWait` as a client sees it. `tests/store/test_waiting.py` tests the order of waiting calls."""

import asyncio
import uuid

import pytest

from sidecar.pipeline import wait_queue
from tests.pipeline.test_concurrency import hold_a_slot
from tests.support import rpc
from tests.support.fake_command import fake_command
from tests.support.fake_mcp_server import FakeMcpServer
from tests.support.gateway import BOB, SERVER, wire
from tests.support.monitoring import ADMIN, Scraped
from tests.support.refusals import assert_rpc_refusal
from tests.support.two_way import open_session
from tests.support.waiting import wait_until

ONE = {"maxConcurrent": 1, "maxWait": "1m"}


def waiting(gateway):
    return sum(exchange.record.is_waiting for exchange in gateway.replica._pipeline.active)


async def start_waiting(gateway, **options):
    before = waiting(gateway)
    call = asyncio.create_task(gateway.call(**options))
    await wait_until(lambda: waiting(gateway) > before)
    return call


def fleet_keys(redis):
    return {"redis": {"address": redis.address, "keyPrefix": uuid.uuid4().hex, "timeout": "10s"}}


@pytest.mark.parametrize(
    "keys",
    [
        {"alice": {"limits": ONE}},
        {"alice": {"limits": {"maxConcurrent": 1}}, "group": {"memberLimits": {"maxWait": "1m"}}},
        {"group": {"limits": ONE}},
        {"server": {"limits": ONE}},
        {"server": {"toolLimits": {"ec*": ONE}}},
    ],
    ids=["user", "inherited", "group", "target", "tool"],
)
async def test_a_call_waits_for_a_slot_of_any_scope(start_gateway, target, keys):
    gateway = await start_gateway(**keys)
    holder = await hold_a_slot(gateway, target)
    call = await start_waiting(gateway)
    assert len(target.arrivals) == 1
    holder.hang_up()
    assert (await call).status == 200


async def test_a_user_can_turn_off_an_inherited_wait(start_gateway, target):
    gateway = await start_gateway(alice={"limits": {"maxWait": 0}}, group={"memberLimits": ONE})
    await hold_a_slot(gateway, target)
    assert await gateway.statuses(1) == [429]


async def test_a_call_waits_for_a_window_and_is_counted_in_the_new_one(start_gateway, clock):
    gateway = await start_gateway(alice={"limits": {"requestsPerMinute": 2, "maxWait": "10s"}})
    assert await gateway.statuses(3) == [200, 200, 429]
    clock.advance(50)
    call = await start_waiting(gateway)
    clock.advance(10)
    reply = await call
    assert (reply.status, reply.headers["X-RateLimit-Remaining"]) == (200, "1")


async def test_a_call_out_of_time_gets_the_usual_refusal_and_is_counted_once(start_gateway, target, clock):
    gateway = await start_gateway(server={"limits": ONE | {"requestsPerDay": 10}}, bob=ADMIN)
    await hold_a_slot(gateway, target)
    call = await start_waiting(gateway, id=7)
    clock.advance(60)
    reply = await call
    assert_rpc_refusal(reply, 429, 7)
    assert reply.error["message"] == (
        "MCP server search reached its limit of 1 request at once. The call waited 60 s. Retry in 1 s."
    )
    assert (reply.headers["Retry-After"], reply.headers["X-RateLimit-Remaining"]) == ("1", "9")
    scraped = Scraped((await gateway.get("/metrics", key=BOB)).body.decode())
    assert scraped.value("rate_limit_rejections_total", scope="mcp", window="concurrent") == 1


async def test_a_full_queue_is_named_with_the_limit_that_it_waits_for(start_gateway, monkeypatch):
    monkeypatch.setattr(wait_queue, "MAX_WAITING_PER_USER", 1)
    gateway = await start_gateway(alice={"limits": ONE | {"requestsPerMinute": 1}})
    await gateway.call()
    call = await start_waiting(gateway)
    assert (await gateway.call()).error["message"] == (
        "User alice reached its limit of 1 request per minute. "
        "Too many calls are waiting already. Retry in 60 s."
    )
    call.cancel()


async def test_a_client_that_hangs_up_uses_no_quota(start_gateway, target):
    gateway = await start_gateway(server={"limits": ONE | {"requestsPerDay": 10}})
    holder, client = await hold_a_slot(gateway, target), await gateway.connect()
    client.send(wire(body=rpc.call()))
    await wait_until(lambda: waiting(gateway))
    client.hang_up()
    await wait_until(lambda: not waiting(gateway))
    holder.hang_up()
    assert (await gateway.call()).headers["X-RateLimit-Remaining"] == "8"
    assert len(target.arrivals) == 2


@pytest.mark.parametrize(
    ("path", "tool"), [("/mcp/other", "echo"), ("/mcp", "other_echo"), ("/mcp/local", "about")]
)
async def test_a_cancel_on_any_replica_ends_that_calls_wait(
    start_gateway, start_target, target, redis, path, tool
):
    other = await start_target(FakeMcpServer)
    servers = {"search": {"url": target.url}, "other": other.entry, "local": fake_command()}
    keys = fleet_keys(redis) | {"mcpServers": servers, "alice": {"limits": ONE}}
    one, two = await start_gateway(**keys), await start_gateway(**keys)
    own, second = await open_session(one, path=path), await open_session(one, path=path)
    holder = await hold_a_slot(one, target)
    cancelled, ended, kept = (
        asyncio.create_task(one.post(path, rpc.call(tool, id=id), headers=session))
        for session, id in [(own, 1), (own, 2), (second, 1)]
    )
    await wait_until(lambda: waiting(one) == 3 and one.replica._bus.is_listening)

    await two.post(path, rpc.notification("notifications/cancelled", {"requestId": 1}), headers=own)
    await wait_until(cancelled.done)
    assert waiting(one) == 2
    await two.request("DELETE", path, headers=own)
    await wait_until(ended.done)
    holder.hang_up()

    assert [b"client cancelled" in (await each).body for each in (cancelled, ended)] == [True, True]
    assert b'"result"' in (await kept).body
    assert len(other.received("tools/call")) == (tool != "about")


async def test_a_batch_of_notifications_ends_no_wait(start_gateway, target):
    servers = {"search": {"url": target.url}, "local": fake_command()}
    gateway = await start_gateway(mcpServers=servers, alice={"limits": ONE})
    session = await open_session(gateway, path="/mcp/local")
    holder = await hold_a_slot(gateway, target)
    call = asyncio.create_task(gateway.post("/mcp/local", rpc.call("about"), headers=session))
    await wait_until(lambda: waiting(gateway))

    batch = [rpc.notification("notifications/cancelled", {"requestId": "another"})]
    assert (await gateway.post("/mcp/local", batch, headers=session)).status == 202
    holder.hang_up()
    assert b'"result"' in (await call).body


async def test_a_cancel_with_no_session_may_be_another_clients(start_gateway, target):
    gateway = await start_gateway(server={"limits": ONE})
    holder = await hold_a_slot(gateway, target)
    call = await start_waiting(gateway)
    await gateway.post(SERVER, rpc.notification("notifications/cancelled", {"requestId": 1}))
    holder.hang_up()
    assert "result" in (await call).json


async def test_a_replica_that_stops_answers_its_waiting_calls(start_gateway, target, redis, caplog):
    keys = fleet_keys(redis) | {"server": {"limits": ONE}}
    stopping, other = await start_gateway(**keys), await start_gateway(**keys)
    await hold_a_slot(other, target)
    call = await start_waiting(stopping)
    await stopping.replica.close()
    assert_rpc_refusal(await call, 503, 1)
    assert "Redis is unavailable" not in caplog.text


async def test_users_on_two_replicas_take_turns(start_gateway, target, redis, clock):
    keys = fleet_keys(redis) | {"server": {"limits": ONE}}
    one, other = await start_gateway(**keys), await start_gateway(**keys)
    holder = await hold_a_slot(one, target)
    calls = [await start_waiting(one, id=number) for number in range(5)]
    clock.advance(0.1)
    calls.append(await start_waiting(other, id="bob", key=BOB))
    reports = f"{keys['redis']['keyPrefix']}:{{v1}}:waiting"
    await wait_until(lambda: redis.client().zcard(reports) == 2)
    holder.hang_up()
    assert {reply.status for reply in await asyncio.gather(*calls)} == {200}
    assert [arrival.json["id"] for arrival in target.arrivals[1:]] == [0, "bob", 1, 2, 3, 4]


@pytest.mark.parametrize(("limits", "touches_the_queue"), [({"maxConcurrent": 1}, False), (ONE, True)])
async def test_only_max_wait_adds_a_redis_command(start_gateway, redis, limits, touches_the_queue):
    gateway, admin = await start_gateway(server={"limits": limits}, **fleet_keys(redis)), redis.client()
    with admin.monitor() as monitor:
        await gateway.call()
        admin.echo("the end")
        commands = list(iter(lambda: monitor.next_command()["command"], "ECHO the end"))
    assert any(":awaited:" in command for command in commands) == touches_the_queue
    assert not any(":waiting" in command for command in commands)
