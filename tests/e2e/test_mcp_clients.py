"""The official MCP clients against the official servers, through a gateway process on a real Redis."""

import asyncio
import contextlib
import functools
import uuid

import aiohttp
import pytest

from tests.support import rpc
from tests.support.processes import GatewayProcess, running
from tests.support.sdk_processes import CURRENT, LEGACY, SdkError, SdkServer
from tests.support.waiting import wait_until

CLIENTS = {
    "2.x-auto": ("current", {"mode": "auto"}),
    "2.x-legacy-mode": ("current", {"mode": "legacy"}),
    "1.x": ("legacy", {}),
}
STREAMED = ["streamed-stateful", "streamed-stateless"]
WAYS = ["json-stateful", "json-stateless", *STREAMED]
SHORT_TIMEOUT = 1
ONE_PLUS_TWO = {"name": "add", "arguments": {"a": 1, "b": 2}}


@pytest.fixture(scope="module")
def servers():
    generations = {"current": CURRENT, "legacy": LEGACY, "doomed": CURRENT}
    servers = {name: SdkServer("mcp", generation) for name, generation in generations.items()}
    with running(*servers.values()):
        yield servers


def gateway_config(servers, store):
    targets = {
        f"{generation}-{way}": {"url": f"{server.url}/{way}/mcp"}
        for generation, server in servers.items()
        for way in [*WAYS, "redirecting"]
    }
    targets["impatient"] = targets["current-streamed-stateful"] | {"requestTimeout": SHORT_TIMEOUT}
    limits = {"free": {}}
    for client in CLIENTS:
        limits[f"once-{client}"] = {"requestsPerMonth": 1}
        limits[f"paced-{client}"] = {"requestsPerSecond": 2}
    users = [
        {"name": name, "group": "all", "apiKey": f"{name}-key", "limits": limits[name]} for name in limits
    ]
    return {"mcpServers": targets, "groups": {"all": {}}, "users": {"inline": users}, "redis": store}


@pytest.fixture(scope="module")
def gateway(servers, shared_store):
    with GatewayProcess(gateway_config(servers, shared_store)) as gateway:
        yield gateway


@pytest.fixture(params=CLIENTS)
def client_name(request):
    return request.param


@pytest.fixture
def connect_as(sdk_clients, gateway):
    def connect_as(client_name, target, user="free"):
        generation, options = CLIENTS[client_name]
        url = f"{gateway.url}/mcp/{target}"
        return sdk_clients[generation].connect("mcp", url=url, key=f"{user}-key", **options)

    return connect_as


@pytest.fixture
def connect(connect_as, client_name):
    """Runs the test once for each client."""
    return functools.partial(connect_as, client_name)


@pytest.fixture
def connect_each(connect_as):
    """All the clients side by side, for what is too slow to do once for each."""

    @contextlib.asynccontextmanager
    async def connect_each(target):
        async with contextlib.AsyncExitStack() as stack:
            yield [await stack.enter_async_context(connect_as(name, target)) for name in CLIENTS]

    return connect_each


async def call_that_has_begun(client, gate):
    """A call that has reported progress, and now waits for the gate."""
    call = asyncio.create_task(client.call_tool(name="wait_at_gate", arguments={"gate": gate}))
    await wait_until(lambda: client.events or call.done())
    return call


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("server", ["current", "legacy"])
async def test_tools_resources_and_prompts_work(connect, client_name, server, way):
    async with connect(f"{server}-{way}") as client:
        # A client that is refused `server/discover` falls back without a word, so look at what was agreed.
        both_are_modern = (client_name, server) == ("2.x-auto", "current")
        assert await client.protocol_version() == ("2026-07-28" if both_are_modern else "2025-11-25")
        assert "add" in await client.list_tools()
        assert await client.call_tool(**ONE_PLUS_TWO) == "3"
        assert await client.read_resource(uri="note://greeting") == "Hello from a resource"
        assert await client.get_prompt(name="review", arguments={"code": "x = 1"}) == "Please review x = 1"


