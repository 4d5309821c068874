"""Asking an issuer for a token, and revoking one. Requests are bounded, and follow no redirect."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple
from urllib.parse import parse_qsl

from sidecar.credentials.oauth.discovery import Issuer, valid_scopes
from sidecar.credentials.oauth.registration import ClientIdentity
from sidecar.protocol.jsonrpc import Json
from sidecar.upstream.fetch import Fetched
from sidecar.upstream.interface import UpstreamError

# Longer than a call waits: the answer to a refresh has the only copy of the next refresh token.
ANSWER_SECONDS = 30.0
_REVOCATION_SECONDS = 3.0
_RENEW_EARLY_SECONDS = 60.0
_TRANSIT_SECONDS = 5.0
_MAX_LIFETIME = 10 * 365 * 86400
_OTHER_TOKEN_TYPES = ("dpop", "mac", "n_a")  # Some issuers have names of their own for a bearer token.
_REFUSALS = (
    "invalid_request",
    "invalid_client",
    "invalid_grant",
    "unauthorized_client",
    "unsupported_grant_type",
    "invalid_scope",
    "invalid_target",
    "access_denied",
)
_OTHER_NAMES = {
    # GitHub, Slack, and OpenID providers such as Entra ID that want the user to sign in again.
    "bad_refresh_token": "invalid_grant",
    "bad_verification_code": "invalid_grant",
    "invalid_refresh_token": "invalid_grant",
    "invalid_code": "invalid_grant",
    "interaction_required": "invalid_grant",
    "login_required": "invalid_grant",
    "consent_required": "invalid_grant",
    "incorrect_client_credentials": "invalid_client",
    "invalid_client_id": "invalid_client",
    "bad_client_secret": "invalid_client",
}
# Atlassian says it only in the description of another error.
_says_token_is_dead = re.compile(
    r"(invalid|expired|revoked) refresh.token|refresh.token (is|has|was)( been)? (invalid|expired|revoked)",
    re.IGNORECASE,
).search
_is_token = re.compile(r"[!-~][ -~]{0,16383}").fullmatch


class IssuerError(Exception):
    """The text finishes the sentence "The issuer ...". It never quotes the issuer, who may echo a token."""


class IssuerUnavailable(IssuerError):
    """It gave no answer that says anything about the grant."""


class IssuerRefused(IssuerError):
    def __init__(self, code: str) -> None:
        advice = "; if it takes no resource parameter, set oauth.sendResource to false"
        super().__init__(f"refused the request ({code}){advice if code == 'invalid_target' else ''}")
        self.code = code


@dataclass(frozen=True, slots=True)
class AccessToken:
    """Times are by the store's clock. A token with no stated lifetime is used until it is rejected."""

    text: str = field(repr=False)
    renew_at: float
    expires_at: float


class Tokens(NamedTuple):
    access: AccessToken
    refresh: str | None
    scopes: tuple[str, ...]  # Empty if they are those that were asked for.

    def __repr__(self) -> str:
        return "Tokens(...)"


async def request_tokens(
    issuer: Issuer, client: ClientIdentity, form: Mapping[str, str | None], now: float
) -> Tokens:
    """Send the fields of `form` that have a value, once. Raises IssuerError."""
    headers, body = client.authenticated({name: value for name, value in form.items() if value})
    fetcher = issuer.fetcher._replace(timeout=ANSWER_SECONDS)
    try:
        reply = await fetcher.request("POST", issuer.token_endpoint, headers, body)
    except UpstreamError as error:
        raise IssuerUnavailable(str(error)) from None
    answer = _fields(reply)
    code = _error_code(answer)
    if reply.status in (200, 400, 401, 403) and code in _REFUSALS:
        raise IssuerRefused(code)
    if reply.status != 200:
        raise IssuerUnavailable(f"answered HTTP {reply.status}")
    return _tokens(answer, now)


async def revoke(issuer: Issuer, client: ClientIdentity, token: str, kind: str) -> None:
    """`kind` is `access_token` or `refresh_token`. Raises IssuerUnavailable."""
    if issuer.revocation_endpoint is None:
        return
    headers, body = client.authenticated({"token": token, "token_type_hint": kind})
    fetcher = issuer.fetcher._replace(timeout=_REVOCATION_SECONDS)
    try:
        reply = await fetcher.request("POST", issuer.revocation_endpoint, headers, body)
    except UpstreamError as error:
        raise IssuerUnavailable(str(error)) from None
    if reply.status >= 300:
        raise IssuerUnavailable(f"answered HTTP {reply.status}")


def _fields(reply: Fetched) -> Json:
    if reply.headers.get("Content-Type", "").startswith("application/x-www-form-urlencoded"):
        return dict(parse_qsl(reply.body.decode(errors="replace")))
    return document if isinstance(document := reply.json(), dict) else {}


def _error_code(answer: Json) -> str:
    code, description = str(answer.get("error")), str(answer.get("error_description"))[:500]
    if code in ("invalid_request", "unauthorized_client") and _says_token_is_dead(description):
        return "invalid_grant"
    return _OTHER_NAMES.get(code, code)


def _tokens(answer: Json, now: float) -> Tokens:
    text = _token(answer.get("access_token"))
    if text is None or str(answer.get("token_type")).lower() in _OTHER_TOKEN_TYPES:
        raise IssuerUnavailable("answered with no bearer token")
    lifetime, scope = _lifetime(answer.get("expires_in")), answer.get("scope")
    access = AccessToken(
        text,
        renew_at=now + lifetime - min(_RENEW_EARLY_SECONDS, lifetime / 4),
        expires_at=now + lifetime - min(_TRANSIT_SECONDS, lifetime / 10),
    )
    scopes = valid_scopes(scope.split()) if isinstance(scope, str) else ()
    return Tokens(access, _token(answer.get("refresh_token")), scopes)


def _token(value: object) -> str | None:
    return value if isinstance(value, str) and _is_token(value) else None


def _lifetime(value: object) -> float:
    """Some issuers send the number as text, and some send 0 for a token that does not expire."""
    try:
        seconds = float(value) if isinstance(value, int | float | str) else 0
    except ValueError:
        seconds = 0
    return seconds if 0 < seconds < _MAX_LIFETIME else _MAX_LIFETIME
