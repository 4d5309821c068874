"""The official A2A clients through two replicas whose public URL has a path."""

import asyncio
import json

import pytest

from tests.support.balanced import start_balanced
from tests.support.gateway import AGENT, ALICE
from tests.support.sdk_a2a_script import INNER_HOST, NESTED_PATH
from tests.support.waiting import wait_until

PUBLIC_PATH = "/tools/gateway"


@pytest.mark.parametrize("place", ["", NESTED_PATH], ids=["root", "nested"])
@pytest.mark.parametrize("binding", ["JSONRPC", "HTTP+JSON"])
@pytest.mark.parametrize("generation", ["current", "legacy"])
async def test_a_task_is_sent_streamed_fetched_rejoined_and_cancelled(
    cleanup, start_gateway, shared_store, sdk_clients, agents, generation, binding, place
):
    agent = agents[generation]
    balancer = await start_balanced(
        cleanup, start_gateway, shared_store, PUBLIC_PATH, agent={"url": agent.url + place}
    )
    url = balancer.url + PUBLIC_PATH + AGENT

    def connect(**options):
        client = sdk_clients[generation].connect("a2a", url=url, key=ALICE, binding=binding, **options)
        return cleanup.enter_async_context(client)

    blocking, streaming, rejoining = await connect(streaming=False), await connect(), await connect()
    done = await blocking.send(text="hello")
    assert (done["state"], done["answer"]) == ("completed", "HELLO")
    assert await streaming.get_task(id=done["id"]) == done

    stream = asyncio.create_task(streaming.send(text="stall"))
    task_id = (await wait_until(lambda: streaming.events))[0]["task"]
    agent.take_requests()
    rejoined = asyncio.create_task(rejoining.resubscribe(id=task_id))
    await wait_until(agent.take_requests)
    await blocking.get_task(id=task_id)  # The agent has taken up the subscription by the time it answers.
    await blocking.cancel_task(id=task_id)
    assert [(await each)["state"] for each in (stream, rejoined)] == ["canceled", "canceled"]

    extended = await blocking.extended_card()
    assert extended["name"] == "extended"
    assert url in json.dumps(extended)
    assert not [host for host in (INNER_HOST, agent.address) if host in json.dumps(extended)]
