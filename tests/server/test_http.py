"""HTTP itself: framing, connection reuse, upgrades and replies without a body."""

import asyncio

import pytest
from aiohttp import web

from tests.support import rpc
from tests.support.gateway import SERVER, wire
from tests.support.raw_target import CLOSE, chunk
from tests.support.refusals import assert_envelope, assert_rpc_refusal
from tests.support.waiting import wait_until

CHUNKED = {"Transfer-Encoding": "chunked"}
H2C_OFFER = {"Connection": "Upgrade, HTTP2-Settings", "Upgrade": "h2c", "HTTP2-Settings": "AAMAAABkAAQAAP__"}


async def test_one_connection_carries_many_requests(gateway):
    client = await gateway.connect()
    for id in range(3):
        assert (await client.ask(wire(body=rpc.call(id=id)))).json == rpc.result(id=id)


async def test_pipelined_requests_are_answered_in_order(gateway):
    client = await gateway.connect()
    client.send(wire(body=rpc.call(id=1)) + wire("GET", "/v1/agents") + wire(body=rpc.call(id=2)))
    assert (await client.reply()).json["id"] == 1
    assert "agents" in (await client.reply()).json
    assert (await client.reply()).json["id"] == 2


async def test_a_request_may_arrive_a_byte_at_a_time(gateway):
    client = await gateway.connect()
    for byte in wire(body=rpc.call()):
        client.send(bytes([byte]))
        await asyncio.sleep(0)
    assert (await client.reply()).json == rpc.result()


async def test_a_chunked_request_arrives_whole(gateway, target):
    reply = await gateway.ask(wire(body=chunk(b"one ") + chunk(b"two") + chunk(b""), headers=CHUNKED))
    assert (reply.status, target.last.body) == (200, b"one two")


async def test_a_trailer_does_not_become_a_header(gateway, target):
    await gateway.ask(wire(body=chunk(b"one") + b"0\r\nX-Late: 1\r\n\r\n", headers=CHUNKED))
    assert target.last.body == b"one"
    assert "X-Late" not in target.last.headers


async def test_connection_close_is_honoured(gateway):
    client = await gateway.connect()
    assert (await client.ask(wire(body=rpc.call(), headers={"Connection": "close"}))).status == 200
    assert await client.read_until_closed() == b""


async def test_the_body_of_a_refused_request_is_never_read_as_a_request(gateway, target):
    client = await gateway.connect()
    refused = wire(body=wire(path=f"{SERVER}/inner", body=b"x"), key=None)
    client.send(refused + wire("GET", "/healthz", headers={"Connection": "close"}))
    assert (await client.reply()).status == 401
    await client.read_until_closed()
    assert not target.arrivals


async def test_a_client_that_sends_its_whole_body_first_can_still_read_a_refusal(gateway):
    client = await gateway.connect()
    client.send(wire(body=bytes(8_000_000), key=None))
    await client.writer.drain()
    assert (await client.reply()).status == 401


@pytest.mark.parametrize(
    "framed",
    [{"body": b"payload"}, {"body": chunk(b"payload") + chunk(b""), "headers": H2C_OFFER | CHUNKED}],
    ids=["sized", "chunked"],
)
@pytest.mark.parametrize("body_follows_later", [False, True])
async def test_an_h2c_offer_is_dropped_and_the_body_served(gateway, target, framed, body_follows_later):
    client = await gateway.connect()
    request = wire(**{"headers": H2C_OFFER} | framed)
    cut = request.index(b"\r\n\r\n") + 4 if body_follows_later else 0
    client.send(request[:cut])
    await gateway.get("/healthz")
    assert (await client.ask(request[cut:])).status == 200
    assert target.last.body == b"payload"
    assert not {"Upgrade", "HTTP2-Settings"} & target.last.headers.keys()
    assert (await client.ask(wire(body=rpc.call()))).json == rpc.result()


