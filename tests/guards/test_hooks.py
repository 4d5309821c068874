"""`hooks`: outside services that allow, deny or replace a call's arguments and its result."""

import asyncio
import json
import sys
import uuid
from unittest.mock import AsyncMock

import pytest
from aiohttp import web

from sidecar.store.interface import StoreDown
from sidecar.store.memory import MemoryStore
from tests.guards.hook_server import SECRET, HookServer, redact
from tests.guards.tool_server import DONE, WAYS, Agent, says
from tests.support import rpc
from tests.support.combined import stateless, with_progress
from tests.support.gateway import SERVER
from tests.support.processes import CHECKOUT
from tests.support.sse import event
from tests.support.waiting import forever

LEAK, CLEAN = says(SECRET)["result"], says("***")["result"]
KEY = {"encryptionKey": "0123456789abcdef0123456789abcdef"}


@pytest.fixture
def shared_redis(redis):
    return {"address": redis.address, "keyPrefix": uuid.uuid4().hex, "timeout": "10s"}


def replace_env(question):
    return {"action": "replace", "arguments": question["arguments"] | {"env": question["arguments"]["then"]}}


@pytest.mark.parametrize("way", WAYS)
async def test_a_hook_is_asked_about_the_call_and_then_its_result(start_agent, server, hook):
    agent = await start_agent(hooks=[hook.config(tools=["search/read"])], **KEY)
    assert (await agent.call("append"))["result"] == (await agent.call(path="a"))["result"] == DONE["result"]
    await agent.list_tools()
    call = {
        "user": "alice",
        "groups": ["team"],
        "server": "search",
        "tool": "read",
        "arguments": {"path": "a"},
    }
    assert hook.questions == [
        call | {"phase": "request", "result": None},
        call | {"phase": "response", **DONE},
    ]
    assert len({arrival.connection for arrival in hook.target.arrivals}) == 1


@pytest.mark.parametrize("size", [0, 2_000_000])
@pytest.mark.parametrize("way", ["gzip json", "gzip stream", "http+sse", "/mcp stream"])
async def test_a_hook_replaces_arguments_and_results_of_any_size(start_agent, server, hook, size):
    hook.answer = lambda question: (redact if question["result"] else replace_env)(question)
    server.answer, pad = says("x" * size + SECRET), "y" * size
    agent = await start_agent(hooks=[hook.config(timeout=30)])
    assert (await agent.call(then="dev", pad=pad))["result"] == says("x" * size + "***")["result"]
    assert server.calls[0]["arguments"] == {"then": "dev", "pad": pad, "env": "dev"}


async def test_each_hook_sees_what_the_one_before_left(start_agent, server, hook, start_target):
    second = HookServer(await start_target())
    hook.answer = lambda question: (redact if question["result"] else replace_env)(question)
    server.answer = says(SECRET)
    await (await start_agent(hooks=[hook.config(), second.config()])).call(then="dev")
    sent = {"then": "dev", "env": "dev"}
    assert [(each["arguments"], each["result"]) for each in second.questions] == [(sent, None), (sent, CLEAN)]


async def test_rules_and_headers_go_by_the_arguments_that_are_finally_sent(
    start_gateway, server, target, hook
):
    schema = {"type": "object", "properties": {"env": {"type": "string", "x-mcp-header": "Where"}}}
    server.tools, hook.answer = [{"name": "read", "inputSchema": schema}], replace_env
    rule = {"tools": ["*/*"], "when": 'args.env == "prod"', "action": "deny"}
    gateway = await start_gateway(hooks=[hook.config("request")], rules=[rule])

    async def call(env, then):
        body = stateless(rpc.call("read", {"env": env, "then": then}))
        return (await gateway.post(SERVER, body, headers={"Mcp-Param-Where": env})).status

    assert (await call("dev", "prod"), await call("prod", "dev")) == (403, 200)
    assert (
        [each["arguments"]["env"] for each in server.calls]
        == target.last.headers.getall("Mcp-Param-Where")
        == ["dev"]
    )


@pytest.mark.parametrize("phase", ["request", "response"])
@pytest.mark.parametrize("way", ["json", "stream", "http+sse", "/mcp json"])
async def test_a_denial_carries_the_hooks_message(start_agent, server, hook, phase):
    hook.answer = {"action": "deny", "message": "That looks like a card number."}
    error = (await (await start_agent(hooks=[hook.config(phase)])).call())["error"]
    assert (error["code"], error["data"]["reason"]) == (-31403, "tool_denied")
    assert error["message"].endswith("That looks like a card number.")
    assert len(server.calls) == (phase == "response")


