"""Making, listing, deciding and spending requests."""

import asyncio
import json

import pytest

from sidecar.auth import approval_lists, approvals
from sidecar.config import from_mapping
from sidecar.guards import approval_notice
from sidecar.server import approvals as api
from tests.approvals.people import (
    API,
    CAROL,
    DAVE,
    approved,
    call,
    decide,
    listed,
    pending_id,
    settings,
    users,
)
from tests.control import admin_client
from tests.control.admin_client import reason_of
from tests.guards.tool_server import DONE, payload_of
from tests.support import rpc
from tests.support.gateway import ALICE, BOB, SERVER, configuration
from tests.support.waiting import wait_until

PROD = {"env": "prod", "build": 2**63 + 1}


async def test_an_approval_runs_its_call_once(start, server):
    gateway = await start()
    told = payload_of(await call(gateway, PROD))
    assert told.keys() == {"error", "id", "url", "message"}
    assert told["url"] == f"{gateway.url}/console/approvals?id={told['id']}"
    assert pending_id(await call(gateway, dict(reversed(PROD.items())))) == told["id"]
    [shown] = await listed(gateway)
    expected = {"user": "alice", "server": "search", "tool": "delete", "arguments": PROD, "state": "pending"}
    assert expected.items() <= shown.items()

    assert (await decide(gateway, told["id"], comment="Go on")).json["state"] == "approved"
    assert server.calls == []
    assert (await call(gateway, PROD))["result"] == DONE["result"]
    assert [(each["state"], each["arguments"]) for each in await listed(gateway)] == [("used", None)]
    assert pending_id(await call(gateway, PROD)) != told["id"]
    assert server.calls == [{"name": "delete", "arguments": PROD}]

    [change] = await admin_client.listed(gateway, "changes")
    assert (change["action"], change["user"], change["details"]["id"]) == ("approve", "bob", told["id"])
    assert "prod" not in json.dumps(change)


async def test_an_approval_is_for_that_user_that_tool_and_those_arguments(start, server):
    gateway = await start(rules=[{"tools": ["*/*"], "action": "approve", "approvers": ["ops"]}])
    id = await approved(gateway, {"count": 1})
    others = [
        await call(gateway, {"count": 2}),
        await call(gateway, {"count": True}),
        await call(gateway, {"count": 1, "force": None}),
        await call(gateway, {"count": 1}, tool="read"),
        await call(gateway, {"count": 1}, key=CAROL),
    ]
    assert len({id, *map(pending_id, others)}) == 6
    assert server.calls == []
    await call(gateway, {"count": 1}, path="/mcp", tool="search_delete")
    assert server.called == ["delete"]


async def test_what_has_expired_can_be_neither_used_nor_decided(start, server, clock):
    gateway = await start(approvals={"expiresIn": "5m"})
    first, second = await approved(gateway), pending_id(await call(gateway, PROD))
    clock.advance(300)
    assert await listed(gateway) == []
    await decide(gateway, second, status=404)
    assert pending_id(await call(gateway)) != first
    assert server.calls == []


async def test_a_denial_is_told_with_its_comment_and_is_final(start, server):
    gateway = await start()
    await decide(gateway, id := pending_id(await call(gateway)), "deny", comment="Not on a Friday")
    await decide(gateway, id, key=DAVE, status=409)
    for _ in range(2):
        told = payload_of(await call(gateway))
        assert (told["error"], told["id"], told["comment"]) == ("approval_denied", id, "Not on a Friday")
    assert server.calls == []


async def test_only_another_member_of_the_approvers_decides(start, server):
    gateway = await start(users=users(anonymousGroup="ops"))
    id = pending_id(await call(gateway, key=BOB))
    issued = await admin_client.create(gateway, "keys", user="dave")
    for key in (BOB, ALICE, None, issued["key"]):
        await decide(gateway, id, key=key, status=403)
        await decide(gateway, id, "deny", key=key, status=403)
    assert pending_id(await call(gateway, key=BOB)) == id
    await decide(gateway, id, key=DAVE)
    await call(gateway, key=BOB)
    assert server.called == ["delete"]


async def test_a_person_cannot_approve_with_a_token_what_they_called_with_a_key(start, issuer):
    gateway = await start(jwt=issuer.config | {"defaultGroups": ["ops"]})
    id = pending_id(await call(gateway))
    await decide(gateway, id, key=issuer.token(sub="alice"), status=403)
    await decide(gateway, id, key=issuer.token(sub="erin"))


