"""Answers that a real provider does not give on demand."""

import json
from base64 import b64encode
from urllib.parse import parse_qs

import pytest

from sidecar.credentials.oauth.discovery import Issuer
from sidecar.credentials.oauth.registration import ClientIdentity
from sidecar.credentials.oauth.token_endpoint import IssuerRefused, IssuerUnavailable, request_tokens
from sidecar.upstream.fetch import Fetcher

CLIENT = ClientIdentity("id", "s:cret", "client_secret_basic")


@pytest.fixture
async def target(start_target):
    return await start_target()


def ask(target, answer, status=200, client=CLIENT, headers=None):
    target.answers(answer if isinstance(answer, bytes) else json.dumps(answer).encode(), status, headers)
    issuer = Issuer(target.url, Fetcher(False, None, 5, 65536), f"{target.url}/token")
    return request_tokens(issuer, client, {"grant_type": "refresh_token", "scope": ""}, 0)


@pytest.mark.parametrize(
    ("client", "authorization", "fields"),
    [
        (CLIENT, f"Basic {b64encode(b'id:s%3Acret').decode()}", {}),
        (
            CLIENT._replace(auth_method="client_secret_post"),
            None,
            {"client_id": ["id"], "client_secret": ["s:cret"]},
        ),
        (ClientIdentity("id"), None, {"client_id": ["id"]}),
    ],
)
async def test_the_client_authenticates_in_one_way(target, client, authorization, fields):
    await ask(target, {"access_token": "a"}, client=client)
    assert target.last.headers.get("Authorization") == authorization
    assert parse_qs(target.last.body.decode(), True) == {"grant_type": ["refresh_token"], **fields}


@pytest.mark.parametrize(
    ("status", "answer"),
    [
        (200, []),
        (200, {"access_token": "a\r\nX-Injected: 1"}),
        (200, {"access_token": "a" * 20_000}),
        (200, {"access_token": "a", "padding": "x" * 100_000}),
        (200, {"access_token": "a", "token_type": "DPoP"}),
        (400, {"error": ["invalid_grant"]}),
        (400, {"error": "echoed-token"}),
        (400, {"error": "temporarily_unavailable"}),
        (429, {"error": "invalid_grant"}),
        (500, {"error": "invalid_grant"}),
    ],
    ids=range(10),
)
async def test_an_unusable_answer_is_no_refusal_and_is_not_quoted(target, status, answer):
    with pytest.raises(IssuerUnavailable) as raised:
        await ask(target, answer, status)
    assert "echoed" not in str(raised.value)


async def test_a_redirect_is_not_followed(target):
    with pytest.raises(IssuerUnavailable, match="307"):
        await ask(target, {}, 307, headers={"Location": f"{target.url}/elsewhere"})
    assert target.paths == ["/token"]


@pytest.mark.parametrize(
    ("status", "error", "description", "code"),
    [
        (200, "bad_refresh_token", "", "invalid_grant"),
        (200, "incorrect_client_credentials", "", "invalid_client"),
        (400, "interaction_required", "AADSTS50076", "invalid_grant"),
        (403, "unauthorized_client", "refresh_token is invalid", "invalid_grant"),
        (400, "unauthorized_client", "may not use refresh_token", "unauthorized_client"),
    ],
)
async def test_a_providers_own_form_of_a_refusal_is_understood(target, status, error, description, code):
    with pytest.raises(IssuerRefused, match=code):
        await ask(target, {"error": error, "error_description": description}, status)


async def test_a_form_encoded_answer_is_read(target):
    form = {"Content-Type": "application/x-www-form-urlencoded; charset=utf-8"}
    tokens = await ask(target, b"access_token=gho_a&scope=repo%2Cgist&token_type=bearer", headers=form)
    assert (tokens.access.text, target.last.headers["Accept"]) == ("gho_a", "application/json")


@pytest.mark.parametrize(
    ("stated", "expires"), [(600, True), ("600", True), (0, False), ("nan", False), ([], False)]
)
async def test_a_lifetime_is_read_in_any_form(target, stated, expires):
    access = (await ask(target, {"access_token": "a", "expires_in": stated})).access
    assert access.expires_at == 595 if expires else access.expires_at > 365 * 86400
