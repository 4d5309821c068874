"""The official MCP clients in conversation with an official server, each request on the other replica."""

import pytest

from tests.support.balanced import start_balanced
from tests.support.gateway import ALICE, SERVER
from tests.support.sdk_processes import SdkError, SdkServer

CLIENTS = {
    "2.x": ("current", {"mode": "auto"}),
    "2.x-session": ("current", {}),
    "1.x-session": ("legacy", {}),
    "2.x-sse": ("current", {"transport": "sse"}),
    "1.x-sse": ("legacy", {"transport": "sse"}),
}
each_sse_client = pytest.mark.parametrize("name", ["2.x-sse", "1.x-sse"])


@pytest.fixture(scope="module")
def server():
    with SdkServer("talking") as server:
        yield server


@pytest.fixture
def connect(cleanup, start_gateway, shared_store, sdk_clients, server):
    async def connect(name, public_path="", **keys):
        generation, options = CLIENTS[name]
        entry = {"url": server.url + ("/sse" if "transport" in options else "/mcp")}
        balancer = await start_balanced(
            cleanup, start_gateway, shared_store, public_path, server=entry, **keys
        )
        url = balancer.url + public_path + SERVER
        client = sdk_clients[generation].connect("talking", url=url, key=ALICE, **options)
        return await cleanup.enter_async_context(client), balancer

    return connect


@pytest.mark.parametrize("name", CLIENTS)
async def test_sampling_and_elicitation_come_back_through_another_replica(connect, name):
    client, balancer = await connect(name)
    assert (await client.protocol_version() == "2026-07-28") == (name == "2.x")
    assert await client.call_tool(name="ask_model", arguments={}) == "The model said A WORD"
    assert await client.call_tool(name="ask_user", arguments={}) == "Hello, Alice"
    first, second = balancer.served.values()
    assert abs(first - second) <= 1


@pytest.mark.parametrize("name", CLIENTS)
async def test_progress_arrives_and_a_cancel_stops_the_tool(connect, name):
    client, _ = await connect(name)
    await client.cancel_after_progress(name="stall", arguments={"label": name})
    assert client.events == ["stalling"]
    assert await client.call_tool(name="next_cancellation", arguments={}) == name


@pytest.mark.parametrize("name", CLIENTS)
async def test_a_listening_stream_hears_what_a_call_elsewhere_caused(connect, name):
    client, _ = await connect(name)
    await client.hear_announcement()
    assert "announce" in await client.list_tools()


@pytest.mark.parametrize("name", ["2.x-session", "1.x-session"])
async def test_a_closed_stream_is_resumed_by_last_event_id(connect, server, name):
    client, _ = await connect(name)
    server.take_requests()
    assert await client.call_tool(name="hang_up", arguments={}) == "resumed"
    assert [each["method"] for each in server.take_requests() if "last-event-id" in each["headers"]] == [
        "GET"
    ]


@each_sse_client
async def test_the_sse_client_works_through_a_path_prefix(connect, server, name):
    server.take_requests()
    client, _ = await connect(name, public_path="/tools/gateway")
    assert await client.call_tool(name="ask_user", arguments={}) == "Hello, Alice"
    assert {each["path"] for each in server.take_requests()} == {"/sse", "/messages/"}


@each_sse_client
async def test_the_sse_client_reads_a_refusal_by_either_replica_and_goes_on(connect, clock, name):
    client, _ = await connect(name, alice={"limits": {"requestsPerMinute": 1}})
    await client.list_tools()
    for _ in range(2):
        with pytest.raises(SdkError, match="alice reached its limit of 1 request"):
            await client.call_tool(name="ask_user", arguments={})
    clock.advance(60)
    assert await client.call_tool(name="ask_user", arguments={}) == "Hello, Alice"