async def test_a_caller_sees_what_they_made_or_may_decide(start):
    gateway = await start(users=users(anonymousGroup="team"))
    ids = {key: pending_id(await call(gateway, key=key)) for key in (ALICE, CAROL, None)}
    assert [(each["id"], each["mayDecide"]) for each in await listed(gateway, ALICE)] == [(ids[ALICE], False)]
    assert {each["id"] for each in await listed(gateway, DAVE)} == set(ids.values())
    assert await listed(gateway, None) == []
    assert (await gateway.get(f"{API}/{ids[ALICE]}", key=CAROL)).status == 404
    assert (await gateway.get(f"{API}/{ids[ALICE]}", key=DAVE)).json["mayDecide"] is True


async def test_an_approval_under_other_approvers_does_not_count(start, server, target):
    gateway = await start()
    id = await approved(gateway)
    gateway.reload(
        target.url, **settings(rules=[{"tools": ["*/*"], "action": "approve", "approvers": "team"}])
    )
    assert pending_id(await call(gateway)) != id


@pytest.mark.parametrize(
    "body",
    [
        {},
        {"decision": "maybe"},
        {"decision": "deny", "comment": "x" * 501},
        {"decision": "deny", "comment": "\x1b[2J"},
        b"approve",
    ],
)
async def test_a_bad_decision_changes_nothing(start, body):
    gateway = await start()
    id = pending_id(await call(gateway))
    assert (await gateway.post(f"{API}/{id}", body, key=BOB)).status == 400
    assert pending_id(await call(gateway)) == id


async def test_a_limit_does_not_waste_an_approval_and_waiting_uses_no_quota(start, server, clock):
    gateway = await start(users=users({"limits": {"requestsPerMinute": 1}}))
    await approved(gateway)
    assert "error" not in await call(gateway, tool="read")
    assert reason_of(await call(gateway)) == "rate_limited"
    clock.advance(60)
    await call(gateway)
    assert server.called == ["read", "delete"]


async def test_an_open_breaker_does_not_waste_an_approval(start, server, target, clock):
    gateway = await start()
    await approved(gateway)
    healthy = target.handler
    target.answers(status=503)
    await gateway.statuses(5)
    target.handler = healthy
    assert reason_of(await call(gateway)) == "breaker_open"
    clock.advance(600)
    await call(gateway)
    assert server.called == ["delete"]


async def test_one_user_cannot_fill_the_requests_of_all(start, monkeypatch):
    monkeypatch.setattr(approvals, "MAX_OPEN_PER_USER", 2)
    monkeypatch.setattr(approval_lists, "MAX_OPEN", 3)
    gateway = await start()
    first, _ = [pending_id(await call(gateway, {"n": n})) for n in range(2)]
    assert reason_of(await call(gateway, {"n": 2})) == "too_many_approvals"
    assert pending_id(await call(gateway, {"n": 0})) == first
    assert pending_id(await call(gateway, key=CAROL))
    assert reason_of(await call(gateway, key=DAVE)) == "approvals_full"
    await decide(gateway, first, "deny")
    assert pending_id(await call(gateway, {"n": 2}))


async def test_a_users_list_holds_its_largest_entries(start):
    gateway = await start(rules=[{"tools": ["*/*"], "action": "approve", "approvers": ["ops"]}])
    id = pending_id(await call(gateway, tool='"' * 256))
    await decide(gateway, id, comment='"' * 500)

    async def fill(entries, generation):
        for number in range(1, approvals.MAX_OPEN_PER_USER * 2):
            state = "approved" if number < approvals.MAX_OPEN_PER_USER else "used"
            entries[f"{number:032x}"] = entries[id]._replace(id=f"{number:032x}", state=state)

    await gateway.replica.snapshot.controls.approvals.lists.edit(approval_lists.key_of_id(id), fill)
    assert len(await listed(gateway)) == approvals.MAX_OPEN_PER_USER + approval_lists.MAX_ENDED_PER_USER


async def test_large_arguments_are_shown_whole_in_pages_or_refused(start, server, monkeypatch):
    monkeypatch.setattr(api, "MAX_PAGE_BYTES", 300_000)
    gateway = await start()
    large = [{"text": '\\"' * 32_000, "n": number} for number in range(3)]
    for arguments in large:
        await approved(gateway, arguments)
    first = (await gateway.get(API, key=BOB)).json
    second = (await gateway.get(f"{API}?before={first['next']}", key=BOB)).json
    assert (len(first["approvals"]), "next" in second) == (2, False)
    shown = [each["arguments"] for each in first["approvals"] + second["approvals"]]
    assert sorted(shown, key=lambda each: each["n"]) == large
    await call(gateway, large[0])
    assert reason_of(await call(gateway, {"text": "x" * 2**20})) == "too_large"
    assert [each["arguments"] for each in server.calls] == large[:1]


