"""What a client calls directly: registration, and getting and revoking tokens."""

import logging
import secrets
from base64 import b64decode
from collections import Counter
from urllib.parse import unquote_plus

import orjson
from authlib.oauth2.rfc7636.challenge import CODE_VERIFIER_PATTERN, compare_s256_code_challenge

from sidecar.auth import access_tokens
from sidecar.auth.access_tokens import AccessTokens
from sidecar.auth.sign_ins import SignIn, SignIns
from sidecar.pipeline.exchange import Exchange
from sidecar.protocol.refusal import Refusal
from sidecar.server.login import clients
from sidecar.server.login.errors import OAuthError, store_refusals
from sidecar.server.login.provider import Provider
from sidecar.server.login.refresh import Refresher, RefreshToken, ended
from sidecar.server.login.resources import route_for
from sidecar.server.pages.forms import parse_fields, read_small_body

log = logging.getLogger(__name__)


async def register(exchange: Exchange) -> None:
    try:
        metadata = orjson.loads(await _read_body(exchange))
    except ValueError:
        metadata = None
    exchange.response.send_json(clients.register(metadata), 201)


class TokenEndpoints:
    def __init__(
        self,
        provider: Provider,
        tokens: AccessTokens,
        sign_ins: SignIns,
        refresher: Refresher,
        counts: Counter[str],
    ) -> None:
        self._provider = provider
        self._access_tokens = tokens
        self._sign_ins = sign_ins
        self._refresher = refresher
        self._counts = counts
        self._has_warned = False

    async def token(self, exchange: Exchange) -> None:
        form = parse_fields((await _read_body(exchange)).decode(errors="replace"))
        grant = {"authorization_code": self._redeem, "refresh_token": self._refresh}.get(
            _required(form, "grant_type")
        )
        if grant is None:
            message = f"The grant_type must be {' or '.join(clients.GRANT_TYPES)}."
            raise OAuthError("unsupported_grant_type", message)
        with store_refusals():
            id, sign_in = await grant(exchange, form, _client(exchange, form))
        try:
            caller = self._provider.issuer.caller(sign_in.claims)
        except Refusal as refusal:  # The configuration has changed since the provider was asked.
            raise OAuthError("invalid_grant", refusal.message) from None
        exchange.record.user, exchange.record.groups = caller.name, caller.group_names
        # It ends no later than the provider's, which a token exchange may need.
        seconds = max(
            1, min(access_tokens.MAX_SECONDS, int(sign_in.provider_expires_at - self._sign_ins.now()))
        )
        route = _route(exchange, form, sign_in)
        exchange.response.send_json(
            {
                "access_token": self._access_tokens.issue(id, sign_in.claims, route, seconds),
                "token_type": "Bearer",
                "expires_in": seconds,
                "refresh_token": str(RefreshToken(id, sign_in.family, sign_in.current)),
            }
        )

    async def revoke(self, exchange: Exchange) -> None:
        """RFC 7009. Either kind of token ends its whole sign-in, and an unknown one is no error.

        The provider is not told. Many would end the user's sign-ins in every other client too.
        """
        form = parse_fields((await _read_body(exchange)).decode(errors="replace"))
        text, client = _required(form, "token"), _client(exchange, form)
        token = RefreshToken.parse(text)
        id = token.sign_in if token else self._access_tokens.sign_in_of(text)
        with store_refusals():
            sign_in = await self._sign_ins.get(id) if id else None
            # An access token proves itself, and works even if the store has lost its sign-in.
            if id and (token is None or (sign_in and token.was_issued_for(sign_in))):
                if sign_in and sign_in.client != client:
                    raise OAuthError("invalid_grant", "The token was issued to another client.")
                await self._sign_ins.end(id)
                self._counts["revoked"] += 1
        exchange.response.send_json({})

    async def _redeem(self, exchange: Exchange, form: dict[str, str], client: str) -> tuple[str, SignIn]:
        id, verifier = clients.digest(_required(form, "code")), _required(form, "code_verifier")
        unknown = OAuthError("invalid_grant", "The code is not valid, or has expired. Sign in again.")
        sign_in = await self._find(id, client)
        if sign_in is None:
            raise unknown
        is_verifier = CODE_VERIFIER_PATTERN.fullmatch(verifier)
        if not is_verifier or not compare_s256_code_challenge(verifier, sign_in.code_challenge):
            raise OAuthError("invalid_grant", "The code_verifier does not match the code_challenge.")
        # OAuth 2.1 lets a client leave it out, since PKCE binds the code.
        if form.get("redirect_uri", "") not in ("", sign_in.redirect_uri):
            raise OAuthError("invalid_grant", "The redirect_uri is not the one that the code was sent to.")
        _route(exchange, form, sign_in)
        family, current = secrets.token_urlsafe(16), secrets.token_urlsafe(32)
        before = await self._sign_ins.change(
            id, lambda stored: {} if stored.family else {"family": family, "current": current}
        )
        if before is None:
            raise unknown
        if before.family or not await self._sign_ins.note_spent_code(id):
            await self._sign_ins.end(id)
            self._counts["code_replayed"] += 1
            message = "This code was already used, so its sign-in has been ended. Sign in again."
            raise OAuthError("invalid_grant", message)
        if not sign_in.provider_refresh_token and not self._has_warned:
            self._has_warned = True
            log.warning(
                "The provider at login.issuer gave no refresh token, so a sign-in ends with its access "
                "token. Allow the gateway's client the refresh_token grant and the offline_access scope"
            )
        self._counts["signed_in"] += 1
        return id, sign_in._replace(family=family, current=current)

    async def _refresh(self, exchange: Exchange, form: dict[str, str], client: str) -> tuple[str, SignIn]:
        token = RefreshToken.parse(_required(form, "refresh_token"))
        sign_in = token and await self._find(token.sign_in, client)
        if not (token and sign_in and token.was_issued_for(sign_in)):
            raise ended()
        _route(exchange, form, sign_in)
        return token.sign_in, await self._refresher.refresh(token, self._provider)

    async def _find(self, id: str, client: str) -> SignIn | None:
        """After `login.issuer` changes, the old provider's tokens must not go to the new one."""
        sign_in = await self._sign_ins.get(id)
        is_ours = sign_in and (sign_in.client, sign_in.issuer) == (client, self._provider.issuer.name)
        return sign_in if is_ours else None


