"""Fixtures for every test that puts an in-process gateway in front of a fake target."""

import contextlib
import socket

import pytest
from hypothesis import HealthCheck, settings

from sidecar.pipeline.load import Load
from sidecar.store.pubsub import redis as redis_bus
from sidecar.store.records import replicator
from sidecar.store.redis import monitored
from tests.support import no_shedding
from tests.support.browser import chromium, new_page, page  # noqa: F401
from tests.support.clock import Clock
from tests.support.fake_target import FakeTarget
from tests.support.gateway import RunningGateway, configuration
from tests.support.issuer import Issuer
from tests.support.raw_target import RawTarget
from tests.support.redis_server import RedisServer

pytest.register_assert_rewrite("tests.support.refusals")

settings.register_profile(
    "quick", derandomize=True, deadline=None, database=None, suppress_health_check=[HealthCheck.too_slow]
)
settings.load_profile("quick")


@pytest.fixture
def clock():
    """The store's clock. It stands still, so no window turns unless the test says so."""
    return Clock()


@pytest.fixture
async def cleanup():
    async with contextlib.AsyncExitStack() as stack:
        yield stack


@pytest.fixture
def start_target(cleanup):
    async def start(kind=FakeTarget, **options):
        target = kind()
        await target.start(**options)
        cleanup.push_async_callback(target.close)
        return target

    return start


@pytest.fixture
async def target(start_target):
    return await start_target()


@pytest.fixture
async def raw_target(start_target):
    return await start_target(RawTarget)


@pytest.fixture
async def issuer(start_target):
    return await start_target(Issuer)


@pytest.fixture(scope="module")
def redis():
    """A real Redis that the tests of one file share, each under a key prefix of its own."""
    with RedisServer() as server:
        yield server


@pytest.fixture
def short_intervals(monkeypatch):
    """Replicas in this process find each other's records, and a Redis that is back, in milliseconds."""
    monkeypatch.setattr(replicator, "CHECK_SECONDS", 0.04)
    monkeypatch.setattr(replicator, "SETTLE_SECONDS", 0)
    monkeypatch.setattr(monitored, "RETRY_SECONDS", 0.02)
    monkeypatch.setattr(monitored, "ASK_SENTINEL_SECONDS", 0.05)
    monkeypatch.setattr(redis_bus, "RETRY_SECONDS", 0.02)


@pytest.fixture
def dead_url():
    """An address that refuses connections. Its port stays taken, so nothing else can answer there."""
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{reserved.getsockname()[1]}"


@pytest.fixture
def start_gateway(cleanup, target, clock):
    """Start a replica in front of `target`, or of `target_url`. See `configuration` for the keys."""
    # Imported here, so that tests of the lower layers do not need the whole gateway to load.
    from sidecar.config import from_mapping
    from sidecar.server.connection import DownstreamTimeouts
    from sidecar.server.replica import Replica

    async def start(target_url=target.url, *, timeouts=None, clock=clock, access_log=None, **keys):
        config = from_mapping(configuration(target_url, **keys)).config
        replica = Replica(
            config, timeouts=DownstreamTimeouts(**(timeouts or {})), clock=clock, access_log=access_log
        )
        await replica.start()
        gateway = RunningGateway(replica)
        cleanup.push_async_callback(gateway.close)
        return gateway

    return start


@pytest.fixture
async def gateway(start_gateway):
    return await start_gateway()


class RecordedLog(list):
    """An access log that keeps each request's record."""

    write = list.append


@pytest.fixture
def access_log():
    return RecordedLog()


@pytest.fixture
async def logged_gateway(start_gateway, access_log):
    return await start_gateway(access_log=access_log, accessLog=True), access_log


@pytest.fixture(autouse=True)
def without_shedding(monkeypatch):
    """The tests of shedding override this."""
    monkeypatch.setattr(Load, "should_shed", no_shedding.never)
