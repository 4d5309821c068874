"""What the metrics say of traffic."""

import asyncio
import gzip
import json

import pytest

from tests.support import rpc
from tests.support.gateway import AGENT, SERVER, wire
from tests.support.monitoring import scrape
from tests.support.waiting import forever, wait_until

SEARCH = {"kind": "mcp", "target": "search"}
TOOL_ERROR = rpc.result({"isError": True, "content": []})


async def requests_of(gateway):
    samples = (await scrape(gateway)).samples("requests_total")
    names = ("kind", "target", "method", "status", "outcome")
    return {" ".join(sample.labels[name] for name in names): sample.value for sample in samples}


@pytest.mark.parametrize(
    ("answer", "outcome"),
    [
        (rpc.result({"isError": False, "content": [{"isError": True}]}), "ok"),
        (TOOL_ERROR, "tool_error"),
        (rpc.error(-32602, "Invalid params"), "rpc_error"),
    ],
)
@pytest.mark.parametrize("form", ["json", "gzip", "chunks", "stream"])
async def test_the_outcome_is_read_from_the_answer(gateway, target, form, answer, outcome):
    text = json.dumps(answer).encode()
    if form == "json":
        target.answers(answer)
    elif form == "gzip":
        target.answers(gzip.compress(text), headers={"Content-Encoding": "gzip"})
    elif form == "chunks":
        target.streams(text[:20], lambda: asyncio.sleep(0.01), text[20:], content_type="application/json")
    else:
        target.streams(rpc.progress(), answer)
    await gateway.call()
    assert await requests_of(gateway) == {f"mcp search tools/call 200 {outcome}": 1}
    assert (await scrape(gateway)).by("outcome", "tool_calls_total", target="search") == {outcome: 1}


@pytest.mark.parametrize(
    ("status", "counted"), [(404, "404 rpc_error"), (500, "500 upstream_error"), (401, "502 upstream_error")]
)
async def test_an_http_error_is_not_ok(gateway, target, status, counted):
    target.answers(status=status)
    await gateway.post(AGENT, rpc.request("SendMessage"))
    assert await requests_of(gateway) == {f"agent planner SendMessage {counted}": 1}


async def test_a_hang_up_is_cancelled_and_no_longer_in_flight(gateway, target):
    target.hangs()
    client = await gateway.connect()
    client.send(wire(body=rpc.call()))
    await wait_until(lambda: target.arrivals)
    assert (await scrape(gateway)).value("in_flight_requests", **SEARCH) == 1
    client.hang_up()
    await wait_until(lambda: target.last.disconnected)
    assert await requests_of(gateway) == {"mcp search tools/call 499 cancelled": 1}
    assert (await scrape(gateway)).value("in_flight_requests", **SEARCH) == 0


async def test_refusals_keep_their_real_status_and_say_why(start_gateway):
    gateway = await start_gateway(alice={"limits": {"requestsPerHour": 1}})
    assert await gateway.statuses(3, headers=rpc.OLD_CLIENT) == [200] * 3
    await gateway.call(key="wrong")
    await gateway.call("/mcp/nowhere")
    assert await requests_of(gateway) == {
        "mcp search tools/call 200 ok": 1,
        "mcp search tools/call 429 refused": 2,
        "mcp search POST 401 refused": 1,
        "mcp (unknown) POST 404 refused": 1,
    }
    metrics = await scrape(gateway)
    assert metrics.by("reason", "refusals_total", **SEARCH) == {"rate_limited": 2, "unauthenticated": 1}
    assert metrics.value("rate_limit_rejections_total", scope="user", window="hour") == 2


async def test_a_watchdog_cut_is_counted(start_gateway, target):
    gateway = await start_gateway(requestTimeout="50ms")
    target.hangs()
    await gateway.call()
    assert (await scrape(gateway)).by("target", "watchdog_timeouts_total") == {"search": 1, "planner": 0}
    assert await requests_of(gateway) == {"mcp search tools/call 502 upstream_error": 1}


async def test_a_listening_stream_is_open_but_neither_in_flight_nor_timed(gateway, target):
    target.streams(forever)
    streams = [await gateway.stream(), await gateway.stream(body=rpc.call())]
    metrics = await scrape(gateway)
    assert (metrics.value("open_streams", **SEARCH), metrics.value("in_flight_requests", **SEARCH)) == (2, 1)
    for stream in streams:
        stream.hang_up()
    await wait_until(lambda: all(arrival.disconnected for arrival in target.arrivals))
    metrics = await scrape(gateway)
    assert metrics.value("open_streams", **SEARCH) == 0
    assert metrics.value("request_duration_seconds_count", **SEARCH) == 1
    assert metrics.value("upstream_first_byte_seconds_count", **SEARCH) == 2


