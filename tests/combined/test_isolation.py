"""One server's or one caller's trouble does not reach another."""

import asyncio
import json
import sys

import orjson
import pytest

from sidecar.protocol import jsonrpc
from tests.support import combined, rpc
from tests.support.fake_command import fake_command
from tests.support.gateway import wire
from tests.support.waiting import forever, wait_until


async def test_a_server_that_is_down_keeps_its_names_across_a_reload(start_servers, federate):
    servers = await start_servers(a=["b_c"], a_b=["c"])
    gateway = await federate(servers)
    assert await combined.names(gateway) == ["a_b_c"]
    servers["a_b"].answers(status=503)

    gateway.reload("http://unused", mcpServers={name: server.entry for name, server in servers.items()})

    assert (await combined.call(gateway, "a_b_c")).status == 503
    assert servers["a"].received("tools/call") == []
    assert await combined.names(gateway) == []


async def test_a_cancel_carries_the_headers_of_the_call_that_it_cancels(start_gateway, target):
    gateway = await start_gateway(users={"anonymousGroup": "team"})
    target.on_call = lambda _: forever()
    clients = {tenant: await gateway.connect() for tenant in ("first", "second")}
    for number, (tenant, client) in enumerate(clients.items(), 1):
        client.send(wire(path="/mcp", body=rpc.call("search_echo"), key=None, headers={"X-Tenant": tenant}))
        await wait_until(lambda number=number: len(target.received("tools/call")) == number)

    clients["first"].hang_up()

    [cancel] = await wait_until(lambda: target.received("notifications/cancelled"))
    assert cancel.json["params"]["requestId"] == target.received("tools/call")[0].json["id"]
    assert cancel.headers["X-Tenant"] == "first"


@pytest.mark.parametrize("is_batch", [False, True])
async def test_a_call_parses_its_request_once_and_its_response_once(gateway, monkeypatch, is_batch):
    await combined.call(gateway, "search_echo")
    parsed = []

    def counting(parse):
        def count(*arguments, **options):
            if "sidecar" in sys._getframe(1).f_globals["__name__"].split("."):
                parsed.extend(each for each in arguments if "marker" in str(each))
            return parse(*arguments, **options)

        return count

    for owner, name in (
        (json, "loads"),
        (orjson, "loads"),
        (jsonrpc, "_parse_request"),
        (jsonrpc, "_parse_leniently"),
    ):
        monkeypatch.setattr(owner, name, counting(getattr(owner, name)))
    call = rpc.call("search_echo", {"text": "marker"})

    reply = await gateway.post("/mcp", [call] if is_batch else call)

    assert b"marker" in reply.body
    assert ["result" in str(text) for text in parsed] == [False, True]


async def test_a_commands_crash_does_not_restart_the_probing_of_other_targets(
    federate, target, caplog, clock
):
    target.hangs()
    servers = {"search": target.entry, "cmd": fake_command("deaf-to-ping")}
    gateway = await federate(servers)

    async def until_received(text):
        async def has_it():
            clock.advance(1)  # So that the command has been idle for longer than the probe interval.
            await asyncio.sleep(0.01)
            return text in json.dumps((await combined.result_of(gateway, "cmd_about"))["received"])

        await wait_until(has_it)

    # A crash counts for the oldest call only, so the probe's ping must come second.
    waiting = asyncio.create_task(combined.call(gateway, "cmd_wait"))
    await until_received('"wait"')
    gateway.reload("http://unused", mcpServers=servers, targetHealth={"enabled": True, "probeInterval": 0.01})
    await until_received('"ping"')
    await wait_until(lambda: target.arrivals)

    await combined.call(gateway, "cmd_write", {"then_exit": 1})

    assert (await waiting).status == 502
    await combined.result_of(gateway, "cmd_about")
    assert not target.arrivals[0].disconnected
    assert "probe_forever failed" not in caplog.text
