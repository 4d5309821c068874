import secrets

import pytest

from tests.approvals.people import settings
from tests.guards.tool_server import ToolServer


@pytest.fixture
def way():
    """Tests that go more than one way parametrize this name."""
    return "json"


@pytest.fixture
def server(target, way):
    return ToolServer(target, way)


@pytest.fixture
def start(start_gateway, server):
    """A replica with the embedded store."""

    async def start(**keys):
        return await start_gateway(**settings(**keys))

    return start


@pytest.fixture
def start_fleet(start_gateway, server, redis):
    async def start(count=2, store=None, **keys):
        store = store or {"address": redis.address, "keyPrefix": secrets.token_hex(4), "timeout": "10s"}
        return [await start_gateway(redis=store, **settings(**keys)) for _ in range(count)]

    return start
