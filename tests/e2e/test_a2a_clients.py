"""The official A2A clients against the official agents, through a gateway process on a real Redis.

The clients raise if a card sends them anywhere but the URL they were given.
"""

import asyncio
import contextlib
import json

import pytest

from tests.support.processes import GatewayProcess
from tests.support.sdk_a2a_script import CARD_PATH, INNER_HOST, NESTED_PATH
from tests.support.sdk_processes import SdkError
from tests.support.waiting import wait_until

PLACES = {"root": "", "nested": NESTED_PATH}
GENERATIONS = ["current", "legacy"]

each_place = pytest.mark.parametrize("place", PLACES)
each_generation = pytest.mark.parametrize("generation", GENERATIONS)
each_binding = pytest.mark.parametrize("binding", ["JSONRPC", "HTTP+JSON"])
streamed_or_not = pytest.mark.parametrize("streaming", [True, False], ids=["streamed", "blocking"])


@pytest.fixture(scope="module")
def gateway(agents, shared_store):
    targets = {}
    for generation, agent in agents.items():
        for place, path in PLACES.items():
            targets[f"{generation}-{place}"] = {"url": agent.url + path, "headers": {"X-Via": "gateway"}}
        targets[f"{generation}-impatient"] = {"url": agent.url, "requestTimeout": "1s"}
    users = [
        {"name": "free", "group": "all", "apiKey": "free-key"},
        {"name": "once", "group": "all", "apiKey": "once-key", "limits": {"requestsPerMonth": 1}},
    ]
    config = {"agents": targets, "groups": {"all": {}}, "users": {"inline": users}, "redis": shared_store}
    with GatewayProcess(config) as gateway:
        yield gateway


@pytest.fixture
def connect(sdk_clients, gateway):
    def connect(generation, target, key="free-key", **options):
        return sdk_clients[generation].connect("a2a", url=f"{gateway.url}/a2a/{target}", key=key, **options)

    return connect


@each_place
@each_binding
@streamed_or_not
@pytest.mark.parametrize(
    ("client_generation", "agent_generation"),
    [("current", "current"), ("legacy", "legacy"), ("current", "legacy")],
)
async def test_every_call_of_a_task_crosses_the_gateway(
    connect, agents, client_generation, agent_generation, place, binding, streaming
):
    agents[agent_generation].take_requests()
    target = f"{agent_generation}-{place}"
    async with connect(client_generation, target, binding=binding, streaming=streaming) as client:
        task = await client.send(text="hello")
        assert (task["state"], task["answer"]) == ("completed", "HELLO")
        assert [event["text"] for event in client.events] == (["thinking"] if streaming else [])
        assert await client.get_task(id=task["id"]) == task

    card, send, get = agents[agent_generation].take_requests()
    assert [request["headers"].get("x-via") for request in (card, send, get)] == ["gateway"] * 3
    assert ("message:" in send["path"]) == (binding == "HTTP+JSON")


@each_place
@each_binding
@each_generation
async def test_neither_card_names_an_inner_host(connect, agents, gateway, generation, place, binding):
    async with connect(generation, f"{generation}-{place}", binding=binding) as client:
        cards = [await client.card(), await client.extended_card()]
        assert (await client.send(text="still here"))["answer"] == "STILL HERE"
    assert [card["name"] for card in cards] == ["public", "extended"]
    for text in map(json.dumps, cards):
        assert f"{gateway.url}/a2a/{generation}-{place}" in text
        assert not [word for word in (INNER_HOST, agents[generation].address, "GRPC") if word in text]


@each_binding
@each_generation
async def test_a_task_is_seen_working_and_can_be_cancelled(connect, generation, binding):
    target = f"{generation}-nested"
    async with connect(generation, target, binding=binding) as client:
        stream = asyncio.create_task(client.send(text="stall"))
        await wait_until(lambda: client.events or stream.done())
        async with connect(generation, target, binding=binding) as other:
            assert (await other.cancel_task(id=client.events[0]["task"]))["state"] == "canceled"
        assert (await stream)["state"] == "canceled"


async def test_a_stream_that_falls_silent_fails_in_every_client(connect):
    async def stall(generation, binding):
        async with connect(generation, f"{generation}-impatient", binding=binding) as client:
            with pytest.raises(SdkError) as failure:
                await client.send(text="stall")
            assert [event["text"] for event in client.events] == ["thinking"]
            return str(failure.value)

    clients = [(generation, binding) for generation in GENERATIONS for binding in ("JSONRPC", "HTTP+JSON")]
    messages = dict(zip(clients, await asyncio.gather(*(stall(*client) for client in clients)), strict=True))
    # The 0.3 REST client knows no error event: it fails on one, but cannot show its text.
    assert 'no field named "error"' in messages.pop(("legacy", "HTTP+JSON"))
    for (generation, _), message in messages.items():
        assert f"{generation}-impatient" in message


@pytest.fixture
async def spent_key(connect):
    """The key of a user with nothing left of its limit."""
    async with connect("current", "current-root", key="once-key") as client:
        with contextlib.suppress(SdkError):
            await client.send(text="the only request")
    return "once-key"


@each_binding
@each_generation
@streamed_or_not
async def test_a_caller_at_its_limit_gets_the_card_and_can_read_the_refusal(
    connect, agents, spent_key, generation, binding, streaming
):
    agents[generation].take_requests()
    async with connect(
        generation, f"{generation}-root", spent_key, binding=binding, streaming=streaming
    ) as client:
        with pytest.raises(SdkError, match="once reached its limit of 1 request"):
            await client.send(text="hello")
    assert [request["path"] for request in agents[generation].take_requests()] == [CARD_PATH]
