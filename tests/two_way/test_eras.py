"""Client era by server era by transport, with the official SDKs on both sides and two replicas in turn."""

import dataclasses

import pytest

from tests.support.balancer import BalancerProcess
from tests.support.forks import forked
from tests.support.gateway import ALICE, configuration
from tests.support.processes import CHECKOUT, GatewayProcess, running
from tests.support.sdk_processes import CURRENT, LEGACY, SdkClients, SdkServer

MODULES = {"servers": {"two-way": "sdk_mcp_two_way_server"}, "clients": {"two-way": "sdk_mcp_two_way_client"}}
ERAS = {"old": dataclasses.replace(LEGACY, **MODULES), "new": dataclasses.replace(CURRENT, **MODULES)}
# Each server, and whether it is reached at its own path.
ROUTES = [
    ("old-url", False),
    ("new-url", False),
    ("old-sse", False),
    ("old-shared", True),
    ("new-shared", True),
    ("old-private", True),
    ("new-private", False),
]
ANSWERS = {
    "ask_user": "Alice",
    "send_to_url": "accept",
    "ask_model": "A WORD",
    "ask_roots": "file:///home/alice",
}


def command(era, **keys):
    program, *arguments = forked(ERAS[era].command("sdk_mcp_two_way_server"))
    return {"command": program, "args": arguments, "env": {"PYTHONPATH": str(CHECKOUT)}, **keys}


@pytest.fixture(scope="module")
def fleet(redis):
    """The balancer's URL, and each era's clients."""
    programs = [*(SdkServer("two-way", era) for era in ERAS.values()), *map(SdkClients, ERAS.values())]
    with running(*programs) as (old, new, *clients):
        servers = {
            "old-url": {"url": f"{old.url}/mcp"},
            "new-url": {"url": f"{new.url}/mcp"},
            "old-sse": {"url": f"{old.url}/sse", "type": "sse"},
            "old-shared": command("old", eager=True),
            "new-shared": command("new", eager=True),
            "old-private": command("old", isolation="user"),
            "new-private": command("new", isolation="user"),
        }
        # A toolset is /mcp with one server, so that each row hears only its own.
        toolsets = {f"only-{name}": {"tools": [f"{name}/*"]} for name in servers}
        store = {"address": redis.address, "timeout": "10s"}
        config = configuration("http://unused", mcpServers=servers, toolsets=toolsets, agents={}, redis=store)
        with (
            running(GatewayProcess(config), GatewayProcess(config)) as replicas,
            BalancerProcess([replica.url for replica in replicas]) as balancer,
        ):
            yield balancer.url, dict(zip(ERAS, clients, strict=True))


@pytest.mark.parametrize(("server", "has_own_path"), ROUTES)
@pytest.mark.parametrize("client_era", ERAS)
async def test_everything_reaches_the_other_side(fleet, client_era, server, has_own_path):
    url, clients = fleet
    path, prefix = (server, "") if has_own_path else (f"only-{server}", f"{server}_")
    is_shared = server.endswith("shared")

    async with clients[client_era].connect(
        "two-way", url=f"{url}/mcp/{path}", key=ALICE, prefix=prefix
    ) as client:
        for tool, answer in ANSWERS.items():
            if server == "old-shared":  # It cannot say whose call is asking.
                assert "no client that it could ask" in await client.call(tool=tool)
            else:
                assert await client.call(tool=tool) == answer

        assert await client.progress_then_cancel() == "stalling"
        if not is_shared:  # The next call may go to the other replica's process.
            assert await client.call(tool="next_cancellation") == "cancelled"
            assert await client.logs() == "a worry"
        assert await client.subscribe()
        assert await client.list_changed()
