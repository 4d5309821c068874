"""The work that a bad token can cause is bounded. `benchmarks/bad_tokens.py` measures it."""

import tracemalloc
from types import SimpleNamespace

import jwt
import pytest

from sidecar.auth import jws, key_set, tokens
from sidecar.auth.callers import Caller
from tests.support.issuer import SigningKey


@pytest.fixture
async def gateway(start_gateway, issuer, monkeypatch):
    """It has fetched the keys, and its clock stands still."""
    monkeypatch.setattr(key_set, "time", SimpleNamespace(monotonic=lambda: 1.0))
    issuer.keys = [SigningKey() for _ in range(4)]
    gateway = await start_gateway(jwt=issuer.config)
    assert await gateway.statuses(1, key=issuer.token(sub="first")) == [200]
    return gateway


@pytest.fixture
def work(gateway, monkeypatch):
    """The bytes of Base64 decoded and of JSON parsed, and the signatures checked."""
    done = {"decoded": 0, "parsed": 0, "checked": 0}

    def counted(kind, function, amount=len):
        def count(data, *rest):
            done[kind] += amount(data)
            return function(data, *rest)

        return count

    monkeypatch.setattr(jws, "urlsafe_b64decode", counted("decoded", jws.urlsafe_b64decode))
    monkeypatch.setattr(jws, "orjson", SimpleNamespace(loads=counted("parsed", jws.orjson.loads)))
    monkeypatch.setitem(key_set._VERIFY, "ES256", counted("checked", key_set._VERIFY["ES256"], lambda _: 1))
    return done


def forged(issuer, **claims):
    return issuer.token(SigningKey(id=issuer.keys[0].id), **claims)


@pytest.mark.parametrize("part", range(3), ids=["header", "claims", "signature"])
async def test_30_kb_of_junk_is_never_decoded(gateway, issuer, work, part):
    parts = issuer.token().split(".")
    parts[part] = "A" * 30_000
    assert await gateway.statuses(1, key=".".join(parts)) == [401]
    assert work["decoded"] < 200


async def test_many_small_values_are_not_parsed_until_they_are_known_to_be_signed(gateway, issuer, work):
    many, key = {"many": [{}] * 500}, issuer.keys[0]
    in_the_header = jwt.encode(issuer.claims(), key.private, key.algorithm, many)
    for token in (forged(issuer, **many), in_the_header):
        assert await gateway.statuses(1, key=token) == [401]
    assert work["parsed"] < 100
    assert await gateway.statuses(1, key=issuer.token(**many)) == [200]


async def test_a_token_with_a_thousand_groups_works(gateway, issuer, work):
    token = issuer.token(groups=[*(f"department-{number}" for number in range(1000)), "team"])
    assert await gateway.statuses(3, key=token) == [200] * 3
    assert work["checked"] == 1


async def test_no_signature_is_checked_where_something_cheaper_is_wrong(gateway, issuer, work):
    for token in (issuer.token(exp=1), issuer.token(iss="other"), issuer.token(SigningKey())):
        assert await gateway.statuses(1, key=token) == [401]
    assert work["checked"] == 0


async def test_a_bad_signature_is_checked_once_however_often_it_comes(gateway, issuer, work):
    assert await gateway.statuses(5, key=forged(issuer)) == [401] * 5
    assert work["checked"] == 1


async def test_leaving_out_the_key_id_does_not_multiply_the_checks(gateway, issuer, work):
    signer, stranger = issuer.keys[2], SigningKey(id=None)

    async def status(key, serial):
        token = jwt.encode(issuer.claims(jti=str(serial)), key.private, key.algorithm)
        return (await gateway.call(key=token)).status

    assert await status(signer, 0) == 200
    assert await status(stranger, 0) == 401
    work["checked"] = 0
    assert [await status(stranger, serial) for serial in range(1, 6)] == [401] * 5
    assert work["checked"] == 5
    assert await status(signer, 1) == 200


async def test_the_caches_are_bounded_and_hold_no_token(gateway, issuer, monkeypatch):
    monkeypatch.setattr(key_set, "MAX_CHECKED_TOKENS", 4)
    monkeypatch.setattr(tokens, "MAX_CACHED_TOKENS", 4)
    for serial in map(str, range(10)):
        assert await gateway.statuses(1, key=forged(issuer, jti=serial)) == [401]
        assert await gateway.statuses(1, key=issuer.token(jti=serial)) == [200]
    verifier = gateway.replica.snapshot.authenticator.verifier
    for cache in (verifier._verified, verifier.issuers[issuer.url].keys._checked):
        assert len(cache) <= 4
        assert {len(key) for key in cache} == {32}


def test_a_cached_token_with_few_claims_takes_little_memory():
    user = Caller("user", "carol", [])
    tracemalloc.start()
    try:
        cached = [user.with_token("id", {"sub": "carol"}) for _ in range(100)]
        size, _ = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert size / len(cached) < 1024


def test_expired_tokens_leave_the_cache_and_give_their_room_back(monkeypatch):
    monkeypatch.setattr(tokens, "MAX_CACHED_BYTES", 250)
    now = 0
    cache = tokens.TokenCache(lambda: now)
    cache.add(b"lasting", "entry", 10**6, 100)
    for number in range(5):
        now += 60
        cache.add(b"brief %d" % number, "entry", now + 3, 100)
    assert set(cache) == {b"lasting", b"brief 4"}
