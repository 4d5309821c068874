"""What must hold for anything that the OpenID provider answers."""

import json
import time
from base64 import b64encode
from contextlib import suppress
from functools import cache
from types import SimpleNamespace
from urllib.parse import parse_qs, urlsplit

import jwt
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from sidecar.auth import key_set
from sidecar.auth.callers import Group
from sidecar.auth.issuers import TrustedIssuer
from sidecar.config import from_mapping
from sidecar.protocol.address import TargetUrl
from sidecar.protocol.headers import Headers
from sidecar.protocol.refusal import Refusal
from sidecar.server.login.errors import OAuthError
from sidecar.server.login.provider import Provider, ProviderTokens, read_tokens
from sidecar.upstream.fetch import Fetched
from tests.fuzz.oauth_claims import GATEWAY, ISSUER, Answering, is_header_value, loaded

KEY_TEXT = b64encode(bytes(range(32))).decode()
KEY = Ed25519PrivateKey.from_private_bytes(bytes(32))
KEYS = {"keys": [jwt.algorithms.OKPAlgorithm.to_jwk(KEY.public_key(), as_dict=True) | {"kid": "k"}]}
CURVE_KEY = ec.derive_private_key(7, ec.SECP256R1()).public_key()
RSA_KEY = {"kty": "RSA", "use": "sig", "n": "w" * 341 + "Q", "e": "AQAB"}
KEY_SET = {"keys": [*KEYS["keys"], jwt.algorithms.ECAlgorithm.to_jwk(CURVE_KEY, as_dict=True), RSA_KEY]}
METADATA = {
    "issuer": ISSUER,
    "authorization_endpoint": f"{ISSUER}:8443/authorize?a=1",
    "token_endpoint": f"{ISSUER}/token",
    "userinfo_endpoint": f"{ISSUER}/me",
    "scopes_supported": ["openid", "groups"],
    "token_endpoint_auth_methods_supported": ["client_secret_post"],
}
USER = {"sub": "ann", "email": "ann@a.example", "groups": ["team", "other"], "_claim_names": {"groups": "s"}}
ID_CLAIMS = USER | {"iss": ISSUER, "aud": ["gateway"], "azp": "gateway", "exp": 4e9, "iat": 1, "nonce": "n"}
ID_CLAIMS |= {"nbf": 1, "auth_time": 1, "amr": ["pwd"], "at_hash": "h"}


class Publishing(Answering):
    """It has metadata too, and notes where it is asked to send."""

    def __init__(self, metadata, status, body):
        super().__init__(status, body)
        self._metadata, self.urls = metadata, []

    async def get_json(self, url):
        return self._metadata

    async def request(self, method, url, *others):
        self.urls.append(url)
        return self._reply


@cache
def configured():
    login = {"issuer": ISSUER, "clientId": "gateway", "clientSecret": "s", "userClaim": "email"}
    settings = {
        "publicUrl": GATEWAY,
        "encryptionKey": KEY_TEXT,
        "groups": {"team": {}, "ops": {"admin": True}},
    }
    return from_mapping(settings | {"login": login}).config


def provider_with(fetcher):
    config, keys = configured(), key_set.KeySet(key_set.KeySource(ISSUER, None, None, None))
    keys.keys = key_set._usable_keys(KEYS)
    keys.close()  # It then fetches nothing.
    groups = {name: Group(name, each) for name, each in config.groups.items()}
    return Provider(config.login, TrustedIssuer(ISSUER, config.login, keys, config, groups), fetcher, GATEWAY)


async def the_providers_endpoints_are_https_to_any_parser(body):
    fetcher = Publishing(loaded(body), 401, b'{"error":"invalid_grant"}')
    provider = provider_with(fetcher)
    try:
        location = await provider.authorization_url("s", "v", offline=True)
    except Refusal as refusal:
        assert refusal.status == 503
        return
    assert json.loads(body)["issuer"] == ISSUER
    await provider.userinfo("a", "ann")
    with suppress(OAuthError):
        await provider.refresh("r")
    for link in (location, *fetcher.urls):
        ours, theirs = TargetUrl(link), urlsplit(link)
        assert is_header_value(link)
        assert "\\" not in link  # To a browser, it ends the host.
        assert (theirs.scheme, theirs.username, theirs.fragment) == ("https", None, "")
        assert (theirs.hostname, theirs.port or 443) == (ours.host.lower(), ours.port)
    assert parse_qs(urlsplit(location).query)["state"][-1] == "s"


def the_providers_tokens_are_those_that_it_sent(body):
    for status in (200, 400, 500):
        try:
            tokens = read_tokens(Fetched(status, Headers(), body))
        except Refusal as refusal:
            assert "SECRET" not in refusal.message
            ends_sign_in = isinstance(refusal, OAuthError)
            assert status == 400 if ends_sign_in else refusal.status == 503
            continue
        sent = json.loads(body)
        assert (status, tokens.access) == (200, sent["access_token"])
        assert is_header_value(tokens.access)
        assert tokens.refresh in ("", sent.get("refresh_token"))
        assert tokens.id in ("", sent.get("id_token"))
        assert 0 < tokens.seconds < 1e9


def check_caller(issuer, claims, subject):
    with suppress(Refusal):
        caller = issuer.caller(claims)
        assert caller.subject == subject
        assert caller.name.isprintable()
        assert all(group.name in claims["groups"] for group in caller.groups)
        assert issuer.caller(issuer.essentials(claims)) is caller


async def userinfo_cannot_change_who_signed_in(body):
    id_claims = {"sub": "ann", "iss": ISSUER, "email": "ann@id.example"}
    for status in (200, 401, 500):
        provider = provider_with(Publishing(METADATA, status, body))
        try:
            claims = await provider.all_claims(id_claims, "a")
        except Refusal as refusal:
            assert refusal.status == 503
            continue
        assert claims | id_claims == claims
        assert claims == id_claims or (status, json.loads(body)["sub"]) == (200, "ann")
        check_caller(provider.issuer, claims, "ann")


async def an_id_token_is_taken_only_for_this_client_and_visit(payload):
    provider, token = provider_with(None), jwt.api_jws.encode(payload, KEY, "EdDSA")
    try:
        claims = await provider.id_claims(ProviderTokens("a", "", token, 60), nonce="n")
    except Refusal as refusal:
        assert refusal.status == 503
        return
    sent = json.loads(payload)
    assert (sent["iss"], sent["nonce"]) == (ISSUER, "n")
    assert "gateway" in (sent["aud"] if isinstance(sent["aud"], list) else [sent["aud"]])
    assert sent["exp"] > time.time() - 3600
    check_caller(provider.issuer, claims, sent["sub"])


def a_key_set_gives_only_keys_that_can_check_a_signature(body):
    try:
        keys = key_set._usable_keys(loaded(body))
    except ValueError:
        return
    for key in keys:
        assert not hasattr(key.public, "sign")
        for algorithm in key.algorithms:
            forged = SimpleNamespace(algorithm=algorithm, signed_part=b"a.b", signature=b"\x07" * 64)
            assert key_set._signer(forged, [key]) is None
