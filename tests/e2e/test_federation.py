"""The official clients on `/mcp`, over official servers of every kind, by turns on two replicas."""

import asyncio
import json
import uuid
from concurrent.futures import ThreadPoolExecutor
from urllib.request import Request, urlopen

import pytest

from tests.support import rpc
from tests.support.balancer import Balancer
from tests.support.forks import forked
from tests.support.no_shedding import NEVER_SHEDS
from tests.support.processes import CHECKOUT, GatewayProcess, running
from tests.support.sdk_processes import CURRENT, LEGACY, SdkServer
from tests.support.waiting import wait_until

CLIENTS = {
    "2.x": ("current", {"mode": "auto"}),
    "2.x-handshake": ("current", {"mode": "legacy"}),
    "1.x": ("legacy", {}),
}
NEW_SERVERS = ["newest", "paged", "sse", "stateful", "stateless", "stdio"]
OLD_SERVERS = ["v1-sse", "v1-stateful", "v1-stateless"]
SERVERS = NEW_SERVERS + OLD_SERVERS
TOOLS = ["add", "wait_at_gate", "open_gate", "picture", "locate", "fail"]
NEW_TOOLS = [*TOOLS, "refuse", "route"]


def entries(new, old):
    program, *arguments = forked(CURRENT.command("sdk_mcp_variety", "stdio"))
    return {
        **{way: {"url": f"{new.url}/{way}/mcp"} for way in ("stateful", "stateless", "paged", "newest")},
        **{f"v1-{way}": {"url": f"{old.url}/{way}/mcp"} for way in ("stateful", "stateless")},
        "sse": {"url": f"{new.url}/old/sse"},
        "v1-sse": {"url": f"{old.url}/old/sse", "type": "sse"},
        "stdio": {"command": program, "args": arguments, "cwd": str(CHECKOUT)},
    }


@pytest.fixture(scope="module")
def replicas(shared_store):
    servers = [SdkServer("mcp-variety", generation) for generation in (CURRENT, LEGACY)]
    users = {"inline": [{"name": "me", "group": "all", "apiKey": "my-key"}]}
    config = {"mcpServers": entries(*servers), "groups": {"all": {}}, "users": users, "redis": shared_store}
    replicas = [GatewayProcess(config, env={"PYTHONDEVMODE": "1"}, program=NEVER_SHEDS) for _ in range(2)]
    with running(*servers, *replicas), ThreadPoolExecutor() as side_by_side:
        list(side_by_side.map(start_command, replicas))
        yield replicas
        assert list(side_by_side.map(GatewayProcess.stop, replicas)) == [0, 0]
        lines = [
            line for each in replicas for line in each.stderr.splitlines() if "server stdio:" not in line
        ]
        assert not [line for line in lines if "Warning" in line or " ERROR " in line]


def start_command(replica):
    """On a busy machine, that takes longer than a list would wait."""
    ping = json.dumps(rpc.request("ping")).encode()
    urlopen(Request(f"{replica.url}/mcp/stdio", ping, {"x-api-key": "my-key"})).close()


@pytest.fixture
async def balancer(replicas):
    async with Balancer(replica.url for replica in replicas) as balancer:
        yield balancer


@pytest.fixture(params=CLIENTS)
def connect(request, sdk_clients):
    generation, options = CLIENTS[request.param]
    return lambda url: sdk_clients[generation].connect("mcp", url=url, key="my-key", **options)


@pytest.fixture
async def client(connect, balancer):
    async with connect(f"{balancer.url}/mcp") as client:
        yield client


async def test_every_kind_of_server_is_called_and_listed_on_both_replicas(client, balancer):
    for server in SERVERS:
        for number in range(2):
            text = await client.call_tool(name=f"{server}_add", arguments={"a": number, "b": 2})
            assert text == str(number + 2)

    assert await client.list_tools() == [
        f"{server}_{tool}" for server in SERVERS for tool in (TOOLS if server in OLD_SERVERS else NEW_TOOLS)
    ]
    assert min(balancer.served[url] for url in balancer.urls) >= len(SERVERS)


async def test_prompts_are_reached_by_their_prefixed_names(client):
    for server in SERVERS:
        assert await client.get_prompt(name=f"{server}_review", arguments={"code": "x"}) == "Please review x"


async def test_progress_arrives_before_the_result_exists(connect, replicas):
    url = f"{replicas[0].url}/mcp"  # A command server's gate is in one replica's process.
    async with connect(url) as caller, connect(url) as opener:
        for server in SERVERS:
            gate = {"gate": uuid.uuid4().hex}
            waiting = asyncio.create_task(caller.call_tool(name=f"{server}_wait_at_gate", arguments=gate))

            await wait_until(lambda: caller.events)
            assert (caller.events.pop(), waiting.done()) == ("waiting", False)
            await opener.call_tool(name=f"{server}_open_gate", arguments=gate)
            assert await waiting == "passed"


async def test_images_structured_content_and_tool_errors_come_back_untouched(client):
    for server in SERVERS:
        picture, place, failure = [
            await client.outcome_of(name=f"{server}_{tool}", arguments={})
            for tool in ("picture", "locate", "fail")
        ]

        assert picture["content"] == [{"type": "image", "data": "iVBORwD/", "mimeType": "image/png"}]
        assert place["structuredContent"] == {"x": 2**70, "tags": ["é", "\n"]}
        assert failure["isError"]
        assert failure["content"][0]["text"].endswith("Out of paper")


async def test_the_data_of_an_error_comes_back_untouched(client):
    for server in NEW_SERVERS:
        assert await client.outcome_of(name=f"{server}_refuse", arguments={}) == {
            "code": -32050,
            "message": "Over quota",
            "data": {"left": 0, "plans": ["a", None]},
        }


@pytest.mark.parametrize("region", ["north", " Zürich "])
async def test_an_argument_that_the_server_wants_as_a_header_is_sent_as_one(client, region):
    assert await client.call_tool(name="newest_route", arguments={"region": region}) == region


async def test_an_unknown_name_fails_that_call_and_not_the_session(client):
    error = await client.outcome_of(name="nobody_add", arguments={})

    assert (error["code"], "nobody_add" in error["message"]) == (-32602, True)
    assert await client.call_tool(name="stateful_add", arguments={"a": 1, "b": 2}) == "3"


async def test_a_command_server_has_tools_resources_and_prompts_at_its_own_path(connect, balancer):
    async with connect(f"{balancer.url}/mcp/stdio") as client:
        assert await client.list_tools() == NEW_TOOLS
        assert await client.call_tool(name="add", arguments={"a": 1, "b": 2}) == "3"
        assert await client.read_resource(uri="note://greeting") == "Hello from a resource"
        assert await client.get_prompt(name="review", arguments={"code": "x"}) == "Please review x"
