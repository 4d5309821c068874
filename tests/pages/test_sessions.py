"""A browser's session lasts as long as its key would, on any replica, and opens only pages."""

import asyncio
import json
import re
import uuid

import pytest

from sidecar.auth import fingerprints, seals
from sidecar.server.pages import sessions
from tests.support.gateway import AGENT, ALICE, BOB, SERVER
from tests.support.redis_server import RedisServer
from tests.support.visitor import SIGN_IN, Visitor
from tests.support.waiting import wait_until

ADMIN = {"alice": {"admin": "write"}, "admin": {"enabled": True}}
ENCRYPTED = {"encryptionKey": "an-encryption-key-of-32-characters"}


@pytest.fixture
def start_fleet(start_gateway, redis):
    async def start(address=redis.address, **keys):
        store = {"address": address, "keyPrefix": uuid.uuid4().hex, "timeout": "10s"}
        return [await start_gateway(redis=store, **keys) for _ in range(2)]

    return start


@pytest.mark.parametrize("keys", [{}, ENCRYPTED], ids=["sealed", "encrypted"])
async def test_a_session_and_its_sign_out_hold_on_every_replica(start_fleet, keys):
    first, second = await start_fleet(**keys)
    visitor, elsewhere = await Visitor([first]).sign_in(ALICE), await Visitor([first]).sign_in(ALICE)
    copy = Visitor([second], cookies=visitor.cookies)
    assert await copy.is_signed_in()
    assert ALICE not in str(visitor.cookies)

    assert (await visitor.post("/console/sign-out")).headers["Location"] == SIGN_IN
    assert "sidecar-session" not in visitor.cookies
    assert not await copy.is_signed_in()
    assert await elsewhere.is_signed_in()


async def test_sign_outs_at_the_same_moment_all_hold(start_fleet):
    fleet = await start_fleet()
    visitors = [await Visitor(fleet).sign_in(ALICE) for _ in range(6)]
    copies = [Visitor(fleet, cookies=each.cookies) for each in visitors]
    await asyncio.gather(*(each.post("/console/sign-out") for each in visitors))
    assert [await each.is_signed_in() for each in copies] == [False] * 6


async def test_pages_open_while_redis_is_away(start_fleet):
    with RedisServer() as redis:
        first, second = await start_fleet(redis.address)
        visitor = await Visitor([first]).sign_in(ALICE)
    assert (
        b"cannot reach its store" in (await Visitor([second], cookies=visitor.cookies).open("/console")).body
    )
    await visitor.post("/console/sign-out")
    assert not await visitor.is_signed_in()
    assert await (await visitor.sign_in(BOB)).is_signed_in()


async def test_redis_holds_no_key_and_its_sealing_key_makes_no_session(start_fleet, redis, clock):
    gateway, _ = await start_fleet()
    visitor = await Visitor([gateway]).sign_in(ALICE)
    cookie = visitor.cookies["sidecar-session"]
    await visitor.post("/console/sign-out")
    client = redis.client(decode_responses=False)
    client.config_set("rdbcompression", "no")
    dump = b"".join(client.dump(name) or b"" for name in client.scan_iter())
    assert b"sign-outs" in dump
    assert ALICE.encode() not in dump and cookie.encode() not in dump

    async def opens(key="", claims=None):
        text = json.dumps(["id", clock() + 60, key, claims or {}])
        made = seals.seal(gateway.replica._store.seal_keys, text, sessions._PURPOSE)
        return await Visitor([gateway], cookies={"sidecar-session": made}).is_signed_in()

    assert await opens(ALICE)
    assert not await opens(fingerprints.digest(ALICE).hex())
    assert not await opens(claims={"iss": "https://id.example.com", "sub": "alice", "groups": ["team"]})


async def test_a_deleted_key_ends_its_session_on_every_replica(start_fleet):
    first, second = await start_fleet(**ADMIN)
    made = (await first.post("/admin/api/keys", {"user": "bob"})).json
    visitor = Visitor([second], cookies=(await Visitor([first]).sign_in(made["key"])).cookies)
    await wait_until(visitor.is_signed_in)
    await first.request("DELETE", f"/admin/api/keys/{made['id']}")

    async def has_ended():
        return not await visitor.is_signed_in()

    await wait_until(has_ended)


async def test_a_session_ends_when_its_key_expires_or_after_eight_hours(start_gateway, clock):
    gateway = await start_gateway(**ADMIN)
    key = (await gateway.post("/admin/api/keys", {"user": "bob", "expiresIn": "1h"})).json["key"]
    short, long = await Visitor([gateway]).sign_in(key), await Visitor([gateway]).sign_in(BOB)
    clock.advance(3601)
    assert [await short.is_signed_in(), await long.is_signed_in()] == [False, True]
    clock.advance(7 * 3600)
    assert not await long.is_signed_in()


