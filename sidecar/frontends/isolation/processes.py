"""The users' processes that this replica runs, and the backend that finds a user's process in the fleet."""

import asyncio
import logging
import time
from collections.abc import Iterator
from contextlib import suppress

from sidecar.backends.interface import McpBackend, McpRequest
from sidecar.backends.reconnecting import ReconnectingBackend
from sidecar.frontends.isolation.leases import LEASE_SECONDS, Leases
from sidecar.frontends.isolation.remote import HostedCalls, RemoteCall
from sidecar.frontends.sessions.peers import Peers
from sidecar.pipeline.mcp_server import McpServer
from sidecar.pipeline.pipeline import Pipeline
from sidecar.protocol import jsonrpc, mcp
from sidecar.protocol.jsonrpc import Json
from sidecar.protocol.refusal import Refusal
from sidecar.store.interface import StoreDown
from sidecar.store.refusals import StoreUnavailable

log = logging.getLogger(__name__)

RENEW_SECONDS = LEASE_SECONDS / 4
RETRY_SECONDS = 0.5
_FIND_SECONDS = 3 * LEASE_SECONDS  # Long enough for a dead replica's lease to expire.


class _Process:
    """One user's process. It starts at the first request, and again after a crash."""

    def __init__(self, server: McpServer, now: float) -> None:
        self.server = server
        self.leased_at = self.last_used = now
        self.was_used = False  # Since the last sweep.
        self.requests = 0
        self.backend = ReconnectingBackend(server.launch_private().open, set())

    async def describe(self, request: McpRequest) -> Json:
        return await self.backend.describe(request)

    async def send_request(self, request: McpRequest) -> Json:
        is_use = _is_use(request)
        self.requests += is_use
        try:
            return await self.backend.send_request(request)
        finally:
            self.requests -= is_use
            self.was_used |= is_use