def _route(exchange: Exchange, form: dict[str, str], sign_in: SignIn) -> str:
    """What the access token is for: what the user allowed, or a part of that."""
    if not form.get("resource"):
        return sign_in.route
    route = route_for(form["resource"], exchange.public_url)
    if sign_in.route not in ("", route):
        raise OAuthError("invalid_target", "The resource is not the one that the user allowed.")
    return route


def _client(exchange: Exchange, form: dict[str, str]) -> str:
    id, secret = form.get("client_id", ""), form.get("client_secret", "")
    scheme, _, encoded = exchange.request.headers.get("Authorization", "").partition(" ")
    if scheme.lower() == "basic":
        try:
            named, secret = map(unquote_plus, b64decode(encoded).decode().rsplit(":", 1))
        except ValueError:
            raise OAuthError("invalid_client", "The Authorization header is malformed.") from None
        if id not in ("", named):
            raise OAuthError("invalid_client", "The Authorization header and client_id disagree.")
        id = named
    if not id:
        raise OAuthError("invalid_client", "The request has no client_id.")
    return clients.authenticate(id, secret)


def _required(form: dict[str, str], name: str) -> str:
    if not form.get(name):
        raise OAuthError("invalid_request", f"The request has no {name}. Send it in a URL-encoded form.")
    return form[name]


async def _read_body(exchange: Exchange) -> bytes:
    exchange.response.headers["Cache-Control"] = "no-store"
    return await read_small_body(exchange)
