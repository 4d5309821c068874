"""What the admin pages do for any client with a session. test_pages_in_a_browser.py does their jobs."""

import asyncio
import html
import re

import pytest

from sidecar.pipeline.load import Load
from sidecar.server.admin import status
from sidecar.server.admin.pages import actions
from tests.control import admin_client as api
from tests.support.gateway import ALICE, BOB
from tests.support.visitor import Visitor

LISTS = ("", "/targets/agent/planner", "/usage", "/calls", "/explain", "/blocks", "/keys", "/changes")
FORMS = ("/blocks/new", "/blocks/lift", "/keys/new", "/keys/delete", "/reset")


class Admin(Visitor):
    async def text(self, path):
        reply = await self.open(path)
        assert reply.status == 200, reply.body
        return reply.body.decode().partition("<main")[2].partition("</main>")[0]

    async def hidden_fields(self, path):
        return dict(re.findall(r'type="hidden" name="(\w+)" value="([^"]*)"', await self.text(path)))

    async def submit(self, path, **fields):
        return await self.open(path, form=await self.hidden_fields(path) | fields)

    async def names(self, path):
        return re.findall(r'<th scope="row">(?:<a [^>]+>)?<bdi>([^<]+)', await self.text(path))

    async def link(self, path, label):
        found = re.search(rf'href="([^"]+)"[^>]*aria-label="{label}"', await self.text(path))
        return found and html.unescape(found[1])


async def signed_in(*gateways, key=BOB):
    admin = Admin(gateways, gateways[0].url)
    await admin.sign_in(key)
    return admin


async def test_with_admin_disabled_no_page_is_served(start_gateway):
    bob = await signed_in(await start_gateway(admin={"enabled": False}))
    assert {(await bob.open(f"/admin{path}")).status for path in LISTS + FORMS} == {404}


@pytest.mark.parametrize(("alice", "lists"), [({}, 403), ({"admin": True}, 200)])
async def test_lists_need_an_admin_and_forms_need_write(start_gateway, alice, lists):
    visitor = await signed_in(await start_gateway(alice=alice), key=ALICE)
    csrf = re.search(r'name="csrf" value="(\w+)"', (await visitor.open("/admin")).body.decode())[1]
    assert {(await visitor.open(f"/admin{path}")).status for path in LISTS} == {lists}
    for fields in (None, {"csrf": csrf, "user": "bob", "reason": "x"}):
        assert {(await visitor.open(f"/admin{path}", form=fields)).status for path in FORMS} == {403}


async def test_a_form_without_its_token_changes_nothing(gateway):
    bob = await signed_in(gateway)
    assert (await bob.submit("/admin/blocks/new", csrf="", user="alice", reason="x")).status == 403
    assert await api.listed(gateway, "changes") == []


async def test_one_form_sent_to_two_replicas_at_once_makes_one_key(start_fleet):
    fleet = await start_fleet()
    bob = await signed_in(*fleet)
    form = await bob.hidden_fields("/admin/keys/new") | {"user": "bot"}
    assert (await bob.open("/admin/keys/new", form=form)).status == 400  # A refusal does not use the form up.
    sent = [bob.open("/admin/keys/new", form=form | {"groups": "team"}) for _ in range(6)]
    replies = await asyncio.gather(*sent)
    assert sorted(reply.status for reply in replies) == [200] + [409] * 5
    assert {reply.headers["Cache-Control"] for reply in replies} == {"no-store"}
    assert len(await api.listed(fleet[1], "keys")) == 1


async def test_the_marks_of_sent_forms_are_bounded_and_expire(start_fleet, monkeypatch, clock):
    monkeypatch.setattr(actions, "MAX_SENT_FORMS", 1)
    fleet = await start_fleet()
    bob = await signed_in(*fleet)
    replies = [await bob.submit("/admin/reset", usage="alice") for _ in range(2)]
    assert [(reply.status, "no room" in reply.text) for reply in replies] == [(200, False), (409, True)]
    clock.advance(8 * 3600 + 1)
    assert (await (await signed_in(*fleet)).submit("/admin/reset", usage="alice")).status == 200


async def test_an_overloaded_replica_still_takes_changes(gateway, monkeypatch):
    bob = await signed_in(gateway)
    monkeypatch.setattr(Load, "should_shed", lambda *_: True)
    monkeypatch.setattr("sidecar.server.shedding.DELAY_SECONDS", 0)
    assert (await bob.open("/admin/usage")).status == 503
    assert (await bob.submit("/admin/blocks/new", user="alice", reason="x")).status == 200
    assert (await bob.submit("/admin/reset", usage="alice")).status == 200
    assert (await bob.submit("/admin/keys/new", user="alice")).status == 200
    for collection, label in (("blocks", "Unblock"), ("keys", "Delete")):
        assert (await bob.submit(await bob.link(f"/admin/{collection}", rf"{label}: \w+"))).status == 200