class UserProcesses:
    def __init__(self, pipeline: Pipeline) -> None:
        self._pipeline = pipeline
        self._store = pipeline.store
        self._peers = Peers(pipeline.bus, pipeline.budget, "processes")
        self._hosted = HostedCalls(self._peers, pipeline.budget, self._find_local)
        self._processes: dict[tuple[str, str], _Process] = {}  # By server and user.
        self._retired: set[_Process] = set()  # They finish their calls, and take no more.
        self._started = asyncio.Event()
        pipeline.loops.append(self._sweep_forever)
        pipeline.on_reload.append(lambda _: self._retire_outdated())
        pipeline.on_close.append(self._close)

    def __len__(self) -> int:
        return len(self._processes)

    def __iter__(self) -> Iterator[tuple[str, str]]:
        """The server and the user of each."""
        return iter(self._processes)

    def backend(self, server: McpServer, user: str) -> McpBackend:
        return _UserBackend(self, server, user)

    async def find(self, server: McpServer, user: str, *, may_start: bool) -> McpBackend | None:
        """The user's process, here or on another replica. None only if there is none, and none may start."""
        gives_up_at = time.monotonic() + _FIND_SECONDS
        while time.monotonic() < gives_up_at:
            if process := self._find_local(server.name, user):
                return process
            holder = await self._holder(server, user, may_start)
            if holder is None:
                return None
            if holder == self._peers.address:
                return self._adopt(server, user)
            if call := await RemoteCall.open(self._peers, holder, server.name, user):
                return call
            await asyncio.sleep(RETRY_SECONDS)
        message = (
            f"Your process of {server.title} runs on a replica that cannot be reached. Try again, or have "
            "the operator check that Redis allows PUBLISH and SUBSCRIBE."
        )
        raise StoreUnavailable(message)

    async def wait_for_a_start(self) -> None:
        """Returns when this replica starts a process, and in any case soon, since another replica may."""
        with suppress(TimeoutError):
            async with asyncio.timeout(RETRY_SECONDS):
                await self._started.wait()

    def _find_local(self, server: str, user: str) -> _Process | None:
        process = self._processes.get((server, user))
        # After a stall longer than the lease, another replica may have taken over.
        if process and (self._store.now() - process.leased_at < LEASE_SECONDS or not self._store.up):
            return process
        return None

    async def _holder(self, server: McpServer, user: str, may_start: bool) -> str | None:
        leases, limit = self._leases(server.name), server.config.max_processes
        try:
            if not may_start:
                return await leases.holder(user)
            await self._peers.ready()  # Before the other replicas can learn that the process is here.
            holder = await leases.claim(user, limit)
        except StoreDown:
            message = f"Your process of {server.title} cannot be found or started while Redis is unavailable."
            raise StoreUnavailable(f"{message} Try again shortly.") from None
        if holder is None:
            message = (
                f"The {server.title} already runs for {limit} users, which is its maxProcesses. "
                "Try again when one has gone idle, or ask the operator to raise the limit."
            )
            raise Refusal(503, "too_many_processes", message, retry_after=30)
        return holder

    def _adopt(self, server: McpServer, user: str) -> _Process:
        now = self._store.now()
        if (server.name, user) not in self._processes:
            self._processes[server.name, user] = _Process(server, now)
            self._started.set()
            self._started.clear()
        self._processes[server.name, user].leased_at = now
        return self._processes[server.name, user]

    def _retire_outdated(self) -> None:
        for key, process in list(self._processes.items()):
            server = self._pipeline.snapshot.servers.get(key[0])
            if server and server.config.isolation and server.backend_key == process.server.backend_key:
                process.server = server
            else:
                self._retire(key)

    def _retire(self, key: tuple[str, str]) -> None:
        if process := self._processes.pop(key, None):
            self._retired.add(process)
            self._peers.run(self._release(*key))

    async def _sweep_forever(self) -> None:
        while True:
            await asyncio.sleep(RENEW_SECONDS)
            now, users = self._store.now(), dict[str, list[str]]()
            for key, process in list(self._processes.items()):
                if process.requests or process.was_used:
                    process.last_used, process.was_used = now, False
                if now - process.last_used > process.server.config.idle_timeout:
                    self._retire(key)
                else:
                    users.setdefault(key[0], []).append(key[1])
            for server, own in users.items():
                with suppress(StoreDown):  # The processes go on serving this replica's calls.
                    await self._renew(server, own, now)
            for process in [each for each in self._retired if not each.requests]:
                self._retired.remove(process)
                self._peers.run(process.backend.close())

    async def _renew(self, server: str, users: list[str], now: float) -> None:
        taken = await self._leases(server).renew(users)
        for user in users:
            if user in taken:
                log.warning("Another replica took over a user's process of MCP server %s", server)
                self._retire((server, user))
            elif process := self._processes.get((server, user)):
                process.leased_at = now

    async def _release(self, server: str, user: str) -> None:
        with suppress(StoreDown):  # The lease then expires.
            if (server, user) not in self._processes:
                await self._leases(server).release(user)

    async def _close(self) -> None:
        self._hosted.close()
        processes, self._processes = self._processes, {}
        await asyncio.gather(*(each.backend.close() for each in (*processes.values(), *self._retired)))
        for key in processes:
            await self._release(*key)
        await self._peers.close()

    def _leases(self, server: str) -> Leases:
        return Leases(self._store, server, self._peers.address)


class _UserBackend:
    def __init__(self, processes: UserProcesses, server: McpServer, user: str) -> None:
        self._processes = processes
        self._server = server
        self._user = user

    async def describe(self, request: McpRequest) -> Json:
        backend = await self._processes.find(self._server, self._user, may_start=True)
        assert backend
        return await backend.describe(request)

    async def send_request(self, request: McpRequest) -> Json:
        if backend := await self._processes.find(self._server, self._user, may_start=_is_use(request)):
            return await backend.send_request(request)
        # Merely listening starts no process, or none would ever stay stopped. It waits for one.
        await request.notify(jsonrpc.notification(mcp.ACKNOWLEDGED, request.params))
        while backend is None:
            await self._processes.wait_for_a_start()
            backend = await self._processes.find(self._server, self._user, may_start=False)

        async def notify(message: Json) -> None:
            if message.get("method") != mcp.ACKNOWLEDGED:
                await request.notify(message)

        return await backend.send_request(request._replace(notify=notify))


def _is_use(request: McpRequest) -> bool:
    """Listening is no use of a server, unless it is a subscription to a resource."""
    return not request.is_listening or bool(request.params["notifications"].get("resourceSubscriptions"))
