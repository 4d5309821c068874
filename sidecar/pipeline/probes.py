"""Health checks of endpoints that have had no traffic lately. One replica probes for the whole fleet.

The same loop starts the command servers that have `eager: true`, and keeps lists of endpoints current.
"""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial

from sidecar.backends.http_transport import drain_and_close
from sidecar.backends.interface import McpRequest
from sidecar.pipeline.attempt import Attempt
from sidecar.pipeline.endpoint_refresh import EndpointRefresh
from sidecar.pipeline.mcp_server import McpServer
from sidecar.pipeline.pipeline import Pipeline
from sidecar.pipeline.target import Agent, Target
from sidecar.protocol import jsonrpc, mcp
from sidecar.protocol.address import TargetUrl
from sidecar.protocol.headers import Headers
from sidecar.protocol.refusal import Refusal
from sidecar.store.interface import StoreDown
from sidecar.upstream.interface import ReadTimeout, Reply, Request, UpstreamError
from sidecar.version import VERSION

_MAX_READ_SECONDS = 10.0
_MAX_PROBE_SECONDS = 30.0
_DRAIN_SECONDS = 1.0  # Hanging up in the middle of a handshake makes servers log errors.
_CHECKS_PER_INTERVAL = 10
_TAKEN = b"taken"
_INITIALIZE_PARAMS = {
    "protocolVersion": mcp.HANDSHAKE_VERSIONS[-1],
    "capabilities": {},
    "clientInfo": {"name": "sidecar-probe", "version": VERSION},
}
_INITIALIZE = jsonrpc.dump(jsonrpc.request(0, "initialize", _INITIALIZE_PARAMS))

_Probe = Callable[[Attempt], Awaitable[None]]


class Probes:
    def __init__(self, pipeline: Pipeline) -> None:
        self._pipeline = pipeline
        self._health = pipeline.health
        self._store = pipeline.store
        self._running: set[str] = set()
        self._refresh = EndpointRefresh(pipeline.health, pipeline.records)
        self._refresh.adopt(pipeline.snapshot)
        pipeline.on_reload.append(self._refresh.adopt)

    async def probe_forever(self) -> None:
        self._running.clear()
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._refresh.run_forever())
            while True:
                self._start_all_due(tasks)
                interval = self._pipeline.snapshot.config.target_health.probe_interval
                await asyncio.sleep(min(interval / _CHECKS_PER_INTERVAL, 1))

    def _start_all_due(self, tasks: asyncio.TaskGroup) -> None:
        """Apart from the loop above, which would keep the snapshot in memory while it sleeps."""
        snapshot = self._pipeline.snapshot
        settings = snapshot.config.target_health
        for server in snapshot.servers.values():
            if server.config.eager and server.command and not server.command.was_used:
                tasks.create_task(self._start_command(server))
        if settings.enabled:
            start = partial(self._start_if_due, tasks, settings.probe_interval)
            for server in snapshot.servers.values():
                start(server, partial(_probe_server if server.upstream else _ping_command, server))
            for agent in snapshot.agents.values():
                start(agent, partial(_probe_agent, agent))

    async def _start_command(self, server: McpServer) -> None:
        """Every replica has its own process, so there is no election."""
        handshake = McpRequest("initialize", {}, Headers(), server.read_timeout)
        with suppress(UpstreamError):
            await self._pipeline.attempt(server, None, "probe").mcp(server).describe(handshake)

    def _start_if_due(self, tasks: asyncio.TaskGroup, interval: float, target: Target, probe: _Probe) -> None:
        for endpoint in target.endpoints:
            key = endpoint.health_key
            if (
                self._health.state(key).checked_at <= self._store.now() - interval
                and key not in self._running
            ):
                self._running.add(key)
                attempt = self._pipeline.attempt(target, None, "probe", endpoint.id)
                tasks.create_task(self._probe_if_elected(key, attempt, probe, interval))

    async def _probe_if_elected(self, key: str, attempt: Attempt, probe: _Probe, interval: float) -> None:
        lock = f"probe:{key}"
        try:
            with suppress(StoreDown):  # Without the store, each replica probes for itself.
                if await self._store.compare_and_set(lock, b"", _TAKEN, _MAX_PROBE_SECONDS):
                    return
            with suppress(UpstreamError, TimeoutError, Refusal):
                async with asyncio.timeout(_MAX_PROBE_SECONDS):
                    await probe(attempt)
            with suppress(StoreDown):  # The other replicas may not have seen the result yet.
                await self._store.compare_and_set(lock, _TAKEN, _TAKEN, interval)
        finally:
            attempt.close()
            self._running.discard(key)


async def _probe_agent(agent: Agent, attempt: Attempt) -> None:
    await _fetch(attempt, partial(_request, agent, "GET", {}, subpath=agent.card.removeprefix("/")))


async def _probe_server(server: McpServer, attempt: Attempt) -> None:
    reply = await _fetch(attempt, partial(_request, server, "POST", mcp.CONTENT_HEADERS, body=_INITIALIZE))
    if session := reply.headers.get(mcp.SESSION_HEADER):
        delete = _request(server, "DELETE", {mcp.SESSION_HEADER: session}, attempt.endpoint.url)
        (await attempt.send_unreported(delete)).close()


async def _ping_command(server: McpServer, attempt: Attempt) -> None:
    # This may start the process, which gets its full read timeout because calls may be waiting for it too.
    ping, seconds = McpRequest("ping", {}, Headers(), server.read_timeout), _read_timeout(server)
    try:
        async with asyncio.timeout(seconds):
            await attempt.mcp(server).send_request(ping)
    except TimeoutError:
        attempt.report_failure(ReadTimeout(seconds))
    attempt.report()


async def _fetch(attempt: Attempt, request_for: Callable[[TargetUrl], Request]) -> Reply:
    reply = await attempt.send(request_for)
    try:
        await reply.read()
        attempt.report()
        await drain_and_close(reply, _DRAIN_SECONDS)
    except UpstreamError as error:
        if reply.status < 500:  # A failing status has been reported already.
            attempt.report_failure(error)
    finally:
        reply.close()
    return reply


def _request(
    target: Target, method: str, fields: dict[str, str], url: TargetUrl, subpath: str = "", body: bytes = b""
) -> Request:
    headers = Headers({"User-Agent": f"sidecar-probe/{VERSION}", **fields})
    return Request(method, url.path_qs(subpath), headers, body, _read_timeout(target))


def _read_timeout(target: Target) -> float:
    return min(target.read_timeout, _MAX_READ_SECONDS)
