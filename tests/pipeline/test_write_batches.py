"""A busy replica makes a turn's socket writes together, and no client or target can tell."""

import asyncio
import socket
import sys
import time

import pytest

from sidecar.resources import write_batch
from sidecar.server import draining
from sidecar.upstream.connection import UpstreamConnection
from sidecar.upstream.interface import ReadTimeout
from tests.support import rpc
from tests.support.gateway import SERVER, wire
from tests.support.raw_target import CLOSE, EVENTS_HEAD, OK
from tests.support.refusals import assert_rpc_refusal
from tests.support.waiting import PATIENCE, wait_until


@pytest.fixture
def busy(monkeypatch):
    """No write is the first of its turn."""
    add = write_batch.add

    def add_second(loop, write):
        add(loop, lambda: None)
        add(loop, write)

    monkeypatch.setattr(write_batch, "add", add_second)


async def test_the_first_write_is_made_at_once_and_the_rest_before_later_callbacks():
    loop, done = asyncio.get_running_loop(), []
    for turn in "ab":
        for number in range(3):
            write_batch.add(loop, lambda name=f"{turn}{number}": done.append(name))
        done.append("work")
        await asyncio.sleep(0)
    assert done == ["a0", "work", "a1", "a2", "b0", "work", "b1", "b2"]


async def test_a_write_that_fails_costs_no_other(busy, caplog):
    loop, done = asyncio.get_running_loop(), []
    write_batch.add(loop, lambda: 1 / 0)
    write_batch.add(loop, lambda: done.append("other"))
    await asyncio.sleep(0)
    assert done == ["other"]
    assert "ZeroDivisionError" in caplog.text


@pytest.mark.parametrize("size", [10, 20_000, 300_000])
async def test_a_reply_is_whole_before_its_connection_closes(busy, gateway, target, size):
    target.answers(b"x" * size)
    reply = await gateway.ask(wire("GET", headers={"Connection": "close"}))
    assert reply.body == b"x" * size


async def test_pipelined_requests_are_answered_in_order(busy, gateway):
    client = await gateway.connect()
    client.send(wire("GET", "/healthz") + wire(body=rpc.call(id=1)) + wire("GET", "/nothing"))
    assert [(await client.reply()).status for _ in range(3)] == [200, 200, 404]


async def test_a_stream_that_breaks_still_gives_what_came(busy, start_gateway, raw_target):
    raw_target.plays([EVENTS_HEAD.replace(b"text/event-stream", b"text/plain") + b"5\r\nfirst\r\nzz\r\n"])
    client = await (await start_gateway(raw_target.url)).connect()
    client.send(wire("GET"))
    received = await client.reader.read()
    assert received.endswith(b"5\r\nfirst\r\n")


# On Python 3.11, aiohttp starts a request only after it has seen the close. `make test-tls` runs this.
if sys.version_info >= (3, 12):

    async def test_a_health_check_that_ends_its_own_side_is_answered(busy, gateway):
        client = await gateway.connect()
        client.send(wire("GET", "/healthz", version="1.0"))
        client.writer.write_eof()
        assert (await client.reply()).status == 200


async def test_a_reply_from_the_last_turn_of_a_drain_is_sent(busy, gateway, target, monkeypatch):
    monkeypatch.setattr(draining, "_POLL_SECONDS", 0)
    target.hangs()
    call = asyncio.create_task(gateway.call(id=7, headers=rpc.NEW_CLIENT))
    await wait_until(lambda: target.arrivals)
    await gateway.replica.close()
    assert_rpc_refusal(await call, 503, 7)


def test_a_request_that_waits_out_a_stall_keeps_its_read_timeout(busy):
    """Unlike asyncio, uvloop runs the timers that are due before the callbacks that were scheduled."""

    async def ask_silent_target():
        loop, (own, silent) = asyncio.get_running_loop(), socket.socketpair()
        connection = UpstreamConnection(loop, "target", lambda _: None, ends_at_proxy=False)
        await loop.create_connection(lambda: connection, sock=own)
        with silent:
            reply = connection.send_again(b"GET / HTTP/1.1\r\n\r\n", b"", 0.01)
            waiting = reply.next_data()
            time.sleep(0.02)
            async with asyncio.timeout(PATIENCE):
                await waiting
                await reply.read()

    with pytest.raises(ReadTimeout):
        pytest.importorskip("uvloop").run(ask_silent_target())


@pytest.mark.parametrize("farewell", [CLOSE, b"HTTP/1.1 408 Timeout\r\nContent-Length: 0\r\n\r\n"])
async def test_a_connection_that_ends_while_its_request_waits_costs_no_call(
    start_gateway, raw_target, monkeypatch, farewell
):
    held, is_held, has_ended, add = [], asyncio.Event(), asyncio.Event(), write_batch.add

    def hold_request(loop, write):
        monkeypatch.undo()
        held.append(write)
        is_held.set()

    async def note_end():
        has_ended.set()

    raw_target.plays([OK, is_held.wait, farewell, note_end], [OK])
    gateway = await start_gateway(raw_target.url)
    await gateway.get(SERVER)
    monkeypatch.setattr(write_batch, "add", hold_request)

    calling = asyncio.create_task(gateway.call())
    await has_ended.wait()
    await wait_until(lambda: not held[0].func.__self__.is_open)
    add(asyncio.get_running_loop(), held[0])

    assert (await calling).body == b"ok"
    assert len(raw_target.requests) == 2