async def test_a_reload_that_changes_a_key_ends_its_session(gateway, target):
    alice, bob = await Visitor([gateway]).sign_in(ALICE), await Visitor([gateway]).sign_in(BOB)
    gateway.reload(target.url, alice={"apiKey": "another-key-0123456789"})
    assert [await alice.is_signed_in(), await bob.is_signed_in()] == [False, True]


@pytest.mark.parametrize("subject", [{"user": "bob"}, {"keyId": fingerprints.key_id(BOB)}])
async def test_a_blocked_user_is_told_why_and_can_only_sign_out(start_gateway, subject):
    gateway = await start_gateway(**ADMIN)
    bob = await Visitor([gateway]).sign_in(BOB)
    await gateway.post("/admin/api/blocks", subject | {"reason": "<b>leaked</b>"})
    for reply in (await bob.open("/console"), await Visitor([gateway]).post(SIGN_IN, key=BOB)):
        assert reply.status == 403
        assert b"&lt;b&gt;leaked" in reply.body and "sidecar-session" not in reply.text
    await bob.post("/console/sign-out")
    assert not await bob.is_signed_in()


async def test_a_token_signs_in_if_it_is_for_the_whole_gateway_and_fits_a_cookie(start_gateway, issuer):
    gateway = await start_gateway(jwt=issuer.config)
    assert b"carol" in (await (await Visitor([gateway]).sign_in(issuer.token())).open("/console")).body
    narrow = issuer.token(aud=issuer.config["audience"] + SERVER)
    assert (await Visitor([gateway]).post(SIGN_IN, key=narrow)).status == 401
    reply = await Visitor([gateway]).post(SIGN_IN, key=issuer.token(padding="x" * 4000))
    assert reply.status == 400 and b"too long" in reply.body


async def test_a_cookie_opens_no_target_and_no_api(start_gateway, target):
    visitor = await Visitor([await start_gateway(**ADMIN)]).sign_in(ALICE)
    for path in ("/mcp", SERVER, AGENT, "/v1/mcp/servers", "/v1/agents", "/admin/api/targets"):
        assert (await visitor.open(path)).status == 401
    await visitor.open(SERVER, {"x-api-key": ALICE})
    assert "Cookie" not in target.last.headers


@pytest.mark.parametrize("value", ["x", "1.a.b", "é", "=", "A" * 4000])
@pytest.mark.parametrize("keys", [{}, ENCRYPTED], ids=["sealed", "encrypted"])
async def test_a_damaged_cookie_leads_to_sign_in(start_gateway, keys, value):
    visitor = Visitor([await start_gateway(**keys)], cookies={"sidecar-session": value})
    assert not await visitor.is_signed_in()
    assert await (await visitor.sign_in(ALICE)).is_signed_in()


@pytest.mark.parametrize(
    ("public_url", "name", "attributes"),
    [
        (None, "sidecar-session", {"Path=/"}),
        ("https://gateway.example.com", "__Host-sidecar-session", {"Path=/", "Secure"}),
        ("https://example.com/tools", "__Host-sidecar-session-[0-9a-f]+", {"Path=/", "Secure"}),
        ("http://example.com/tools", "sidecar-session", {"Path=/tools"}),
    ],
)
async def test_over_https_no_other_host_can_plant_the_cookie(start_gateway, public_url, name, attributes):
    reply = await Visitor([await start_gateway(publicUrl=public_url)]).post(SIGN_IN, key=ALICE)
    pair, *given = reply.headers["Set-Cookie"].split("; ")
    assert re.match(f"{name}=", pair)
    assert set(given) == attributes | {"HttpOnly", "SameSite=Lax", "Max-Age=28800"}


async def test_a_session_does_not_open_another_gateway_that_has_the_same_encryption_key(start_gateway):
    staging, live = [await start_gateway(publicUrl=f"https://{name}.example", **ENCRYPTED) for name in "ab"]
    visitor = await Visitor([staging]).sign_in(ALICE)
    assert await visitor.is_signed_in()
    assert not await Visitor([live], cookies=visitor.cookies).is_signed_in()


async def test_the_log_names_the_user_of_a_page_and_a_wrong_key(logged_gateway):
    gateway, log = logged_gateway
    await Visitor([gateway]).post(SIGN_IN, key="wrong")
    assert (log[-1].status, log[-1].reason) == (401, "unauthenticated")
    assert log[-1].key_id == fingerprints.key_id("wrong")
    await (await Visitor([gateway]).sign_in(ALICE)).open("/console")
    assert (log[-1].user, log[-1].key_id) == ("alice", fingerprints.key_id(ALICE))
