"""The target breaker, as callers meet it."""

import asyncio
import secrets

import pytest
from aiohttp import web

from tests.support import rpc
from tests.support.gateway import AGENT, BOB, SERVER, wire
from tests.support.monitoring import ADMIN, breaker_of, health_of
from tests.support.refusals import assert_envelope, assert_rpc_refusal
from tests.support.waiting import forever, wait_until


async def trip(gateway, target, path=SERVER):
    """Open the breaker, and leave the target well again with no arrivals."""
    target.answers(status=502)
    assert await gateway.statuses(6, path) == [502] * 5 + [503]
    target.recovers()
    target.arrivals.clear()


@pytest.fixture
async def tripped(start_gateway, target):
    gateway = await start_gateway(bob=ADMIN)
    await trip(gateway, target)
    return gateway


@pytest.fixture
async def hanging_trial(tripped, target, clock):
    """The client whose request is the trial. The target answers all later ones."""
    clock.advance(5)
    target.hangs()
    client = await tripped.connect()
    client.send(wire(body=rpc.call()))
    await wait_until(lambda: target.arrivals)
    target.recovers()
    return client


async def test_an_open_breaker_refuses_without_dialling_and_says_for_how_long(tripped, target, clock):
    clock.advance(1.5)
    reply = await tripped.call(id=7)
    assert_rpc_refusal(reply, 503, 7)
    assert reply.error["data"] == {"reason": "breaker_open", "retryAfter": 4}
    assert reply.headers["Retry-After"] == "4"
    assert reply.error["message"] == (
        "The MCP server search keeps failing, so its breaker is open. "
        "Last time, it answered HTTP 502. Retry in 4 s."
    )
    assert_rpc_refusal(await tripped.call(headers=rpc.OLD_CLIENT), 503, 1, in_band=True)
    assert_rpc_refusal(await tripped.post(SERVER, rpc.initialize()), 503, 0)
    assert_envelope(await tripped.get(SERVER), 503)
    assert target.arrivals == []


async def test_other_targets_on_the_same_host_are_served(tripped):
    assert await tripped.statuses(1, AGENT) == [200]


async def test_the_breaker_comes_before_limits_and_its_refusals_use_no_quota(start_gateway, target, clock):
    gateway = await start_gateway(alice={"limits": {"requestsPerDay": 6}})
    await trip(gateway, target)
    assert await gateway.statuses(2, AGENT) == [200, 429]
    assert await gateway.statuses(1) == [503]


async def test_a_success_in_between_starts_the_count_again(gateway, target):
    for status in [502] * 4 + [500] + [502] * 4 + [200] + [502] * 4:
        target.answers(status=status)
        assert await gateway.statuses(1) == [status]


async def test_a_disabled_breaker_never_refuses(start_gateway, dead_url):
    gateway = await start_gateway(dead_url, bob=ADMIN, targetBreaker={"enabled": False})
    assert await gateway.statuses(8) == [502] * 8
    assert (await breaker_of(gateway), (await health_of(gateway))["state"]) == ("closed", "unhealthy")


@pytest.mark.parametrize(
    ("method", "route", "rest", "body"),
    [
        ("POST", SERVER, "", rpc.notification("notifications/cancelled", {"requestId": 1})),
        ("DELETE", SERVER, "", None),
        ("POST", AGENT, "", rpc.request("CancelTask", {"id": "t"})),
        ("POST", AGENT, "", rpc.request("tasks/cancel", {"id": "t"})),
        ("POST", AGENT, "/tasks/t:cancel", None),
    ],
)
async def test_cancels_and_session_deletes_still_pass(gateway, target, method, route, rest, body):
    session = await gateway.session() if route == SERVER else {}
    await trip(gateway, target, route)
    assert (await gateway.request(method, route + rest, body, headers=session)).status < 300
    assert len(target.arrivals) == 1


async def test_a_call_cannot_pass_in_the_company_of_a_cancel(tripped, target):
    batch = [rpc.notification("notifications/cancelled"), rpc.call()]
    assert (await tripped.post(SERVER, batch)).status == 503
    assert (await tripped.request("DELETE", SERVER, rpc.call())).status == 503
    assert target.arrivals == []


@pytest.mark.parametrize("status", [200, 404, 500])
async def test_a_trial_that_is_answered_closes_the_breaker(tripped, target, clock, status):
    clock.advance(5)
    assert await breaker_of(tripped) == "half_open"
    target.answers(status=status)
    assert await tripped.statuses(2) == [status] * 2
    assert await breaker_of(tripped) == "closed"


