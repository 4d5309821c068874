"""What clients see while a replica closes."""

import asyncio

import aiohttp
import pytest

from tests.support import rpc
from tests.support.gateway import AGENT, SERVER, wire
from tests.support.processes import accepts_connections
from tests.support.refusals import assert_rpc_error, assert_rpc_refusal
from tests.support.waiting import PATIENCE, forever, wait_until

LONG_GRACE = 600
SHORT_GRACE = 0.1


async def begin_closing(gateway, grace=LONG_GRACE):
    closing = asyncio.create_task(asyncio.wait_for(gateway.replica.close(grace), PATIENCE))
    await wait_until(lambda: not accepts_connections(gateway.port))
    return closing


async def test_an_unready_replica_is_alive_and_serves_but_keeps_no_connection(gateway):
    assert "Connection" not in (await gateway.call()).headers
    gateway.replica.fail_readiness()
    assert (await gateway.get("/readyz", key=None)).status == 503
    assert (await gateway.get("/healthz", key=None)).status == 200
    reply = await gateway.call()
    assert (reply.json, reply.headers["Connection"]) == (rpc.result(), "close")


@pytest.mark.parametrize("body", [None, rpc.request("subscriptions/listen", {})], ids=["GET", "listen"])
async def test_a_listening_stream_ends_cleanly_and_holds_nothing_up(gateway, target, body):
    target.streams(rpc.progress(), forever)
    stream = await gateway.stream(body=body)
    await stream.next()
    await (await begin_closing(gateway))
    assert await stream.rest() == []
    await wait_until(lambda: target.last.disconnected)


async def test_an_idle_connection_holds_nothing_up(gateway):
    used, unused = await gateway.connect(), await gateway.connect()
    await used.ask(wire(body=rpc.call()))
    await (await begin_closing(gateway))
    assert await used.read_until_closed() == await unused.read_until_closed() == b""


async def test_a_call_sent_on_a_kept_connection_as_the_listener_closes_is_answered(gateway, monkeypatch):
    monkeypatch.setattr("sidecar.server.listener._NEXT_REQUEST_SECONDS", PATIENCE)
    client = await gateway.connect()
    await client.ask(wire(body=rpc.call()))
    closing = await begin_closing(gateway)
    reply = await client.ask(wire(body=rpc.call()))
    assert (reply.json, reply.headers["Connection"]) == (rpc.result(), "close")
    await closing


async def test_a_call_whose_body_is_still_arriving_is_answered(gateway):
    client, request = await gateway.connect(), wire(body=rpc.call(), headers={"Expect": "100-continue"})
    assert (await client.ask(request[:-5])).status == 100
    closing = await begin_closing(gateway)
    assert (await client.ask(request[-5:])).json == rpc.result()
    await closing


async def test_a_large_reply_reaches_a_client_that_reads_late(gateway, target):
    body = b"x" * 2**23
    target.answers(body)
    client = await gateway.connect()
    client.send(wire("GET", f"{AGENT}/files/1"))
    await wait_until(lambda: target.arrivals)
    closing = await begin_closing(gateway)
    assert (await client.reply()).body == body
    await closing


@pytest.mark.parametrize(("headers", "in_band"), [(rpc.NEW_CLIENT, False), (rpc.OLD_CLIENT, True)])
async def test_a_call_that_outlasts_the_timeout_gets_an_error_with_its_id(gateway, target, headers, in_band):
    target.hangs()
    call = asyncio.create_task(gateway.call(id=7, headers=headers))
    await wait_until(lambda: target.arrivals)
    await gateway.replica.close(SHORT_GRACE)
    assert_rpc_refusal(await call, 503, 7, in_band)
    await wait_until(lambda: target.last.disconnected)


@pytest.mark.parametrize(("path", "method"), [(SERVER, "tools/call"), (AGENT, "SendStreamingMessage")])
async def test_a_stream_that_outlasts_the_timeout_ends_with_an_error_event(gateway, target, path, method):
    target.streams(forever)
    stream = await gateway.stream(path, rpc.request(method, {"name": "echo"}, id=7))
    await gateway.replica.close(SHORT_GRACE)
    [last] = await stream.rest()
    assert_rpc_error(last.json, 503, 7)


async def test_a_plain_body_that_outlasts_the_timeout_does_not_look_whole(gateway, target):
    target.streams(b'{"jsonrpc": ', forever, content_type="application/json")
    response = await gateway.open("POST", SERVER, rpc.call())
    await gateway.replica.close(SHORT_GRACE)
    with pytest.raises(aiohttp.ClientPayloadError):
        await response.read()
