"""What must hold for anything that an issuer, a protected server or a client that signs in may send."""

import json
import math
import re
from base64 import b64encode
from contextlib import suppress
from types import SimpleNamespace
from urllib.parse import unquote, urlsplit

import jwt
import orjson

from sidecar.auth.jws import ALGORITHMS, SignedToken
from sidecar.credentials.oauth import discovery, registration, token_endpoint
from sidecar.credentials.oauth.callback import Callback
from sidecar.credentials.per_user import challenged_scopes
from sidecar.credentials.static import challenge_parameters
from sidecar.protocol.address import TargetUrl
from sidecar.protocol.headers import Headers
from sidecar.protocol.refusal import Refusal
from sidecar.server.login import client_documents, clients, endpoints, redirect_uris, resources
from sidecar.server.login.errors import OAuthError
from sidecar.upstream.fetch import Fetched

ISSUER = "https://id.example"
GATEWAY = "https://gateway.example/base"
DOCUMENT = "https://app.example/client.json"
NOW = 1e9
is_header_value = re.compile(r"[ -~]+").fullmatch


class Answering:
    """In place of a `Fetcher`, so that nothing is sent anywhere."""

    def __init__(self, status, body):
        self._reply = Fetched(status, Headers(), body)

    def _replace(self, **changes):
        return self

    async def request(self, *arguments):
        return self._reply


def issuer_that_answers(status, body):
    return discovery.Issuer(ISSUER, Answering(status, body), ISSUER, registration_endpoint=ISSUER)


def loaded(body):
    return Fetched(200, Headers(), body).json()


def a_challenge_is_read_as_it_was_written(description, scope):
    def quoted(text):
        return '"' + re.sub(r'["\\]', r"\\\g<0>", text) + '"'

    for each in challenged_scopes(Headers({"WWW-Authenticate": description})):
        assert re.fullmatch(r"[!-~]+", each)
        assert not {'"', "\\"} & set(each)
    if len(description + scope) < 2000:
        header = f"Bearer scope={quoted(scope)}, error_description={quoted(description)}, error=x"
        expected = {"scope": scope, "error_description": description, "error": "x"}
        assert challenge_parameters(Headers({"WWW-Authenticate": header})) == expected


def an_issuers_endpoints_are_https_to_any_parser(body):
    if not isinstance(document := loaded(body), dict):
        return
    try:
        issuer = discovery._issuer_of(document | {"issuer": ISSUER}, None)
    except discovery.DiscoveryError:
        return
    links = [getattr(issuer, field) for field in issuer._fields if field.endswith("_endpoint")]
    assert issuer.token_endpoint
    for link in (each for each in links if each is not None):
        ours, theirs = TargetUrl(link), urlsplit(link)
        assert is_header_value(link)
        assert (theirs.scheme, theirs.username, theirs.fragment) == ("https", None, "")
        assert (theirs.hostname, theirs.port or 443) == (ours.host.lower(), ours.port)


async def a_token_reply_gives_a_usable_token_or_an_error(body):
    for status in (200, 400):
        issuer = issuer_that_answers(status, body)
        try:
            tokens = await token_endpoint.request_tokens(issuer, registration.ClientIdentity("id"), {}, NOW)
        except token_endpoint.IssuerError as error:
            assert "SECRET" not in str(error)
            continue
        assert status == 200
        assert is_header_value(tokens.access.text)
        assert tokens.refresh is None or is_header_value(tokens.refresh)
        assert NOW <= tokens.access.renew_at <= tokens.access.expires_at < math.inf
        assert tuple(" ".join(tokens.scopes).split()) == tokens.scopes


async def a_registration_can_be_stored_and_used(body):
    with suppress(discovery.DiscoveryError):
        known = await registration._register(issuer_that_answers(201, body), Callback(GATEWAY), ())
        assert orjson.loads(orjson.dumps(known)) == known
        headers, form = registration.ClientIdentity(*known["client"]).authenticated({"code": "c"})
        assert all(map(is_header_value, headers.values()))
        assert form.split(b"&").count(b"code=c") == 1


def check_redirects(client):
    for uri in client.redirect_uris:
        assert client.may_redirect_to(uri)
        parts = urlsplit(uri)
        assert is_header_value(uri)
        assert not (parts.fragment or parts.username or "\\" in uri)
        assert parts.scheme not in ("javascript", "data", "file")
        assert parts.scheme != "http" or re.fullmatch(r"(.*\.)?localhost\.?|127\..*|[0:]*:.*", parts.hostname)


def a_client_id_gives_back_what_was_registered(body):
    try:
        answer = clients.register(loaded(body))
    except OAuthError:
        return
    client = clients.registered(answer["client_id"])
    assert (client.name, client.redirect_uris) == (answer.get("client_name", ""), answer["redirect_uris"])
    check_redirects(client)
    assert clients.authenticate(client.id, answer.get("client_secret", ""))
    with suppress(OAuthError):
        clients.authenticate(client.id, "another secret")
        assert "client_secret" not in answer


def a_made_up_client_id_meets_the_same_rules(id):
    with suppress(OAuthError):
        check_redirects(clients.registered(id))


def only_its_secret_authenticates_a_client(text):
    """In `text`, ID and SECRET stand for those of a registered client."""
    metadata = {"redirect_uris": [DOCUMENT], "token_endpoint_auth_method": "client_secret_basic"}
    answer = clients.register(metadata)
    login = re.sub(rb"ID|SECRET", lambda name: answer[f"client_{name[0].decode().lower()}"].encode(), text)
    for value in (text.decode(errors="replace"), b64encode(login).decode()):
        exchange = SimpleNamespace(request=SimpleNamespace(headers={"Authorization": f"Basic {value}"}))
        try:
            assert endpoints._client(exchange, {"client_id": answer["client_id"]})
        except OAuthError as error:
            assert error.status == 401
            assert text != b"ID:SECRET" or value == "ID:SECRET"
        else:
            assert unquote(login) == f"{answer['client_id']}:{answer['client_secret']}"


def a_client_document_speaks_only_for_its_url(body):
    with suppress(OAuthError):
        client = client_documents._read(DOCUMENT, loaded(body))
        assert client.id == json.loads(body)["client_id"] == DOCUMENT
        check_redirects(client)


def a_redirect_may_differ_only_in_a_loopback_port(known, asked):
    client = clients.SignInClient("id", "", (known,))
    if redirect_uris.is_valid(known):
        check_redirects(client)
        if asked != known and client.may_redirect_to(asked):
            one, other = urlsplit(known), urlsplit(asked)
            assert (one.scheme, one.hostname) == ("http", other.hostname)
            assert one._replace(netloc="") == other._replace(netloc="")


def a_resource_lies_at_the_gateway(resource):
    with suppress(OAuthError):
        route = resources.route_for(resource, GATEWAY)
        assert route[:1] in ("", "/")
        named = urlsplit(resource)
        assert (named.scheme, named.hostname, named.port or 443) == ("https", "gateway.example", 443)
        assert f"{named.path}/".startswith("/base/")


def a_token_is_split_as_pyjwt_splits_it(text):
    with suppress(Refusal):
        token = SignedToken(text, b"")
        assert token.algorithm in ALGORITHMS
        claims = token.claims()
        with suppress(jwt.InvalidTokenError):  # It is stricter, and the signature decides.
            theirs = jwt.decode_complete(text, options={"verify_signature": False})
            assert (theirs["header"]["alg"], theirs["signature"]) == (token.algorithm, token.signature)
            assert theirs["payload"].keys() == claims.keys()
