"""Rules, hooks, pins, approvals and confirmations, driven as their users drive them."""

import asyncio
import json

import pytest
from aiohttp import web

from sidecar.guards import confirmation
from tests.approvals import people
from tests.guards.hook_server import HookServer
from tests.guards.tool_server import Agent, ToolServer
from tests.support import rpc
from tests.support.gateway import BOB, SERVER
from tests.support.monitoring import scrape
from tests.support.two_way import ACCEPT, open_session, retry, send_stateless
from tests.support.waiting import wait_until


@pytest.fixture(autouse=True)
def server(target):
    return ToolServer(target, "json")


def nonzero(counts):
    return {name: count for name, count in counts.items() if count}


async def test_rules_count_what_they_decide_and_what_they_cannot_across_a_reload(
    start_gateway, server, target
):
    rules = [
        {"tools": ["*/delete"], "action": "deny"},
        {"tools": ["*/read"], "when": 'args.env == "prod"', "action": "deny"},
    ]
    gateway = await start_gateway(rules=rules, bob={"admin": True})
    agent = Agent(gateway, server)
    assert (await scrape(gateway)).by("rule", "rule_decisions_total") == {"rules[0]": 0, "rules[1]": 0}

    await agent.call("delete")
    for arguments in ({"env": "prod"}, {"env": "test"}, {}):
        await agent.call("read", **arguments)
    await agent.list_tools()
    assert (await gateway.get("/admin/api/explain?user=alice&tool=search/delete", key=BOB)).status == 200
    gateway.reload(target.url, rules=rules)

    metrics = await scrape(gateway)
    assert metrics.by("rule", "rule_decisions_total", action="deny") == {"rules[0]": 1, "rules[1]": 2}
    assert metrics.by("rule", "rule_errors_total") == {"rules[1]": 1}


@pytest.mark.parametrize("fails_open", [False, True])
@pytest.mark.parametrize("phase", ["request", "response"])
async def test_each_answer_of_a_hook_is_counted_and_timed(
    start_gateway, start_target, server, phase, fails_open
):
    hook = HookServer(await start_target())
    gateway = await start_gateway(hooks=[hook.config(phase, failOpen=fails_open, timeout="10s")])
    replace = {"action": "replace", "arguments": {}, "result": {}}
    for hook.answer in ({"action": "allow"}, {"action": "deny"}, replace, {}, web.Response(status=500)):
        await Agent(gateway, server).call()

    metrics = await scrape(gateway)
    results = metrics.by("result", "hook_requests_total", hook="hooks[0]", phase=phase)
    assert results == {"allow": 1, "deny": 1, "replace": 1, "failed": 2}
    assert metrics.value("hook_duration_seconds_count", hook="hooks[0]") == 5
    assert metrics.value("refusals_total", reason="hook_failed") == (None if fails_open else 2)


async def test_a_changed_tool_counts_with_no_call_to_it_until_it_is_pinned(
    start_gateway, server, target, tmp_path
):
    def write_pin():
        pin.write_text(json.dumps({"formatVersion": 1, "tools": server.tools}))

    async def count_after_a_list():
        await Agent(gateway, server).list_tools()
        return (await scrape(gateway)).value("changed_tools_total", target="search")

    pin, server.tools = tmp_path / "pin.json", [{"name": "read", "inputSchema": {"type": "object"}}]
    write_pin()
    gateway = await start_gateway(server={"pin": str(pin)})
    assert await count_after_a_list() == 0
    server.tools = [server.tools[0] | {"description": "Another."}]
    assert await count_after_a_list() == 1
    write_pin()
    gateway.reload(target.url, server={"pin": str(pin)})
    assert await count_after_a_list() == 0


@pytest.mark.parametrize(("status", "notice"), [(200, "notified"), (404, "not_notified")])
async def test_approvals_count_by_step_and_none_is_a_failure(start_gateway, start_target, status, notice):
    chat = await start_target()
    chat.answers({}, status)
    gateway = await start_gateway(**people.settings(approvals={"notifyUrl": chat.url}))
    await people.approved(gateway, {"n": 1})
    await people.call(gateway, {"n": 1})
    await people.call(gateway, {"n": 2})
    await people.decide(gateway, people.pending_id(await people.call(gateway, {"n": 2})), "deny")
    await people.call(gateway, {"n": 2})

    async def are_told():
        return (await scrape(gateway)).value("approval_events_total", event=notice) == 2

    await wait_until(are_told)
    metrics = await scrape(gateway)
    events = nonzero(metrics.by("event", "approval_events_total"))
    assert events == {"requested": 2, "approved": 1, "denied": 1, "used": 1, notice: 2}
    assert metrics.by("reason", "refusals_total") == {"approval_pending": 3, "approval_denied": 1}
    assert metrics.by("outcome", "requests_total") == {"refused": 4, "ok": 1}
    assert metrics.by("status", "requests_total").keys() == {"200", "202", "403"}


@pytest.mark.parametrize(("path", "tool"), [(SERVER, "delete"), ("/mcp", "search_delete")])
async def test_a_held_call_is_shown_as_held_and_its_wait_is_no_latency(start_gateway, path, tool):
    gateway = await start_gateway(**people.settings(wait=60))
    finished = []
    gateway.replica._pipeline.on_finish.append(finished.append)
    call = asyncio.create_task(people.call(gateway, path=path, tool=tool))
    await wait_until(lambda: people.held_by(gateway))
    metrics = await scrape(gateway)
    assert (metrics.value("held_calls"), metrics.value("in_flight_requests")) == (1, 0)

    await people.decide(gateway, await people.next_pending(gateway))
    await call

    [record] = await wait_until(lambda: [each for each in finished if each.tool])
    metrics = await scrape(gateway)
    assert metrics.value("held_calls") == 0
    assert 0 < record.held < record.duration
    assert metrics.value("request_duration_seconds_sum") == record.duration - record.held


async def test_confirmations_count_by_answer(start_gateway, monkeypatch):
    gateway, call = await start_gateway(**people.settings()), rpc.call("append")
    asked = await send_stateless(gateway, call, SERVER)
    for answer in ({"action": "decline"}, {"action": "cancel"}, ACCEPT):
        await retry(gateway, call, asked, answer, path=SERVER)
    await people.call(gateway, tool="append")
    monkeypatch.setattr(confirmation, "ANSWER_SECONDS", 0)
    session = await open_session(gateway)
    await gateway.post("/mcp", rpc.call("search_append"), headers=session)

    results = (await scrape(gateway)).by("result", "confirmations_total")
    assert results == {"accepted": 1, "declined": 2, "unanswered": 1, "unavailable": 1}
