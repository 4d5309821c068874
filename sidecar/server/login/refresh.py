"""Refresh tokens. Each use asks the provider again, and gives the client the next token.

A token is random and is checked against the stored sign-in, so it does not depend on `encryptionKey`.

One replica asks the provider, while it holds a claim in the sign-in.
"""

import asyncio
import hmac
import logging
import secrets
import time
from collections import Counter
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

from sidecar.auth.jws import Claims
from sidecar.auth.sign_ins import SignIn, SignIns
from sidecar.credentials.oauth.refresh_claim import ClaimWatch, RefreshClaim
from sidecar.protocol.refusal import Refusal
from sidecar.server.login.errors import OAuthError
from sidecar.server.login.provider import Provider
from sidecar.store.interface import StoreDown

log = logging.getLogger(__name__)

PREFIX = "scr_"
RETRY_SECONDS = 10  # For this long after its use, a token still gives the same successor.
WAIT_SECONDS = 15.0
MAX_RUNNING = 1000
_POLL_SECONDS = 0.05
_MAX_POLL_SECONDS = 0.25
_SAVE_SECONDS = 30.0


class RefreshToken(NamedTuple):
    sign_in: str
    family: str
    secret: str

    @classmethod
    def parse(cls, text: str) -> "RefreshToken | None":
        parts = text.removeprefix(PREFIX).split(".")
        is_one = text.startswith(PREFIX) and text.isascii() and len(parts) == 3 and all(parts)
        return cls(*parts) if is_one else None

    def was_issued_for(self, sign_in: SignIn) -> bool:
        return hmac.compare_digest(self.family, sign_in.family)

    def is_current(self, sign_in: SignIn) -> bool:
        return hmac.compare_digest(self.secret, sign_in.current)

    def __str__(self) -> str:
        return PREFIX + ".".join(self)


