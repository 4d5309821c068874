"""A call while it is held: its progress, its reply, and all that can end the wait."""

import asyncio
import json
from unittest.mock import AsyncMock

import pytest
from aiohttp import web

from sidecar.pipeline import holding
from tests.approvals.people import (
    CAROL,
    call,
    decide,
    held_by,
    next_pending,
    pending_id,
    settings,
    users,
    with_progress,
)
from tests.control import admin_client
from tests.control.admin_client import reason_of
from tests.guards.tool_server import DONE, WAYS, payload_of, says
from tests.support import rpc
from tests.support.fake_command import fake_command
from tests.support.gateway import SERVER
from tests.support.two_way import EITHER, open_session
from tests.support.waiting import wait_until

LONG = "10m"
DELETE = with_progress(rpc.call("delete"))


async def hold(gateway, message=DELETE, path=SERVER, **options):
    """The stream of a call that is now held, and the id of its request."""
    stream = await gateway.stream(path, message, **{"headers": EITHER} | options)
    return stream, await id_in_progress(stream)


async def id_in_progress(stream):
    progress = (await stream.next()).json
    assert (progress["method"], progress["params"]["progressToken"]) == ("notifications/progress", "t")
    return progress["params"]["message"].partition("?id=")[2]


async def response_on(stream):
    while "method" in (message := (await stream.next()).json):
        pass
    return message


async def hold_by(way, listening, posting):
    if way != "http+sse":
        return await hold(posting, *([named("search_delete"), "/mcp"] if way.startswith("/mcp") else []))
    stream = await listening.stream()
    assert (await posting.post((await stream.next()).data, DELETE)).status == 202
    return stream, await id_in_progress(stream)


def named(tool, arguments=None):
    return with_progress(rpc.call(tool, arguments))


@pytest.mark.parametrize("way", WAYS)
async def test_a_held_call_reports_progress_and_runs_when_another_replica_approves(start_fleet, server, way):
    first, second = await start_fleet(wait=LONG)
    stream, id = await hold_by(way, first, second)
    assert server.calls == []
    await decide(first, id)
    assert await response_on(stream) == rpc.result(DONE["result"])
    assert server.called == ["delete"]


@pytest.mark.parametrize("way", ["json", "http+sse", "/mcp json"])
async def test_a_denial_ends_the_wait(start, server, way):
    gateway = await start(wait=LONG)
    stream, id = await hold_by(way, gateway, gateway)
    await decide(gateway, id, "deny", comment="No")
    assert payload_of(await response_on(stream))["comment"] == "No"
    assert server.calls == []


@pytest.mark.parametrize(
    ("path", "message"),
    [
        ("/mcp/tools", named("search_delete")),
        ("/mcp/found", named("call_tool", {"name": "search_delete", "arguments": {}})),
        ("/mcp/local", named("about")),
        (SERVER, [DELETE]),
        ("/mcp", [named("search_delete")]),
        (SERVER, DELETE | {"params": DELETE["params"] | {"task": {"ttl": 1000}}}),
    ],
    ids=["toolset", "call_tool", "command", "batch", "batch at /mcp", "task"],
)
async def test_other_routes_hold_with_progress(start, target, path, message):
    gateway = await start(
        wait=LONG,
        mcpServers={"search": {"url": f"{target.url}/mcp"}, "local": fake_command()},
        toolsets={"tools": {"tools": ["search/*"]}, "found": {"tools": ["search/*"], "search": True}},
        rules=[{"tools": ["*/delete", "local/*"], "action": "approve", "approvers": ["ops"]}],
    )
    stream, id = await hold(gateway, message, path)
    await decide(gateway, id)
    response = await response_on(stream)
    assert (response["id"], response["result"].get("isError")) == (1, None)


async def test_the_wait_ends_with_approval_pending(start):
    stream, id = await hold(await start(wait="50ms"))
    assert pending_id(await response_on(stream)) == id


