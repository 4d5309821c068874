"""Which headers cross the gateway, in each direction."""

import pytest
from multidict import CIMultiDict

from tests.support import rpc
from tests.support.gateway import AGENT, ALICE, BOB, SERVER, wire

PRIVATE = [
    "x-api-key",
    "Cookie",
    "Forwarded",
    "X-Forwarded-For",
    "X-Forwarded-Host",
    "X-Forwarded-User",
    "X-Real-IP",
    "X-Auth-Request-Email",
    "X-Remote-User",
    "X-Remote-Groups",
    "X-Sidecar-User",
    "X-Sidecar-Groups",
]
HOP_BY_HOP = ["Keep-Alive", "Proxy-Authorization", "Proxy-Connection", "TE", "Trailer"]


def names(headers):
    return {name.lower() for name in headers}


@pytest.mark.parametrize(
    "spell", [str, str.upper, lambda name: name.replace("-", "_"), lambda name: name.replace("-", "_", 1)]
)
async def test_identity_headers_are_dropped_in_every_spelling(gateway, target, spell):
    sent = {spell(name): ALICE for name in PRIVATE} | {"Origin": "http://localhost"}
    assert (await gateway.call(headers=sent)).status == 200
    assert not names(target.last.headers) & names([*sent, "Authorization"])


async def test_hop_by_hop_headers_and_those_that_connection_names_are_dropped(gateway, target):
    sent = dict.fromkeys([*HOP_BY_HOP, "X-One", "X-Two"], "trailers")
    await gateway.ask(wire("GET", headers=sent | {"Connection": "keep-alive, x-one\r\nConnection: X-TWO"}))
    assert not names(target.last.headers) & names(sent)


async def test_all_other_headers_pass(gateway, target):
    sent = {
        "Accept": "application/json, text/event-stream",
        "A2A-Version": "1.0",
        "A2A-Extensions": "https://example.com/ext",
        "Last-Event-ID": "7",
        "Mcp-Param-Region": "=?base64?w6k=?=",
        "traceparent": "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01",
        "User-Agent": "client/1",
        "X-Authority": "not X-Auth-",
        "snake_case": "1",
        "X-Empty": "",
    }
    await gateway.call(headers=sent)
    assert {name: target.last.headers.get(name) for name in sent} == sent


async def test_a_repeated_header_keeps_every_value(gateway, target):
    await gateway.ask(wire("GET", headers={"X-Tag": "a\r\nX-Tag: b"}))
    assert ", ".join(target.last.headers.getall("X-Tag")) == "a, b"


@pytest.mark.parametrize("value", [b"caf\xc3\xa9", b"caf\xe9"])
async def test_header_bytes_beyond_ascii_pass_both_ways(start_gateway, raw_target, value):
    raw_target.plays([b"HTTP/1.1 204 No Content\r\nX-Name: " + value + b"\r\n\r\n"])
    gateway = await start_gateway(raw_target.url)
    reply = await gateway.ask(wire("GET", headers={"X-Name": value.decode("latin-1")}))
    assert reply.headers["X-Name"].encode("latin-1") == value
    assert value + b"\r\n" in raw_target.requests[0]


async def test_the_gateway_adds_nothing_that_identifies_the_caller(gateway, target):
    await gateway.ask(wire(body=b"x"))
    assert names(target.last.headers) == {"host", "content-length", "accept-encoding", "x-request-id"}


async def test_a_target_that_checks_host_sees_its_own(start_gateway, target):
    gateway = await start_gateway(allowedHosts=["gateway.example.com"])
    await gateway.call(headers={"Host": "gateway.example.com"})
    assert target.last.headers.getall("Host") == [f"127.0.0.1:{target.port}"]


async def test_the_target_is_asked_not_to_compress(gateway, target):
    await gateway.call(headers={"Accept-Encoding": "gzip, br"})
    assert target.last.headers.getall("Accept-Encoding") == ["identity"]


async def test_naming_the_length_in_connection_does_not_unframe_the_body(gateway, target):
    await gateway.ask(wire(body=b"payload", headers={"Connection": "Content-Length, Host"}))
    assert target.last.body == b"payload"


async def test_a_request_id_is_kept_sent_on_and_returned_once(gateway, target):
    target.answers(headers={"X-Request-Id": "the-targets-own"})
    reply = await gateway.call(headers={"X-Request-Id": "trace-7"})
    assert reply.headers.getall("X-Request-Id") == target.last.headers.getall("X-Request-Id") == ["trace-7"]


async def test_a_request_without_an_id_gets_a_new_one(gateway, target):
    returned = [(await gateway.call()).headers["X-Request-Id"] for _ in range(3)]
    assert returned == [arrival.headers["X-Request-Id"] for arrival in target.arrivals]
    assert len(set(returned)) == 3


