"""The visits to an issuer that have begun and not yet come back."""

import hmac
import secrets
from collections.abc import Callable
from typing import Any, NamedTuple

from sidecar.auth.encryption import Cipher
from sidecar.credentials.oauth.digest import digest
from sidecar.protocol.refusal import Refusal
from sidecar.store.records import Records
from sidecar.store.records.encrypted import EncryptedCollection
from sidecar.store.records.record import Value

VALID_SECONDS = 600.0
_MAX_RECORDS = 50_000  # One for each user and server, so that no user can fill the collection.
_MAX_PER_RECORD = 4


class ConnectAttempt(NamedTuple):
    """All that the callback needs. It takes nothing but the code from the request."""

    user: str
    bearer: str  # The credential that began it, or "" for the browser's session.
    server: str
    server_url: str
    issuer: str
    expects_iss: bool
    callback: str  # The redirect URI.
    client: list[Any] | None  # None for the configured one.
    verifier: str
    resource: str
    scopes: list[str]


class ConnectAttempts:
    """An attempt is found by its `state`, and given once, to the browser that holds its secret.

    Each method raises StoreDown or CollectionFull.
    """

    def __init__(self, records: Records, cipher: Cipher, now: Callable[[], float]) -> None:
        self._records = EncryptedCollection(records.lookup("connect-attempts", max_size=_MAX_RECORDS), cipher)
        self._now = now

    async def has_unfinished(self, user: str, server: str) -> bool:
        return bool(self._live(await self._records.get(_record_id(user, server))))

    async def begin(self, attempt: ConnectAttempt, browser: str) -> str:
        """Returns the `state`."""
        id = _record_id(attempt.user, attempt.server)
        state = f"{id}.{secrets.token_urlsafe(32)}"
        entry = {
            "proof": digest(state, browser),
            "expiresAt": self._now() + VALID_SECONDS,
        } | attempt._asdict()

        def add(stored: Value | None) -> Value:
            return {"attempts": [*self._live(stored), entry][-_MAX_PER_RECORD:]}

        await self._records.update(id, add, VALID_SECONDS)
        return state

    async def take(self, state: str, browser: str) -> ConnectAttempt:
        """A request from another browser leaves the attempt as it is."""
        proof = digest(state, browser)

        def own(stored: Value | None) -> Value:
            for entry in self._live(stored):
                if hmac.compare_digest(entry["proof"], proof):
                    return entry
            raise unknown_attempt()

        def remove(stored: Value | None) -> Value | None:
            taken = own(stored)
            others = [entry for entry in self._live(stored) if entry is not taken]
            return {"attempts": others} if others else None

        before, _ = await self._records.update(state.partition(".")[0], remove, VALID_SECONDS)
        entry = own(before)
        return ConnectAttempt(*(entry[name] for name in ConnectAttempt._fields))

    def _live(self, stored: Value | None) -> list[Value]:
        return [entry for entry in stored["attempts"] if entry["expiresAt"] > self._now()] if stored else []


def unknown_attempt() -> Refusal:
    message = (
        "This request to connect an account was begun in another browser or by another user, has been used, "
        "or is over 10 minutes old. Open the connect link again, in a browser that accepts cookies."
    )
    return Refusal(400, "bad_callback", message)


def _record_id(user: str, server: str) -> str:
    return digest(user, server)[:32]