async def test_a_client_that_asks_for_no_progress_gets_the_reply_as_it_is(start, server):
    gateway = await start(wait=LONG)
    server.answer = lambda: web.Response(status=404, text="No such session")
    calling = asyncio.create_task(gateway.post(SERVER, rpc.call("delete"), headers=EITHER))
    await decide(gateway, await next_pending(gateway))
    assert ((await calling).status, (await calling).body) == (404, b"No such session")


@pytest.mark.parametrize("size", [10, 300_000])
async def test_json_on_many_lines_becomes_one_event(start, server, size):
    gateway, response = await start(wait=LONG), {"jsonrpc": "2.0", "id": 1, **says("é\n" * size)}
    server.answer = lambda: web.json_response(text=json.dumps(response, indent=2).replace("\n", "\r\n"))
    stream, id = await hold(gateway)
    await decide(gateway, id)
    assert await response_on(stream) == response


@pytest.mark.parametrize(
    ("reply", "told"),
    [
        ({"status": 500, "text": "<html>"}, "HTTP 500"),
        ({"status": 202}, "HTTP 202"),
        ({"status": 400, "text": json.dumps(rpc.error(-32000, "No session", None))}, "No session"),
        ({"status": 400, "text": json.dumps(rpc.error(-32602, "Bad argument"))}, "Bad argument"),
    ],
)
async def test_an_http_error_after_the_stream_began_is_an_error_event(start, server, reply, told):
    gateway = await start(wait=LONG)
    server.answer = lambda: web.Response(**reply)
    stream, id = await hold(gateway)
    await decide(gateway, id)
    response = await response_on(stream)
    assert (response["id"], await stream.rest()) == (1, [])
    assert told in response["error"]["message"]


@pytest.mark.parametrize("way", ["http+sse"])
async def test_an_http_error_after_the_post_was_accepted_comes_on_the_stream(start, server, way):
    gateway = await start(wait=LONG)
    server.answer = lambda: web.Response(status=404)
    stream, id = await hold_by(way, gateway, gateway)
    await decide(gateway, id)
    assert "HTTP 404" in (await response_on(stream))["error"]["message"]


async def test_held_calls_take_no_slot_and_are_bounded(start, server, monkeypatch):
    monkeypatch.setattr(holding, "MAX_WAITING_PER_USER", 2)
    monkeypatch.setattr(holding, "MAX_WAITING", 3)
    gateway = await start(wait=LONG, users=users({"limits": {"maxConcurrent": 1}}))
    [(_, id), _] = [await hold(gateway) for _ in range(2)]
    assert "error" not in await call(gateway, tool="read")
    assert pending_id(await call(gateway)) == id
    await hold(gateway, key=CAROL)
    assert pending_id(await call(gateway, key=CAROL))


@pytest.mark.parametrize("way", ["json", "http+sse", "/mcp json"])
async def test_a_hang_up_leaves_the_approval_for_the_retry(start_fleet, server, way):
    first, second = await start_fleet(wait=LONG)
    stream, id = await hold_by(way, first, second)
    stream.hang_up()
    await wait_until(lambda: not held_by(second))
    await decide(first, id)
    assert server.calls == []
    await call(first, path="/mcp", tool="search_delete")
    assert server.called == ["delete"]


@pytest.mark.parametrize(("path", "tool"), [(SERVER, "delete"), ("/mcp", "search_delete")])
async def test_a_cancel_on_any_replica_ends_that_call_alone(start_fleet, server, path, tool):
    first, second = await start_fleet(wait=LONG)
    headers = await open_session(first) if path == "/mcp" else EITHER
    stream, _ = await hold(first, named(tool), path, headers=headers)
    other, id = await hold(first, named(tool, {"n": 2}) | {"id": 2}, path, headers=headers)
    await first.replica._pipeline.holding.ready()
    await second.post(path, rpc.notification("notifications/cancelled", {"requestId": 1}), headers=headers)
    assert reason_of(await response_on(stream)) == "cancelled"
    await decide(second, id)
    await response_on(other)
    assert [each["arguments"] for each in server.calls] == [{"n": 2}]


