"""Telling one frontend's clients that an account was connected or disconnected, on whichever replica."""

import asyncio
import secrets
from contextlib import suppress
from typing import NamedTuple

from sidecar.auth.callers import Caller
from sidecar.credentials.oauth.user_accounts import AccountCredentials
from sidecar.frontends.sessions.sessions import Sessions
from sidecar.pipeline.catalog import Catalog
from sidecar.protocol import jsonrpc, mcp
from sidecar.resources.bounded_dict import BoundedDict
from sidecar.store.interface import StoreDown
from sidecar.store.records import Records

MAX_WAITING_PER_USER = 8
_MAX_ELICITED = 4096  # Accounts. The one that was elicited longest ago gets no notification.
_MAX_ELICITATIONS_PER_ACCOUNT = 8
_CATCH_UP_SECONDS = 0.5


class _Elicited(NamedTuple):
    credentials: AccountCredentials
    caller: Caller
    conversations: dict[str, str]  # By the elicitation's id.


class AccountChanges:
    def __init__(self, catalog: Catalog, sessions: Sessions) -> None:
        self._sessions = sessions
        self._waiting: dict[str, dict[asyncio.Event, str]] = {}  # By user, with the server of each.
        self._elicited = BoundedDict[tuple[str, str], _Elicited](_MAX_ELICITED)  # By user and server.
        self._reading = asyncio.Lock()
        self._next_read: asyncio.Task[None] | None = None
        catalog.on_account_change.append(self._note_change)

    async def catch_up(self, records: Records) -> None:
        """Before a list. Another replica may have sent `list_changed` already, and will not send it again."""
        if records.failure is None:
            self._next_read = self._next_read or asyncio.create_task(self._read(records))
            await asyncio.wait([self._next_read], timeout=_CATCH_UP_SECONDS)

    async def until_connected(self, name: str, credentials: AccountCredentials, caller: Caller) -> None:
        """Returns at once if too many of the user's requests are waiting, or the store is away."""
        waiting, changed = self._waiting.setdefault(caller.id, {}), asyncio.Event()
        if len(waiting) >= MAX_WAITING_PER_USER:
            return
        waiting[changed] = name
        try:
            with suppress(StoreDown):
                while (await credentials.account(caller)).state != "connected":
                    await changed.wait()
                    changed.clear()
        finally:
            del waiting[changed]
            if not waiting:
                del self._waiting[caller.id]

    def elicit(self, name: str, credentials: AccountCredentials, caller: Caller, conversation: str) -> str:
        """The id of a new elicitation. The conversation is told when it is complete."""
        id, earlier = secrets.token_hex(8), self._elicited.get((caller.id, name))
        asked = [*(earlier.conversations.items() if earlier else ()), (id, conversation)]
        kept = dict(asked[-_MAX_ELICITATIONS_PER_ACCOUNT:])
        self._elicited.put((caller.id, name), _Elicited(credentials, caller, kept))
        return id

    async def _read(self, records: Records) -> None:
        """All who arrive during one read share the next."""
        async with self._reading:
            self._next_read = None
            with suppress(StoreDown):
                await records.refresh()

    def _note_change(self, user: str, server: str) -> None:
        self._sessions.listeners.tell_user(user, server)
        for changed, name in self._waiting.get(user, {}).items():
            if name == server:
                changed.set()
        if elicited := self._elicited.get((user, server)):
            self._sessions.peers.run(self._complete(server, elicited))

    async def _complete(self, server: str, elicited: _Elicited) -> None:
        user = elicited.caller.id
        with suppress(StoreDown):
            if (await elicited.credentials.account(elicited.caller)).state != "connected":
                return
            newest = self._elicited.pop((user, server), None)
            for id, conversation in newest.conversations.items() if newest else ():
                message = jsonrpc.notification(mcp.ELICITATION_COMPLETE, {"elicitationId": id})
                await self._sessions.listeners.announce(server, user, conversation, message)
