"""An agent that repeats a rejected call is stopped, and nothing else notices."""

import asyncio
import json

import pytest
from aiohttp import web

from tests.guards.tool_server import DONE, WAYS, Agent, payload_of, says
from tests.support import rpc
from tests.support.gateway import AGENT, BOB, SERVER
from tests.support.monitoring import scrape
from tests.support.redis_server import RedisServer
from tests.support.sse import event
from tests.support.waiting import wait_until

ON = {"loopBreaker": {"enabled": True}}
REJECTION = {"error": "tracing_gap", "message": "No plan yet.", "task_id": "t1", "correlation_id": "c1"}
REJECTED = says(REJECTION)


@pytest.fixture
def server(server):
    server.answer = REJECTED
    return server


def is_open(response):
    return "circuit_open" in json.dumps(response)


async def opens(agent, times, *tool, **arguments):
    """For each of some equal calls, whether it got circuit_open."""
    return [is_open(await agent.call(*tool, **arguments)) for _ in range(times)]


@pytest.mark.parametrize("way", WAYS)
async def test_replicas_count_together(start_gateway, server, redis, way):
    shared = {"address": redis.address, "timeout": "10s", "keyPrefix": f"way{WAYS.index(way)}"}
    replicas = [await start_gateway(redis=shared, clock=None, **ON) for _ in range(2)]
    agent = Agent(replicas[0], server)

    async def call(id, **arguments):
        agent.gateway = replicas[id % 2]
        return await agent.call(id=id, task_id="t1", **arguments)

    for id in (0, 1):
        assert await call(id) == rpc.result(REJECTED["result"], id)
    third, fourth = await call(2), await call(3)
    assert (third["id"], fourth["id"], len(server.calls)) == (2, 3, 3)
    assert (
        payload_of(third)
        == payload_of(fourth)
        == {
            "error": "circuit_open",
            "message": "read was rejected 3 times within 60 s, last as tracing_gap.",
            "remediate": payload_of(third)["remediate"],
            "missing": [],
            "inner": REJECTION,
            "task_id": "t1",
            "correlation_id": "c1",
        }
    )

    server.answer = DONE
    assert await call(5, plan="ready") == rpc.result(DONE["result"], 5)
    server.answer = REJECTED
    assert [is_open(await call(id)) for id in (6, 7, 8)] == [False, False, True]
    assert len(server.calls) == 7


@pytest.mark.parametrize("way", ["json", "stream", "http+sse"])
async def test_with_redis_down_the_original_answer_passes(start_agent, server):
    with RedisServer() as redis:
        agent = await start_agent(redis={"address": redis.address, "timeout": "10s"}, clock=None, **ON)
        assert await opens(agent, 3) == [False, False, True]
    for _ in range(4):
        assert await agent.call() == rpc.result(REJECTED["result"])


async def test_racing_rejections_are_each_counted(start_agent, server, redis):
    shared = {"address": redis.address, "timeout": "10s", "keyPrefix": "race"}
    agent = await start_agent(redis=shared, clock=None, loopBreaker={"enabled": True, "limit": 20})
    answers = await asyncio.gather(*(agent.call(attempt=number) for number in range(24)))
    assert sum(map(is_open, answers)) == 5


async def test_it_is_off_unless_enabled(start_agent, server):
    assert await opens(await start_agent(), 4) == [False] * 4
    assert await opens(await start_agent(server={"normalizeErrors": True}), 4) == [False] * 4


async def test_another_user_server_tool_or_task_is_unaffected(start_agent, server, target):
    agent = await start_agent(mcpServers={name: {"url": target.url} for name in ("search", "other")}, **ON)
    assert (await opens(agent, 3, task_id="t1"))[-1]
    assert not is_open(await Agent(agent.gateway, server, BOB).call(task_id="t1"))
    assert not is_open((await agent.gateway.post("/mcp/other", agent.request(task_id="t1"))).json)
    assert not is_open(await agent.call("append", task_id="t1"))
    assert not is_open(await agent.call(task_id="t2"))
    assert not is_open(await agent.call())


async def test_direct_calls_and_the_one_endpoint_share_a_count(start_agent, server):
    agent = await start_agent(**ON)
    await opens(agent, 3, a=1)
    assert is_open((await agent.gateway.post("/mcp", rpc.call("search_read", {"a": 1}))).json)
    assert len(server.calls) == 3


