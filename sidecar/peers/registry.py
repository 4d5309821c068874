"""The conversations that a replica holds: reused, bounded, and closed when their server goes."""

import asyncio
import time
from collections.abc import Callable, Mapping
from functools import partial

from sidecar.config import ServerConfig
from sidecar.peers.errands import Errands
from sidecar.peers.interface import Conversation, Question
from sidecar.peers.reopening import ReopeningPeer
from sidecar.peers.stdio import Launcher
from sidecar.peers.streamable import open_conversation
from sidecar.peers.wire import Wire

MOST_SESSIONS = 1000
IDLE_SECONDS = 600.0
_SWEEP_SECONDS = 1.0
_CLOSING_SECONDS = 2.0


class Peers:
    def __init__(self) -> None:
        self._errands = Errands()
        self._servers: Mapping[str, ServerConfig] = {}
        self._commands: dict[str, ReopeningPeer] = {}
        self._sessions: dict[tuple[str, str], ReopeningPeer] = {}  # The least recently used comes first.
        self._retired: list[ReopeningPeer] = []

    def command(self, name: str, config: ServerConfig, most_bytes: int) -> ReopeningPeer:
        if name not in self._commands:
            self._commands[name] = ReopeningPeer(Launcher(name, config, most_bytes, self._errands).open)
        return self._commands[name]

    def session(self, name: str, user: str, make_wire: Callable[[Question], Wire]) -> ReopeningPeer:
        """Never shared between users, because a server may keep state in it."""
        peer = self._sessions.pop((name, user), None) or ReopeningPeer(partial(self._open, make_wire))
        self._sessions[name, user] = peer
        if len(self._sessions) > MOST_SESSIONS:
            self._retired.append(self._sessions.pop(next(iter(self._sessions))))
        return peer

    def keep_only(self, servers: Mapping[str, ServerConfig]) -> None:
        """After a reload, retire the conversations with servers that are gone or reached another way."""
        changed = {name for name, old in self._servers.items() if _reach(old) != _reach(servers.get(name))}
        self._servers = servers
        self._retired += [self._commands.pop(name) for name in changed & self._commands.keys()]
        self._retired += [self._sessions.pop(key) for key in list(self._sessions) if key[0] in changed]

    async def keep_tidy(self) -> None:
        while True:
            await asyncio.sleep(_SWEEP_SECONDS)
            unused_since = time.monotonic() - IDLE_SECONDS
            stale = [
                key for key, peer in self._sessions.items() if peer.is_idle and peer.last_used < unused_since
            ]
            self._retired += map(self._sessions.pop, stale)
            for peer in [peer for peer in self._retired if peer.is_idle]:
                self._retired.remove(peer)
                self._errands.start(peer.close())

    async def close(self) -> None:
        await self._errands.finish(_CLOSING_SECONDS / 4)  # Cancels go out before their sessions end.
        for peer in (*self._commands.values(), *self._sessions.values(), *self._retired):
            self._errands.start(peer.close())
        await self._errands.finish(_CLOSING_SECONDS)

    async def _open(self, make_wire: Callable[[Question], Wire], occasion: Question) -> Conversation:
        return await open_conversation(make_wire(occasion), occasion, self._errands)


def _reach(config: ServerConfig | None) -> object:
    return config and (config.url, config.ca_file, config.command, config.args, config.env, config.cwd)
