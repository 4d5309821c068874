"""Listing, making and deleting keys, also those of a user who leaves the configuration."""

import asyncio
import math
from collections.abc import Iterable
from contextlib import suppress
from typing import Annotated, NamedTuple

from sidecar.auth.issued_keys import IssuedKeys
from sidecar.config import Limits
from sidecar.config.section import Section
from sidecar.config.values import Listed
from sidecar.pipeline.exchange import Exchange
from sidecar.pipeline.snapshot import Snapshot
from sidecar.protocol.jsonrpc import Json
from sidecar.protocol.refusal import Refusal
from sidecar.server.admin import changes, inputs
from sidecar.server.admin.changes import Changes, Done
from sidecar.store.interface import Clock
from sidecar.store.records import Record

_RETRY_SECONDS = 1.0


class NewKey(Section):
    user: Annotated[str, inputs.text(256)]
    groups: Listed[inputs.Text] | None = None
    limits: Limits | None = None
    expires_in: inputs.Lifetime | None = None


class _Start(NamedTuple):
    at: float
    users: set[str]


class KeyChanges:
    def __init__(self, changes: Changes, keys: IssuedKeys, clock: Clock) -> None:
        self._changes = changes
        self._keys = keys
        self._clock = clock
        self._is_first_configuration = True
        self._unchecked_start: _Start | None = None
        self._configured: set[str] = set()
        self._departed: dict[str, set[str]] = {}  # For each user, the ids of the keys that ended with them.
        self._has_departures = asyncio.Event()

    async def all(self) -> list[Record]:
        await self._changes.catch_up_if_possible()
        return changes.oldest_first(iter(self._keys.collection))

    def find(self, id: str) -> Record:
        if record := self._keys.collection.get(id):
            return record
        message = "No key made here has this id. To stop a key of the configuration, block its keyId."
        raise Refusal(404, "unknown_record", message)

    def describe(self, snapshot: Snapshot, record: Record) -> Json:
        key = self._keys.by_id.get(record.id)
        fault = snapshot.authenticator.fault_of(key) if key else "its record cannot be read"
        return _describe(record) | ({"unusable": fault} if fault else {})

    async def create(self, exchange: Exchange, wanted: NewKey) -> Done:
        await self._changes.catch_up()
        value = {"user": wanted.user, "createdBy": exchange.caller.name}
        key, record = self._keys.new(value | await self._grants(wanted, exchange.snapshot), wanted.expires_in)
        warnings = await self._changes.write(exchange, "createKey", _describe(record), add=[record])
        return Done(warnings, _describe(record) | {"key": key})

    async def delete(self, exchange: Exchange, id: str) -> Done:
        await self._changes.catch_up()
        record = self.find(id)
        return Done(await self._changes.write(exchange, "deleteKey", _describe(record), delete=[record]))

    def note_users(self, snapshot: Snapshot) -> None:
        """Queue a departed user's keys for deletion, or they would work again if the name came back."""
        configured = {user.name for user in snapshot.config.users.inline if user.api_key}
        # A gateway that authenticates nobody, such as an embedded one, may only be sharing the store.
        if self._is_first_configuration and (configured or snapshot.authenticator.verifier.issuers):
            self._unchecked_start = _Start(self._clock(), configured)
            self._has_departures.set()
        self._note_departures(self._configured - configured)
        self._configured, self._is_first_configuration = configured, False

    async def delete_departed_forever(self) -> None:
        while True:
            await self._has_departures.wait()
            with suppress(Refusal):
                await self._delete_departed()
                self._has_departures.clear()
                continue
            await asyncio.sleep(_RETRY_SECONDS)

    def _note_departures(self, users: Iterable[str], made_by: float = math.inf) -> None:
        for user in users:
            further = [key.record for key in self._keys.of_user(user) if not key.groups]
            if ids := {record.id for record in further if record.created_at <= made_by}:
                self._departed.setdefault(user, set()).update(ids)
                self._has_departures.set()

    async def _delete_departed(self) -> None:
        if start := self._unchecked_start:
            # Those who left before it. A later key may be for a user whom a newer replica knows.
            if not self._keys.is_loaded:
                await self._changes.catch_up()
            self._note_departures(self._keys.by_user.keys() - start.users, made_by=start.at)
            self._unchecked_start = None
        while self._departed:
            user, ids = next(iter(self._departed.items()))
            id = next(iter(ids))
            await self._changes.catch_up()  # Another replica may have been first.
            if record := self._keys.collection.get(id):
                await self._changes.write(None, "deleteKey", _describe(record), delete=[record])
            ids.discard(id)
            if not ids:
                del self._departed[user]

    async def _grants(self, wanted: NewKey, snapshot: Snapshot) -> Json:
        """The groups and limits to store. A configured user's stay in the configuration."""
        authenticator, name = snapshot.authenticator, wanted.user
        if authenticator.configured(name):
            entry = next(user for user in snapshot.config.users.inline if user.name == name)
            _check_unchanged(wanted, entry.all_groups, entry.limits)
            return {}
        if earlier := [
            key for key in self._keys.of_user(name) if key.groups and not authenticator.fault_of(key)
        ]:
            _check_unchanged(wanted, earlier[0].groups, earlier[0].limits)
            return _stored(earlier[0].groups, earlier[0].limits)

        if name == "anonymous":
            raise inputs.invalid("user", "is the name of callers with no key; choose another")
        if await _is_token_user(name, snapshot):
            raise inputs.invalid("user", "calls with a token, and cannot have a key; choose another name")
        if not wanted.groups:
            raise inputs.invalid("groups", f"is required, because {name!r} is a new user")
        for group in wanted.groups:
            if group not in authenticator.groups:
                raise inputs.invalid("groups", f"the configuration has no group {group[:80]!r}")
        return _stored(wanted.groups, wanted.limits or Limits())


async def _is_token_user(name: str, snapshot: Snapshot) -> bool:
    if not snapshot.authenticator.verifier.issuers:
        return False
    listed = [user for user in snapshot.config.users.inline if user.subject]
    seen = await snapshot.controls.token_users.all()
    return any(name in (user.name, user.subject) for users in (listed, seen) for user in users)


def _check_unchanged(wanted: NewKey, groups: tuple[str, ...], limits: Limits) -> None:
    problem = f"applies only to a new user, and {wanted.user!r} exists; leave it out"
    if wanted.groups is not None and set(wanted.groups) != set(groups):
        raise inputs.invalid("groups", problem)
    if wanted.limits is not None and wanted.limits != limits:
        raise inputs.invalid("limits", problem)


def _stored(groups: tuple[str, ...], limits: Limits) -> Json:
    return {
        "groups": [*dict.fromkeys(groups)],
        "limits": limits.model_dump(by_alias=True, exclude_none=True),
    }


def _describe(record: Record) -> Json:
    shown = {name: value for name, value in record.value.items() if name != "digest"}
    return {"id": record.id, "keyId": record.id, **shown, **changes.lifetime(record)}