class Refresher:
    """It outlives a reload."""

    def __init__(self, sign_ins: SignIns, counts: Counter[str]) -> None:
        self._counts = counts
        self._sign_ins = sign_ins
        self._running: dict[RefreshToken, asyncio.Task[SignIn]] = {}
        self._clients = Counter[RefreshToken]()  # Those that still wait for an answer.

    async def refresh(self, token: RefreshToken, provider: Provider) -> SignIn:
        """The sign-in with the token's successor. Raises a Refusal or StoreDown.

        It goes on if the client hangs up, or the provider's new refresh token would be lost.
        """
        task = self._running.get(token)
        if task is None:
            if len(self._running) >= MAX_RUNNING:
                raise _busy()
            task = self._running[token] = asyncio.create_task(self._refresh(token, provider))
            task.add_done_callback(lambda done: self._forget(token, done))
        self._clients[token] += 1
        try:
            await asyncio.wait([task])
        finally:
            self._clients[token] -= 1
            if not self._clients[token]:
                del self._clients[token]
        return task.result()

    async def close(self) -> None:
        if self._running:
            _, late = await asyncio.wait(self._running.values(), timeout=WAIT_SECONDS)
            for task in late:
                task.cancel()

    def _forget(self, token: RefreshToken, task: asyncio.Task[SignIn]) -> None:
        del self._running[token]
        if not task.cancelled():
            task.exception()  # Its client may be gone.

    async def _refresh(self, token: RefreshToken, provider: Provider) -> SignIn:
        claim = RefreshClaim(partial(self._change_claim, token.sign_in))
        sign_in = await self._take_turn(token, claim)
        if not token.is_current(sign_in):
            return await self._repeat(token, sign_in)
        with claim.kept():
            return await self._rotate(token, sign_in, provider, claim)

    async def _rotate(
        self, token: RefreshToken, sign_in: SignIn, provider: Provider, claim: RefreshClaim
    ) -> SignIn:
        id = token.sign_in
        try:
            claims = await self._ask_provider(id, sign_in, provider)
        except OAuthError:
            self._counts["provider_refused"] += 1
            await self._sign_ins.end(id)
            raise
        except Refusal:
            self._counts["provider_failed"] += 1
            await claim.release()
            raise
        self._counts["refreshed"] += 1
        fields: dict[str, Any] = {**claims, "claim": ""}
        if self._clients[token]:  # A client that has given up will come back with the same token.
            successor = secrets.token_urlsafe(32)
            fields |= {"current": successor, "previous": token.secret, "used_at": self._sign_ins.now()}
        return await self._save(id, token.secret, fields)

    async def _take_turn(self, token: RefreshToken, claim: RefreshClaim) -> SignIn:
        """The sign-in, once this replica alone may refresh it, or once the token is not its current one."""
        abandoned = ""

        def is_busy(sign_in: SignIn) -> bool:
            return token.is_current(sign_in) and sign_in.claim not in ("", abandoned)

        def take(sign_in: SignIn) -> dict[str, Any]:
            return {"claim": claim.first_text} if token.is_current(sign_in) and not is_busy(sign_in) else {}

        watch, pause = ClaimWatch(), _POLL_SECONDS
        began_at = asked_at = time.monotonic()
        while sign_in := await self._sign_ins.change(token.sign_in, take):
            if not is_busy(sign_in):
                return sign_in
            if watch.is_abandoned(sign_in.claim, asked_at):
                abandoned = sign_in.claim
            if time.monotonic() - began_at >= WAIT_SECONDS:
                raise _busy()
            await asyncio.sleep(pause)
            pause, asked_at = min(2 * pause, _MAX_POLL_SECONDS), time.monotonic()
        raise ended()

    async def _change_claim(self, id: str, change: Callable[[str], str]) -> None:
        await self._sign_ins.change(id, lambda sign_in: {"claim": change(sign_in.claim)})

    async def _repeat(self, token: RefreshToken, sign_in: SignIn) -> SignIn:
        is_recent = self._sign_ins.now() - sign_in.used_at <= RETRY_SECONDS
        if is_recent and hmac.compare_digest(token.secret, sign_in.previous):
            return sign_in
        # Two parties hold tokens of this sign-in, and either may be a thief.
        await self._sign_ins.end(token.sign_in)
        self._counts["token_replayed"] += 1
        log.warning("Ended a sign-in of %s, because one of its refresh tokens was used again", sign_in.user)
        message = "This refresh token was already used, so its sign-in has been ended. Sign in again."
        raise OAuthError("invalid_grant", message)

    async def _ask_provider(self, id: str, sign_in: SignIn, provider: Provider) -> dict[str, Claims]:
        """The fields of the sign-in that hold claims, as the provider has them now."""
        id_claims, subject = sign_in.id_claims, sign_in.id_claims["sub"]
        if sign_in.provider_refresh_token:
            tokens = await provider.refresh(sign_in.provider_refresh_token)
            renewed = {
                "provider_access_token": tokens.access,
                "provider_refresh_token": tokens.refresh,
                "provider_expires_at": self._sign_ins.now() + tokens.seconds,
            }
            await self._save(id, sign_in.current, renewed)  # First, since what follows can fail.
            if tokens.id:
                id_claims = await provider.id_claims(tokens)
                claims = await provider.all_claims(id_claims, tokens.access)
            else:
                id_claims, claims = _updated(id_claims, await provider.userinfo(tokens.access, subject) or {})
        else:
            is_live = self._sign_ins.now() < sign_in.provider_expires_at
            latest = await provider.userinfo(sign_in.provider_access_token, subject) if is_live else None
            if latest is None:
                message = "The provider gave no refresh token, and its access token has ended. Sign in again."
                raise OAuthError("invalid_grant", message)
            id_claims, claims = _updated(id_claims, latest)
        try:
            caller = provider.issuer.caller(claims)
        except Refusal as refusal:
            raise OAuthError("invalid_grant", refusal.message) from None
        if caller.subject != subject:
            raise OAuthError("invalid_grant", "The provider now names another user. Sign in again.")
        return {"id_claims": id_claims, "claims": claims}

    async def _save(self, id: str, secret: str, changes: dict[str, Any]) -> SignIn:
        """Keeps trying while the store is away, since this replica has the only copy of a new token."""
        loop = asyncio.get_running_loop()
        deadline = loop.time() + _SAVE_SECONDS
        while True:
            try:
                before = await self._sign_ins.change(id, partial(_if_current, secret, changes))
                break
            except StoreDown:
                if loop.time() >= deadline:
                    raise
                await asyncio.sleep(_MAX_POLL_SECONDS)
        if before is None:
            raise ended()
        return before._replace(**_if_current(secret, changes, before))


def _updated(id_claims: Claims, userinfo: Claims) -> tuple[Claims, Claims]:
    """What still counts of an old ID token, and all the claims.

    A claim that userinfo has replaced is forgotten, so that it does not come back when userinfo lacks it.
    """
    kept = {name: value for name, value in id_claims.items() if name == "sub" or name not in userinfo}
    return kept, kept | userinfo


def _if_current(secret: str, changes: dict[str, Any], sign_in: SignIn) -> dict[str, Any]:
    return changes if sign_in.current == secret else {}


def ended() -> OAuthError:
    return OAuthError(
        "invalid_grant", "The refresh token is not valid, or its sign-in has ended. Sign in again."
    )


def _busy() -> Refusal:
    return Refusal(503, "overloaded", "Another refresh is still under way. Try again shortly.", retry_after=5)