async def test_each_failed_trial_doubles_the_wait_up_to_the_bound(tripped, target, clock):
    target.answers(status=502)
    waits = [5]
    for _ in range(5):
        clock.advance(waits[-1])
        assert await tripped.statuses(1) == [502]
        waits.append(int((await tripped.call()).headers["Retry-After"]))
    assert waits == [5, 10, 20, 40, 60, 60]
    assert len(target.arrivals) == 5


async def test_a_trial_is_judged_at_its_headers(tripped, target, clock):
    clock.advance(5)
    target.streams(forever)
    await tripped.stream(body=rpc.call())
    target.recovers()
    assert await tripped.statuses(2) == [200, 200]


async def test_a_trial_with_no_verdict_is_replaced_after_five_seconds(tripped, hanging_trial, clock):
    clock.advance(4.9)
    reply = await tripped.call()
    assert (reply.status, reply.headers["Retry-After"]) == (503, "1")
    clock.advance(0.2)
    assert await tripped.statuses(2) == [200, 200]


async def test_a_trial_whose_client_vanishes_makes_way(tripped, hanging_trial, target):
    hanging_trial.hang_up()
    await wait_until(lambda: target.last.disconnected)
    assert await breaker_of(tripped) == "half_open"
    assert await tripped.statuses(1) == [200]


async def test_a_trial_that_a_limit_refuses_makes_way(start_gateway, target, clock, redis):
    """The second replica has not seen the counts, so it lets the call take the trial."""
    store = {"address": redis.address, "keyPrefix": secrets.token_hex(4), "timeout": "10s"}
    settings = {"redis": store, "bob": ADMIN, "alice": {"limits": {"requestsPerDay": 5}}}
    first, second = [await start_gateway(**settings) for _ in range(2)]
    await trip(first, target)
    clock.advance(5)

    async def is_half_open():
        return await breaker_of(second) == "half_open"

    await wait_until(is_half_open)
    assert await second.statuses(1) == [429]
    await second.replica._health.sync()
    assert await second.statuses(1, key=BOB) == [200]


async def test_a_caller_at_its_limit_cannot_keep_the_trial_from_others(start_gateway, target, clock):
    gateway = await start_gateway(bob=ADMIN, alice={"limits": {"requestsPerDay": 5}})
    await trip(gateway, target)
    clock.advance(5)
    assert await gateway.statuses(3) == [429] * 3
    assert await gateway.statuses(1, key=BOB) == [200]
    assert await breaker_of(gateway) == "closed"


async def test_a_half_open_target_at_its_own_limit_says_when_there_is_room(start_gateway, target, clock):
    gateway = await start_gateway(server={"limits": {"requestsPerDay": 5}})
    await trip(gateway, target)
    clock.advance(5)
    replies = await asyncio.gather(*(gateway.call() for _ in range(5)))
    assert {reply.error["data"]["reason"] for reply in replies} == {"rate_limited"}


@pytest.mark.parametrize(
    ("meanwhile", "state"), [("nothing", "open"), ("an answer", "closed"), ("a stream begins", "closed")]
)
@pytest.mark.parametrize("ending", ["504", "watchdog"])
async def test_one_callers_slow_tool_does_not_shut_out_the_rest(
    start_gateway, target, clock, ending, meanwhile, state
):
    gateway = await start_gateway(bob=ADMIN, requestTimeout="1s" if ending == "watchdog" else "1m")
    give_up = asyncio.Event()

    async def time_out(_):
        await (give_up.wait() if ending == "504" else forever())
        return web.Response(status=504)

    target.handler = time_out
    slow_calls = asyncio.gather(*(gateway.call() for _ in range(5)))
    await wait_until(lambda: len(target.arrivals) == 5)
    clock.advance(1)
    if meanwhile == "an answer":
        target.recovers()
        await gateway.call(key=BOB)
    elif meanwhile == "a stream begins":
        target.streams(*[rpc.progress(), lambda: asyncio.sleep(0.1)] * 100)
        await gateway.stream(body=rpc.call(), key=BOB)
    clock.advance(1)
    give_up.set()
    await slow_calls
    assert (await breaker_of(gateway), (await health_of(gateway))["state"]) == (state, "unhealthy")


async def test_failures_between_streams_that_still_run_are_not_in_a_row(gateway, target):
    for _ in range(6):
        target.streams(rpc.progress(), forever)
        assert (await gateway.stream(SERVER, rpc.call())).response.status == 200
        target.answers(b"", 503)
        await gateway.call()
    assert len(target.arrivals) == 12
