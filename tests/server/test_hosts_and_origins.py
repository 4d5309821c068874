"""What keeps a web page from reaching the gateway through its visitor's browser."""

import pytest

from tests.support import rpc
from tests.support.gateway import SERVER
from tests.support.refusals import assert_rpc_refusal

APP = "https://app.example.com"


@pytest.fixture
async def gateway(start_gateway):
    return await start_gateway(
        publicUrl="https://gateway.example.com/tools", allowedHosts=["sidecar.internal"], allowedOrigins=[APP]
    )


def listed(reply, header):
    return {name.strip().lower() for name in reply.headers[header].split(",")}


@pytest.mark.parametrize(
    "host",
    [
        "127.0.0.1",
        "192.0.2.7:8080",
        "[::1]",
        "[2001:db8::1]:8080",
        "localhost",
        "LocalHost:1",
        "gateway.example.com",
        "GATEWAY.example.com:443",
        "sidecar.internal:8080",
    ],
)
async def test_a_known_host_is_served(gateway, host):
    assert (await gateway.call(headers={"Host": host})).status == 200


@pytest.mark.parametrize(
    "host", ["other.example", "localhost.other.example", "127.0.0.1.other.example", "x.gateway.example.com"]
)
async def test_an_unknown_host_is_421_and_names_the_setting(gateway, target, host):
    reply = await gateway.call(headers={"Host": host})
    assert_rpc_refusal(reply, 421, None)
    assert "allowedHosts" in reply.error["message"]
    assert not target.arrivals


@pytest.mark.parametrize(("allowed", "status"), [([], 200), (["sidecar.internal"], 421)])
async def test_a_wildcard_listener_takes_any_name_until_hosts_are_listed(start_gateway, allowed, status):
    gateway = await start_gateway(listen="0.0.0.0:0", allowedHosts=allowed)
    assert (await gateway.call(headers={"Host": "other.example"})).status == status


@pytest.mark.parametrize(
    "origin",
    [
        APP,
        "https://gateway.example.com",
        "http://localhost:6274",
        "http://127.0.0.1:3000",
        "http://[::1]:3000",
    ],
)
async def test_an_allowed_origin_is_served_with_cors(gateway, origin):
    reply = await gateway.call(headers={"Origin": origin})
    assert reply.status == 200
    assert reply.headers.getall("Access-Control-Allow-Origin") == [origin]
    assert "origin" in ", ".join(reply.headers.getall("Vary")).lower()


@pytest.mark.parametrize(
    "origin",
    [
        "https://other.example",
        "http://app.example.com",
        "https://app.example.com:8443",
        "https://app.example.com.other.example",
        "http://gateway.example.com",
        "http://localhost.other.example",
        "http://192.0.2.7",
        "null",
        "http://[",
    ],
)
async def test_any_other_origin_is_403_without_cors(gateway, target, origin):
    reply = await gateway.call(headers={"Origin": origin})
    assert_rpc_refusal(reply, 403, None)
    assert "allowedOrigins" in reply.error["message"]
    assert "Access-Control-Allow-Origin" not in reply.headers
    assert not target.arrivals


async def test_a_request_without_an_origin_gets_no_cors(gateway):
    assert "Access-Control-Allow-Origin" not in (await gateway.call()).headers


@pytest.mark.parametrize("path", [SERVER, "/v1/agents"])
async def test_a_preflight_is_answered_without_a_key(gateway, target, path):
    wanted = {"authorization", "content-type", "mcp-session-id", "mcp-param-region"}
    headers = {
        "Origin": APP,
        "Access-Control-Request-Method": "DELETE",
        "Access-Control-Request-Headers": ", ".join(wanted),
    }
    reply = await gateway.request("OPTIONS", path, key=None, headers=headers)
    assert reply.status in (200, 204)
    assert reply.headers["Access-Control-Allow-Origin"] == APP
    assert "delete" in listed(reply, "Access-Control-Allow-Methods")
    assert wanted <= listed(reply, "Access-Control-Allow-Headers")
    assert not target.arrivals


async def test_a_preflight_from_another_origin_is_403(gateway):
    headers = {"Origin": "https://other.example", "Access-Control-Request-Method": "POST"}
    assert (await gateway.request("OPTIONS", SERVER, key=None, headers=headers)).status == 403


async def test_an_options_request_that_is_no_preflight_needs_a_key(gateway):
    assert (await gateway.request("OPTIONS", SERVER, key=None)).status == 401


async def test_a_page_can_read_the_session_id_and_when_to_retry(gateway):
    reply = await gateway.post(SERVER, rpc.initialize(), headers={"Origin": APP})
    exposed = listed(reply, "Access-Control-Expose-Headers")
    assert exposed == {"*"} or {"mcp-session-id", "retry-after", "www-authenticate"} <= exposed


async def test_a_page_can_read_a_refusal(gateway):
    reply = await gateway.call(key=None, headers={"Origin": APP})
    assert (reply.status, reply.headers["Access-Control-Allow-Origin"]) == (401, APP)


async def test_a_stream_has_the_gateways_cors_and_keeps_the_targets_vary(gateway, target):
    target.streams(rpc.result(), headers={"Access-Control-Allow-Origin": "*", "Vary": "Accept"})
    reply = await gateway.call(headers={"Origin": APP})
    assert reply.headers.getall("Access-Control-Allow-Origin") == [APP]
    assert set(",".join(reply.headers.getall("Vary")).replace(" ", "").split(",")) == {"Accept", "Origin"}
