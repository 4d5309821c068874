import pytest

from sidecar.network import dns
from sidecar.pipeline import endpoint_refresh
from tests.support.endpoints import Pods, fleet_store
from tests.support.fake_mcp_server import FakeMcpServer


@pytest.fixture
async def three(start_target):
    """Three targets that answer anything."""
    return [await start_target() for _ in range(3)]


@pytest.fixture
async def stateful(start_target):
    """Three MCP servers, each of which knows only its own sessions."""
    return [await start_target(FakeMcpServer) for _ in range(3)]


@pytest.fixture
async def pods(start_target):
    return await start_target(Pods)


@pytest.fixture
def start_pair(start_gateway, redis):
    """Start two replicas on one Redis."""

    async def start(**keys):
        store = fleet_store(redis)
        return [await start_gateway(redis=store, **keys) for _ in range(2)]

    return start


@pytest.fixture
def quick_dns(monkeypatch):
    monkeypatch.setattr(dns, "REFRESH_SECONDS", 0.02)
    monkeypatch.setattr(dns, "_MIN_GAP_SECONDS", 0.01)
    monkeypatch.setattr(endpoint_refresh, "TICK_SECONDS", 0.01)