async def test_long_lists_are_paged_and_filtered_with_the_busiest_user_first(
    start_gateway, target, monkeypatch
):
    users = [{"name": f"user-{n:03}", "group": "team", "apiKey": f"key-{n}"} for n in range(120)]
    gateway = await start_gateway(
        mcpServers={f"server-{n:03}": {"url": target.url} for n in range(120)},
        users={"inline": [*users, {"name": "bob", "group": "team", "apiKey": BOB, "admin": "write"}]},
    )
    bob = await signed_in(gateway)
    await gateway.call("/mcp/server-000", key="key-119")
    assert (await bob.names("/admin/usage"))[:2] == ["user-119", "bob"]
    assert await bob.names("/admin/usage?q=USER-07") == [f"user-07{n}" for n in range(10)]
    assert await bob.names("/admin?q=mcp/&page=3") == [f"server-{n}" for n in range(100, 120)]

    described, original = [], status.describe_endpoints
    monkeypatch.setattr(status, "describe_endpoints", lambda *given: described.append(1) or original(*given))
    assert len(await bob.names("/admin")) == len(described) == 50


async def test_a_target_that_lost_an_endpoint_comes_before_healthy_ones(start_gateway, target, dead_url):
    gateway = await start_gateway(
        mcpServers={"search": {"urls": [target.url, dead_url]}}, targetHealth={"failureThreshold": 1}
    )
    bob = await signed_in(gateway)
    await gateway.statuses(20)
    assert await bob.names("/admin") == ["search", "planner"]
    assert "1 of 2 down" in await bob.text("/admin")
    assert "refused the connection" in await bob.text("/admin/targets/mcp/search")


async def test_calls_say_how_to_turn_audit_on_and_are_paged_with_their_search(gateway, target):
    bob = await signed_in(gateway)
    assert "audit: {calls: true}" in await bob.text("/admin/calls")
    gateway.reload(target.url, bob=api.WRITER, audit={"calls": True})
    await gateway.call(key=BOB)
    await gateway.statuses(52)
    older = re.search(r'rel="next" href="([^"]+)"', await bob.text("/admin/calls?user=alice&tool="))[1]
    assert (await bob.text(html.unescape(older))).count("<time") == 2
    refused = await bob.open("/admin/calls?since=noon")
    assert refused.status == 400
    assert b"since: must be a time" in refused.body and b'value="noon"' in refused.body


async def test_a_tokens_user_is_blocked_by_issuer_and_subject_and_an_admin_not_by_themselves(
    start_gateway, issuer
):
    gateway = await start_gateway(jwt=issuer.config | {"userClaim": "email"})
    token = issuer.token(sub="u-17", email="carol@example.com")
    assert (await gateway.call(key=token)).status == 200
    bob = await signed_in(gateway)
    assert not await bob.link("/admin/usage", "Block: bob")
    assert not await bob.link("/admin/usage", "New key: carol@example.com")
    form = await bob.text(await bob.link("/admin/usage", "Block: carol@example.com"))
    assert 'name="user" value="u-17"' in form and f'name="issuer" value="{issuer.config["issuer"]}"' in form


async def test_a_blocks_warnings_are_shown(gateway):
    reply = await (await signed_in(gateway)).submit("/admin/blocks/new", tool=" serach/echo ", reason="x")
    assert b"lasts only until the gateway exits" in reply.body and b"tool: " in reply.body
    assert (await api.listed(gateway, "blocks"))[0]["tool"] == "serach/echo"


async def test_every_link_and_form_keeps_the_prefix_of_public_url(start_gateway):
    gateway = await start_gateway(publicUrl="http://127.0.0.1/gateway", audit={"calls": True})
    await gateway.call()
    await api.block(gateway, server="search")
    await api.new_key(gateway)
    bob = await signed_in(gateway)
    pages = [
        await bob.text(f"/gateway/admin{path}") for path in (*LISTS, "/blocks/new", "/keys/new", "/reset")
    ]
    addresses = re.findall(r'(?:href|action)="([^"]*)"', "".join(pages))
    assert len(addresses) > 50
    assert [each for each in addresses if not each.startswith("/gateway/admin")] == []
