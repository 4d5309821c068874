"""An approval runs at most one call, through races and through faults of replicas and of the store."""

import asyncio
import secrets

import aiohttp
import pytest

from tests.approvals.people import (
    API,
    approved,
    call,
    decide,
    held_by,
    listed,
    next_pending,
    pending_id,
    settings,
    users,
)
from tests.control.admin_client import reason_of
from tests.guards.tool_server import DONE
from tests.support import rpc
from tests.support.gateway import ALICE, BOB, SERVER, configuration
from tests.support.processes import GatewayProcess
from tests.support.redis_server import RedisServer
from tests.support.waiting import wait_until

SPENT, UNSPENT = {"n": "spent"}, {"n": "unspent"}


@pytest.fixture(autouse=True)
def quick_checks(short_intervals, monkeypatch):
    monkeypatch.setattr("sidecar.pipeline.held_request.CHECK_SECONDS", 0.2)


@pytest.fixture
def own_redis():
    with RedisServer() as server:
        yield server


def store_at(redis, **keys):
    return {"address": redis.address, "timeout": "10s", **keys}


async def when_store_is_up(gateway, arguments):
    async def answered():
        response = await call(gateway, arguments)
        return reason_of(response) != "store_unavailable" and response

    return await wait_until(answered)


async def test_fifty_calls_race_on_one_approval_and_one_runs(start_fleet, server):
    fleet = await start_fleet(3, users=users({"limits": {"requestsPerMinute": 2}}))
    await approved(fleet[0])
    responses = await asyncio.gather(*(call(fleet[number % 3]) for number in range(50)))
    assert server.called == ["delete"]
    responses.remove(rpc.result(DONE["result"]))
    assert all(map(pending_id, responses))
    assert "error" not in await call(fleet[1], tool="read")  # The others have used no quota.


async def test_fifty_held_calls_share_one_request_and_one_runs(start_fleet, server):
    fleet = await start_fleet(3, wait="10m")
    calls = [asyncio.create_task(call(fleet[number % 3])) for number in range(50)]
    await wait_until(lambda: sum(map(held_by, fleet)) == 50)
    [request] = await listed(fleet[0])
    await decide(fleet[1], request["id"])
    await decide(fleet[2], await next_pending(fleet[2]), "deny")
    responses = await asyncio.gather(*calls)
    assert (server.called, responses.count(rpc.result(DONE["result"]))) == (["delete"], 1)


async def test_calls_whose_claims_have_lapsed_still_run_only_one(start_fleet, server, monkeypatch):
    monkeypatch.setattr("sidecar.auth.approvals.CLAIM_SECONDS", 0)
    fleet = await start_fleet(3)
    await approved(fleet[0])
    await asyncio.gather(*map(call, fleet * 5))
    assert server.called == ["delete"]


async def test_a_held_call_survives_the_death_of_its_replica_by_a_retry(start_fleet, server, target, redis):
    store = store_at(redis, keyPrefix=secrets.token_hex(4))
    [survivor] = await start_fleet(1, store, wait="10m", clock=None)
    with GatewayProcess(configuration(target.url, redis=store, **settings("10m"))) as doomed:
        async with aiohttp.ClientSession(headers={"x-api-key": ALICE}) as http:
            held = asyncio.ensure_future(http.post(doomed.url + SERVER, json=rpc.call("delete")))
            id = await next_pending(survivor)
            doomed.kill()
            with pytest.raises(aiohttp.ClientError):
                await held
    retry = asyncio.create_task(call(survivor))
    await wait_until(lambda: held_by(survivor))
    await decide(survivor, id)
    assert (await retry)["result"] == DONE["result"]
    assert server.called == ["delete"]


async def test_arguments_are_stored_encrypted_and_deleted_at_the_end(start_fleet, redis):
    prefix = secrets.token_hex(4)
    [gateway] = await start_fleet(1, store_at(redis, keyPrefix=prefix))
    await approved(gateway, {"password": "hunter2"})
    denied = pending_id(await call(gateway))
    with redis.client() as client:
        stored = client.mget(client.keys(f"{prefix}:*:lookup:approval*"))
        assert len(stored) == 3
        assert not any(word in text for text in stored for word in ("hunter2", "alice", "delete"))
        await call(gateway, {"password": "hunter2"})
        await decide(gateway, denied, "deny")
        assert client.keys(f"{prefix}:*:lookup:approval-arguments:*") == []


