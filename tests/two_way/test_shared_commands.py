"""What is particular to a process that all users share, of which each replica has its own."""

import sys

from tests.support import rpc
from tests.support.fake_command import fake_command
from tests.support.forks import forked
from tests.support.gateway import BOB
from tests.support.processes import CHECKOUT
from tests.support.two_way import open_session, retry, send_stateless

PATH = "/mcp/cmd"


async def test_a_task_is_its_users_alone_and_is_reached_from_any_replica(start_pair):
    one, two = await start_pair(mcpServers={"cmd": fake_command()})
    task = (await one.post(PATH, rpc.call("start_task"))).json["result"]["task"]
    get = rpc.request("tasks/get", {"taskId": task["taskId"]})

    for gateway in (one, two):
        assert (await gateway.post(PATH, get)).json["result"] == task
        assert (await gateway.post(PATH, get, key=BOB)).error["message"] == "Task not found"
    assert (await one.post(PATH, rpc.request("tasks/list"))).json["result"]["tasks"] == [task]
    assert (await one.post(PATH, rpc.request("tasks/list"), key=BOB)).json["result"]["tasks"] == []


async def test_in_the_handshake_era_it_is_offered_nothing_and_gets_no_answer_in_a_users_name(start_gateway):
    gateway = await start_gateway(mcpServers={"cmd": fake_command()})
    session = await open_session(gateway, path=PATH)

    asked = await gateway.post(
        PATH, rpc.call("ask_client", {"method": "elicitation/create"}), headers=session
    )
    about = await gateway.post(PATH, rpc.call("about"), headers=session)

    assert asked.json["result"]["heard"]["error"]["code"] == -32601
    assert about.json["result"]["received"][0]["params"]["capabilities"] == {}


async def test_one_that_knows_both_eras_can_ask_a_stateless_client(start_gateway):
    both = "from tests.support.sdk_mcp_two_way_server import server; server.run()"
    program, *arguments = forked([sys.executable, "-c", both])
    entry = {"command": program, "args": arguments, "env": {"PYTHONPATH": str(CHECKOUT)}}
    gateway, call = await start_gateway(mcpServers={"cmd": entry}), rpc.call("ask_user")

    asked = await send_stateless(gateway, call, PATH)
    done = await retry(gateway, call, asked, {"action": "accept", "content": {"name": "Alice"}}, path=PATH)

    assert done["result"]["content"][0]["text"] == "Alice"


async def test_a_cancel_that_is_sent_as_a_request_does_not_reach_the_process(start_gateway):
    gateway = await start_gateway(mcpServers={"cmd": fake_command()})

    reply = await gateway.post(PATH, rpc.request("notifications/cancelled", {"requestId": 1}), key=BOB)

    received = (await gateway.post(PATH, rpc.call("about"))).json["result"]["received"]
    assert "notifications/cancelled" not in [each.get("method") for each in received]
    assert reply.error["code"] == -32601
