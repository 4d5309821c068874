"""The official clients and servers of both eras, with a call that also asks for input of its own."""

import asyncio
import dataclasses
import json
from pathlib import Path

import pytest

from tests.approvals.people import decide, next_pending, settings
from tests.support.gateway import ALICE, BOB
from tests.support.npm_servers import PROGRAMS, npm_server
from tests.support.processes import running
from tests.support.sdk_processes import CURRENT, LEGACY, SdkClients, SdkError, SdkServer
from tests.support.waiting import wait_until

MODULES = {"servers": {"mcp": "sdk_mcp_two_way_server"}, "clients": {"mcp": "sdk_mcp_held_client"}}
ERAS = {"old": dataclasses.replace(LEGACY, **MODULES), "new": dataclasses.replace(CURRENT, **MODULES)}
# The client's era, the path, and the tool's prefix.
ROUTES = [
    ("old", "/mcp/old", ""),
    ("old", "/mcp/sse", ""),
    ("old", "/mcp", "new_"),
    ("new", "/mcp/new", ""),
    ("new", "/mcp", "old_"),
    ("new", "/mcp", "new_"),
]


@pytest.fixture(scope="module")
def sdks():
    """The servers' entries, and each era's clients."""
    programs = [*(SdkServer("mcp", era) for era in ERAS.values()), *map(SdkClients, ERAS.values())]
    with running(*programs) as (old, new, *clients):
        servers = {"old": {"url": f"{old.url}/mcp"}, "new": {"url": f"{new.url}/mcp"}}
        yield servers | {"sse": {"url": f"{old.url}/sse"}}, dict(zip(ERAS, clients, strict=True))


def connect(sdks, gateway, era, path, action):
    options = {"url": gateway.url + path, "key": ALICE, "action": action, "is_sse": path.endswith("sse")}
    return sdks[1][era].connect("mcp", **options)


@pytest.mark.parametrize(("era", "path", "prefix"), ROUTES)
async def test_clients_see_progress_and_each_outcome_of_an_approval(start, target, sdks, era, path, prefix):
    keys = {"mcpServers": sdks[0], "rules": [{"tools": ["*/*"], "action": "approve", "approvers": ["ops"]}]}
    gateway, tool = await start(wait="10ms", **keys), f"{prefix}ask_user"
    async with connect(sdks, gateway, era, path, "accept") as client:
        is_error, text = await client.call(tool=tool)
        assert (is_error, json.loads(text)["error"]) == (True, "approval_pending")

        gateway.reload(target.url, **settings("10m", **keys))
        client.events.clear()
        calling = asyncio.create_task(client.call(tool=tool))
        await wait_until(lambda: client.events)
        assert client.events[0] == f"Waiting for approval at {json.loads(text)['url']}"
        await decide(gateway, json.loads(text)["id"])
        assert await calling == [False, "Alice"]

        calling = asyncio.create_task(client.call(tool=tool))
        await decide(gateway, await next_pending(gateway), "deny", comment="Once is enough")
        is_error, text = await calling
        assert (is_error, json.loads(text)["comment"]) == (True, "Once is enough")


@pytest.mark.parametrize(("era", "path", "prefix"), ROUTES)
async def test_clients_confirm_decline_or_are_told_that_they_cannot(start, sdks, era, path, prefix):
    gateway = await start(mcpServers=sdks[0], rules=[{"tools": ["*/*"], "action": "confirm"}])
    tool = f"{prefix}ask_user"
    async with connect(sdks, gateway, era, path, "accept") as client:
        assert await client.call(tool=tool) == [False, "Alice"]
        assert [each[:21] for each in client.events] == ["Run the tool ask_user", "Who is there?"]
    async with connect(sdks, gateway, era, path, "decline") as client:
        is_error, text = await client.call(tool=tool)
        assert (is_error, json.loads(text)["error"]) == (True, "confirmation_declined")
    async with connect(sdks, gateway, era, path, None) as client:
        with pytest.raises(SdkError, match="has not declared elicitation"):
            await client.call(tool=tool)


async def test_the_typescript_clients_meet_each_outcome(start, sdks):
    npm_server("everything")  # Skips unless Node and the packages are there.
    rules = [
        {"tools": ["*/*"], "when": "args.needsApproval", "action": "approve", "approvers": ["ops"]},
        {"tools": ["*/*"], "action": "confirm"},
    ]
    gateway = await start(wait="10m", mcpServers=sdks[0], rules=rules)
    routes = [(1 if era == "old" else 2, path, prefix) for era, path, prefix in ROUTES] + [
        (2, "/mcp/old", "")
    ]
    given = {"folder": str(PROGRAMS.parents[1]), "url": gateway.url, "key": ALICE, "approverKey": BOB}
    command = [
        "node",
        Path(__file__).with_name("typescript_client.mjs"),
        json.dumps(given | {"routes": routes}),
    ]
    process = await asyncio.create_subprocess_exec(*command, stdout=asyncio.subprocess.PIPE)
    try:
        output, _ = await asyncio.wait_for(process.communicate(), 60)
    finally:
        if process.returncode is None:
            process.kill()
    expected = {
        "approved": ["Alice", "Who is there?"],
        "denied": ["approval_denied"],
        "accepted": ["Alice", "Run the tool ask_user", "Who is there?"],
        "declined": ["confirmation_declined", "Run the tool ask_user"],
        "unable": ["has not declared elicitation"],
    }
    assert dict(zip(routes, json.loads(output), strict=True)) == dict.fromkeys(routes, expected)