@pytest.mark.parametrize("protocol", ["TLS/1.2", "tcp"])
async def test_any_other_upgrade_offer_is_dropped_too(gateway, target, protocol):
    client = await gateway.connect()
    await client.ask(wire(body=b"payload", headers={"Connection": "Upgrade", "Upgrade": protocol}))
    assert target.last.body == b"payload"
    assert (await client.ask(wire(body=rpc.call()))).json == rpc.result()


async def test_an_h2c_offer_without_a_body_is_served(gateway):
    client = await gateway.connect()
    for _ in range(2):
        assert (await client.ask(wire("GET", headers=H2C_OFFER))).body == b"ok"


async def test_a_client_that_expects_100_is_told_to_go_on(gateway, target):
    client = await gateway.connect()
    assert (await client.ask(wire(headers={"Expect": "100-continue", "Content-Length": "4"}))).status == 100
    assert (await client.ask(b"body")).status == 200
    assert target.last.body == b"body"


@pytest.mark.parametrize(("key", "status"), [({"key": None}, 401), ({}, 413)])
async def test_a_client_that_expects_100_is_refused_before_it_sends_its_body(gateway, key, status):
    request = wire(headers={"Expect": "100-continue", "Content-Length": "999999999"}, **key)
    assert_rpc_refusal(await gateway.ask(request), status, None)


async def test_a_targets_interim_reply_is_not_taken_for_its_answer(start_gateway, raw_target):
    hints = b"HTTP/1.1 103 Early Hints\r\nLink: </a>\r\n\r\n"
    raw_target.plays([hints, b"HTTP/1.1 201 Created\r\nContent-Length: 4\r\n\r\ndone"])
    reply = await (await start_gateway(raw_target.url)).post(SERVER, b"x")
    assert (reply.status, reply.body) == (201, b"done")
    assert "Link" not in reply.headers


@pytest.mark.parametrize(
    ("method", "head", "status", "length"),
    [
        ("HEAD", b"200 OK\r\nContent-Length: 1234", 200, "1234"),
        ("HEAD", b"200 OK\r\nTransfer-Encoding: chunked", 200, None),
        ("HEAD", b"200 OK\r\nContent-Type: text/event-stream", 200, None),
        ("DELETE", b"204 No Content", 204, None),
        ("GET", b"304 Not Modified", 304, None),
        ("GET", b"304 Not Modified\r\nContent-Length: 1234", 304, "1234"),
        ("POST", b"202 Accepted\r\nContent-Length: 0", 202, "0"),
    ],
)
async def test_a_reply_without_a_body_leaves_the_connection_usable(
    start_gateway, raw_target, method, head, status, length
):
    raw_target.plays([b"HTTP/1.1 " + head + b"\r\n\r\n"])
    client = await (await start_gateway(raw_target.url)).connect()
    for _ in range(2):
        reply = await client.ask(wire(method))
        assert (reply.status, reply.body, reply.headers.get("Content-Length")) == (status, b"", length)


@pytest.mark.parametrize(("path", "status"), [("/healthz", 200), ("/mcp/unknown", 404)])
async def test_the_gateways_own_reply_to_head_has_no_body(gateway, path, status):
    client = await gateway.connect()
    assert (await client.ask(wire("HEAD", path, headers={"Connection": "close"}))).status == status
    assert await client.read_until_closed() == b""


async def test_an_http_10_client_is_answered_and_disconnected(gateway):
    client = await gateway.connect()
    assert (await client.ask(wire(body=rpc.call(), version="1.0"))).json == rpc.result()
    assert await client.read_until_closed() == b""


async def test_an_http_10_client_gets_a_stream_without_chunks(gateway, target):
    target.streams(rpc.progress(), rpc.result())
    reply = await gateway.ask(wire(body=rpc.call(), version="1.0"))
    assert "Transfer-Encoding" not in reply.headers
    assert [event.json for event in reply.events] == [rpc.progress(), rpc.result()]


async def test_an_http_10_health_check_needs_no_host(gateway):
    assert (await gateway.ask(b"GET /healthz HTTP/1.0\r\n\r\n")).status == 200


