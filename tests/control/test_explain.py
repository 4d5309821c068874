"""`explain` says what a real call would get, and why."""

import asyncio
import random

import pytest

from sidecar.auth import token_users
from sidecar.auth.fingerprints import key_id
from sidecar.store.records import LookupCollection
from tests.control.admin_client import WRITER, block, delete, new_key, read, reason_of
from tests.guards.tool_server import NAMES, ToolServer
from tests.support import rpc
from tests.support.gateway import AGENT, ALICE, SERVER

GLOBS = ["search/*", "*/delete", "search/read", "search/[ad]*", "files/*", "*ed"]
GROUPS = ["team", "a", "b"]
KIND_OF_REASON = {
    "blocked": {"block"},
    "forbidden": {"group"},
    "tool_denied": {"rule", "policy"},
    "rate_limited": {"limit"},
}


def some(pick, **choices):
    """Each key with one chance in three."""
    return {key: value for key, value in choices.items() if pick.random() < 1 / 3}


def random_keys(pick):
    limit = {"requestsPerDay": pick.randint(1, 12)}
    groups = {
        name: some(
            pick,
            mcpServers=pick.choice([False, ["sea*"]]),
            agents=False,
            memberLimits=limit,
            tools=some(pick, allow=pick.sample(GLOBS, 2), deny=pick.sample(GLOBS, 1), readOnly=True),
        )
        for name in GROUPS
    }
    rule = {"tools": pick.sample(GLOBS, 1), "action": "deny", **some(pick, groups=pick.sample(GROUPS, 1))}
    return {
        "groups": groups,
        "alice": {"groups": pick.sample(GROUPS, pick.randint(1, 2))},
        "server": some(pick, toolLimits={"re*": {"requestsPerDay": 1}}, limits={"requestsPerDay": 9}),
        **some(pick, rules=[rule]),
    }


def random_block(pick):
    who = pick.choice([{"user": "alice"}, {"user": "carol"}, {"user": "bot"}, {"keyId": key_id(ALICE)}, {}])
    what = [{"server": "search"}, {"agent": "planner"}, *({"tool": glob} for glob in GLOBS)]
    return who | pick.choice([*what, {}] if who else what)


async def test_explain_and_a_real_call_always_agree(start_gateway, target, issuer, clock, monkeypatch):
    # The days that pass here are over before the writer wakes to renew a token user's record.
    monkeypatch.setattr(token_users, "KEEP_SECONDS", 365 * 86400)
    ToolServer(target)
    gateway = await start_gateway(jwt=issuer.config, groups={name: {} for name in GROUPS})
    keys = {
        "alice": ALICE,
        "bot": (await new_key(gateway, groups=["a", "b"]))["key"],
        "carol": issuer.token(),
    }
    await gateway.call(key=keys["carol"])
    pick, reasons = random.Random(14), set()
    for _ in range(40):
        clock.advance(86400 if pick.random() < 0.1 else 0)
        gateway.reload(target.url, bob=WRITER, jwt=issuer.config, **random_keys(pick))
        blocks = [await block(gateway, **random_block(pick)) for _ in range(pick.randint(0, 2))]
        await gateway.post("/mcp", rpc.request("ping"), key=keys["carol"])
        for _ in range(8):
            user, tool = pick.choice(list(keys)), pick.choice([*NAMES, None])
            question = {"tool": f"search/{tool}"} if tool else {"agent": "planner"}
            answer = await read(gateway, "explain", user=user, **question)
            path, name = pick.choice([(SERVER, tool), ("/mcp", f"search_{tool}")]) if tool else (AGENT, "-")
            reply = await gateway.post(path, rpc.call(name), key=keys[user])
            reason = None if reply.status == 200 else reason_of(reply.json) or "forbidden"
            assert answer["allowed"] == (reason is None), (answer, reason)
            against = {each["kind"] for each in answer["because"] if not each["allowed"]}
            assert reason is None or against & KIND_OF_REASON[reason], (answer, reason)
            reasons.add(reason)
        clock.advance(86400 if pick.random() < 0.1 else 0)
        for id in blocks:
            await delete(gateway, "blocks", id)
    assert reasons == {None, *KIND_OF_REASON}


async def test_it_names_each_group_rule_block_and_limit_and_uses_no_quota(start_gateway, target):
    gateway = await start_gateway(
        groups={"team": {"tools": {"deny": ["search/e*"]}}, "other": {"mcpServers": False}},
        alice={"groups": ["team", "other"], "limits": {"requestsPerDay": 1}},
        rules=[{"tools": ["*/x"], "action": "deny"}, {"tools": ["*/echo"], "action": "deny"}],
    )
    id = await block(gateway, tool="search/*o")
    for _ in range(2):
        answer = await read(gateway, "explain", user="alice", tool="search/echo")
    assert [(each["kind"], each["name"], each["allowed"]) for each in answer["because"]] == [
        ("group", "team", True),
        ("group", "other", False),
        ("block", f"block:{id}", False),
        ("rule", "rules[1]", False),
        ("policy", "groups.team.tools", False),
        ("limit", "user/alice", True),
    ]
    assert (answer["allowed"], target.arrivals) == (False, [])


@pytest.mark.parametrize(
    ("question", "kind"),
    [
        ({"user": "nobody", "tool": "search/echo"}, "user"),
        ({"user": "alice", "tool": "files/read"}, "target"),
    ],
)
async def test_what_is_unknown_is_not_allowed(gateway, question, kind):
    answer = await read(gateway, "explain", **question)
    assert (answer["allowed"], answer["because"][0]["kind"]) == (False, kind)


async def test_a_token_user_who_has_never_called_is_judged_by_the_groups_given(start_gateway, issuer):
    gateway = await start_gateway(jwt=issuer.config)
    assert (await read(gateway, "explain", user="dan", tool="search/echo", groups="team"))["allowed"]


async def test_a_user_with_one_blocked_key_is_allowed_unless_that_key_is_named(gateway):
    await new_key(gateway, "alice")
    await block(gateway, keyId=key_id(ALICE))
    question = {"user": "alice", "tool": "search/echo"}
    assert (await read(gateway, "explain", **question))["allowed"]
    assert not (await read(gateway, "explain", **question, keyId=key_id(ALICE)))["allowed"]


async def test_an_open_breaker_is_a_cause(start_gateway, dead_url):
    gateway = await start_gateway(dead_url, targetBreaker={"failureThreshold": 1})
    assert await gateway.statuses(2) == [502, 503]
    answer = await read(gateway, "explain", user="alice", tool="search/echo")
    assert (answer["allowed"], answer["because"][-1]["kind"]) == (False, "breaker")


async def test_a_token_users_new_groups_count_even_if_they_are_stored_during_the_question(
    start_gateway, issuer, monkeypatch
):
    gateway = await start_gateway(jwt=issuer.config, groups={"team": {}, "idle": {"mcpServers": False}})
    may_write, written = asyncio.Semaphore(1), asyncio.Queue()
    put, values = LookupCollection.put, LookupCollection.values

    async def put_when_allowed(*arguments):
        await may_write.acquire()
        written.put_nowait(await put(*arguments))

    async def read_and_then_write(collection):
        async for value in values(collection):
            may_write.release()
            await written.get()
            yield value

    monkeypatch.setattr(LookupCollection, "put", put_when_allowed)
    await gateway.call(key=issuer.token(groups=["idle"]))
    await written.get()
    await gateway.call(key=issuer.token(groups=["team"]))
    monkeypatch.setattr(LookupCollection, "values", read_and_then_write)
    assert (await read(gateway, "explain", user="carol", tool="search/echo"))["allowed"]
