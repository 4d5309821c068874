"""Without a session, a task or a retry with `requestState` returns to its endpoint from any replica."""

import secrets

import pytest
from aiohttp import web

from sidecar.frontends import mcp_affinity
from tests.support import rpc
from tests.support.endpoints import arrivals, behind, fleet_store
from tests.support.gateway import BOB, SERVER
from tests.support.redis_server import RedisServer
from tests.support.sse import event
from tests.support.waiting import forever

LARGE = {"padding": ["x" * 100] * 2000}
BEGINNINGS = {
    "extension": lambda id: {"resultType": "task", "taskId": id},
    "2025-11-25": lambda id: {"task": {"taskId": id}},
    "large": lambda id: {"task": {"taskId": id, **LARGE}, **LARGE},
}
NOT_FOUND = {"code": -32602, "message": "Task not found"}


def begin_with(targets, beginning):
    """A call with no state begins something under a new id. Every result names its port and that id."""
    for target in targets:

        async def handle(arrival, port=target.port):
            message, id = arrival.json, secrets.token_hex(100)
            if isinstance(message, list):
                return web.json_response([rpc.result({"port": port}, each["id"]) for each in message])
            is_new = message["method"] == "tools/call" and "requestState" not in message["params"]
            return web.json_response(rpc.result({"port": port, "id": id} | (beginning(id) if is_new else {})))

        target.handler = handle


async def result(gateway, method="tools/call", **params):
    return (await gateway.post(SERVER, rpc.request(method, {"name": "echo"} | params))).json["result"]


async def assert_not_found(gateway, id, **options):
    reply = await gateway.post(SERVER, rpc.request("tasks/get", {"taskId": id}), **options)
    assert reply.status == 200
    assert NOT_FOUND.items() <= reply.error.items()


@pytest.mark.parametrize("form", BEGINNINGS)
async def test_a_task_keeps_its_id_and_its_endpoint(start_pair, three, form):
    begin_with(three, BEGINNINGS[form])
    one, other = await start_pair(**behind(*three))
    for _ in range(3):
        begun = await result(one)
        assert begun.get("task", begun)["taskId"] == begun["id"]
        for method in ("tasks/get", "tasks/result", "tasks/update", "tasks/cancel"):
            assert (await result(other, method, taskId=begun["id"]))["port"] == begun["port"]


@pytest.mark.parametrize("padding", [{}, LARGE], ids=["small", "large"])
async def test_a_retry_returns_with_its_state_unchanged(start_pair, three, padding):
    begin_with(three, lambda id: {"resultType": "input_required", "requestState": id, **padding})
    one, other = await start_pair(**behind(*three))
    for _ in range(6):
        asked = await result(one)
        assert asked["requestState"] == asked["id"]
        assert (await result(other, requestState=asked["id"], arguments=padding))["port"] == asked["port"]
    assert "port" in await result(other, requestState="one that the gateway never saw")


@pytest.mark.parametrize(
    "message",
    [rpc.result({"taskId": "t"}), rpc.notification("notifications/tasks/status", {"taskId": "t"})],
    ids=["result", "notification"],
)
async def test_a_task_on_a_stream_is_on_record_before_its_event_is_sent(start_pair, three, message):
    for each in three:
        each.streams(event(message), forever)
    one, other = await start_pair(**behind(*three))
    assert (await (await one.stream(body=rpc.call())).next()).json == message
    (home,) = [each for each in three if each.arrivals]
    home.recovers()
    for _ in range(4):
        await result(other, "tasks/get", taskId="t")
    assert sorted(arrivals(three)) == [0, 0, 5]


async def test_a_task_is_not_found_by_others_or_with_an_odd_id_or_once_it_is_gone(start_gateway, three):
    begin_with(three, BEGINNINGS["extension"])
    gateway = await start_gateway(**behind(*three))
    begun = await result(gateway)
    await assert_not_found(gateway, begun["id"], key=BOB)
    for odd in ("never", None, 7, [begun["id"]], "\ud800", "x" * 2_000_000):
        await assert_not_found(gateway, odd)
    gateway.reload("", agents={}, **behind(*(each for each in three if not each.arrivals)))
    await assert_not_found(gateway, begun["id"])
    assert sum(arrivals(three)) == 1


