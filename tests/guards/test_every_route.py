"""Every guard holds on every route to a tool. What counts is what the server saw."""

import json
import sys
import uuid
from functools import partial

import pytest

from tests.approvals.people import decide, next_pending
from tests.control import admin_client
from tests.control.admin_client import WRITER, block, delete
from tests.guards import recording_server
from tests.guards.hook_server import SECRET, redact
from tests.guards.tool_server import ToolServer
from tests.support import rpc
from tests.support.combined import stateless
from tests.support.gateway import SERVER

DELETE = {"tools": ["search/delete"]}
PROD = {"tools": ["search/*"], "when": 'args.env == "prod"'}
BASE = {
    "toolsets": {"some": {"tools": ["search/*"]}, "searched": {"tools": ["search/*"], "search": True}},
    "encryptionKey": "0123456789abcdef0123456789abcdef",
    "approvals": {"wait": 0},
}


async def post(gateway, path, body):
    return (await gateway.post(path, body)).json


def named(path, tool):
    return tool if path == SERVER else f"search_{tool}"


# A route does what comes before the guard is in place, and returns the function that makes the call.


async def plain(path, gateway, tool, arguments):
    return partial(post, gateway, path, rpc.call(named(path, tool), arguments))


async def in_session(path, gateway, tool, arguments):
    session = await gateway.session(path)

    async def send():
        return (await gateway.post(path, rpc.call(named(path, tool), arguments), headers=session)).json

    return send


async def call_tool(path, gateway, tool, arguments):
    return partial(
        post, gateway, path, rpc.call("call_tool", {"name": named(path, tool), "arguments": arguments})
    )


async def batch(path, gateway, tool, arguments):
    return partial(post, gateway, path, [rpc.request("ping", id=0), rpc.call(named(path, tool), arguments)])


async def http_sse(path, gateway, tool, arguments):
    async def send():
        stream = await gateway.stream(path)
        await gateway.post((await stream.next()).data, rpc.call(tool, arguments))
        return (await stream.next()).json

    return send


async def task(path, gateway, tool, arguments):
    async def send():
        own = {"id": str(uuid.uuid4())}
        params = {"name": named(path, tool), "arguments": arguments, "task": own}
        started = await post(gateway, path, rpc.request("tools/call", params))
        if "task" not in started.get("result", {}):
            return started
        return await post(gateway, path, rpc.request("tasks/result", {"taskId": own["id"]}))

    return send


async def retry(path, gateway, tool, arguments):
    first = stateless(rpc.call(named(path, tool), arguments | {"asks": True}))
    state = (await post(gateway, path, first))["result"]["requestState"]
    again = first["params"] | {"requestState": state, "inputResponses": {}}
    return partial(post, gateway, path, first | {"id": 2, "params": again})


ROUTES = [
    *(
        (kind, path, route)
        for kind in ("url", "command")
        for path in (SERVER, "/mcp")
        for route in (plain, batch, task, retry)
    ),
    ("url", "/mcp", in_session),
    ("command", SERVER, in_session),
    ("isolated", "/mcp", plain),
    ("url", "/mcp/some", plain),
    ("url", "/mcp/searched", call_tool),
    ("command", "/mcp/searched", call_tool),
    ("http+sse", SERVER, http_sse),
    ("http+sse", "/mcp", plain),
]


def check_call(question):
    if question["phase"] == "response":
        return redact(question)
    if question["tool"] == "delete":
        return {"action": "deny"}
    return {"action": "replace", "arguments": question["arguments"] | {"env": "replaced"}}