async def test_only_arguments_that_failed_are_held_back_in_whatever_order(start_agent, server):
    agent = await start_agent(**ON)
    assert [is_open(await agent.call(a=a, b=0)) for a in (1, 2, 3, 4)] == [False, False, True, True]
    assert len(server.calls) == 4
    assert [is_open(await agent.call(b=0, a=a)) for a in (1, 2, 3, 4)] == [True] * 4
    assert len(server.calls) == 4


async def test_a_rejection_counts_for_one_window_and_held_back_calls_do_not_prolong_it(start_agent, clock):
    agent = await start_agent(loopBreaker={"enabled": True, "limit": 2, "window": "10s"})
    assert await opens(agent, 1) == [False]
    clock.advance(11)
    assert await opens(agent, 2) == [False, True]
    clock.advance(9)
    assert await opens(agent, 2) == [True, True]
    clock.advance(2)
    assert await opens(agent, 1) == [False]


@pytest.mark.parametrize(
    "answer", [says({"error": "not_found"}), {"result": {"resultType": "input_required"}}], ids=str
)
async def test_an_answer_that_is_no_success_does_not_clear_the_count(start_agent, server, answer):
    agent = await start_agent(**ON)
    await opens(agent, 2)
    server.answer = answer
    await agent.call()
    server.answer = REJECTED
    assert is_open(await agent.call())


async def test_a_slow_success_clears_the_rejections_that_came_meanwhile(start_agent, target):
    agent, rejecting, finish = await start_agent(**ON), target.handler, asyncio.Event()
    target.streams(finish.wait, rpc.result(DONE["result"]))
    slow = await agent.gateway.stream(body=agent.request(slow=True))
    target.handler = rejecting
    await opens(agent, 3)
    finish.set()
    await slow.rest()
    assert await opens(agent, 1) == [False]


@pytest.mark.parametrize("path", [SERVER, "/mcp"])
async def test_transport_failures_and_the_gateways_refusals_never_count(start_gateway, dead_url, path):
    gateway = await start_gateway(
        dead_url,
        loopBreaker={"enabled": True, "limit": 1},
        group={"tools": {"deny": ["*delete"]}},
        alice={"limits": {"requestsPerMinute": 2}},
    )
    tools = ["search_delete"] * 2 + ["search_read"] * 4
    assert [(await gateway.post(path, rpc.call(tool))).status for tool in tools] == [
        403,
        403,
        502,
        502,
        429,
        429,
    ]


async def test_a_held_back_call_is_a_result_that_uses_no_quota_and_is_in_the_metrics(start_agent):
    agent = await start_agent(alice={"limits": {"requestsPerMinute": 4}}, errors={"inBand": False}, **ON)
    assert (await opens(agent, 6), agent.status) == ([False] * 2 + [True] * 4, 200)
    assert "result" in await agent.call("append")
    metrics = await scrape(agent.gateway)
    assert metrics.value("loop_breaks_total", target="search") == 4
    assert metrics.by("reason", "refusals_total") == {"circuit_open": 3}


async def test_of_a_huge_rejection_only_the_start_is_stored(start_agent, server):
    agent, huge = (
        await start_agent(**ON),
        REJECTION | {"message": "é" * 50_000, "correlation_id": "c" * 50_000},
    )
    server.answer = says(huge)
    await opens(agent, 2)
    third, fourth = payload_of(await agent.call()), payload_of(await agent.call())
    assert third["inner"] == huge
    assert fourth["inner"]["truncated"].startswith('{"error":"tracing_gap"')
    assert fourth["task_id"] == "t1"
    assert len(json.dumps(fourth, ensure_ascii=False)) < 10_000


@pytest.mark.parametrize("arguments", [None, [1], "text", {"task_id": {"a": ["\ud800", 2**70]}}], ids=ascii)
async def test_arguments_of_any_shape_are_counted(start_agent, arguments):
    agent, call = await start_agent(**ON), rpc.request("tools/call", {"name": "read", "arguments": arguments})
    assert [is_open(await agent.ask(call)) for _ in range(4)] == [False, False, True, True]


# HTTP+SSE


@pytest.mark.parametrize("way", ["http+sse"])
async def test_a_rejected_post_counts_and_the_open_circuit_comes_on_the_stream(start_agent, server):
    agent = await start_agent(**ON)
    server.answer = lambda: web.json_response({"detail": "No."}, status=403)
    seen = [(is_open(await agent.call(id=id)), agent.status) for id in range(4)]
    assert seen == [(False, 403), (False, 403), (True, 202), (True, 202)]
    assert len(server.calls) == 3


