"""The browser's session: an encrypted cookie that any replica can open.

It holds the key that began it, which is checked again on every request, so whatever ends the key ends the
session. The store's sealing key is not enough to make one, since that also takes a valid key.
"""

import secrets
from contextlib import suppress
from typing import Any, NamedTuple

import orjson

from sidecar.auth import fingerprints, seals
from sidecar.auth.callers import Caller
from sidecar.pipeline.exchange import Exchange
from sidecar.pipeline.pipeline import Pipeline
from sidecar.protocol.refusal import Refusal
from sidecar.server.pages.cookies import MAX_VALUE_BYTES, SESSION, Cookie, read_cookie
from sidecar.store.interface import StoreDown
from sidecar.store.records import CollectionFull

MAX_SECONDS = 8 * 3600
_PROVIDER_SECONDS = 3600  # Then the provider must vouch for the user again.
_PURPOSE = "browser session 1"
_MAX_USERS = 50_000
_SIGN_OUTS_PER_USER = 100


class Session(NamedTuple):
    """It has a typed `key`, which may be a token, or else the `claims` of a sign-in through `login`."""

    id: str
    expires_at: float
    key: str
    claims: dict[str, Any]


class BrowserSessions:
    def __init__(self, pipeline: Pipeline) -> None:
        self._store = pipeline.store
        self._sign_outs = pipeline.records.lookup("sign-outs", max_size=_MAX_USERS)

    async def start_with_key(self, exchange: Exchange, key: str) -> Cookie:
        """Raises the Refusal that the API would give this key."""
        exchange.record.key_id = fingerprints.key_id(key)
        return await self._start(exchange, key, {}, MAX_SECONDS)

    async def start_with_claims(self, exchange: Exchange, claims: dict[str, Any]) -> Cookie:
        """For a user whom the provider of `login` has vouched for. Pass only the claims that matter."""
        return await self._start(exchange, "", claims, _PROVIDER_SECONDS)

    async def resume(self, exchange: Exchange) -> Session | None:
        """This browser's session, whose user is then `exchange.caller`. Raises a Refusal if it is blocked."""
        session = self._open(exchange)
        caller = session and await self._live_caller(exchange, session)
        if caller is None:
            return None
        admit(exchange, caller)
        return session

    async def end(self, exchange: Exchange) -> Cookie:
        """Also ends any copy of the cookie, if the store can be reached."""
        session = self._open(exchange)
        if session and (caller := await self._live_caller(exchange, session)):
            _note(exchange, caller)
            with suppress(StoreDown, CollectionFull):
                await self._add_sign_out(_record_id(caller), session.id)
        return Cookie(SESSION, seconds=0)

    async def _start(self, exchange: Exchange, key: str, claims: dict[str, Any], seconds: float) -> Cookie:
        session = Session(secrets.token_urlsafe(12), self._store.now() + seconds, key, claims)
        caller = await _identify(exchange, session)
        snapshot = exchange.snapshot
        if cipher := snapshot.controls.cipher:
            value = cipher.encrypt(list(session), _PURPOSE, snapshot.config.public_url or "")
        else:
            text = orjson.dumps(list(session)).decode()
            value = seals.seal(snapshot.seal_keys, text, _PURPOSE)
        if len(value) > MAX_VALUE_BYTES:
            message = "This token, or its list of groups, is too long for a cookie. Sign in with a key."
            raise Refusal(400, "too_large", message)
        admit(exchange, caller)
        return Cookie(SESSION, value, seconds)

    def _open(self, exchange: Exchange) -> Session | None:
        value, snapshot = read_cookie(exchange, SESSION), exchange.snapshot
        if not value:
            return None
        if cipher := snapshot.controls.cipher:
            fields = cipher.decrypt(value, _PURPOSE, snapshot.config.public_url or "")
        else:
            text = seals.unseal(snapshot.seal_keys, value, _PURPOSE)
            fields = text and orjson.loads(text)
        match fields:
            case [str(id), int(expires_at) | float(expires_at), str(key), dict(claims)]:
                return Session(id, expires_at, key, claims) if expires_at > self._store.now() else None
        return None

    async def _live_caller(self, exchange: Exchange, session: Session) -> Caller | None:
        try:
            caller = await _identify(exchange, session)
        except Refusal as refusal:
            if refusal.status >= 500:
                raise
            return None
        with suppress(StoreDown):  # The pages are needed most during an outage.
            if session.id in await self._signed_out(caller):
                return None
        return caller

    async def _signed_out(self, caller: Caller) -> list[str]:
        return _session_ids(await self._sign_outs.get(_record_id(caller)))

    async def _add_sign_out(self, record_id: str, session_id: str) -> None:
        old = None
        while True:
            new = {"sessions": [*_session_ids(old), session_id][-_SIGN_OUTS_PER_USER:]}
            found = await self._sign_outs.compare_and_set(record_id, old, new, MAX_SECONDS)
            if found == old:
                return
            old = found


def _session_ids(sign_outs: dict[str, Any] | None) -> list[str]:
    ended = (sign_outs or {}).get("sessions")
    return ended if isinstance(ended, list) else []


def admit(exchange: Exchange, caller: Caller) -> None:
    """Make this the request's caller. Raises a Refusal if they are blocked."""
    controls = exchange.snapshot.controls
    exchange.caller = caller
    _note(exchange, caller)
    if caller.issuer:
        controls.token_users.note(caller)
    if blocks := controls.blocks.on_caller(caller):
        raise blocks[0].refusal()


async def _identify(exchange: Exchange, session: Session) -> Caller:
    snapshot = exchange.snapshot
    await snapshot.controls.records.settled()
    if not session.claims:
        return await snapshot.authenticator.identify(session.key, "/console")
    # Claims prove nothing by themselves, so they count only under a key that the store never sees.
    login = snapshot.authenticator.verifier.login
    if not (login and snapshot.controls.cipher and session.claims.get("iss") == login.name):
        raise Refusal(401, "unauthenticated", "The gateway no longer takes sign-ins from this provider.")
    return login.caller(session.claims)


def _note(exchange: Exchange, caller: Caller) -> None:
    record = exchange.record
    record.user, record.key_id, record.groups = caller.name, caller.key_id, caller.group_names


def _record_id(caller: Caller) -> str:
    return fingerprints.digest(caller.id).hex()
