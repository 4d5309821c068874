import secrets

import pytest

from tests.grants.rig import CALLBACK, CLIENT, ProtectedServer, settings
from tests.support.openid_provider import OpenIdProvider


@pytest.fixture(scope="session")
def running_provider():
    with OpenIdProvider(scopes=["mcp", "write"]) as provider:
        yield provider


@pytest.fixture
def provider(running_provider):
    running_provider.reset()
    running_provider.add_client(CLIENT["clientId"], CLIENT["clientSecret"], CALLBACK)
    yield running_provider
    running_provider.configure(hold=None)


@pytest.fixture
async def target(start_target, provider):
    server = await start_target(ProtectedServer)
    server.issuer = provider.url
    return server


@pytest.fixture
async def gateway(start_gateway):
    return await start_gateway(**settings())


@pytest.fixture
def shared(redis):
    """The `redis` block of this test's fleet."""
    return {"address": redis.address, "keyPrefix": secrets.token_hex(4), "timeout": "5s"}


@pytest.fixture
def start_replicas(start_gateway, shared):
    async def start(count, **keys):
        return [await start_gateway(**settings(**{"redis": shared} | keys)) for _ in range(count)]

    return start


@pytest.fixture(autouse=True)
def without_settling(monkeypatch):
    """A replica that joins a fleet with records would wait for others to put back tombstones."""
    monkeypatch.setattr("sidecar.store.records.replicator.SETTLE_SECONDS", 0)
