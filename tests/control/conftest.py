import secrets

import pytest

from sidecar.store.redis import store
from tests.control.admin_client import WRITER


@pytest.fixture(autouse=True)
def short_intervals(short_intervals, monkeypatch):
    monkeypatch.setattr(store, "HEARTBEAT_SECONDS", 0.05)
    monkeypatch.setattr(store, "RETRY_SECONDS", 0.02)


@pytest.fixture
def start_gateway(start_gateway):
    """Bob may write."""
    return lambda *url, **keys: start_gateway(*url, **{"bob": WRITER} | keys)


@pytest.fixture
def start_fleet(start_gateway, redis):
    async def start(size=2, **keys):
        shared = {"address": redis.address, "keyPrefix": secrets.token_hex(4), "timeout": "10s"}
        return [await start_gateway(redis=shared, **keys) for _ in range(size)]

    return start
