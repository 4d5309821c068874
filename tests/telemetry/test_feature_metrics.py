"""Each feature is driven as its users drive it, and its metrics follow."""

import secrets

import pytest

from sidecar.auth import blocks
from sidecar.backends import child_process
from sidecar.frontends.a2a import task_records
from sidecar.frontends.isolation import processes
from sidecar.store.pubsub import redis as redis_bus
from sidecar.telemetry.audit import writer
from tests.control.admin_client import API, WRITER, block, delete, new_key
from tests.support import combined, rpc
from tests.support.endpoints import behind
from tests.support.fake_command import fake_command
from tests.support.gateway import AGENT, BOB
from tests.support.monitoring import scrape
from tests.support.redis_server import RedisServer
from tests.support.two_way import ACCEPT, TwoWayServer, open_session, retry, send_stateless
from tests.support.waiting import wait_until

ECHO = rpc.call("search_echo")


@pytest.fixture(autouse=True)
def short_intervals(short_intervals, monkeypatch):
    monkeypatch.setattr(redis_bus, "RETRY_DENIED_SECONDS", 0.02)
    monkeypatch.setattr(writer, "RETRY_SECONDS", 0.02)
    monkeypatch.setattr(processes, "RENEW_SECONDS", 0.02)
    monkeypatch.setattr(child_process, "GRACE_SECONDS", 0.05)


@pytest.fixture
def own_redis():
    with RedisServer() as redis:
        yield redis


def on(redis):
    return {"address": redis.address, "keyPrefix": secrets.token_hex(4), "timeout": "10s"}


async def value(gateway, name, **labels):
    return (await scrape(gateway)).value(name, **labels)


async def reaches(gateway, name, expected, **labels):
    async def has_reached():
        return await value(gateway, name, **labels) == expected

    await wait_until(has_reached)


async def test_endpoints_are_counted_by_state_on_every_replica(start_gateway, redis, target, dead_url):
    keys = behind(target, dead_url) | {"redis": on(redis)}
    one, two = await start_gateway(**keys), await start_gateway(**keys)
    assert await value(one, "target_endpoints", target="search", state="unknown") == 2

    await one.statuses(12)

    await reaches(two, "target_endpoints", 1, target="search", state="unhealthy")
    metrics = await scrape(two)
    counts = metrics.by("state", "target_endpoints", kind="mcp", target="search")
    assert counts == {"healthy": 1, "unhealthy": 1, "unknown": 0, "draining": 0}
    assert "127.0.0.1" not in metrics.text


async def test_blocks_count_until_they_end_and_only_those_without_an_expiry_age(start_gateway, clock):
    gateway = await start_gateway(bob=WRITER)
    oldest = await block(gateway, tool="search/crawl", user="alice")
    await block(gateway, server="search", expiresIn="1h")
    clock.advance(100)
    await block(gateway, tool="search/find")
    await block(gateway, user="alice")
    clock.advance(20)

    metrics = await scrape(gateway)
    assert metrics.by("subject", "blocks") == {"tool": 2, "target": 1, "key": 0, "user": 1}
    ages = metrics.by("subject", "oldest_block_age_seconds")
    assert ages == pytest.approx({"tool": 120, "target": 0, "key": 0, "user": 20})

    await delete(gateway, "blocks", oldest)
    clock.advance(3600)
    metrics = await scrape(gateway)
    assert metrics.by("subject", "blocks") == {"tool": 1, "target": 0, "key": 0, "user": 1}
    assert metrics.value("oldest_block_age_seconds", subject="tool") == pytest.approx(3620)


async def test_issued_keys_count_until_they_are_deleted_or_expire(start_gateway, clock):
    gateway = await start_gateway(bob=WRITER)
    lasting = await new_key(gateway, "alice")
    await new_key(gateway, expiresIn="1h")
    assert await value(gateway, "issued_keys") == 2
    await delete(gateway, "keys", lasting["id"])
    assert await value(gateway, "issued_keys") == 1
    clock.advance(3601)
    await reaches(gateway, "issued_keys", 0)


async def test_a_collection_fills_with_records_and_with_deletions(start_gateway, monkeypatch):
    monkeypatch.setattr(blocks, "MAX_BLOCKS", 2)
    gateway = await start_gateway(bob=WRITER)
    ids = [await block(gateway, user=name) for name in "xy"]
    assert await value(gateway, "records_full_total", collection="blocks") == 0

    assert (await gateway.post(f"{API}/blocks", {"user": "z", "reason": "r"}, key=BOB)).status == 409

    metrics = await scrape(gateway)
    assert metrics.by("collection", "records_used_ratio") == {"blocks": 1, "keys": 0, "resets": 0}
    assert metrics.value("records_full_total", collection="blocks") == 1
    for id in ids:
        await delete(gateway, "blocks", id)
    assert await value(gateway, "records_used_ratio", collection="blocks") == 0.2


