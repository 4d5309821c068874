"""What a session has set since `initialize`. It is kept in the store, and cached by each replica."""

import json
import math
from collections.abc import Callable
from typing import NamedTuple

from sidecar.frontends.sessions.client import Client, unknown_session
from sidecar.frontends.sessions.peers import Packet, Peers
from sidecar.store.interface import Store, StoreDown
from sidecar.store.refusals import StoreUnavailable

KEPT_SECONDS = 7 * 86400.0  # After the last change.
ENDED_SECONDS = 600.0
_MAX_CACHED_BYTES = 4 * 2**20
_ENTRY_BYTES = 400
_MAX_WRITES = 32


class Settings(NamedTuple):
    log_level: str = ""
    uris: tuple[str, ...] = ()  # Its subscriptions, as the client names them.
    endpoints: tuple[tuple[str, str], ...] = ()  # For servers that have several: the name, and the id.
    has_ended: bool = False
    bound: tuple[str, ...] = ()  # The servers that keep a session of their own on that endpoint.

    @classmethod
    def decode(cls, stored: bytes) -> "Settings":
        if not stored:
            return _UNSET
        log_level, uris, endpoints, has_ended, bound = json.loads(stored)
        return cls(log_level, tuple(uris), tuple(map(tuple, endpoints)), has_ended, tuple(bound))


_UNSET = Settings()


class SessionSettings:
    """Every change is broadcast, so a replica that has heard of none since a session began reads nothing."""

    def __init__(self, store: Store, peers: Peers) -> None:
        self.on_change: list[Callable[[Packet], None]] = []
        self._store = store
        self._peers = peers
        self._cache: dict[str, tuple[Settings | None, int]] = {}  # With its size. None must be read again.
        self._cached_bytes = 0
        self._complete_since = math.inf
        peers.on_broadcast["settings"] = self._note_change
        peers.on_gap.append(self._forget_all)

    async def get(self, client: Client) -> Settings:
        entry = self._cache.get(client.session)
        if entry is None:
            if client.began >= self._complete_since:
                return _UNSET
            entry = self._keep(client.session, None, 0)
        if entry[0] is not None:
            return entry[0]
        try:
            stored = await self._store.get(_key(client))
        except StoreDown:
            return _UNSET
        settings = Settings.decode(stored)
        if self._cache.get(client.session) is entry:  # Otherwise it changed meanwhile.
            self._keep(client.session, settings, len(stored))
        return settings

    async def of_open_session(self, client: Client) -> Settings:
        """Refuses a session that its client has ended."""
        if (settings := await self.get(client)).has_ended:
            raise unknown_session()
        return settings

    async def change(self, client: Client, edit: Callable[[Settings], Settings], **details: str) -> Settings:
        """Store `edit` of the settings. `details` go into the broadcast."""
        old = b""
        try:
            for _ in range(_MAX_WRITES):
                new = edit(Settings.decode(old))
                seconds = ENDED_SECONDS if new.has_ended else KEPT_SECONDS
                found = await self._store.compare_and_set(
                    _key(client), old, json.dumps(new).encode(), seconds
                )
                if found == old:
                    await self._peers.broadcast("settings", Packet({"session": client.session, **details}))
                    return new
                old = found
        except StoreDown:
            pass
        message = (
            "The gateway cannot write to the store that holds this session's settings. Try again shortly."
        )
        raise StoreUnavailable(message)

    def _note_change(self, packet: Packet) -> None:
        self._keep(packet.head["session"], None, 0)
        for listener in self.on_change:
            listener(packet)

    def _keep(self, session: str, settings: Settings | None, size: int) -> tuple[Settings | None, int]:
        if self._cached_bytes > _MAX_CACHED_BYTES:
            self._forget_all()
        _, old_size = self._cache.get(session, (None, 0))
        entry = self._cache[session] = (settings, size + _ENTRY_BYTES)
        self._cached_bytes += entry[1] - old_size
        return entry

    def _forget_all(self) -> None:
        self._cache, self._cached_bytes = {}, 0
        self._complete_since = math.nextafter(self._store.now(), math.inf)


def _key(client: Client) -> str:
    return f"mcp-session:v1:{client.session}"
