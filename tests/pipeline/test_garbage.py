"""The cycle collector counts objects, not bytes, so a body must never wait for it.

It also stops the event loop, so what is kept for long must not give it many objects to visit.
"""

import asyncio
import gc
import inspect
from contextlib import contextmanager

import pytest
from aiohttp import web

from sidecar.pipeline.exchange import Exchange
from sidecar.upstream.interface import Request
from tests.support import rpc
from tests.support.combined import listing, names, stateless
from tests.support.fake_command import fake_command
from tests.support.fake_mcp_server import FakeMcpServer, tool
from tests.support.gateway import SERVER, wire
from tests.support.waiting import forever, wait_until


@pytest.fixture
def left_behind():
    gc.collect()
    gc.disable()
    known = {id(each): each for each in gc.get_objects() if isinstance(each, (Exchange, Request))}

    def find():
        return [
            each for each in gc.get_objects() if type(each) in (Exchange, Request) and id(each) not in known
        ]

    yield find
    gc.enable()


@contextmanager
def cyclic_garbage():
    """Afterwards the list names the gateway's objects and functions that only a collection frees."""
    names = []
    gc.collect()
    gc.set_debug(gc.DEBUG_SAVEALL)
    try:
        yield names
        gc.collect()
        kinds = {each if inspect.isfunction(each) else type(each) for each in gc.garbage}
        names += sorted(kind.__qualname__ for kind in kinds if kind.__module__.startswith("sidecar."))
    finally:
        gc.set_debug(0)
        gc.garbage.clear()


async def test_no_way_of_ending_leaves_a_request_in_a_cycle(start_gateway, target, dead_url, left_behind):
    settings = {"requestTimeout": 0.1, "maxBodyBytes": 1000, "loopBreaker": {"enabled": True}}
    gateway = await start_gateway(
        alice={"limits": {"requestsPerDay": 4}}, agent={"url": dead_url}, **settings
    )
    statuses = [(await gateway.call()).status, (await gateway.call("/a2a/planner")).status]
    target.hangs()
    statuses.append((await gateway.call()).status)
    client = await gateway.connect()
    client.send(wire(body=rpc.call()))
    await wait_until(lambda: len(target.arrivals) == 3)
    client.hang_up()
    await wait_until(lambda: target.last.disconnected)
    statuses += [(await gateway.call()).status, (await gateway.post(SERVER, b"x" * 2000)).status]

    assert statuses == [200, 502, 502, 429, 413]
    await asyncio.sleep(0)
    assert left_behind() == []


@pytest.mark.parametrize("fault", ["hangs", "forgets"])
async def test_a_failed_call_that_could_have_asked_leaves_no_body_in_a_cycle(
    start_gateway, start_target, fault
):
    async def fail(_):
        return await forever() if fault == "hangs" else web.Response(status=404)

    server = await start_target(FakeMcpServer)
    server.offers("echo")
    server.on_call = fail
    gateway = await start_gateway(mcpServers={"search": server.entry | {"requestTimeout": 0.2}})
    message = stateless(rpc.call("search_echo"))
    message["params"]["_meta"]["io.modelcontextprotocol/clientCapabilities"] = {"elicitation": {}}

    with cyclic_garbage() as garbage:
        assert "error" in (await gateway.post("/mcp", message)).json
        await gateway.get("/healthz")
    assert not {"Exchange", "RequestBody", "BackgroundCall"} & set(garbage), garbage


@pytest.mark.parametrize("era", [lambda message: message, stateless], ids=["handshake", "stateless"])
@pytest.mark.parametrize(
    ("path", "message"),
    [
        ("/mcp/plain", rpc.call("echo")),
        ("/mcp", rpc.call("search_echo")),
        ("/mcp", rpc.request("tools/list")),
        ("/mcp/all", rpc.call("call_tool", {"name": "search_echo"})),
        ("/mcp/local", rpc.call("about")),
    ],
    ids=["proxied", "combined", "list", "search", "command"],
)
async def test_a_call_leaves_nothing_for_the_collector(
    start_gateway, start_target, target, path, message, era
):
    server = await start_target(FakeMcpServer)
    server.offers("echo")
    gateway = await start_gateway(
        mcpServers={"search": server.entry, "local": fake_command(), "plain": {"url": target.url}},
        toolsets={"all": {"tools": ["*/*"], "search": True}},
        rules=[{"tools": ["*/*"], "when": "has(args.force)", "action": "deny"}],
    )

    async def call():
        assert b'"result"' in (await gateway.post(path, era(message))).body

    await call()
    with cyclic_garbage() as garbage:
        await call()
    assert not garbage, garbage


def tracked():
    """How many objects a full collection visits."""
    gc.collect()
    return len(gc.get_objects())


async def test_a_cached_list_gives_the_collector_no_object_for_each_tool(start_gateway, start_target):
    server = await start_target(FakeMcpServer)
    gateway = await start_gateway(mcpServers={"search": server.entry})
    await listing(gateway)
    server.page_size = 2000
    server.lists["tools"] = [tool(f"t{n}", annotations={"readOnlyHint": True}) for n in range(2000)]
    gateway.replica._catalog.server_changed("search", "tools")
    before = tracked()

    with cyclic_garbage() as garbage:
        assert len(await names(gateway)) == 2000

    assert tracked() - before < 500
    assert not garbage, garbage


async def test_a_reload_gives_the_collector_no_object_for_each_unchanged_user(start_gateway, target):
    users = {"inline": [{"name": f"u{n}", "group": "team", "apiKey": f"key-{n}"} for n in range(500)]}
    gateway = await start_gateway(users=users)
    in_use = gateway.replica.snapshot  # As by a long stream.
    before = tracked()

    gateway.reload(target.url, users=users, requestTimeout="1m")

    assert gateway.replica.snapshot is not in_use
    assert tracked() - before < 250
