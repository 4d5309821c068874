"""A busy replica makes a turn's socket writes together, and no client or target can tell."""

import asyncio

import pytest

from sidecar.resources import write_batch
from tests.support import rpc
from tests.support.gateway import SERVER, wire
from tests.support.raw_target import CLOSE, EVENTS_HEAD, OK
from tests.support.waiting import wait_until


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
