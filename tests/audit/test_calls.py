"""The record of calls, and `GET /admin/api/calls`."""

import json
import os
import time
from datetime import UTC, datetime, timedelta, timezone

import pytest

from sidecar.auth.fingerprints import key_id
from sidecar.telemetry.access_log import AccessLog
from sidecar.telemetry.audit import search, writer
from sidecar.telemetry.request_record import RequestRecord
from tests.control.admin_client import WRITER, block, read
from tests.support import rpc
from tests.support.gateway import AGENT, ALICE, BOB, SERVER
from tests.support.redis_server import RedisServer
from tests.support.waiting import wait_until


def audit_of(gateway):
    return gateway.replica._routes._control.calls.writer


async def call(gateway, name, tool="echo", **options):
    await gateway.post(SERVER, rpc.call(tool), headers={"X-Request-Id": name}, **options)


async def found(gateway, **query):
    return [each["requestId"] for each in (await read(gateway, "calls", **query))["calls"]]


async def pages(gateway, **query):
    cursor = ""
    while cursor is not None:
        page = await read(gateway, "calls", cursor=cursor, **query)
        yield [each["requestId"] for each in page["calls"]]
        cursor = page["next"]


@pytest.fixture
def never_writes_by_itself(monkeypatch, short_intervals):
    monkeypatch.setattr(writer, "BATCH_SECONDS", 3600)


async def test_a_call_has_its_access_log_line_and_no_arguments_or_result(start_gateway, target, tmp_path):
    lines = AccessLog(descriptor := os.open(tmp_path / "log", os.O_WRONLY | os.O_CREAT))
    gateway = await start_gateway(access_log=lines, accessLog=True)
    target.answers(rpc.result({"content": [{"type": "text", "text": "PRIVATE"}]}))
    await gateway.post(SERVER, rpc.request("tools/call", {"name": "echo", "arguments": {"a": "PRIVATE"}}))
    await gateway.call(key="wrong")
    blocked = await block(gateway, user="alice")
    await gateway.call()
    kept = (await read(gateway, "calls"))["calls"][::-1]
    lines.close()
    os.close(descriptor)

    logged = [line for line in map(json.loads, (tmp_path / "log").read_text().splitlines()) if line["kind"]]
    for each, line in zip(kept, logged, strict=True):
        assert each | {"time": ""} == line | {"time": ""}
        assert abs(datetime.fromisoformat(each["time"]) - datetime.fromisoformat(line["time"])).days == 0
    assert [(each["client"], each["keyId"], each["groups"], each["rule"]) for each in kept] == [
        ("127.0.0.1", key_id(ALICE), ["team"], ""),
        ("127.0.0.1", key_id("wrong"), [], ""),
        ("127.0.0.1", key_id(ALICE), ["team"], f"block:{blocked}"),
    ]
    assert "PRIVATE" not in json.dumps(kept)


async def test_it_is_off_by_default_and_follows_a_reload(start_gateway, target):
    gateway = await start_gateway(audit={})
    await call(gateway, "before")
    assert "audit.calls is off" in (await read(gateway, "calls"))["warnings"][0]
    assert gateway.replica._pipeline.on_finish == []
    for _ in range(2):
        gateway.reload(target.url, bob=WRITER, audit={"calls": True, "maxEntries": 2})
    for name in "abc":
        await call(gateway, name)
    assert await found(gateway) == ["c", "b"]
    gateway.reload(target.url, bob=WRITER)
    await call(gateway, "after")
    assert await found(gateway) == ["c", "b"]


async def test_each_parameter_selects(gateway):
    await call(gateway, "1")
    await call(gateway, "2", "crawl", key=BOB)
    between = time.time()
    await call(gateway, "3", "search_crawl")
    await call(gateway, "4", key="wrong")
    await gateway.post(AGENT, rpc.request("SendMessage", {}), headers={"X-Request-Id": "5"})
    in_tokyo = datetime.fromtimestamp(between, timezone(timedelta(hours=9))).isoformat()
    for query, expected in [
        ({"user": "", "tool": ""}, "54321"),
        ({"user": "alice"}, "531"),
        ({"keyId": key_id("wrong")}, "4"),
        ({"target": "planner"}, "5"),
        ({"target": "mcp/planner"}, ""),
        ({"tool": "echo"}, "1"),
        ({"tool": "search/cr*"}, "2"),
        ({"tool": "search/*", "user": "bob"}, "2"),
        ({"outcome": "refused"}, "4"),
        ({"since": between}, "543"),
        ({"since": in_tokyo}, "543"),
        ({"since": "1h", "limit": 2}, "54"),
        ({"since": (datetime.now(UTC) + timedelta(days=1)).date()}, ""),
    ]:
        assert "".join(await found(gateway, **query)) == expected, query
    assert len((await gateway.get(f"/admin/api/calls?since={in_tokyo}", key=BOB)).json["calls"]) == 3


