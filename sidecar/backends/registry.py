"""The sessions and processes that a replica holds: reused, bounded, and closed when their server goes."""

import asyncio
import time
from collections import OrderedDict
from collections.abc import Mapping
from functools import partial
from typing import NamedTuple

from sidecar.backends.background import BackgroundTasks
from sidecar.backends.child_process import Child
from sidecar.backends.http_transport import HttpTransport
from sidecar.backends.interface import ClientSession, McpRequest
from sidecar.backends.reconnecting import ReconnectingBackend
from sidecar.backends.shared_command import SharedCommand
from sidecar.backends.sse_channel import open_sse
from sidecar.backends.stdio import Launcher
from sidecar.backends.streamable_http import open_any
from sidecar.config import ServerConfig
from sidecar.protocol.mcp_client import ClientProfile
from sidecar.resources.memory import MemoryBudget, Reservation

MAX_SESSIONS = 4096  # Each adds about 40 objects to those that a full garbage collection visits.
MAX_SESSIONS_PER_USER = 64  # With one server.
IDLE_SECONDS = 600.0
SWEEP_SECONDS = 1.0
CLOSING_SECONDS = 2.0
HANDSHAKE_SECONDS = 15.0  # All of a user's calls wait on one handshake, so a stalled one is soon given up.


class SessionKey(NamedTuple):
    server: object  # Its `backend_key`.
    user: str
    client: ClientProfile  # A session is opened in one era, with one set of capabilities.
    conversation: str


class _Session(NamedTuple):
    backend: ReconnectingBackend
    identity: object

    def is_unused_since(self, time: float) -> bool:
        return self.backend.last_used < time and self.backend.is_idle


class BackendRegistry:
    """Backends are keyed by their settings, so asking for one with new settings does not disturb the old."""

    def __init__(self) -> None:
        self.budget = MemoryBudget()  # The replica's, once it has set it.
        self._background = BackgroundTasks()
        self._configured: Mapping[object, SharedCommand | None] = {}
        self._sessions = OrderedDict[SessionKey, _Session]()  # The least recently used comes first.
        self._of_user: dict[tuple[object, str], set[SessionKey]] = {}  # Their keys, by server and user.
        # Those of these that are in neither table are retired, and are closed once idle.
        self._opened: set[ReconnectingBackend] = set()
        self._children: set[Child] = set()

    @property
    def is_full(self) -> bool:
        return len(self._sessions) >= MAX_SESSIONS

    def command(self, name: str, config: ServerConfig, max_bytes: int) -> SharedCommand:
        """The running backend with these settings, or a new one. Nothing changes until `keep_only`."""
        launcher = partial(self.launcher, name, config, max_bytes)
        return self._configured.get(backend_key(name, config, max_bytes)) or SharedCommand(
            ReconnectingBackend(launcher().open, self._opened),
            ReconnectingBackend(launcher(prefers_stateless=True).open, self._opened),
        )

    def launcher(self, name: str, config: ServerConfig, max_bytes: int, **options: bool) -> Launcher:
        """Its processes end with the replica at the latest. `options` are those of `Launcher`."""
        return Launcher(name, config, max_bytes, self._background, self._children, self.budget, **options)

    def session(self, key: SessionKey, identity: object) -> ReconnectingBackend | None:
        """Users share none, because a server may keep state in it. One of another `identity` is not used."""
        kept = self._sessions.get(key)
        if kept is None or kept.identity != identity:
            return None
        self._sessions.move_to_end(key)
        return kept.backend

    def add_session(
        self, key: SessionKey, identity: object, transport: HttpTransport, is_sse: bool
    ) -> ReconnectingBackend:
        """It replaces any session with this key. Past a bound, the least recently used one is retired."""
        if key in self._sessions:
            self._retire(key)
        backend = ReconnectingBackend(partial(self._open, transport, is_sse), self._opened)
        self._sessions[key] = _Session(backend, identity)
        own = self._of_user.setdefault((key.server, key.user), set())
        own.add(key)
        if len(own) > MAX_SESSIONS_PER_USER:
            self._retire(min(own, key=lambda each: self._sessions[each].backend.last_used))
        if len(self._sessions) > MAX_SESSIONS:
            self._retire(next(iter(self._sessions)))
        return backend

    def keep_only(self, configured: Mapping[object, SharedCommand | None]) -> None:
        """Retire the backends of other servers. `configured` has each `backend_key`, with its command."""
        self._configured = configured
        self._close_retired()

    async def sweep_forever(self) -> None:
        while True:
            await asyncio.sleep(SWEEP_SECONDS)
            since = time.monotonic() - IDLE_SECONDS
            for key in [key for key, kept in self._sessions.items() if kept.is_unused_since(since)]:
                self._retire(key)
            self._close_retired()

    async def close(self) -> None:
        await self._background.close(CLOSING_SECONDS / 4)  # Cancels go out before their sessions end.
        while self._opened:
            self._background.start(self._opened.pop().close())
        await self._background.close(CLOSING_SECONDS)
        await asyncio.gather(*(child.close() for child in self._children))

    def kill_commands(self) -> None:
        """For when there is no time left to close."""
        for child in list(self._children):
            child.kill()

    def _retire(self, key: SessionKey) -> None:
        del self._sessions[key]
        own = self._of_user[key.server, key.user]
        own.remove(key)
        if not own:
            del self._of_user[key.server, key.user]

    def _close_retired(self) -> None:
        # A request that began before a reload can still ask for a backend with the old settings.
        for server, user in [each for each in self._of_user if each[0] not in self._configured]:
            for key in list(self._of_user[server, user]):
                self._retire(key)
        current = {kept.backend for kept in self._sessions.values()}
        current.update(each for command in self._configured.values() if command for each in command.backends)
        for backend in self._opened - current:
            if backend.is_idle:
                self._opened.remove(backend)
                self._background.start(backend.close())

    async def _open(self, transport: HttpTransport, is_sse: bool, cause: McpRequest) -> ClientSession:
        cause = cause._replace(read_timeout=min(cause.read_timeout, HANDSHAKE_SECONDS))
        memory = Reservation(self.budget, f"stream:{transport.url.authority}")
        return await (open_sse if is_sse else open_any)(transport, cause, self._background, memory)


def backend_key(name: str, config: ServerConfig, max_bytes: int) -> object:
    """Equal for two configurations of a server if they can share its process or its sessions."""
    if config.command:
        return name, max_bytes, config.command, config.args, frozenset(config.env.items()), config.cwd
    credentials = frozenset(config.headers.items()), config.authorization_token
    return name, max_bytes, config.url, config.type, config.ca_file, credentials