@pytest.mark.parametrize("way", STREAMED)
async def test_progress_arrives_before_the_result_exists(connect, way):
    gate = uuid.uuid4().hex
    async with connect(f"current-{way}") as client, connect(f"current-{way}") as gatekeeper:
        call = await call_that_has_begun(client, gate)
        assert client.events == ["waiting"]
        assert not call.done()
        await gatekeeper.call_tool(name="open_gate", arguments={"gate": gate})
        assert await call == "passed"


async def test_a_target_that_checks_host_is_sent_its_own(gateway, servers):
    headers = {
        "Host": gateway.address,
        "Accept": "application/json, text/event-stream",
        "x-api-key": "free-key",
    }
    direct, proxied = (
        f"{servers['current'].url}/json-stateless/mcp",
        f"{gateway.url}/mcp/current-json-stateless",
    )
    async with aiohttp.ClientSession(headers=headers) as http:
        assert [(await http.post(url, json=rpc.initialize())).status for url in (direct, proxied)] == [
            421,
            200,
        ]


async def test_a_target_that_redirects_to_a_final_slash_works(connect, servers):
    servers["current"].take_requests()
    async with connect("current-redirecting") as client:
        assert await client.call_tool(**ONE_PLUS_TWO) == "3"
    arrived = [seen for seen in servers["current"].take_requests() if seen["path"].startswith("/redirecting")]
    assert {seen["path"] for seen in arrived} == {"/redirecting/mcp", "/redirecting/mcp/"}
    assert all("x-request-id" in seen["headers"] for seen in arrived), "the client went round the gateway"


async def test_the_redirect_shows_no_inner_address(gateway, servers):
    headers = {"Accept": "application/json, text/event-stream", "x-api-key": "free-key"}
    url = f"{gateway.url}/mcp/current-redirecting"
    async with aiohttp.request(
        "POST", url, json=rpc.initialize(), headers=headers, allow_redirects=False
    ) as reply:
        assert reply.status == 200
        assert servers["current"].address not in f"{reply.headers}{await reply.text()}"


async def test_a_limit_of_one_leaves_room_for_the_handshake(connect, client_name):
    async with connect("current-json-stateful", f"once-{client_name}") as client:
        assert await client.read_resource(uri="note://greeting") == "Hello from a resource"
    async with connect("current-json-stateful", f"once-{client_name}") as client:
        with pytest.raises(SdkError, match=f"once-{client_name} reached its limit of 1 request"):
            await client.list_tools()


async def test_a_session_outlives_a_limit(connect, client_name):
    async with connect("current-streamed-stateful", f"paced-{client_name}") as client:

        async def answer():
            try:
                return await client.call_tool(**ONE_PLUS_TWO)
            except SdkError as refusal:
                assert "limit of 2 requests per second. Retry in 1 s" in str(refusal)
                return None

        async def is_refused():
            return await answer() is None

        await wait_until(is_refused)
        assert await wait_until(answer) == "3"


async def test_a_wrong_key_is_explained(connect):
    # The 2.x client has words of its own for a 401.
    with pytest.raises(ConnectionError, match=r"key|rejected the access token"):
        async with connect("current-json-stateful", "stranger"):
            pass


async def test_a_stream_that_keeps_talking_outlasts_the_timeout(connect_each):
    async with connect_each("impatient") as clients:
        calls = [
            client.call_tool(name="keep_talking", arguments={"seconds": 3 * SHORT_TIMEOUT})
            for client in clients
        ]
        assert await asyncio.gather(*calls) == ["finished"] * len(CLIENTS)


async def test_a_stream_that_falls_silent_fails_that_call_alone(connect):
    async with connect("impatient") as client:
        with pytest.raises(SdkError, match="impatient"):
            await client.call_tool(name="wait_at_gate", arguments={"gate": "never opened"})
        assert client.events == ["waiting"]
        assert await client.call_tool(**ONE_PLUS_TWO) == "3"


async def test_every_client_fails_at_once_when_the_server_dies_mid_stream(connect_each, servers):
    async with connect_each("doomed-streamed-stateful") as clients:
        calls = [await call_that_has_begun(client, "never opened") for client in clients]
        servers["doomed"].kill()
        for call in calls:
            with pytest.raises(SdkError, match="doomed-streamed-stateful") as failure:
                await call
            assert servers["doomed"].address not in str(failure.value)