async def test_a_duration_runs_from_the_request_to_the_end_of_the_reply(gateway, target):
    target.streams(lambda: asyncio.sleep(0.1), rpc.result())
    await gateway.call()
    metrics = await scrape(gateway)
    duration = metrics.value("request_duration_seconds_sum")
    assert 0 < metrics.value("upstream_first_byte_seconds_sum") < duration
    assert duration > 0.09


async def test_health_and_the_breaker_are_gauges(gateway, target, clock):
    async def condition():
        metrics = await scrape(gateway)
        names = ("target_healthy", "breaker_state", "breaker_opened_total")
        return tuple(metrics.value(name, **SEARCH) for name in names)

    assert await condition() == (None, 0, 0)
    target.answers(status=502)
    await gateway.statuses(7)
    assert await condition() == (0, 2, 1)
    clock.advance(5)
    assert await condition() == (0, 1, 1)
    target.recovers()
    await gateway.call()
    assert await condition() == (1, 0, 1)


async def test_windows_and_limits_are_gauges_but_not_those_of_users(start_gateway, clock):
    gateway = await start_gateway(
        server={"limits": {"maxConcurrent": 5}, "toolLimits": {"ec*": {"requestsPerHour": 4}}},
        agent={"limits": {"requestsPerMonth": 10}},
        group={"limits": {"requestsPerDay": 8}},
        alice={"limits": {"requestsPerDay": 100}},
    )
    await gateway.statuses(2)
    clock.advance(60)
    await gateway.call()
    await gateway.call(AGENT)
    metrics = await scrape(gateway)
    windows = metrics.by("window", "target_window_requests", **SEARCH)
    assert windows == {"minute": 1, "hour": 3, "day": 3, "month": 3}
    ratios = metrics.samples("limit_used_ratio")
    assert {"{scope} {name} {window}".format(**ratio.labels): ratio.value for ratio in ratios} == {
        "mcp search concurrent": 0,
        "agent planner month": 0.1,
        "tool search/ec* hour": 0.75,
        "group team day": 0.5,
    }


async def test_a_tool_gets_its_name_only_once_it_has_worked(gateway, target):
    for answer in (TOOL_ERROR, rpc.result(), TOOL_ERROR):
        target.answers(answer)
        await gateway.call()
    target.recovers()
    assert (await gateway.post(SERVER, rpc.notification("tools/call", {"name": "invented"}))).status == 202
    metrics = await scrape(gateway)
    assert metrics.by("tool", "tool_calls_total") == {"echo": 2, "other": 2}
    assert metrics.by("outcome", "tool_calls_total", tool="echo") == {"ok": 1, "tool_error": 1}


async def test_invented_names_leave_the_series_bounded(gateway):
    client = await gateway.connect()

    async def series_after_inventing(numbers):
        for number in numbers:
            name = f"invented-{number}"
            client.send(wire(path=f"/mcp/{name}", body=None))
            client.send(wire(body=rpc.request(name)))
            client.send(wire(body=rpc.call(name)))
            assert [(await client.reply()).status for _ in range(3)] == [404, 200, 200]
        return sum(len(family.samples) for family in (await scrape(gateway)).families)

    early = await series_after_inventing(range(201))
    assert await series_after_inventing(range(201, 500)) == early
    tools = (await scrape(gateway)).by("tool", "tool_calls_total")
    assert (len(tools), tools["other"]) == (201, 300)


async def test_two_gateways_in_one_process_count_apart(start_gateway):
    used, idle = await start_gateway(), await start_gateway()
    await used.call()
    assert [(await scrape(each)).value("requests_total") for each in (used, idle)] == [1, None]


@pytest.mark.parametrize(("is_error", "outcome"), [(True, "tool_error"), (False, "ok")])
async def test_the_outcome_of_a_reply_too_large_to_keep_is_read_from_its_ends(
    gateway, target, is_error, outcome
):
    content = [{"type": "text", "text": '"isError": true' * 200_000}]
    target.answers(rpc.result({"content": content, "isError": is_error}))
    await gateway.call()
    assert await requests_of(gateway) == {f"mcp search tools/call 200 {outcome}": 1}