@pytest.mark.parametrize("way", ["json", "http+sse"])
async def test_a_block_ends_the_wait(start, server, way):
    gateway = await start(wait=LONG)
    stream, id = await hold_by(way, gateway, gateway)
    await admin_client.block(gateway, tool="search/delete")
    assert reason_of(await response_on(stream)) == "blocked"
    await wait_until(lambda: not held_by(gateway))
    await decide(gateway, id)
    assert server.calls == []


async def test_deleting_the_key_ends_the_wait(start):
    gateway = await start(wait=LONG)
    issued = await admin_client.new_key(gateway)
    stream, _ = await hold(gateway, key=issued["key"])
    await admin_client.delete(gateway, "keys", issued["id"])
    assert reason_of(await response_on(stream)) == "unauthenticated"


@pytest.mark.parametrize(
    ("change", "runs"),
    [
        ({"accessLog": True}, True),
        ({"users": users({"apiKey": "another-key-0123456789"})}, False),
        ({"rules": [{"tools": ["*/delete"], "action": "deny"}]}, False),
    ],
)
async def test_a_held_call_outlasts_only_a_reload_that_does_not_concern_it(
    start, server, target, change, runs
):
    gateway = await start(wait=LONG)
    stream, id = await hold(gateway)
    gateway.reload(target.url, **settings(LONG, **change))
    await decide(gateway, id)
    await response_on(stream)
    assert bool(server.calls) == runs


async def test_a_draining_replica_sends_its_held_calls_to_retry_elsewhere(start_fleet, server):
    first, second = await start_fleet(wait=LONG)
    stream, id = await hold(first)
    closing = asyncio.create_task(first.replica.close(grace=600))
    assert pending_id(await response_on(stream)) == id
    await closing
    await decide(second, id)
    await call(second)
    assert server.called == ["delete"]


@pytest.mark.parametrize("way", ["json", "http+sse"])
async def test_a_held_call_is_logged_once_with_its_outcome(start, access_log, way):
    gateway = await start(wait=LONG, access_log=access_log, accessLog=True)
    stream, id = await hold_by(way, gateway, gateway)
    await decide(gateway, id, "deny")
    await response_on(stream)
    [record] = await wait_until(lambda: [each for each in access_log if each.tool])
    assert (record.status, record.reason, record.rule) == (403, "approval_denied", "rules[0]")


async def test_ending_a_session_ends_only_its_own_held_calls(start, server):
    gateway = await start(wait=LONG)
    ending, staying = [await open_session(gateway, path=SERVER) for _ in range(2)]
    (ended, _), (kept, id) = [await hold(gateway, headers=each) for each in (ending, staying)]
    await gateway.request("DELETE", SERVER, headers=ending)
    assert reason_of(await response_on(ended)) == "cancelled"
    await decide(gateway, id)
    assert await response_on(kept) == rpc.result(DONE["result"])


async def test_a_long_wait_with_no_progress_has_keep_alives(start, monkeypatch):
    monkeypatch.setattr("sidecar.pipeline.held_request.CHECK_SECONDS", 0.01)
    gateway = await start(wait=LONG, sseKeepAlive="10ms")
    stream = await gateway.stream(SERVER, rpc.call("delete"))
    await stream.wait_for_comments(2)
    await decide(gateway, await next_pending(gateway))
    assert await response_on(stream) == rpc.result(DONE["result"])


async def test_many_held_calls_ask_the_store_no_more_often_than_a_few(start, server, monkeypatch):
    """Here they never would, so the progress and the decision that follow do not come from a check."""
    monkeypatch.setattr("sidecar.pipeline.held_request.CHECK_SECONDS", 0.01)
    monkeypatch.setattr("sidecar.pipeline.held_request.PROGRESS_SECONDS", 0.01)
    monkeypatch.setattr("sidecar.pipeline.held_request._CHECKS_AT_ONCE", 1e-6)
    gateway = await start(wait=LONG)
    approvals = gateway.replica.snapshot.controls.approvals
    monkeypatch.setattr(approvals, "request", AsyncMock(wraps=approvals.request))
    stream, id = await hold(gateway)
    for _ in range(3):
        await id_in_progress(stream)
    assert approvals.request.await_count == 1
    await decide(gateway, id)
    assert (await response_on(stream))["result"] == DONE["result"]
