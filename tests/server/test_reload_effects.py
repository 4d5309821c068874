"""What a new configuration does to counters, sessions and requests under way."""

import asyncio

import aiohttp
import pytest

from tests.support import rpc
from tests.support.gateway import AGENT, ALICE, BOB, SERVER
from tests.support.refusals import assert_rpc_error
from tests.support.waiting import forever, wait_until

ONLY_BOB = {"inline": [{"name": "bob", "group": "team", "apiKey": BOB}]}


def per_minute(count):
    return {"limits": {"requestsPerMinute": count}}


async def test_a_changed_limit_applies_to_the_count_so_far(start_gateway, target):
    gateway = await start_gateway(alice=per_minute(2))
    assert await gateway.statuses(3) == [200, 200, 429]
    gateway.reload(target.url, alice=per_minute(3))
    assert await gateway.statuses(2) == [200, 429]


async def test_a_new_limit_counts_the_requests_from_before_it(gateway, target):
    await gateway.statuses(2)
    gateway.reload(target.url, server=per_minute(3))
    assert await gateway.statuses(2) == [200, 429]


async def test_a_slot_taken_before_a_reload_is_held_and_then_freed(start_gateway, target):
    one_at_a_time = {"limits": {"maxConcurrent": 1}}
    gateway, release = await start_gateway(alice=one_at_a_time), asyncio.Event()
    target.streams(rpc.progress(), release.wait, rpc.result())
    stream = await gateway.stream(body=rpc.call())
    gateway.reload(target.url, alice=one_at_a_time, requestTimeout="1m")
    assert (await gateway.call()).status == 429
    release.set()
    await stream.rest()
    assert await gateway.statuses(2) == [200, 200]


async def test_metrics_health_and_sessions_outlive_a_reload(start_gateway, target):
    gateway = await start_gateway(alice={"admin": True})
    session = await gateway.session()
    gateway.reload(target.url, alice={"admin": True}, requestTimeout="1m")
    [search] = (await gateway.get("/admin/api/targets")).json["mcpServers"]
    assert search["health"]["state"] == "healthy"
    assert b'method="initialize"' in (await gateway.get("/metrics")).body
    assert (await gateway.call(headers=session)).json == rpc.result()


async def test_a_target_that_moved_gets_new_calls_while_the_old_one_finishes(gateway, target, start_target):
    release, moved = asyncio.Event(), await start_target()
    target.streams(release.wait, rpc.result())
    stream = await gateway.stream(body=rpc.call())
    gateway.reload(moved.url, server={"authorizationToken": "new-token"})
    assert (await gateway.call()).status == 200
    assert moved.last.headers["Authorization"] == "Bearer new-token"
    release.set()
    assert [event.json for event in await stream.rest()] == [rpc.result()]


async def test_a_call_to_a_removed_target_finishes_and_the_next_is_404(gateway, target):
    release = asyncio.Event()
    target.streams(release.wait, rpc.result())
    stream = await gateway.stream(body=rpc.call())
    gateway.reload(target.url, mcpServers={})
    assert (await gateway.call()).status == 404
    release.set()
    assert [event.json for event in await stream.rest()] == [rpc.result()]


@pytest.mark.parametrize(
    "change",
    [
        {"users": ONLY_BOB},
        {"alice": {"apiKey": "another-key-0123456789"}},
        {"alice": {"groups": ["idle"]}, "groups": {"team": {}, "idle": {"mcpServers": False}}},
    ],
    ids=["user removed", "key changed", "access lost"],
)
async def test_a_listening_stream_ends_with_its_access_and_no_other_does(gateway, target, change):
    release = asyncio.Event()
    target.streams(release.wait, rpc.progress(), forever)
    alices, bobs = await gateway.stream(key=ALICE), await gateway.stream(key=BOB)
    gateway.reload(target.url, **change)
    assert await alices.rest() == []
    await wait_until(lambda: target.arrivals[0].disconnected)
    release.set()
    assert (await bobs.next()).json == rpc.progress()


@pytest.mark.parametrize(("path", "method"), [(SERVER, "tools/call"), (AGENT, "SendStreamingMessage")])
async def test_a_removed_users_streaming_call_ends_with_an_error(gateway, target, path, method):
    target.streams(forever)
    stream = await gateway.stream(path, rpc.request(method, {"name": "echo"}, id=7))
    gateway.reload(target.url, users=ONLY_BOB)
    [last] = await stream.rest()
    assert_rpc_error(last.json, 401, 7)


async def test_a_removed_users_stream_ends_even_if_it_opens_after_the_reload(gateway, target):
    answer = asyncio.Event()

    async def open_late(arrival):
        await answer.wait()
        await arrival.start_stream()
        await forever()

    target.handler = open_late
    opening = asyncio.create_task(gateway.stream())
    await wait_until(lambda: target.arrivals)
    gateway.reload(target.url, users=ONLY_BOB)
    answer.set()
    assert await (await opening).rest() == []


async def test_a_removed_user_is_refused_on_a_connection_that_is_open_already(gateway, target):
    assert (await gateway.call()).status == 200
    gateway.reload(target.url, users=ONLY_BOB)
    assert (await gateway.call()).status == 401


async def test_a_removed_users_stream_ends_whatever_its_media_type(gateway, target):
    target.streams(b'{"line": 1}\n', forever, content_type="application/x-ndjson")
    alices, bobs = [await gateway.open("GET", f"{AGENT}/feed", key=key) for key in (ALICE, BOB)]
    assert await alices.content.readline() == b'{"line": 1}\n'

    gateway.reload(target.url, users=ONLY_BOB)

    with pytest.raises(aiohttp.ClientPayloadError):
        await alices.read()
    await wait_until(lambda: target.arrivals[0].disconnected)
    assert not target.arrivals[1].disconnected
    bobs.close()


async def test_a_user_whose_entry_is_unchanged_gets_the_new_settings_of_their_group(gateway, target):
    gateway.reload(target.url, group={"memberLimits": {"requestsPerMinute": 1}})
    assert await gateway.statuses(2) == [200, 429]


async def test_a_change_in_only_a_users_secret_applies(start_gateway, target):
    server = {"perUserAuth": {"consentUrl": "https://portal.example.com"}}
    gateway = await start_gateway(server=server, alice={"credentials": {"search": "old"}})
    gateway.reload(target.url, server=server, alice={"credentials": {"search": "new"}})
    await gateway.call()
    assert target.last.headers["Authorization"] == "Bearer new"
