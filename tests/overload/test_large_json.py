"""Large JSON is read in short steps, and only its outer levels become objects."""

import asyncio
import json
import tracemalloc
from types import SimpleNamespace

import pytest

from sidecar.protocol import json_skim, jsonrpc, sse
from sidecar.protocol.json_skim import Raw, finish
from sidecar.resources import pacing
from tests.support import rpc
from tests.support.gateway import AGENT, SERVER

SIZE = 2**20
NO_DELETE = {"tools": {"deny": ["search/delete"]}}
SHAPES = {
    "empty objects": b"[%b{}]" % (b"{}," * (SIZE // 3)),
    "nested lists": b"[%b0]" % ((b"[" * 100 + b"]" * 100 + b",") * (SIZE // 201)),
    "numbers": b"[%b0]" % (b"0," * (SIZE // 2 - 50_000)),
    "escapes": b'"%b"' % (b'\\"' * (SIZE // 2)),
    "wide characters": '"\N{ROCKET}%s"'.encode() % (b"x" * SIZE),
    "blanks": b"[%b]" % (b" " * SIZE),
}
READERS = {
    "request": (
        b'{"jsonrpc":"2.0","method":"tools/call","params":{"arguments":%b,"name":"a"},"id":7}',
        jsonrpc.read,
    ),
    "reply": (b'{"jsonrpc":"2.0","result":{"content":%b,"isError":true},"id":7}', jsonrpc.parse),
    "outcome": (b'{"jsonrpc":"2.0","result":{"content":%b,"isError":true},"id":7}', jsonrpc.responses),
}


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("reader", READERS)
def test_no_step_reads_more_than_a_window_and_the_value_stays_raw(reader, shape):
    template, read = READERS[reader]
    steps, count = read(template % SHAPES[shape]), 0

    with pytest.raises(StopIteration) as end:
        while True:
            next(steps)
            count += 1

    assert count >= len(SHAPES[shape]) // json_skim.WINDOW_BYTES
    found = end.value.value
    document = found.document if reader == "request" else found[0] if reader == "outcome" else found
    value = document["params"]["arguments"] if reader == "request" else document["result"]["content"]
    assert isinstance(value, Raw)
    assert (bytes(value.text), document["id"]) == (SHAPES[shape], 7)


def test_a_parsed_reply_keeps_no_more_than_a_view_of_its_text():
    text = READERS["reply"][0] % SHAPES["empty objects"]
    tracemalloc.start()
    try:
        document = finish(jsonrpc.parse(text))
        kept, _ = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert kept < len(text) / 10
    assert jsonrpc.dump(document) == text


def test_a_lenient_reply_is_written_out_as_strict_json_on_one_line():
    text = b'{"id": 1,\n"result": {"content": [%b NaN, "a\tb", "\xff"]}}' % (b"0," * 2000)
    written = jsonrpc.dump(finish(jsonrpc.parse(text)))
    assert json.loads(written)["result"]["content"][-3:] == [None, "a\tb", "\N{REPLACEMENT CHARACTER}"]
    assert b"\n" not in written


def test_an_event_of_many_lines_is_parsed_in_steps():
    assert len(list(sse.parse(b"data: 1\r\n" * 20_000))) >= 20
    assert finish(sse.parse(b"id: 5\n" + b"data: 1\r\n" * 20_000)).data == b"\n".join([b"1"] * 20_000)


async def test_long_jobs_share_one_slice_of_each_turn_and_take_turns(monkeypatch):
    monkeypatch.setattr(pacing, "SLICE_SECONDS", 0)
    loop, turns = asyncio.get_running_loop(), [[]]

    def next_turn():
        turns.append([])
        if not jobs.done():
            loop.call_soon(next_turn)

    def job(name):
        for _ in range(10):
            yield
            turns[-1].append(name)

    jobs = asyncio.gather(*(pacing.run(job(name)) for name in range(20)))
    loop.call_soon(next_turn)
    await jobs

    assert max(map(len, turns)) <= 3
    assert len({name for turn in turns for name in turn}) == 20
    assert len(set([name for turn in turns for name in turn][:45])) == 20


async def test_one_payers_many_jobs_do_not_stand_before_anothers():
    order = []

    async def job(payer):
        pacing.running.work = SimpleNamespace(payer=payer)
        await pacing.next_turn()
        order.append(payer)

    try:
        await asyncio.gather(*map(job, ["alice"] * 50 + ["bob"]))
    finally:
        pacing.running.work = None
    assert order.index("bob") == 1


@pytest.mark.parametrize("padding", [0, 1100, 40_000])
async def test_a_comment_cannot_hide_the_name_of_a_tool(start_gateway, target, padding):
    gateway = await start_gateway(group=NO_DELETE)
    params = b'"name":"read","pad":[%b1],"arguments":{/*"*/},"name":"delete","x":{/*"*/}' % (b"1," * padding)
    reply = await gateway.post(
        SERVER, b'{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{%b}}' % params
    )
    assert (reply.status, target.arrivals) == (400, [])


async def test_a_list_that_cannot_be_read_does_not_show_a_denied_tool(start_gateway, target):
    gateway = await start_gateway(group=NO_DELETE)
    result = b'{"ttlMs":0.%b,"tools":[{"name":"delete"}]}' % (b"1" * 70_000)
    target.answers(b'{"jsonrpc":"2.0","id":1,"result":%b}' % result)
    reply = await gateway.post(SERVER, rpc.request("tools/list"))
    assert reply.error["data"]["reason"] == "reply_too_large"


async def test_a_long_array_that_is_no_batch_is_passed_on(gateway):
    assert (await gateway.post(f"{AGENT}/upload", list(range(60_000)))).status == 200


async def test_an_error_too_long_to_normalize_keeps_its_text(start_gateway, target):
    gateway = await start_gateway(server={"normalizeErrors": True})
    result = {"isError": True, "content": [{"type": "text", "text": "no such thing " + "x" * SIZE}]}
    target.answers(rpc.result(result))
    assert (await gateway.call()).json["result"] == result


def test_long_keys_are_not_copied_to_compare_their_case():
    keys = ",".join(f'"\N{ROCKET}{number}{"a" * 65_000}":0' for number in range(16))
    body = f'{{"jsonrpc":"2.0","id":1,"method":"ping",{keys}}}'.encode()
    tracemalloc.start()
    try:
        assert finish(jsonrpc.read(body)).ambiguity is None
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < 5 * len(body)  # One wide character makes a string take four bytes for each.


async def test_a_long_join_lets_others_run(monkeypatch):
    monkeypatch.setattr(pacing, "SLICE_SECONDS", 0)
    pieces = [b"[", b"ab" * SIZE + b"c", b"", memoryview(b"de" * SIZE)[1:], b"]"]
    joining = asyncio.create_task(pacing.join(pieces))
    await asyncio.sleep(0)
    assert not joining.done()
    assert await joining == b"".join(pieces)