async def test_a_task_is_kept_for_the_retention_after_its_last_use(start_gateway, three, clock):
    begin_with(three, BEGINNINGS["extension"])
    gateway = await start_gateway(**behind(*three, taskRetention="1h"))
    begun = await result(gateway)
    for _ in range(2):
        clock.advance(3500)
        assert (await result(gateway, "tasks/get", taskId=begun["id"]))["port"] == begun["port"]
    clock.advance(3601)
    await assert_not_found(gateway, begun["id"])


async def test_a_task_on_an_unreachable_endpoint_gets_502(start_gateway, three):
    begin_with(three, BEGINNINGS["extension"])
    gateway = await start_gateway(**behind(*three))
    begun = await result(gateway)
    await next(each for each in three if each.arrivals).close()
    assert (await gateway.post(SERVER, rpc.request("tasks/get", {"taskId": begun["id"]}))).status == 502


async def test_a_batch_goes_to_one_endpoint_or_is_refused(start_gateway, three):
    begin_with(three, BEGINNINGS["extension"])
    gateway = await start_gateway(**behind(*three))
    by_port = {each["port"]: each["id"] for each in [await result(gateway) for _ in range(9)]}
    batch = [rpc.request("tasks/get", {"taskId": id}, port) for port, id in by_port.items()]
    (only,) = (await gateway.post(SERVER, batch[:1])).json
    assert only["result"]["port"] == only["id"]
    assert (await gateway.post(SERVER, batch)).status == 400


async def test_without_the_store_only_tasks_get_503(start_gateway, three):
    with RedisServer() as redis:
        gateway = await start_gateway(**behind(*three), redis=fleet_store(redis))
        redis.kill()
        assert await gateway.statuses(2) == [200, 200]
        assert (await gateway.post(SERVER, rpc.request("tasks/get", {"taskId": "t"}))).status == 503
        begin_with(three, lambda id: {"taskId": "never learnt"})
        reply = await gateway.call()
        assert (reply.status, b"never learnt" in reply.body) == (503, False)


async def test_a_task_for_which_there_is_no_room_gets_records_full(start_gateway, three, monkeypatch):
    monkeypatch.setattr(mcp_affinity, "_MAX_RECORDS", 1)
    gateway = await start_gateway(**behind(*three))
    begin_with(three, lambda id: {"taskId": secrets.token_hex(4)})
    first, second = await gateway.call(), await gateway.call()
    assert (first.status, second.status, second.error["data"]["reason"]) == (200, 503, "records_full")


async def test_tasks_result_is_no_method_of_the_stateless_revision(start_gateway, three):
    gateway = await start_gateway(**behind(*three))
    params = {"taskId": "t", "_meta": {"io.modelcontextprotocol/protocolVersion": "2026-07-28"}}
    reply = await gateway.post(SERVER, rpc.request("tasks/result", params))
    assert (reply.status, reply.error["code"]) == (404, -32601)


@pytest.mark.parametrize("padding", [{}, LARGE], ids=["small", "large"])
async def test_a_list_has_the_callers_tasks_from_every_endpoint(start_pair, three, padding):
    for target in three:

        async def handle(arrival, tasks=[]):  # noqa: B006 (each endpoint's own)
            if arrival.json["method"] == "tools/call":
                tasks.append({"taskId": secrets.token_hex(4), **padding})
                return web.json_response(rpc.result({"task": tasks[-1]}))
            end = int(arrival.json["params"].get("cursor", 0)) + 2
            more = {"nextCursor": str(end)} if end < len(tasks) else {}
            return web.json_response(rpc.result({"tasks": tasks[end - 2 : end], **more}))

        target.handler = handle
    pair = await start_pair(**behind(*three))
    begun = [(await result(pair[0]))["task"]["taskId"] for _ in range(9)]
    await pair[0].statuses(3, key=BOB)

    pages = [await result(pair[1], "tasks/list")]
    while cursor := pages[-1].get("nextCursor"):
        pages.append(await result(pair[len(pages) % 2], "tasks/list", cursor=cursor, **padding))
    assert sorted(task["taskId"] for page in pages for task in page["tasks"]) == sorted(begun)


async def test_a_list_with_a_cursor_of_no_endpoint_or_in_a_batch_is_refused(start_gateway, three):
    gateway = await start_gateway(**behind(*three))
    for cursor in ("2", "0123456789ab.", 7, ["x"]):
        assert (await gateway.post(SERVER, rpc.request("tasks/list", {"cursor": cursor}))).error[
            "code"
        ] == -32602
    assert (await gateway.post(SERVER, [rpc.request("tasks/list")])).status == 400
    assert not any(arrivals(three))
