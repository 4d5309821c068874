import secrets

import pytest

from sidecar.telemetry.audit import writer
from tests.control.admin_client import WRITER


@pytest.fixture(autouse=True)
def short_intervals(short_intervals, monkeypatch):
    monkeypatch.setattr(writer, "BATCH_SECONDS", 0.01)
    monkeypatch.setattr(writer, "RETRY_SECONDS", 0.02)


@pytest.fixture(autouse=True)
def no_dotenv(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def start_gateway(start_gateway):
    """Bob may write, and calls are kept."""
    return lambda **keys: start_gateway(**{"bob": WRITER, "audit": {"calls": True}} | keys)


@pytest.fixture
def shared(redis):
    return {"address": redis.address, "keyPrefix": secrets.token_hex(4), "timeout": "10s"}
