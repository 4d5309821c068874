import pytest

from tests.support.processes import running
from tests.support.redis_server import RedisServer
from tests.support.sdk_processes import CURRENT, LEGACY, SdkClients, SdkServer


@pytest.fixture(scope="module")
def shared_store():
    """The `redis` block for a real Redis, set so that a slow answer never turns into a local count."""
    with RedisServer() as redis:
        yield {"address": redis.address, "timeout": "10s", "failOpen": False}


@pytest.fixture(scope="module")
def agents():
    with running(SdkServer("a2a", CURRENT), SdkServer("a2a", LEGACY)) as (current, legacy):
        yield {"current": current, "legacy": legacy}


@pytest.fixture(scope="session")
def sdk_clients():
    with running(SdkClients(CURRENT), SdkClients(LEGACY)) as (current, legacy):
        yield {"current": current, "legacy": legacy}