async def test_refusals_and_streams_return_the_request_id(gateway, target):
    target.streams(rpc.result())
    for key in [None, ALICE]:
        assert (await gateway.call(key=key, headers={"X-Request-Id": "r"})).headers["X-Request-Id"] == "r"


async def test_a_reply_passes_byte_for_byte(gateway, target):
    body = b'{ "id":1, "jsonrpc":"2.0",\n "result":{"n":1.10, "big":123456789012345678901234} }'
    headers = [("Content-Type", "application/json;x=Y"), ("ETag", '"v1"'), ("Link", "<a>"), ("Link", "<b>")]
    target.answers(body, 207, CIMultiDict(headers))
    reply = await gateway.call()
    assert (reply.status, reply.body) == (207, body)
    assert [(name, value) for name in dict(headers) for value in reply.headers.getall(name)] == headers
    assert len(reply.headers.getall("Date")) == 1


async def test_a_reply_without_a_content_type_gets_none(start_gateway, raw_target):
    assert "Content-Type" not in (await (await start_gateway(raw_target.url)).get(SERVER)).headers


async def test_headers_that_would_speak_for_the_gateway_are_dropped_from_a_reply(gateway, target):
    dropped = [
        "Set-Cookie",
        "Strict-Transport-Security",
        "Content-Security-Policy",
        "Access-Control-Allow-Origin",
        "Access-Control-Allow-Credentials",
        "Keep-Alive",
        "Proxy-Authenticate",
        "Trailer",
        "X-Hop",
    ]
    target.answers(
        headers=dict.fromkeys(dropped, "a=1") | {"Content-Type": "application/json"} | {"Connection": "X-Hop"}
    )
    assert not names((await gateway.call()).headers) & names(dropped)


async def test_one_users_cookie_never_reaches_the_next_request(start_gateway, target):
    # Cookie jars ignore IP addresses, so only a name would show the fault.
    gateway = await start_gateway(f"http://localhost:{target.port}")
    target.answers(headers={"Set-Cookie": "session=alice; Path=/"})
    await gateway.call()
    await gateway.call(key=BOB)
    assert [arrival.headers.get("Cookie") for arrival in target.arrivals] == [None, None]


@pytest.mark.parametrize(("kind", "path"), [("server", SERVER), ("agent", AGENT)])
@pytest.mark.parametrize(
    ("credential", "sent"),
    [
        ({"authorizationToken": "token"}, "Bearer token"),
        ({"headers": {"Authorization": "Basic abc"}}, "Basic abc"),
        ({"authorizationToken": "token", "headers": {"authorization": "Basic abc"}}, "Basic abc"),
    ],
)
async def test_exactly_one_authorization_is_sent(start_gateway, target, kind, path, credential, sent):
    await (await start_gateway(**{kind: credential})).call(path)
    assert target.last.headers.getall("Authorization") == [sent]


@pytest.mark.parametrize(
    "attempt", [{}, {"x-tenant": "other"}, {"X_Tenant": "other"}, {"Connection": "X-Tenant, X-Api-Key"}]
)
async def test_a_caller_cannot_replace_or_remove_a_configured_header(start_gateway, target, attempt):
    gateway = await start_gateway(server={"headers": {"X-Tenant": "acme", "X-Api-Key": "inner"}})
    await gateway.ask(wire("GET", headers=attempt))
    assert target.last.headers.getall("X-Tenant") == ["acme"]
    assert target.last.headers.getall("X-Api-Key") == ["inner"]
    assert "X_Tenant" not in target.last.headers


async def test_a_credential_goes_only_to_its_own_target(start_gateway, target):
    gateway = await start_gateway(server={"authorizationToken": "token", "headers": {"X-Tenant": "acme"}})
    await gateway.call()
    await gateway.call(AGENT)
    assert not names(target.last.headers) & {"authorization", "x-tenant"}


async def test_a_credential_may_come_from_the_environment_or_a_file(
    start_gateway, target, monkeypatch, tmp_path
):
    monkeypatch.setenv("SEARCH_TOKEN", "from-env")
    (tmp_path / "tenant").write_text("from-file\n")
    server = {
        "authorizationToken": "env:SEARCH_TOKEN",
        "headers": {"X-Tenant": f"file:{tmp_path / 'tenant'}"},
    }
    await (await start_gateway(server=server)).call()
    assert (target.last.headers["Authorization"], target.last.headers["X-Tenant"]) == (
        "Bearer from-env",
        "from-file",
    )


async def test_a_user_and_password_in_the_url_become_basic_authorization(start_gateway, target):
    await (await start_gateway(f"http://user:p%40ss@127.0.0.1:{target.port}")).call()
    assert target.last.headers.getall("Authorization") == ["Basic dXNlcjpwQHNz"]
    assert target.last.headers["Host"] == f"127.0.0.1:{target.port}"