@pytest.mark.parametrize("phase", ["request", "response"])
@pytest.mark.parametrize("fail_open", [False, True])
async def test_a_hook_that_is_slow_down_or_answers_nonsense_fails_closed(
    start_gateway, server, target, hook, dead_url, phase, fail_open
):
    gateway = await start_gateway()
    for keys, answer, cause in [
        ({"timeout": "10ms"}, lambda _: forever(), "did not answer within 0.01 s"),
        ({"url": dead_url}, {}, "refused"),
        ({}, lambda _: web.json_response({"action": "allow"}, status=500), "answered HTTP 500"),
        ({}, lambda _: web.Response(status=302, headers={"Location": "/check"}), "answered HTTP 302"),
        ({}, lambda _: web.Response(text="allow"), "not a JSON object"),
        ({}, [{"action": "allow"}], "not a JSON object"),
        ({}, {"action": "ALLOW"}, "not allow, deny or replace"),
        ({}, {"action": "replace", "arguments": [], "result": "x"}, "without an object"),
        ({}, {"action": "allow", "pad": "x" * 20_000}, "larger than maxBodyBytes"),
    ]:
        gateway.reload(
            target.url, hooks=[hook.config(phase, failOpen=fail_open, **keys)], maxBodyBytes=10_000
        )
        hook.answer, server.calls = answer, []
        reply = await gateway.call()
        assert len(server.calls) == (fail_open or phase == "response")
        if fail_open:
            assert reply.json["result"] == DONE["result"]
        else:
            assert (reply.status, reply.error["data"]["reason"]) == (503, "hook_failed")
            assert "hooks[0]" in reply.error["message"]
            assert cause in reply.error["message"]
            assert "127.0.0.1" not in reply.text


async def test_a_hook_is_reached_through_the_proxy(start_agent, hook):
    url = "http://scanner.invalid/check"
    agent = await start_agent(hooks=[{"url": url}], proxy=hook.target.url, server={"proxy": False})
    assert "result" in await agent.call()
    assert hook.target.paths == [url, url]


async def test_a_hook_closes_what_it_could_not_read(start_gateway, server, hook):
    gateway = await start_gateway(hooks=[hook.config("response")])
    assert (await gateway.get(f"{SERVER}/results/1")).status == 403
    assert (await gateway.post(SERVER, b"name=read")).status == 400
    assert (await gateway.post(SERVER, rpc.call("read", {"a": 1, "A": 2}))).status == 400


async def test_progress_does_not_wait_for_the_hook(start_gateway, target, hook):
    has_progress = asyncio.Event()

    async def after_progress(question):
        await has_progress.wait()
        return redact(question)

    hook.answer = after_progress
    target.streams(event(rpc.progress()) + event(rpc.result(LEAK)))
    gateway = await start_gateway(hooks=[hook.config("response")])
    stream = await gateway.stream(SERVER, with_progress(rpc.call()))
    assert (await stream.next()).json == rpc.progress()
    has_progress.set()
    assert (await stream.next()).json == rpc.result(CLEAN)


async def test_a_result_that_cannot_be_shown_to_the_hook_is_withheld(start_gateway, target, hook):
    gateway = await start_gateway(hooks=[hook.config("response")], maxBodyBytes=100_000)
    target.answers(json.dumps(rpc.result(LEAK)).encode(), headers={"Content-Encoding": "compress"})
    assert (await gateway.call()).status == 502
    target.answers(rpc.result(says(SECRET * 100_000)["result"]))
    assert (await gateway.call()).status == 502


async def test_in_a_batch_only_the_denied_result_is_withheld(start_gateway, server, hook):
    hook.answer = {"action": "deny"}
    gateway = await start_gateway(hooks=[hook.config("response", tools=["*/read"])])
    for ids, expected in [((1, 2), [False, True]), ((1, 1), [False, False]), ((1, "1"), [False, False])]:
        reply = await gateway.post(SERVER, [rpc.call("read", id=ids[0]), rpc.call("append", id=ids[1])])
        assert ["result" in each for each in reply.json] == expected


async def test_a_result_on_a_stream_resumed_at_another_replica_is_checked(
    start_gateway, target, hook, shared_redis
):
    hook.answer = redact
    keys = {"hooks": [hook.config("response", tools=["*/echo"])], "redis": shared_redis, **KEY}
    first, second = await start_gateway(**keys), await start_gateway(**keys)
    session = await first.session()
    target.streams(event(rpc.progress(), id="e1"))
    await first.post(SERVER, rpc.call("echo", {"a": 1}), headers=session)
    target.streams(rpc.result(LEAK), rpc.result(LEAK, id="forgotten"), rpc.result({"tools": []}, id=3))
    stream = await second.stream(headers=session | {"Last-Event-ID": "e1"})
    assert [each.json["result"] for each in await stream.rest()] == [CLEAN, CLEAN, {"tools": []}]
    assert [(each["tool"], each["arguments"]) for each in hook.questions] == [
        ("echo", {"a": 1}),
        (None, None),
    ]


