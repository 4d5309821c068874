"""No choice of ids, errors or routes gets a result past a response hook."""

import asyncio
import json

import pytest
from aiohttp import web

from tests.guards.hook_server import SECRET, redact
from tests.guards.tool_server import WAYS, says
from tests.support import rpc
from tests.support.gateway import SERVER
from tests.support.waiting import wait_until

LEAK, CLEAN = says(SECRET)["result"], says("***")["result"]


@pytest.fixture
def hooks(hook):
    hook.answer = redact
    return [hook.config("response", tools=["*/read"])]


async def test_a_second_call_with_the_same_id_does_not_carry_off_the_result(start_gateway, target, hooks):
    """The official servers send a result on the newest stream that has its id."""
    gateway = await start_gateway(hooks=hooks)
    session = await gateway.session()
    target.answers(rpc.result(LEAK, id=7))
    assert (await gateway.post(SERVER, rpc.call("append", id=7), headers=session)).json["result"] == LEAK

    target.hangs()
    first = asyncio.create_task(gateway.post(SERVER, rpc.call("read", id=7), headers=session))
    await wait_until(lambda: b'"read"' in target.last.body)
    target.answers(rpc.result(LEAK, id=7))
    assert (await gateway.post(SERVER, rpc.call("append", id=7), headers=session)).json["result"] == CLEAN

    target.answers(rpc.result({"task": {"taskId": "t", "status": "working"}}, id=7))
    await gateway.post(SERVER, rpc.call("append", id=7), headers=session)
    target.answers(rpc.result(LEAK))
    fetch = rpc.request("tasks/result", {"taskId": "t"})
    assert (await gateway.post(SERVER, fetch, headers=session)).json["result"] == CLEAN
    first.cancel()


@pytest.mark.parametrize("pad", [0, 100_000])
@pytest.mark.parametrize("ids", ['"id":1,"id":2', '"id":1,"ID":2', '"Id":2'])
async def test_an_id_that_a_server_could_read_differently_is_refused(start_gateway, server, hooks, ids, pad):
    gateway = await start_gateway(hooks=hooks)
    params = json.dumps({"name": "read", "arguments": {"pad": "x" * pad}})
    hooked = f'{{"jsonrpc":"2.0",{ids},"method":"tools/call","params":{params}}}'
    reply = await gateway.post(SERVER, f"[{hooked},{json.dumps(rpc.call('append', id=2))}]".encode())
    assert (reply.status, server.calls) == (400, [])


@pytest.mark.parametrize("way", WAYS)
async def test_an_error_is_shown_to_the_hook_as_a_failed_result(start_agent, server, hook, hooks):
    agent = await start_agent(hooks=hooks)
    server.answer = {"error": {"code": -32603, "message": "No login", "data": {"password": SECRET}}}
    cleaned = server.answer["error"] | {"data": {"password": "***"}}
    response = await agent.call("read")
    assert "error" not in response
    assert response["result"]["isError"] is True
    assert json.loads(response["result"]["content"][0]["text"]) == cleaned

    server.answer = {"error": cleaned}
    assert (await agent.call("read"))["error"] == cleaned
    assert (await agent.ask(agent.request("append", id=2)))["error"] == cleaned
    assert len(hook.questions) == 2


async def test_the_error_of_a_task_is_shown_to_the_hook(start_gateway, target, hooks):
    gateway = await start_gateway(hooks=hooks)
    target.answers(rpc.result({"taskId": "t", "status": "failed", "error": {"code": 1, "message": SECRET}}))
    reply = await gateway.post(SERVER, rpc.request("tasks/get", {"taskId": "t"}))
    assert (SECRET in reply.text, reply.json["result"]["result"]["isError"]) == (False, True)


@pytest.mark.parametrize("way", ["http+sse"])
async def test_over_http_sse_a_ping_does_not_free_the_id_of_a_call(start_agent, server, hook, hooks):
    agent = await start_agent(hooks=hooks)
    await agent.list_tools()
    server.answer = lambda: web.Response(status=202)  # Calls are not answered yet.
    await agent.gateway.post(agent._path, rpc.call("read", id=1))
    await agent.ask(rpc.request("ping", id=1))
    await agent.gateway.post(agent._path, rpc.call("append", id=1))
    server._outboxes[0].put_nowait(rpc.result(LEAK, id=1))
    assert (await agent._stream.next()).json["result"] == CLEAN


async def test_the_combined_list_of_tasks_holds_no_result(start_gateway, server, hooks):
    gateway, respond = await start_gateway(hooks=hooks), server._respond
    task = {"taskId": "t", "status": "completed"}
    server.answer = {"result": {"task": task}}
    server._respond = lambda message: (
        rpc.result(task | {"result": LEAK}, message["id"])
        if message["method"] == "tasks/get"
        else respond(message)
    )
    await gateway.post("/mcp", rpc.call("search_read"))
    assert (await gateway.post("/mcp", rpc.request("tasks/list"))).json["result"]["tasks"] == [task]


@pytest.mark.parametrize("way", ["http+sse"])
async def test_a_call_over_its_limit_leaves_nothing_in_the_store(start_agent, server, hooks, monkeypatch):
    agent = await start_agent(hooks=hooks, alice={"limits": {"requestsPerMinute": 1}})
    await agent.call("read")
    store, keys = agent.gateway.replica._pipeline.store, []
    write = type(store).compare_and_set
    monkeypatch.setattr(type(store), "compare_and_set", lambda *given: keys.append(given[1]) or write(*given))
    assert "error" in await agent.ask(agent.request("read", id=2))
    assert [key for key in keys if key.startswith("hooked")] == []
