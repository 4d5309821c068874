import uuid

import pytest

from tests.support.processes import free_port
from tests.support.visitor import Visitor


class Fleet(list):
    """Two replicas on one Redis. Nothing listens at `url`, unless a test puts a balancer there."""

    def visitor(self):
        return Visitor(self, self.url)

    def reload(self, **changes):
        for gateway in self:
            gateway.reload("http://127.0.0.1", **self.keys | changes)


@pytest.fixture
def start_fleet(start_gateway, redis):
    """Start a fleet in front of the server `tracker`."""

    async def start(url, oauth=None, server=None, **keys):
        fleet = Fleet()
        fleet.port = free_port()
        fleet.keys = {
            "mcpServers": {"tracker": {"url": url, "oauth": oauth or {}, **(server or {})}},
            "agents": {},
            "publicUrl": f"http://127.0.0.1:{fleet.port}",
            "encryptionKey": "0123456789abcdef" * 4,
            "redis": {"address": redis.address, "keyPrefix": uuid.uuid4().hex, "timeout": "10s"},
        } | keys
        fleet.url = fleet.keys["publicUrl"]
        fleet.extend([await start_gateway(**fleet.keys) for _ in range(2)])
        return fleet

    return start


@pytest.fixture(autouse=True)
def without_settling(monkeypatch):
    """A replica that joins a fleet with records would wait for others to put back tombstones."""
    monkeypatch.setattr("sidecar.store.records.replicator.SETTLE_SECONDS", 0)