@pytest.mark.parametrize("way", ["http+sse"])
async def test_over_http_sse_another_calls_id_does_not_clear_a_result(
    start_gateway, server, hook, shared_redis
):
    hook.answer, server.answer = redact, says(SECRET)
    keys = {"hooks": [hook.config("response", tools=["*/read"])], "redis": shared_redis}
    agent = Agent(await start_gateway(**keys), server)
    assert (await agent.call("append"))["result"] == LEAK
    agent.gateway = await start_gateway(**keys)
    assert (await agent.call("read"))["result"] == CLEAN
    server.answer = lambda: web.json_response({}, status=500)
    await agent.call("append")  # Its id stays in use.
    server.answer = says(SECRET)
    assert (await agent.call("read"))["result"] == CLEAN
    assert [each["tool"] for each in hook.questions] == ["read", None]


@pytest.mark.parametrize("way", ["http+sse"])
async def test_over_http_sse_a_hooked_call_needs_the_store(start_agent, server, hook, monkeypatch):
    agent = await start_agent(hooks=[hook.config("response", tools=["*/read"])])
    await agent.list_tools()
    monkeypatch.setattr(MemoryStore, "compare_and_set", AsyncMock(side_effect=StoreDown))
    assert (await agent.call("read"))["error"]["data"]["reason"] == "store_unavailable"
    assert "result" in await agent.call("append")
    assert server.called == ["append"]


async def test_arguments_that_are_kept_for_a_hook_stay_in_the_memory_budget(start_gateway, target, hook):
    target.streams(rpc.progress(), forever)
    gateway = await start_gateway(hooks=[hook.config("response")])
    await (await gateway.stream(SERVER, rpc.call("read", {"text": "x" * 100_000}))).next()
    assert gateway.replica._pipeline.budget.total >= 100_000


async def test_a_tasks_result_is_checked_however_it_is_fetched(start_gateway, target, hook):
    hook.answer = redact
    gateway = await start_gateway(hooks=[hook.config("response", tools=["*/read"])])
    for tool in ("read", "append"):
        target.answers(rpc.result({"task": {"taskId": f"of-{tool}", "status": "working"}}))
        await gateway.post(SERVER, rpc.call(tool))
    assert hook.questions == []
    for task_id, expected in [("of-read", CLEAN), ("of-append", LEAK), ("unknown", CLEAN)]:
        done = {"taskId": task_id, "status": "completed", "result": LEAK}
        for method, answer, find in [
            ("tasks/result", rpc.result(LEAK), lambda got: got["result"]),
            ("tasks/get", rpc.result(done), lambda got: got["result"]["result"]),
            ("tasks/list", rpc.result({"tasks": [done]}), lambda got: got["result"]["tasks"][0]["result"]),
            (
                "subscriptions/listen",
                rpc.notification("notifications/tasks", done),
                lambda got: got["params"]["result"],
            ),
        ]:
            target.streams(answer)
            reply = await gateway.post(SERVER, rpc.request(method, {"taskId": task_id}))
            assert find(reply.events[0].json) == expected, (task_id, method)
    assert [each["tool"] for each in hook.questions] == ["read"] * 4 + [None] * 4
    target.answers(rpc.result(LEAK))
    two_ids = rpc.request("tasks/result", {"taskId": "of-append", "TaskId": "of-read"})
    assert (await gateway.post(SERVER, two_ids)).json["result"] == CLEAN


async def test_a_new_hook_ends_a_listening_stream_that_it_does_not_watch(gateway, target, hook):
    target.streams(rpc.progress(), forever)
    stream = await gateway.stream()
    await stream.next()
    gateway.reload(target.url, hooks=[hook.config("response")])
    assert await stream.rest() == []


async def test_the_example_hook_redacts_secrets(start_agent, server, cleanup):
    script = CHECKOUT / "examples/hook/redact_secrets.py"
    process = await asyncio.create_subprocess_exec(
        sys.executable, "-I", script, "0", stdout=asyncio.subprocess.PIPE
    )
    cleanup.push_async_callback(process.communicate)
    cleanup.callback(process.terminate)
    url = (await process.stdout.readline()).split()[-1].decode()
    agent = await start_agent(hooks=[{"url": url, "timeout": 30}])
    assert (await agent.call())["result"] == DONE["result"]
    server.answer = says(f"Use AKIA{'Q' * 16} or sk-{'a' * 24}.")
    assert (await agent.call())["result"] == says("Use [redacted] or [redacted].")["result"]
