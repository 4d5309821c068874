"""The callers who have presented a token to any replica. No configuration lists them."""

import asyncio
import logging
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

from sidecar.auth import fingerprints
from sidecar.auth.callers import Caller
from sidecar.store.interface import Store, StoreDown
from sidecar.store.records import CollectionFull, Records, Value

log = logging.getLogger(__name__)

MAX_USERS = 20_000
KEEP_SECONDS = 7 * 86400
_REWRITE_SECONDS = 3600  # Keeps an active caller from expiring.
_PAUSE_SECONDS = 0.1  # Callers who arrive meanwhile are written together.


class TokenUser(NamedTuple):
    """A caller, as their last token had them."""

    issuer: str
    subject: str
    name: str
    groups: Sequence[str]


class TokenUsers:
    """Writes happen behind the request: for each caller and replica, once an hour."""

    def __init__(self, records: Records, store: Store) -> None:
        self._collection = records.lookup("token-users", max_size=MAX_USERS)
        self._store = store
        self._seen: dict[str, Caller] = {}
        self._unwritten: dict[str, Caller] = {}
        self._has_news = asyncio.Event()
        self._has_warned = False

    def note(self, caller: Caller) -> None:
        seen = self._seen.get(caller.id)
        if seen is None or seen.name != caller.name or seen.group_names != caller.group_names:
            if len(self._seen) >= MAX_USERS:
                self._seen.clear()
            caller = self._seen[caller.id] = caller.with_key("")  # Without its token and claims.
            if len(self._unwritten) < MAX_USERS:
                self._unwritten[caller.id] = caller
                self._has_news.set()

    async def all(self) -> list[TokenUser]:
        """While the store is away, only those whom this replica has seen lately."""
        users = {}
        unwritten = dict(self._unwritten)  # One may be written after its old record has been read.
        with suppress(StoreDown):
            async for value in self._collection.values():
                match value:
                    case {
                        "issuer": str(issuer),
                        "subject": str(sub),
                        "name": str(name),
                        "groups": list(groups),
                    }:
                        users[issuer, sub] = TokenUser(issuer, sub, name, list(map(str, groups)))
        unwritten |= self._unwritten
        for caller in (unwritten | self._seen).values():
            if caller.id in unwritten or (caller.issuer, caller.subject) not in users:
                users[caller.issuer, caller.subject] = _user(caller)
        return list(users.values())

    async def write_forever(self) -> None:
        await self._has_news.wait()
        recoveries, began = self._store.recoveries, self._store.now()
        while True:
            self._has_news.clear()
            if recoveries != self._store.recoveries:  # The store may have lost them.
                recoveries = self._store.recoveries
                self._unwritten |= self._seen
            if self._store.now() - began > _REWRITE_SECONDS:
                began = self._store.now()
                self._seen.clear()
            if self._unwritten and self._store.up:
                with suppress(StoreDown):
                    await self._write()
            await asyncio.sleep(_PAUSE_SECONDS)
            with suppress(TimeoutError):
                async with asyncio.timeout(1):
                    await self._has_news.wait()

    async def _write(self) -> None:
        for id, caller in list(self._unwritten.items()):
            value: Value = _user(caller)._asdict()
            try:
                await self._collection.put(fingerprints.digest(id).hex(), value, KEEP_SECONDS)
            except CollectionFull:
                if not self._has_warned:
                    self._has_warned = True
                    log.warning("The admin API lists at most %d token callers, and there are more", MAX_USERS)
            if self._unwritten.get(id) is caller:
                del self._unwritten[id]


def _user(caller: Caller) -> TokenUser:
    return TokenUser(caller.issuer, caller.subject, caller.name, caller.group_names)
