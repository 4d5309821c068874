import pytest

from sidecar.store.pubsub import LocalBus, RedisBus
from sidecar.store.records import open_storage
from sidecar.store.records.redis import RedisStorage
from tests.records.member import Member
from tests.support.redis_settings import fake_connector, redis_config


@pytest.fixture
def start_member(cleanup):
    async def start(storage, bus=None, **options):
        member = Member(storage, bus or LocalBus(), **options)
        cleanup.push_async_callback(member.close)
        await member.records.start()
        return member

    return start


@pytest.fixture
def start_on_redis(start_member, short_intervals):
    async def start(config, **options):
        return await start_member(RedisStorage(config), RedisBus(config), **options)

    return start


@pytest.fixture(params=["sqlite", "fakeredis", "redis"])
def new_storage(request, clock, tmp_path):
    """Each call opens the same store once more."""
    if request.param == "sqlite":
        return lambda: open_storage(None, tmp_path / "data", clock)
    if request.param == "fakeredis":
        config, connector = redis_config(address="unused:1"), fake_connector()
        return lambda: RedisStorage(config, clock, connector=connector)
    config = redis_config(address=request.getfixturevalue("redis").address)
    return lambda: open_storage(config, None, clock)


@pytest.fixture
def join(new_storage, start_member, short_intervals):
    """Each call starts one more replica. They share no bus, so changes travel by the periodic check."""
    return lambda **options: start_member(new_storage(), **options)