@pytest.mark.parametrize("restarts_replicas", [False, True])
async def test_a_restart_from_an_older_snapshot_voids_all(start_fleet, server, own_redis, restarts_replicas):
    fleet = await start_fleet(2, store_at(own_redis))
    ids = [await approved(fleet[0], SPENT), await approved(fleet[0], UNSPENT)]
    with own_redis.client() as client:
        client.save()
    await call(fleet[0], SPENT)
    if restarts_replicas:
        for each in fleet:
            await each.close()
    own_redis.restart()
    gateway = (await start_fleet(1, store_at(own_redis)))[0] if restarts_replicas else fleet[1]
    for arguments in (SPENT, UNSPENT):
        assert pending_id(await when_store_is_up(gateway, arguments)) not in ids
    assert len(server.calls) == 1


async def test_a_failover_to_a_lagging_redis_voids_all(start_fleet, server, own_redis):
    with RedisServer("--replicaof", "127.0.0.1", own_redis.port) as standby, standby.client() as client:
        with own_redis.client() as primary:
            primary.config_set("repl-diskless-sync-delay", 0)
            await wait_until(lambda: client.info("replication")["master_link_status"] == "up")
            [before] = await start_fleet(1, store_at(own_redis, keyPrefix="p"))
            id = await approved(before)
            await wait_until(lambda: client.zcard("p:{v1}:records:v1:replicated"))
        client.execute_command("REPLICAOF", "NO", "ONE")
        await call(before)
        [after] = await start_fleet(1, store_at(standby, keyPrefix="p"))
        assert pending_id(await when_store_is_up(after, None)) != id
        await after.close()
    assert len(server.calls) == 1


async def test_a_record_that_is_put_back_cannot_run_again(start_fleet, server, redis):
    prefix = secrets.token_hex(4)
    first, second = await start_fleet(2, store_at(redis, keyPrefix=prefix))
    id = await approved(first)
    with redis.client() as client:
        saved = {key: client.get(key) for key in client.keys(f"{prefix}:*:lookup:approval*")}
        await call(first)
        client.mset(saved)
    await call(second)
    assert pending_id(await call(second)) != id
    assert len(server.calls) == 1


async def test_the_least_acl_is_enough_and_the_missing_permission_is_named(
    start_fleet, server, redis, caplog
):
    with redis.client() as client:
        client.execute_command("ACL SETUSER", "no-info", "on", ">secret", "~*", "&*", "+@all", "-info")
    store = store_at(redis, keyPrefix=secrets.token_hex(4), username="no-info", password="secret")
    [gateway] = await start_fleet(1, store)
    await approved(gateway)
    await call(gateway)
    assert server.called == ["delete"]
    assert caplog.text.count("+info") == 1


async def test_a_flush_voids_all_and_without_the_store_a_call_is_503(start_fleet, server, own_redis):
    [gateway] = await start_fleet(1, store_at(own_redis))
    id = await approved(gateway)
    with own_redis.client() as client:
        client.flushall()
    await decide(gateway, pending_id(await when_store_is_up(gateway, None)))
    own_redis.kill()
    assert (await gateway.post(SERVER, rpc.call("delete"))).status == 503
    assert (await gateway.get(API, key=BOB)).status == 503
    await decide(gateway, id, status=503)
    await call(gateway, tool="read")
    assert server.called == ["read"]


async def test_with_data_dir_a_restart_keeps_what_is_undecided_and_voids_the_rest(start, server, tmp_path):
    before = await start(dataDir=str(tmp_path))
    await approved(before, SPENT)
    undecided = pending_id(await call(before, UNSPENT))
    await before.close()
    after = await start(dataDir=str(tmp_path))
    assert pending_id(await call(after, SPENT))
    await decide(after, undecided)
    await call(after, UNSPENT)
    assert [each["arguments"] for each in server.calls] == [UNSPENT]


async def test_a_held_call_outlasts_a_restart_of_the_store_with_a_new_request(start_fleet, server, own_redis):
    [gateway] = await start_fleet(1, store_at(own_redis), wait="10m")
    calling = asyncio.create_task(call(gateway))
    await next_pending(gateway)
    own_redis.restart()

    async def is_approved():
        shown = (await gateway.get(API, key=BOB)).json.get("approvals")
        return (
            shown
            and (await gateway.post(f"{API}/{shown[0]['id']}", {"decision": "approve"}, key=BOB)).status
            == 200
        )

    await wait_until(is_approved)
    assert (await calling)["result"] == DONE["result"]


async def test_without_info_running_replicas_notice_a_rollback(start_fleet, server):
    with RedisServer(config="user default on nopass ~* &* +@all -info") as redis:
        first, second = await start_fleet(2, store_at(redis))
        ids = [await approved(first, SPENT), await approved(first, UNSPENT)]
        with redis.client() as client:
            client.save()
        await call(first, SPENT)
        await call(second, tool="read")
        redis.restart()
        for arguments in (SPENT, UNSPENT):
            assert pending_id(await when_store_is_up(second, arguments)) not in ids
        await asyncio.gather(first.close(), second.close())
    assert server.called == ["delete", "read"]