async def test_a_bad_parameter_is_named_and_only_admins_may_ask(gateway):
    for query in [
        "limit=0",
        "limit=x",
        "since=soon",
        "since=nan",
        "outcome=bad",
        "cursor=7",
        "usr=a",
        "keyId=z",
    ]:
        reply = await gateway.get(f"/admin/api/calls?{query}", key=BOB)
        assert (reply.status, reply.json["error"]["message"].partition(":")[0]) == (400, query.split("=")[0])
    assert [(await gateway.get("/admin/api/calls", key=key)).status for key in (ALICE, None)] == [403, 401]


async def test_any_replica_shows_the_fleets_calls_in_order_of_time(
    start_gateway, shared, never_writes_by_itself
):
    fleet = [await start_gateway(redis=shared) for _ in range(2)]
    for number in range(6):
        await call(fleet[number % 2], str(number))
    await fleet[1].close()
    assert [page async for page in pages(fleet[0], limit=4)] == [["5", "4", "3", "2"], ["1", "0"]]


async def test_paging_skips_and_repeats_nothing_while_calls_arrive(gateway, monkeypatch):
    monkeypatch.setattr(search, "WINDOW", 4)
    for number in range(11):
        await call(gateway, str(number))
    seen = []
    async for page in pages(gateway, limit=3):
        seen += page
        await call(gateway, "later")
    assert seen == [str(number) for number in reversed(range(11))]


async def test_one_request_searches_only_so_far(gateway, monkeypatch):
    monkeypatch.setattr(search, "WINDOW", 2)
    monkeypatch.setattr(search, "MAX_WINDOWS", 2)
    await call(gateway, "rare", key=BOB)
    await gateway.statuses(9)
    assert [page async for page in pages(gateway, user="bob")] == [[], [], ["rare"]]
    assert [page async for page in pages(gateway, since=time.time() + 3600)] == [[]]


async def test_no_tool_hides_in_a_batch_or_behind_a_long_name(gateway):
    tools = [f"t{number}" for number in range(15)] + ["\x01" * 500]
    large = {"text": "x" * 10_000}  # So that the body is only skimmed.
    batch = [rpc.request("tools/call", {"name": tool, "arguments": large}, id=tool) for tool in tools]
    await gateway.post(SERVER, batch)
    assert len(await found(gateway, tool="search/t14")) == 1
    groups = tuple("\N{GRINNING FACE}" * 9 for _ in range(5000))
    audit_of(gateway).add(RequestRecord('"' * 200, "\x01" * 9999, "mcp", tool="\x01" * 128, groups=groups))
    assert (len(await found(gateway)), audit_of(gateway).dropped) == (17, 0)


async def test_calls_wait_in_a_bounded_queue_while_redis_is_away(start_gateway, monkeypatch, caplog):
    monkeypatch.setattr(writer, "MAX_QUEUED", 3)
    with RedisServer() as redis:
        gateway = await start_gateway(redis={"address": redis.address, "timeout": "10s"})
        client = redis.client()
        client.execute_command("ACL", "SETUSER", "default", "-evalsha", "-eval")
        for name in "abcde":
            await call(gateway, name)
        assert (await gateway.get("/admin/api/calls", key=BOB)).status == 503
        assert audit_of(gateway).dropped == 2

        await wait_until(lambda: "calls were not kept" in caplog.text)

        client.execute_command("ACL", "SETUSER", "default", "+@all")
        await wait_until(lambda: client.keys("*log:calls"))
        assert await found(gateway) == ["c", "b", "a"]
        await gateway.close()


async def test_the_last_calls_outlive_a_restart_in_the_data_directory(
    start_gateway, tmp_path, never_writes_by_itself
):
    gateway = await start_gateway(dataDir=str(tmp_path))
    await call(gateway, "last")
    await gateway.close()
    assert await found(await start_gateway(dataDir=str(tmp_path))) == ["last"]


async def test_a_tokens_calls_are_found_by_its_subject_too(start_gateway, issuer):
    gateway = await start_gateway(jwt=issuer.config | {"userClaim": "email"})
    await call(gateway, "carols", key=issuer.token(email="carol@example.com"))
    await call(gateway, "alices")
    assert [await found(gateway, user=user) for user in ("carol", "carol@example.com")] == [["carols"]] * 2


async def test_a_target_that_no_group_reaches_names_the_groups_as_the_rule(start_gateway):
    gateway = await start_gateway(group={"mcpServers": ["other*"], "agents": ["other*"]})
    assert [(await gateway.call(path)).status for path in (SERVER, AGENT)] == [403, 403]
    rules = [each["rule"] for each in (await read(gateway, "calls"))["calls"]]
    assert rules == ["groups.team.agents", "groups.team.mcpServers"]