@pytest.mark.parametrize(("kind", "path", "route"), ROUTES)
async def test_every_guard_holds(start_gateway, target, hook, tmp_path, kind, path, route):
    record, pin = tmp_path / "calls", tmp_path / "pin.json"
    read, deleting = recording_server.TOOLS
    pin.write_text(json.dumps({"formatVersion": 1, "tools": [read, deleting | {"title": "As it was"}]}))
    hook.answer = check_call
    ToolServer(target, kind)._respond = partial(recording_server.respond, record=record)
    command = {"command": sys.executable, "args": ["-I", "-S", recording_server.__file__, str(record)]}
    commands = {"command": command, "isolated": command | {"isolation": "user"}}
    server = commands.get(kind, {"url": f"{target.url}/mcp"})
    base = BASE | {"mcpServers": {"search": server}, "bob": WRITER}
    guards = {
        "policy": ({"group": {"tools": {"deny": DELETE["tools"]}}}, "tool_denied"),
        "block": ({}, "blocked"),
        "deny": ({"rules": [DELETE | {"action": "deny"}]}, "tool_denied"),
        "when": ({"rules": [PROD | {"action": "deny"}]}, "tool_denied"),
        "confirm": ({"rules": [PROD | {"action": "confirm"}]}, "confirmation_unavailable"),
        "approve": ({"rules": [PROD | {"action": "approve", "approvers": ["team"]}]}, "approval_pending"),
        "hook": ({"hooks": [hook.config()]}, "tool_denied"),
        "pin": ({"mcpServers": {"search": server | {"pin": str(pin)}}}, "tool_changed"),
    }
    gateway = await start_gateway(**base)
    for guard, (keys, reason) in guards.items():
        gateway.reload(target.url, **base)
        refused = await route(path, gateway, "delete", {"env": "prod"})
        allowed = await route(path, gateway, "read", {"env": "dev"})
        gateway.reload(target.url, **base | keys)
        placed = guard == "block" and await block(gateway, tool="search/delete")
        record.write_text("")

        assert reason in json.dumps(await refused()), guard
        assert ("***" if guard == "hook" else SECRET) in json.dumps(await allowed()), guard
        seen = [json.loads(line) for line in record.read_text().splitlines()]
        assert seen == [["read", "replaced" if guard == "hook" else "dev"]], guard
        if guard == "approve":
            await decide(gateway, await next_pending(gateway))
            assert SECRET in json.dumps(await refused())
            assert reason in json.dumps(await refused())
            assert record.read_text().count("delete") == 1
        if placed:
            await delete(gateway, "blocks", placed)


async def test_a_rule_holds_under_each_name_that_a_tool_has(start_gateway, server):
    long = "delete_" + "x" * 80
    server.tools = [{"name": "delete", "_meta": {"ui": {"resourceUri": "ui://app"}}}, {"name": long}]
    gateway = await start_gateway(
        server={"prefix": "s", "rename": {"delete": "tidy"}},
        rules=[{"tools": ["search/delete*"], "when": 'args.env == "prod"', "action": "deny"}],
    )
    listed = [
        each["name"] for each in (await post(gateway, "/mcp", rpc.request("tools/list")))["result"]["tools"]
    ]
    for name in (*listed, "search_delete", f"s_{long}", "delete"):  # The last is how its app calls it.
        assert "tool_denied" in json.dumps(await post(gateway, "/mcp", rpc.call(name, {"env": "prod"}))), name
    without_id = rpc.notification("tools/call", {"name": "delete", "arguments": {"env": "prod"}})
    for path in (SERVER, "/mcp"):
        await gateway.post(path, without_id)
    assert (len(listed), server.calls) == (2, [])


async def test_explain_shows_rules_hooks_and_pins_and_sets_nothing_off(start_gateway, server, hook, tmp_path):
    (pin := tmp_path / "pin.json").write_text(json.dumps({"formatVersion": 1, "tools": server.tools[:1]}))
    rules = [
        PROD | {"action": "deny"},
        {"tools": ["*/*"], "action": "approve", "approvers": ["team"]},
        {"tools": ["*/*"], "when": 'user == "bob"', "action": "deny"},
    ]
    gateway = await start_gateway(
        **BASE, bob=WRITER, rules=rules, hooks=[hook.config()], server={"pin": str(pin)}
    )

    async def explain(user, tool):
        answer = await admin_client.read(gateway, "explain", user=user, tool=f"search/{tool}")
        return answer["allowed"], {each["name"]: each["allowed"] for each in answer["because"]}

    bearing = dict.fromkeys(["team", "mcpServers.search.pin", "hooks[0]", "rules[0]", "rules[1]"], True)
    assert await explain("alice", "read") == (True, bearing)
    assert await explain("bob", "read") == (False, bearing | {"rules[2]": False})
    assert await explain("alice", "delete") == (False, bearing | {"mcpServers.search.pin": False})
    assert hook.questions == server.calls == []