async def test_very_large_arguments_take_several_places_and_give_them_back(start, server, monkeypatch):
    monkeypatch.setattr(approvals, "MAX_OPEN_PER_USER", 9)
    monkeypatch.setattr(approval_lists, "MAX_OPEN", 9)
    gateway, large = await start(), {"text": ("x" * 126 + "€") * 7500}
    await approved(gateway, large)
    assert [each["arguments"] for each in await listed(gateway)] == [large]
    assert reason_of(await call(gateway, {"text": "x" * 200_000})) == "too_many_approvals"
    assert reason_of(await call(gateway, {"text": "x" * 200_000}, key=CAROL)) == "approvals_full"
    await call(gateway, large)
    assert [each["arguments"] for each in server.calls] == [large]
    assert pending_id(await call(gateway, large)) and pending_id(await call(gateway))


async def test_a_decision_names_the_key_that_called_so_that_its_maker_can_be_found(start):
    gateway = await start()
    issued = await admin_client.create(gateway, "keys", user="bot", groups=["team"])
    await approved(gateway, key=issued["key"])
    details = {each["action"]: each["details"] for each in await admin_client.listed(gateway, "changes")}
    assert details["approve"]["keyId"] == details["createKey"]["keyId"]


async def test_a_batch_runs_when_all_of_it_is_approved_and_never_one_call_twice(start, server):
    gateway = await start()
    batch = [rpc.call("delete", {"n": 1}, 1), rpc.call("delete", {"n": 2}, 2), rpc.call("read", id=3)]
    first, second, other = (await gateway.post(SERVER, batch)).json
    assert reason_of(other) == "approval_pending"
    await decide(gateway, pending_id(first))
    assert pending_id((await gateway.post(SERVER, batch)).json[1]) == pending_id(second)
    assert (await gateway.post(SERVER, [batch[0], batch[0] | {"id": 2}])).status == 400
    assert (await gateway.post(SERVER, rpc.notification("tools/call", batch[0]["params"]))).status == 400
    assert server.calls == []
    await decide(gateway, pending_id(second))
    await gateway.post(SERVER, batch)
    assert server.called == ["delete", "delete", "read"]


async def test_the_fleet_notifies_once_with_a_link_and_no_arguments(start_fleet, start_target):
    chat = await start_target()
    chat.hangs()
    fleet = await start_fleet(
        approvals={"notifyUrl": f"{chat.url}/hook"},
        rules=[{"tools": ["*/*"], "action": "approve", "approvers": ["ops"]}],
    )
    responses = await asyncio.gather(*(call(each, PROD, tool="<!channel>") for each in fleet * 5))
    [id] = set(map(pending_id, responses))
    await wait_until(lambda: chat.arrivals)
    await decide(fleet[0], id)
    await call(fleet[1], PROD, tool="<!channel>")
    [arrival] = chat.arrivals
    assert (arrival.method, arrival.path, list(arrival.json)) == ("POST", "/hook", ["text"])
    assert arrival.json["text"].endswith(f"/console/approvals?id={id}")
    assert "alice" in arrival.json["text"]
    assert not any(word in arrival.json["text"] for word in ("prod", "<!"))


@pytest.mark.parametrize(
    ("public_url", "warns"), [({}, True), ({"publicUrl": "https://gw.example.com"}, False)]
)
def test_a_notice_without_public_url_is_warned_of(public_url, warns):
    keys = settings(approvals={"notifyUrl": "https://chat.example.com/hook"}, **public_url)
    warnings = from_mapping(configuration("http://unused", **keys)).warnings
    assert any(each.startswith("approvals.notifyUrl") for each in warnings) == warns


async def test_a_notice_that_the_chat_did_not_take_is_sent_again(start, start_target, monkeypatch, caplog):
    monkeypatch.setattr(approval_notice, "_PAUSES_SECONDS", (0, 0, 0))
    chat = await start_target()
    gateway = await start(approvals={"notifyUrl": f"{chat.url}/secret-path"})
    for number, (status, posts) in enumerate([(429, 3), (500, 4)], start=1):
        chat.answers(status=status)
        await call(gateway, {"n": number})
        await wait_until(lambda told=number: caplog.text.count("were not told") == told)
        assert len(chat.arrivals) == posts
    assert not any(
        "secret-path" in each.message for each in caplog.records if each.name.startswith("sidecar")
    )
