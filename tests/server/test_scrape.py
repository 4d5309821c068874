"""Who may read the metrics, and where."""

import asyncio

import pytest

from tests.support.gateway import ALICE, BOB, SERVER, wire
from tests.support.monitoring import ADMIN
from tests.support.raw_client import RawClient
from tests.support.refusals import assert_envelope

ELSEWHERE = {"allowedCIDRs": ["192.0.2.0/24", "2001:db8::/32"]}


async def statuses_by_key(gateway, **options):
    return [(await gateway.get("/metrics", key=key, **options)).status for key in (None, "wrong", ALICE, BOB)]


async def test_loopback_needs_no_key(gateway):
    reply = await gateway.get("/metrics", key=None)
    assert (reply.status, reply.headers["Content-Type"]) == (200, "text/plain; version=0.0.4; charset=utf-8")
    assert b"\nsidecar_store_up 1.0\n" in reply.body
    assert b"\nsidecar_config_last_reload_successful 1.0\n" in reply.body
    assert_envelope(await gateway.post("/metrics", b"", key=None), 405)


@pytest.mark.parametrize("metrics", [ELSEWHERE, {"allowedCIDRs": []}])
async def test_any_other_address_needs_an_admins_key(start_gateway, metrics):
    gateway = await start_gateway(bob=ADMIN, metrics=metrics)
    assert await statuses_by_key(gateway) == [401, 401, 403, 200]


@pytest.mark.parametrize("headers", [{"X-Forwarded-For": "127.0.0.1"}, {"forwarded": "for=127.0.0.1"}])
async def test_a_request_through_a_proxy_needs_an_admins_key(start_gateway, headers):
    gateway = await start_gateway(bob=ADMIN)
    assert await statuses_by_key(gateway, headers=headers) == [401, 401, 403, 200]


async def test_an_anonymous_group_does_not_open_the_metrics(start_gateway):
    gateway = await start_gateway(users={"anonymousGroup": "team"}, metrics=ELSEWHERE)
    assert_envelope(await gateway.get("/metrics", key=None), 401)


async def test_the_path_can_be_changed(start_gateway):
    gateway = await start_gateway(metrics={"path": "/internal/stats"})
    assert [(await gateway.get(path)).status for path in ("/internal/stats", "/metrics")] == [200, 404]


async def test_they_can_be_turned_off(start_gateway):
    gateway = await start_gateway(bob=ADMIN, metrics={"enabled": False})
    assert await statuses_by_key(gateway) == [404] * 4


async def test_their_own_port_serves_them_and_the_health_routes_to_anyone_and_nothing_else(start_gateway):
    gateway = await start_gateway(bob=ADMIN, metrics={"listen": "127.0.0.1:0", **ELSEWHERE})
    client = RawClient(*await asyncio.open_connection("127.0.0.1", gateway.replica.metrics_address.port))
    through_a_proxy = {"X-Forwarded-For": "192.0.2.1", "Host": "pod.example.com"}
    for path in ("/metrics", "/healthz", "/readyz"):
        assert (await client.ask(wire("GET", path, key=None, headers=through_a_proxy))).status == 200
    for path in (SERVER, "/v1/agents", "/admin/api/targets"):
        assert (await client.ask(wire("GET", path, key=BOB))).status == 404
    client.hang_up()
    assert await statuses_by_key(gateway) == [401, 401, 403, 200]
