"""The stored sign-ins. Each is one user's consent for one client, with the provider's tokens behind it."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple

from sidecar.auth import fingerprints
from sidecar.auth.encryption import Cipher
from sidecar.auth.jws import Claims
from sidecar.store.interface import Clock
from sidecar.store.records import Records, Value
from sidecar.store.records.encrypted import EncryptedCollection

MAX_SIGN_INS = 100_000
MAX_PER_USER = 100
CODE_SECONDS = 300
IDLE_SECONDS = 30 * 86400
MAX_SECONDS = 90 * 86400
_MAX_REMEMBERED = 10_000
_VERSION = 1


class SignIn(NamedTuple):
    user: str  # A `Caller.id`.
    issuer: str
    client: str  # The digest of the client's id.
    route: str  # What its tokens are for. "" is every target.
    began_at: float
    used_at: float

    # What the token request must match.
    code_challenge: str
    redirect_uri: str

    # From the provider.
    claims: Claims
    id_claims: Claims  # Those of its latest ID token that userinfo has not replaced since.
    provider_access_token: str
    provider_refresh_token: str
    provider_expires_at: float

    # The secrets in the client's refresh token. They are empty until the code is redeemed.
    family: str = ""  # The same in every token, which proves that an old one was really issued.
    current: str = ""
    previous: str = ""
    claim: str = ""  # Set, and changing, while a replica asks the provider.


class SignIns:
    """A method that is async raises StoreDown, and one that writes may raise CollectionFull.

    A rollback of the store would undo a redemption or an end. So both are also noted in replicated records,
    which running replicas put back.
    """

    def __init__(self, records: Records, clock: Clock, cipher: Cipher, on_end: Callable[[], None]) -> None:
        self.now = clock
        self._records = records
        self._stored = EncryptedCollection(records.lookup("sign-ins", max_size=MAX_SIGN_INS), cipher)
        self._by_user = EncryptedCollection(records.lookup("sign-in-users", max_size=MAX_SIGN_INS), cipher)
        self._spent = records.replicated("spent-codes", max_size=_MAX_REMEMBERED, drop_oldest=True)
        self._ended = records.replicated(
            "ended-sign-ins", max_size=_MAX_REMEMBERED, drop_oldest=True, on_change=lambda *_: on_end()
        )

    def has_ended(self, id: str) -> bool:
        return self._ended.get(id) is not None

    async def get(self, id: str) -> SignIn | None:
        return self._read(id, await self._stored.get(id))

    async def provider_token(self, id: str) -> str | None:
        sign_in = await self.get(id)
        return sign_in and sign_in.provider_access_token

    async def add(self, id: str, sign_in: SignIn) -> None:
        """It lasts as long as a code does, unless it is changed."""
        await self._make_room(sign_in.user, id)
        await self._stored.put(id, _value(sign_in), CODE_SECONDS)

    async def change(self, id: str, changes: Callable[[SignIn], dict[str, Any]]) -> SignIn | None:
        """Atomically set the fields that `changes` gives. Returns the sign-in from before, if any."""

        def apply(value: Value | None) -> Value | None:
            sign_in = self._read(id, value)
            return _value(sign_in._replace(**changes(sign_in))) if sign_in else value

        before, _ = await self._stored.update(id, apply, IDLE_SECONDS)
        return self._read(id, before)

    async def note_spent_code(self, id: str) -> bool:
        """False if that had been noted before."""
        try:
            await self._records.write(add=[self._spent.new({}, id=id, expires_in=2 * CODE_SECONDS)])
        except ValueError:
            return False
        return True

    async def end(self, id: str) -> None:
        """Its access tokens stop working too, and their requests in flight end, on every replica."""
        with suppress(ValueError):  # It has already ended.
            await self._records.write(add=[self._ended.new({}, id=id, expires_in=IDLE_SECONDS)])
        await self._stored.delete(id)

    async def _make_room(self, user: str, new: str) -> None:
        """So that no one user can fill the collection, their least recently used sign-in gives way."""
        key = fingerprints.digest(user).hex()
        ids = _ids(await self._by_user.get(key))
        gone: set[str] = set()
        if len(ids) >= MAX_PER_USER:
            used = {id: sign_in.used_at for id in ids if (sign_in := await self.get(id))}
            kept = sorted(used, key=used.__getitem__)[1 - MAX_PER_USER :]
            gone = set(ids).difference(kept)
            for id in gone.intersection(used):
                await self.end(id)
        await self._by_user.update(
            key, lambda old: {"ids": [*(id for id in _ids(old) if id not in gone), new]}, MAX_SECONDS
        )

    def _read(self, id: str, value: Value | None) -> SignIn | None:
        if value is None or value.get("v") != _VERSION or self.has_ended(id):
            return None
        sign_in, now = SignIn(*(value[field] for field in SignIn._fields)), self.now()
        lifetime = MAX_SECONDS if sign_in.family else CODE_SECONDS
        return sign_in if now < min(sign_in.began_at + lifetime, sign_in.used_at + IDLE_SECONDS) else None


def _value(sign_in: SignIn) -> Value:
    return {"v": _VERSION, **sign_in._asdict()}


def _ids(value: Value | None) -> list[str]:
    return list(value["ids"]) if value else []
