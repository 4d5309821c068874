"""The gateway as a client of the company's OpenID provider."""

import asyncio
import logging
import time
from collections.abc import Mapping
from typing import Any, NamedTuple
from urllib.parse import quote, urlencode

from authlib.oauth2.rfc7636 import create_s256_code_challenge
from authlib.oidc.core import CodeIDToken
from joserfc.errors import JoseError

from sidecar.auth import discovery, fingerprints, offline_access
from sidecar.auth.issuers import TrustedIssuer
from sidecar.auth.jws import Claims, SignedToken
from sidecar.auth.tokens import CLOCK_SKEW_SECONDS, require_signature
from sidecar.config.login import LoginConfig
from sidecar.credentials.oauth.registration import BASIC, POST, ClientIdentity
from sidecar.protocol.address import is_secure_url, plain_url
from sidecar.protocol.refusal import Refusal
from sidecar.server.login.errors import OAuthError
from sidecar.upstream.fetch import Fetched, Fetcher
from sidecar.upstream.interface import UpstreamError

log = logging.getLogger(__name__)

TIMEOUT_SECONDS = 10.0
MAX_ANSWER_BYTES = 48 * 1024  # What is kept of two answers fits one record.
_METADATA_SECONDS = 3600
_METADATA_RETRY_SECONDS = 2
_USUAL_SCOPES = ("profile", "email", "groups", offline_access.SCOPE)
_USUAL_TOKEN_SECONDS = 3600
_REFUSALS = ("invalid_grant", "access_denied", "interaction_required", "login_required", "consent_required")
_ABOUT_THE_TOKEN = ("at_hash", "c_hash", "s_hash", "nonce", "aio", "rh", "uti")


class ProviderTokens(NamedTuple):
    access: str
    refresh: str
    id: str
    seconds: float  # How long `access` lasts.


class Provider:
    """Its refusal of a user is an OAuthError. Any other failure is a Refusal with a status of 500 or more."""

    def __init__(
        self, settings: LoginConfig, issuer: TrustedIssuer, fetcher: Fetcher, redirect_uri: str
    ) -> None:
        self.issuer = issuer
        self._settings = settings
        self._fetcher = fetcher
        self._redirect_uri = redirect_uri
        self._document: dict[str, Any] = {}
        self._next_discovery = 0.0
        self._discovering: asyncio.Task[None] | None = None

    async def scopes(self, *, offline: bool) -> list[str]:
        offered = (await self._metadata()).get("scopes_supported")
        usual = [scope for scope in _USUAL_SCOPES if not isinstance(offered, list) or scope in offered]
        wanted = dict.fromkeys(("openid", *(self._settings.scopes or usual)))
        return [scope for scope in wanted if offline or scope != offline_access.SCOPE]

    async def authorization_url(self, state: str, verifier: str, *, offline: bool) -> str:
        """With `offline`, it asks for a refresh token."""
        document, scopes = await self._metadata(), await self.scopes(offline=offline)
        fields = {
            "response_type": "code",
            "client_id": self._settings.client_id,
            "redirect_uri": self._redirect_uri,
            "scope": " ".join(scopes),
            "state": state,
            "nonce": _nonce(verifier),
            "code_challenge": create_s256_code_challenge(verifier),
            "code_challenge_method": "S256",
        }
        if offline:
            fields |= offline_access.request_fields(self.issuer.name, offline_access.SCOPE in scopes)
        return with_query(document["authorization_endpoint"], fields)

    async def check_iss(self, iss: str | None) -> None:
        """RFC 9207: that the browser comes back from this provider, and not from another."""
        is_promised = (await self._metadata()).get("authorization_response_iss_parameter_supported") is True
        if iss != self.issuer.name and (iss is not None or is_promised):
            message = "This answer is not from the gateway's sign-in provider (iss). Start again."
            raise Refusal(400, "wrong_issuer", message)

    async def redeem(self, code: str, verifier: str) -> tuple[ProviderTokens, Claims]:
        """The tokens, and the claims of the ID token."""
        form = {"code": code, "code_verifier": verifier, "redirect_uri": self._redirect_uri}
        tokens = await self._request_tokens({"grant_type": "authorization_code", **form})
        if not tokens.id:
            raise _failure("sent no ID token")
        return tokens, await self.id_claims(tokens, nonce=_nonce(verifier))

    async def refresh(self, refresh_token: str) -> ProviderTokens:
        tokens = await self._request_tokens({"grant_type": "refresh_token", "refresh_token": refresh_token})
        return tokens._replace(refresh=tokens.refresh or refresh_token)

    async def id_claims(self, tokens: ProviderTokens, *, nonce: str | None = None) -> Claims:
        name = self.issuer.name
        names = [name, name.removeprefix("https://")] if name == offline_access.GOOGLE else [name]
        try:
            token = SignedToken(tokens.id, fingerprints.digest(tokens.id))
            await require_signature(token, [self.issuer])
            claims = token.claims()
            CodeIDToken(
                claims,
                {"alg": token.algorithm},
                {"iss": {"values": names}, "aud": {"value": self._settings.client_id}},
                {"client_id": self._settings.client_id, "nonce": nonce},
            ).validate(leeway=CLOCK_SKEW_SECONDS)
        except JoseError as error:
            raise _failure(f"sent an ID token that is not valid ({error.description})") from None
        except Refusal as refusal:
            if refusal.status >= 500:
                raise
            raise _failure("sent an ID token that none of its published keys signed") from None
        return {key: value for key, value in claims.items() if key not in _ABOUT_THE_TOKEN} | {"iss": name}

    async def all_claims(self, id_claims: Claims, access_token: str) -> Claims:
        """Some providers give a user's groups or name only at their userinfo endpoint."""
        if self.issuer.finds_all_in(id_claims):
            return id_claims
        return (await self.userinfo(access_token, id_claims["sub"]) or {}) | id_claims

    async def userinfo(self, access_token: str, subject: str) -> Claims | None:
        """Empty if there is no such endpoint. None if it refuses the token, as it may one for another API."""
        url = (await self._metadata()).get("userinfo_endpoint")
        if url is None:
            return {}
        answer = await self._send("GET", url, {"Authorization": f"Bearer {access_token}"})
        if answer.status in (400, 401, 403):
            return None
        claims = answer.json()
        if answer.status != 200 or not isinstance(claims, dict):
            raise _failure(f"answered HTTP {answer.status} with no claims at its userinfo endpoint")
        if claims.get("sub") != subject:
            raise _failure("named another user at its userinfo endpoint")
        return claims

    async def _request_tokens(self, form: dict[str, str]) -> ProviderTokens:
        document = await self._metadata()
        headers, body = self._client(document).authenticated(form)
        return read_tokens(await self._send("POST", document["token_endpoint"], headers, body))

    def _client(self, document: dict[str, Any]) -> ClientIdentity:
        id, secret = self._settings.client_id, self._settings.client_secret
        if secret is None:
            return ClientIdentity(id)
        methods = document.get("token_endpoint_auth_methods_supported")
        takes_basic = not isinstance(methods, list) or BASIC in methods
        return ClientIdentity(id, secret.get_secret_value(), BASIC if takes_basic else POST)

    async def _send(self, method: str, url: str, headers: Mapping[str, str], body: bytes = b"") -> Fetched:
        try:
            return await self._fetcher.request(method, url, headers, body)
        except UpstreamError as error:
            raise _failure("cannot be reached", str(error)) from None

    async def _metadata(self) -> dict[str, Any]:
        """Only the first use waits for it. During an outage, the last one stays in use."""
        if self._discovering is None and time.monotonic() >= self._next_discovery:
            self._discovering = asyncio.create_task(self._discover())
        if self._discovering and not self._document:
            await asyncio.shield(self._discovering)
        if not self._document:
            raise _unavailable("cannot be reached, or its metadata is not usable")
        return self._document

    async def _discover(self) -> None:
        wait = _METADATA_RETRY_SECONDS
        try:
            async with asyncio.timeout(TIMEOUT_SECONDS):
                document = await discovery.metadata(self.issuer.name, self._fetcher.get_json)
            optional = [] if document.get("userinfo_endpoint") is None else ["userinfo_endpoint"]
            for name in ("authorization_endpoint", "token_endpoint", *optional):
                url = discovery.endpoint(document, name)
                if not (plain_url(url) and is_secure_url(url)):
                    raise discovery.MetadataError(
                        f"its {name} is not HTTPS, or not a plain URL: {url!r:.200}"
                    )
            self._document, wait = document, _METADATA_SECONDS
        except (discovery.MetadataError, TimeoutError, ValueError) as error:
            log.warning("Could not read the metadata of login.issuer: %s", str(error) or "no answer in time")
        finally:
            self._next_discovery, self._discovering = time.monotonic() + wait, None