@pytest.mark.parametrize("way", ["http+sse"])
async def test_an_answer_is_not_taken_for_that_of_an_earlier_call_with_its_id(start_agent):
    limited = {"toolLimits": {"append": {"requestsPerHour": 1}}}
    agent = await start_agent(server=limited, loopBreaker={"enabled": True, "limit": 2})
    await agent.call("append")
    assert (await agent.call("append"))["error"]["data"]["reason"] == "rate_limited"
    assert await opens(agent, 2, "read") == [False, True]


# Batches


@pytest.mark.parametrize("way", ["json", "stream", "http+sse"])
async def test_a_batch_is_judged_call_by_call_and_held_back_only_as_a_whole(start_agent, server):
    agent = await start_agent(**ON)
    repeats = [agent.request(id=id) for id in (1, "1", 2)]
    assert list(map(is_open, await agent.ask(repeats))) == [False, False, True]
    for other in (agent.request("append", id=3), rpc.request("ping", id=3), rpc.progress()):
        server.calls.clear()
        first, *others = await agent.ask([repeats[0], other])
        assert is_open(first) and not is_open(others)
        assert "read" in server.called
    server.calls.clear()
    assert is_open(await agent.ask(repeats))
    assert not server.calls


async def test_calls_that_share_an_id_are_not_blamed_for_each_other(start_agent, server):
    agent = await start_agent(**ON)
    await opens(agent, 3, "read")
    for other in (agent.request("append"), rpc.request("ping")):
        for _ in range(3):
            assert not is_open(await agent.ask([other, agent.request("read")]))
    assert server.called.count("append") == 3
    assert await opens(agent, 1, "append") == [False]
    assert list(map(is_open, await agent.ask([agent.request("read")] * 2))) == [True, True]


# What it must leave alone


@pytest.mark.parametrize("answer", [DONE, REJECTED], ids=["success", "first rejection"])
async def test_an_answer_that_it_lets_through_keeps_its_bytes(start_gateway, target, answer):
    gateway, body = await start_gateway(**ON), json.dumps({"id": 1, **answer}, indent=3).encode()
    target.answers(body, headers={"ETag": '"a"'})
    reply = await gateway.call()
    assert (reply.body, reply.headers["ETag"]) == (body, '"a"')


@pytest.mark.parametrize(
    ("keys", "headers"),
    [
        ({}, {}),
        ({"maxBodyBytes": 100_000}, {}),
        ({"maxBodyBytes": 1_000_000, "maxBufferedBytes": 1_000_000}, {}),
        ({}, {"Content-Encoding": "x-unknown"}),
    ],
    ids=["held", "above maxBodyBytes", "above the user's buffer", "unreadable"],
)
async def test_a_large_reply_arrives_whole(start_gateway, target, keys, headers):
    gateway, body = await start_gateway(**ON, **keys), json.dumps({"id": 1, **says("x" * 900_000)}).encode()
    target.answers(body, headers=headers)
    reply = await gateway.call()
    assert (reply.status, reply.body == body) == (200, True)


@pytest.mark.parametrize(("path", "tool"), [(SERVER, "read"), ("/mcp", "search_read")])
async def test_progress_arrives_before_the_answer_exists(start_agent, target, path, tool):
    agent, finish = await start_agent(loopBreaker={"enabled": True, "limit": 1}), asyncio.Event()
    await agent.gateway.post("/mcp", rpc.call("search_append"))  # Opens the gateway's own session.
    target.streams(rpc.progress(), finish.wait, event(rpc.result(REJECTED["result"]), id=9))
    stream = await agent.gateway.stream(path, rpc.call(tool))
    assert (await stream.next()).json == rpc.progress()
    finish.set()
    assert [is_open(each.json) for each in await stream.rest()] == [True]


async def test_a_download_keeps_its_range_and_streams(start_gateway, target):
    gateway, finish = await start_gateway(**ON), asyncio.Event()
    target.streams(b"start", finish.wait, content_type="application/octet-stream")
    async with await gateway.open("GET", f"{SERVER}/export.bin", headers={"Range": "bytes=0-"}) as response:
        assert await response.content.readany() == b"start"
    assert target.last.headers["Range"] == "bytes=0-"
    await wait_until(lambda: target.last.disconnected)


async def test_prompts_and_agents_are_not_counted(start_gateway, target):
    gateway = await start_gateway(loopBreaker={"enabled": True, "limit": 1})
    target.answers(rpc.error(-32602, "No."))
    assert not is_open((await gateway.post(SERVER, rpc.request("prompts/get", {"name": "read"}))).json)
    assert not is_open((await gateway.call(AGENT)).json)
