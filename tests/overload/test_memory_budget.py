"""Every body counts towards maxBufferedBytes for as long as the replica holds it."""

import gzip
import json

import pytest

from sidecar.pipeline import catalog
from sidecar.resources import pacing
from tests.support import combined, rpc
from tests.support.fake_command import fake_command
from tests.support.fake_mcp_server import FakeMcpServer, answer, tool
from tests.support.gateway import BOB, SERVER, wire
from tests.support.waiting import wait_until

MB = 2**20
MANY = [{}] * 30_000


@pytest.fixture
async def target(start_target):
    return await start_target(FakeMcpServer)


def held(gateway):
    return gateway.replica._pipeline.budget.total


def answers_with(target, result):
    async def on_call(arrival):
        return answer(arrival, result)

    target.on_call = on_call


async def test_large_arguments_and_results_pass_through_mcp_whole(gateway, target):
    result = await combined.result_of(gateway, "search_echo", {"rows": MANY, "text": "a\nb" * 50_000})
    assert result["params"] == {"name": "echo", "arguments": {"rows": MANY, "text": "a\nb" * 50_000}}
    assert held(gateway) == 0


@pytest.mark.parametrize(("text", "reason"), [(b"1 2", "malformed"), (b"/**/", "ambiguous_request")])
async def test_invalid_json_deep_in_a_large_request_never_reaches_a_shared_session(
    gateway, target, text, reason
):
    body = json.dumps(rpc.call("search_echo", {"rows": [*MANY, "HERE"]})).encode().replace(b'"HERE"', text)
    reply = await gateway.post("/mcp", body)
    assert (reply.status, reply.error["data"]["reason"]) == (400, reason)
    assert target.received("tools/call") == []


async def test_a_denied_tool_is_hidden_in_a_list_too_large_to_parse_whole(start_gateway, target):
    gateway = await start_gateway(group={"tools": {"deny": ["search/secret"]}})
    huge = {"type": "object", "examples": MANY}
    target.lists["tools"] = [tool("secret", inputSchema=huge), tool("open", inputSchema=huge), tool("small")]

    listed = await gateway.post(SERVER, rpc.request("tools/list", {}), headers=await gateway.session())

    assert listed.json["result"]["tools"] == target.lists["tools"][1:]
    assert await combined.names(gateway) == ["search_open", "search_small"]


async def test_a_compressed_request_counts_at_its_decoded_size(start_gateway, target):
    gateway = await start_gateway(maxBufferedBytes=MB, maxBodyBytes=MB)
    body = gzip.compress(json.dumps(rpc.request("ping", {"x": MANY * 3})).encode())

    reply = await gateway.post(SERVER, body, headers={"Content-Encoding": "gzip"})

    assert (reply.status, reply.error["data"]["reason"], held(gateway)) == (503, "overloaded", 0)


async def test_a_batch_to_a_command_cannot_collect_more_than_its_share(start_gateway):
    gateway = await start_gateway(
        mcpServers={"cmd": fake_command()}, maxBodyBytes=MB, maxBufferedBytes=4 * MB
    )
    out = '{"jsonrpc": "2.0", "id": ID, "result": {"text": "FILL"}}\n'
    arguments = {"out": out, "repeat": 400_000, "then_answer": False}

    reply = await gateway.post("/mcp/cmd", [rpc.call("write", arguments, id=n) for n in range(6)])

    assert ["result" in each for each in reply.json] == [True, True, False, False, False, False]
    assert reply.json[-1]["error"]["data"]["reason"] == "overloaded"
    assert held(gateway) == 0


@pytest.mark.parametrize(("path", "name"), [("/mcp", "search_echo"), (SERVER, "echo")])
async def test_an_unread_reply_keeps_its_slot_and_its_memory(start_gateway, target, path, name):
    one_at_a_time = {"limits": {"maxConcurrent": 1}}
    gateway = await start_gateway(alice=one_at_a_time)
    session = await gateway.session() if path == SERVER else {}
    answers_with(target, {"text": "x" * 12 * MB})
    client = await gateway.connect()

    client.send(wire(path=path, body=rpc.call(name), headers=session))

    pipeline = gateway.replica._pipeline
    await wait_until(lambda: held(gateway) and any(each.response.has_begun for each in pipeline.active))
    assert (await gateway.post("/mcp", rpc.call("search_echo"))).status == 429
    assert len((await client.reply()).json["result"]["text"]) == 12 * MB
    await wait_until(lambda: not pipeline.active)
    assert held(gateway) == 0


async def test_one_users_unread_replies_leave_room_for_others(start_gateway, target):
    gateway = await start_gateway(maxBodyBytes=16 * MB, maxBufferedBytes=64 * MB)
    answers_with(target, {"text": "x" * 12 * MB})
    (await gateway.connect()).send(wire(path="/mcp", body=rpc.call("search_echo")))
    await wait_until(lambda: any(each.response.has_begun for each in gateway.replica._pipeline.active))

    assert (await combined.call(gateway, "search_echo")).error["data"]["reason"] == "overloaded"
    assert (await combined.call(gateway, "search_echo", key=BOB)).status == 200


async def test_a_cached_list_is_joined_from_text_and_not_serialised_again(gateway, target, monkeypatch):
    target.offers(*(f"tool_{number}" for number in range(50)))
    first, joined, join = await combined.listing(gateway), [], pacing.join
    monkeypatch.setattr(pacing, "join", lambda pieces: joined.append(pieces) or join(pieces))

    assert await combined.listing(gateway) == first

    [(_, tools, _)] = joined
    assert json.loads(tools) == first["tools"]


async def test_cached_lists_count_and_the_least_recently_used_make_room(start_gateway, start_target):
    servers = {name: await start_target(FakeMcpServer) for name in "abc"}
    for server in servers.values():
        server.lists["tools"] = [tool("t", description="x" * 100_000)]
    entries = {name: server.entry for name, server in servers.items()}
    gateway = await start_gateway(mcpServers=entries, maxBodyBytes=200_000, maxBufferedBytes=1_000_000)

    reply = await gateway.post("/mcp", rpc.request("tools/list"))

    assert reply.error["data"]["reason"] == "overloaded"  # 300 KB is above one user's quarter.
    assert 200_000 < held(gateway) <= 250_000
    gateway.reload("http://unused", mcpServers={})
    assert held(gateway) == 0


async def test_a_servers_time_to_list_starts_with_its_own_fetch(start_gateway, target, monkeypatch):
    """Fetches start one to a turn of the loop, so a thousand cannot all wait on the gateway's backlog."""
    events, run, next_turn = [], catalog._Fetch.run, pacing.next_turn
    monkeypatch.setattr(catalog._Fetch, "run", lambda fetch: events.append("fetch") or run(fetch))
    monkeypatch.setattr(pacing, "next_turn", lambda: events.append("turn") or next_turn())
    monkeypatch.setattr(pacing, "SLICE_SECONDS", 60)
    gateway = await start_gateway(mcpServers={f"s{number}": target.entry for number in range(20)})

    assert len(await combined.names(gateway)) == 20

    assert events == ["turn", "fetch"] * 20