async def test_a_reply_that_ends_by_closing_is_whole(start_gateway, raw_target):
    raw_target.plays([b"HTTP/1.0 200 OK\r\n\r\nall of it", CLOSE])
    assert (await (await start_gateway(raw_target.url)).get(SERVER)).body == b"all of it"


async def test_an_absolute_request_target_is_routed_by_its_path(gateway, target):
    reply = await gateway.ask(wire("GET", f"{gateway.url}{SERVER}/a?b=1"))
    assert (reply.status, target.paths) == (200, ["/mcp/a?b=1"])


@pytest.mark.parametrize(
    "request_bytes",
    [
        b"hello\r\n\r\n",
        b"\x16\x03\x01\x02\x00\x01\x00\x01\xfc\x03\x03",
        wire("GET", "/mcp/search/a b"),
        wire("GET", headers={"Bad Name": "1"}),
        wire("GET", headers={"X-Note": "a\x00b"}),
        wire("GET", headers={"X-Note": "a\nX-Other: b"}),
        wire("GET", headers={"Content-Length": "-1"}),
        wire("GET", headers={"Content-Length": "1\r\nContent-Length: 2"}),
        wire("GET", headers={"Content-Length": "5"} | CHUNKED),
        wire("GET", headers={"Host": "127.0.0.1\r\nHost: other.example"}),
        wire("PUT", body=b"zz\r\nbad\r\n", headers=CHUNKED),
    ],
    ids=[
        "not http",
        "tls",
        "space in path",
        "space in name",
        "nul",
        "bare lf",
        "negative length",
        "two lengths",
        "length and chunks",
        "two hosts",
        "bad chunk",
    ],
)
async def test_malformed_http_is_400_and_the_next_request_is_served(gateway, target, request_bytes):
    assert_envelope(await gateway.ask(request_bytes), 400)
    assert not target.arrivals
    assert (await gateway.call()).status == 200


async def test_a_bad_chunk_that_comes_after_the_head_is_400_at_once(gateway, target):
    client = await gateway.connect()
    assert (await client.ask(wire("PUT", headers=CHUNKED | {"Expect": "100-continue"}))).status == 100
    assert_envelope(await client.ask(chunk(b"good") + b"zz\r\nbad\r\n"), 400)
    assert not target.arrivals


@pytest.mark.parametrize(
    "oversized",
    [
        {"headers": {"X-Big": "x" * 300_000}},
        {"headers": {f"X-{n}": "x" * 20 for n in range(10_000)}},
        {"path": f"{SERVER}/{'x' * 300_000}"},
    ],
    ids=["one header", "many headers", "path"],
)
async def test_an_oversized_head_is_refused_and_the_next_request_is_served(gateway, target, oversized):
    reply = await gateway.ask(wire("GET", **oversized))
    assert reply.status in (400, 414, 431)
    assert_envelope(reply, reply.status)
    assert not target.arrivals
    assert (await gateway.call()).status == 200


async def test_a_long_token_fits_in_the_head(gateway, target):
    assert (await gateway.call(headers={"Cookie": "x" * 16_000})).status == 200


async def test_closing_a_replica_ends_its_streams_and_frees_its_port(gateway, target):
    target.hangs()
    client = await gateway.connect()
    client.send(wire(body=rpc.call()))
    await wait_until(lambda: target.arrivals)
    await gateway.replica.close()
    await client.read_until_closed()
    await wait_until(lambda: target.last.disconnected)
    with pytest.raises(ConnectionRefusedError):
        await gateway.connect()


async def test_the_private_attributes_of_aiohttp_that_the_gateway_reads_are_still_there():
    loop = asyncio.get_running_loop()
    handler = web.RequestHandler(web.Server(None), loop=loop)
    assert (handler._loop, list(handler._messages), handler._current_request) == (loop, [], None)
    assert (handler._request_count, handler._upgraded, handler._buffer_paused) == (0, False, False)