def read_tokens(answer: Fetched) -> ProviderTokens:
    """The tokens in an answer of the token endpoint. Raises as `Provider` does."""
    match answer.json():
        case {"access_token": str(access)} as fields if answer.status == 200 and _is_token(access):
            refresh, id_token = (_text(fields.get(name)) for name in ("refresh_token", "id_token"))
            return ProviderTokens(access, refresh, id_token, _seconds(fields.get("expires_in")))
        case {"error": str(error)} if error in _REFUSALS and answer.status in (400, 401, 403):
            message = f"The sign-in provider does not vouch for this sign-in ({error}). Sign in again."
            raise OAuthError("invalid_grant", message)
        case {"error": "invalid_client" | "unauthorized_client"}:
            raise _failure("refused the gateway's login.clientId or login.clientSecret")
    raise _failure(f"answered HTTP {answer.status} with no token")


def with_query(url: str, fields: Mapping[str, str]) -> str:
    return f"{url}{'&' if '?' in url else '?'}{urlencode(fields, quote_via=quote)}"


def _nonce(verifier: str) -> str:
    return fingerprints.digest(f"nonce {verifier}").hex()


def _text(value: object) -> str:
    return value if isinstance(value, str) else ""


def _is_token(text: str) -> bool:
    return bool(text) and text.isascii() and text.isprintable()


def _seconds(expires_in: object) -> float:
    text = str(expires_in).partition(".")[0]  # Entra ID's first version sends a string.
    return int(text) if text.isdecimal() and len(text) < 10 and int(text) else _USUAL_TOKEN_SECONDS


def _failure(what: str, detail: str = "") -> Refusal:
    log.warning("The provider at login.issuer %s%s", what, detail and f": it {detail}")
    return _unavailable(what)


def _unavailable(what: str) -> Refusal:
    message = f"The sign-in provider {what}. Try again, and tell the gateway's operator if it goes on."
    return Refusal(503, "provider_unavailable", message, retry_after=5)
