"""The key that seals sessions, as a fleet on a real Redis agrees on it and keeps it."""

import asyncio

import pytest

from tests.support import rpc
from tests.support.gateway import BOB, SERVER
from tests.support.redis_server import RedisServer
from tests.support.sse import ACCEPT_EVENTS
from tests.support.waiting import wait_until

SECRET = "a-session-secret-of-a-good-length-0123456789"


@pytest.fixture
def redis():
    with RedisServer() as server:
        yield server


@pytest.fixture
def start_replica(start_gateway, redis):
    def start(prefix="fleet", **keys):
        return start_gateway(redis={"address": redis.address, "keyPrefix": prefix, "timeout": "5s"}, **keys)

    return start


async def test_a_session_outlives_a_flush_and_the_restart_of_every_replica(start_replica, redis):
    fleet = [await start_replica(), await start_replica()]
    session = await fleet[0].session()
    assert (await fleet[1].call(headers=session)).status == 200
    assert (await fleet[1].call(key=BOB, headers=session)).status == 404

    with redis.client() as client:
        client.flushall()
        assert [(await replica.call(headers=session)).status for replica in fleet] == [200, 200]
        await wait_until(lambda: client.keys("*secrets*"))
    for replica in fleet:
        await replica.close()
    assert (await (await start_replica()).call(headers=session)).status == 200


async def test_a_replica_that_joins_an_empty_redis_comes_to_share_every_session(start_replica, redis):
    veteran = await start_replica()
    sessions = [await veteran.session()]
    with redis.client() as client:
        client.flushall()
    newcomer = await start_replica()
    sessions.append(await newcomer.session())

    async def all_work():
        replies = [await replica.call(headers=each) for replica in (veteran, newcomer) for each in sessions]
        return {reply.status for reply in replies} == {200}

    await wait_until(all_work)


async def test_sessions_go_on_while_redis_is_down(start_replica, redis):
    first, second = await start_replica(), await start_replica()
    redis.kill()
    assert (await second.call(headers=await first.session())).status == 200


async def test_a_replica_without_the_key_answers_503_and_never_404(start_replica, redis, target):
    session = await (await start_replica()).session()
    with redis.client() as client:
        client.save()
    redis.kill()
    late = await start_replica()
    for reply in (
        await late.call(headers=session),
        await late.call(headers={"Mcp-Session-Id": "forged"}),
        await late.post(f"{SERVER}/~sse/sealed", rpc.call()),
        await late.get(SERVER, headers=ACCEPT_EVENTS),
        await late.post(SERVER, rpc.initialize()),
    ):
        assert (reply.status, reply.headers["Retry-After"]) == (503, "1")
        assert "Mcp-Session-Id" not in reply.headers
    assert await late.statuses(1) == [200]

    async def status_once_known():
        status = (await late.call(headers=session)).status
        return status != 503 and status

    await asyncio.to_thread(redis.start)
    assert await wait_until(status_once_known) == 200


async def test_a_session_secret_takes_the_place_of_the_agreed_key_and_needs_no_redis(start_replica, redis):
    session = await (await start_replica(sessionSecret=SECRET)).session()
    assert (await (await start_replica()).call(headers=session)).status == 404
    redis.kill()
    assert (await (await start_replica(sessionSecret=SECRET)).call(headers=session)).status == 200


async def test_fleets_under_two_prefixes_do_not_share_sessions(start_replica):
    ours, theirs = await start_replica("ours"), await start_replica("theirs")
    assert (await theirs.call(headers=await ours.session())).status == 404
