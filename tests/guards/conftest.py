import pytest

from tests.guards.hook_server import HookServer
from tests.guards.tool_server import Agent, ToolServer


@pytest.fixture
def way():
    """Tests that go more than one way parametrize this name."""
    return "json"


@pytest.fixture
def server(target, way):
    return ToolServer(target, way)


@pytest.fixture
def start_agent(start_gateway, server):
    """Alice, on a gateway of her own."""

    async def start(**keys):
        return Agent(await start_gateway(**keys), server)

    return start


@pytest.fixture
async def hook(start_target):
    return HookServer(await start_target())
