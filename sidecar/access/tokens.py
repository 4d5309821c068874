"""Verifying JWTs against their issuer's published keys."""

import asyncio
import logging
import time
from typing import Any, NamedTuple

import aiohttp
import jwt

from sidecar.config import JwtConfig
from sidecar.protocol.refusal import Refusal

log = logging.getLogger(__name__)

REFRESH_SECONDS = 300.0  # How long a withdrawn key may go on working.
REFETCH_GAP_SECONDS = 5.0  # Anyone can send an unknown key id, so that may cause a fetch only this often.
_FETCH_SECONDS = 5.0
_CLOCK_SKEW_SECONDS = 30
_MOST_REMEMBERED = 10_000
_ASYMMETRIC = ("RS256", "RS384", "RS512", "PS256", "PS384", "PS512", "ES256", "ES384", "ES512", "EdDSA")
_CAUSES = {
    jwt.ExpiredSignatureError: "it has expired",
    jwt.ImmatureSignatureError: "it is not valid yet",
    jwt.InvalidAudienceError: "it is meant for another audience",
    jwt.InvalidIssuerError: "it comes from another issuer",
    jwt.MissingRequiredClaimError: "it lacks one of sub, iss, aud and exp",
    jwt.InvalidSignatureError: "its signature does not match",
}


class Claims(NamedTuple):
    subject: str
    groups: tuple[str, ...]


def _invalid(cause: str) -> Refusal:
    return Refusal(401, "unauthenticated", f"The token is not valid: {cause}. Get a new one.")


class Verifier:
    def __init__(self, config: JwtConfig) -> None:
        self.config = config
        self._keys: list[jwt.PyJWK] = []
        self._verified: dict[str, tuple[Claims, float]] = {}
        self._fetching: asyncio.Task[None] | None = None
        self._next_refresh = 0.0
        self._next_refetch = 0.0

    async def verify(self, token: str) -> Claims:
        if time.monotonic() >= self._next_refresh:
            self._start_fetch()
        claims, expiry = self._verified.get(token) or await self._check(token)
        if expiry <= time.time():
            raise _invalid(_CAUSES[jwt.ExpiredSignatureError])
        return claims

    def close(self) -> None:
        if self._fetching:
            self._fetching.cancel()

    async def _check(self, token: str) -> tuple[Claims, float]:
        try:
            header = jwt.get_unverified_header(token)
        except (jwt.PyJWTError, ValueError, RecursionError):
            raise _invalid("it is neither a known API key nor a JWT") from None
        if header.get("alg") not in _ASYMMETRIC:
            raise _invalid("it is not signed with an asymmetric algorithm")
        cause = "it is signed with a key that its issuer does not publish"
        for key in await self._keys_for(header.get("kid")):
            try:
                payload = jwt.decode(
                    token,
                    key.key,
                    algorithms=[header["alg"]],
                    issuer=self.config.issuer,
                    audience=self.config.audience,
                    leeway=_CLOCK_SKEW_SECONDS,
                    options={"require": ["exp", "sub"], "verify_iat": False},
                )
            except (jwt.PyJWTError, TypeError, ValueError, OverflowError) as error:
                cause = _CAUSES.get(type(error), "it is malformed")
            else:
                return self._remember(token, payload)
        raise _invalid(cause)

    def _remember(self, token: str, payload: dict[str, Any]) -> tuple[Claims, float]:
        if not payload["sub"] or not payload["sub"].isprintable():
            raise _invalid("its sub is empty or holds a control character")
        named = payload.get(self.config.groups_claim)
        groups = (name for name in (named if isinstance(named, list) else [named]) if isinstance(name, str))
        if len(self._verified) >= _MOST_REMEMBERED:
            self._verified.clear()
        self._verified[token] = (Claims(payload["sub"], tuple(dict.fromkeys(groups))), int(payload["exp"]))
        return self._verified[token]

    async def _keys_for(self, key_id: str | None) -> list[jwt.PyJWK]:
        def known() -> list[jwt.PyJWK]:
            return [key for key in self._keys if key_id in (None, key.key_id)]

        if not known():
            if self._fetching is None and time.monotonic() >= self._next_refetch:
                self._next_refetch = time.monotonic() + REFETCH_GAP_SECONDS
                self._start_fetch()
            if self._fetching:
                await asyncio.wait([self._fetching])
        if not self._keys:
            message = "The gateway cannot fetch the keys that it needs to check tokens. Try again shortly."
            raise Refusal(503, "keys_unavailable", message, retry_after=int(REFETCH_GAP_SECONDS))
        return known()

    def _start_fetch(self) -> None:
        self._next_refresh = time.monotonic() + REFRESH_SECONDS
        self._fetching = self._fetching or asyncio.create_task(self._fetch())

    async def _fetch(self) -> None:
        try:
            timeout = aiohttp.ClientTimeout(total=_FETCH_SECONDS)
            async with (
                aiohttp.ClientSession(timeout=timeout, raise_for_status=True) as session,
                session.get(self.config.jwks_url) as response,
            ):
                published = jwt.PyJWKSet.from_dict(await response.json(content_type=None))
        except Exception as error:  # Only its kind is logged: aiohttp's errors quote the URL and headers.
            log.warning("Could not fetch jwt.jwksUrl (%s); keeping the keys in hand", type(error).__name__)
        else:
            self._keys = [
                key for key in published.keys if key.key_type != "oct" and key.public_key_use != "enc"
            ]
            self._verified.clear()
        finally:
            self._fetching = None