@pytest.mark.parametrize(("limit", "counted"), [("MAX_RECORDS", 1), ("MAX_RECORDS_PER_USER", 0)])
async def test_a_full_record_of_tasks_counts_but_not_a_users_quota(
    start_gateway, target, monkeypatch, limit, counted
):
    monkeypatch.setattr(task_records, limit, 1)
    gateway = await start_gateway(agent={"privateTasks": True})
    target.answers(rpc.result({"task": {"id": "t1"}}))
    for _ in range(2):
        await gateway.post(AGENT, rpc.request("SendMessage", {"message": {"messageId": "m", "parts": []}}))

    metrics = await scrape(gateway)
    assert metrics.value("refusals_total", reason="records_full" if counted else "too_many_tasks") == 1
    assert metrics.value("records_full_total", collection="a2a-tasks") == counted
    assert "quota" not in metrics.text


async def test_records_fall_out_of_sync_with_redis_and_are_put_back(start_gateway, own_redis):
    gateway = await start_gateway(redis=on(own_redis), bob=WRITER)
    await block(gateway, user="alice")
    metrics = await scrape(gateway)
    assert (metrics.value("records_in_sync"), metrics.value("records_restored_total")) == (1, 0)

    own_redis.stop()
    await reaches(gateway, "records_in_sync", 0)
    assert await value(gateway, "blocks") == 1

    own_redis.start()
    await reaches(gateway, "records_in_sync", 1)
    await reaches(gateway, "records_restored_total", 2)  # The block, and the note of who made it.


async def test_a_replica_with_another_encryption_key_counts_what_it_ignores(start_gateway, redis):
    store = on(redis)
    await block(await start_gateway(redis=store, bob=WRITER, encryptionKey="a" * 32), user="alice")

    metrics = await scrape(await start_gateway(redis=store, encryptionKey="b" * 32))

    ignored = metrics.by("problem", "records_ignored_total")
    assert ignored == {"unauthenticated": 2, "damaged": 0, "newer": 0}
    assert metrics.value("blocks") == 0


async def test_a_bus_that_redis_forbids_is_down_only_once_it_is_needed(start_gateway, own_redis):
    own_redis.client().execute_command("ACL", "SETUSER", "default", "-publish", "-subscribe")
    gateway = await start_gateway(redis=on(own_redis), bob=WRITER)
    metrics = await scrape(gateway)
    assert (metrics.value("bus_up"), metrics.value("bus_dropped_messages_total")) == (1, 0)

    await block(gateway, user="alice")

    await reaches(gateway, "bus_up", 0)
    assert await value(gateway, "bus_dropped_messages_total") > 0
    own_redis.client().execute_command("ACL", "SETUSER", "default", "+@all")
    await reaches(gateway, "bus_up", 1)


async def test_the_audit_queues_and_then_drops_calls_without_redis(start_gateway, own_redis, monkeypatch):
    monkeypatch.setattr(writer, "MAX_QUEUED", 3)
    gateway = await start_gateway(redis=on(own_redis), audit={"calls": True})
    own_redis.stop()

    await gateway.statuses(5)

    await reaches(gateway, "audit_dropped_calls_total", 2)
    assert await value(gateway, "audit_queued_calls") == 3
    own_redis.start()
    await reaches(gateway, "audit_queued_calls", 0)


async def test_a_question_to_a_client_of_either_era_is_open_until_its_answer(start_gateway, start_target):
    server = await start_target(TwoWayServer)
    server.asks()
    gateway = await start_gateway(server.url)
    session = await open_session(gateway)

    stream = await gateway.stream(combined.ONE, ECHO, headers=session)
    question = (await stream.next()).json
    assert await value(gateway, "open_questions") == 1
    asked = await send_stateless(gateway, ECHO)
    assert await value(gateway, "open_questions") == 2

    await retry(gateway, ECHO, asked)
    assert await value(gateway, "open_questions") == 1
    await gateway.post(combined.ONE, rpc.result(ACCEPT, question["id"]), headers=session)
    await stream.next()
    assert await value(gateway, "open_questions") == 0


async def test_each_users_process_counts_until_it_is_idle(start_gateway, clock):
    servers = {"own": fake_command(isolation="user", maxProcesses=5), "shared": fake_command()}
    gateway = await start_gateway(mcpServers=servers)
    await combined.result_of(gateway, "about", path="/mcp/own")
    await combined.result_of(gateway, "about", path="/mcp/own", key=BOB)

    metrics = await scrape(gateway)
    assert metrics.by("target", "user_processes") == {"own": 2}
    assert metrics.by("target", "max_user_processes") == {"own": 5}
    assert metrics.by("target", "target_endpoints").keys() == {"planner"}

    async def are_stopped():
        clock.advance(600)
        return await value(gateway, "user_processes") == 0

    await wait_until(are_stopped)
