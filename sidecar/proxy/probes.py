"""Asking quiet targets whether they are there. One replica asks for the fleet."""

import asyncio
from collections.abc import Callable
from contextlib import suppress

from sidecar.protocol import jsonrpc, mcp
from sidecar.protocol.headers import Headers
from sidecar.proxy.line import Line
from sidecar.proxy.snapshot import Snapshot
from sidecar.proxy.target import Target
from sidecar.state.board import Board
from sidecar.state.store import Store, StoreDown
from sidecar.upstream.interface import Request, UpstreamError
from sidecar.version import VERSION

_LONGEST_WAIT_SECONDS = 10.0
_LOOKS_PER_INTERVAL = 10
_HELLO = {
    "protocolVersion": mcp.HANDSHAKE_VERSIONS[-1],
    "capabilities": {},
    "clientInfo": {"name": "sidecar-probe", "version": VERSION},
}
_INITIALIZE = jsonrpc.dump({"jsonrpc": "2.0", "id": 0, "method": "initialize", "params": _HELLO})


class Probes:
    def __init__(self, line: Line, board: Board, store: Store, snapshot: Callable[[], Snapshot]) -> None:
        self._line = line
        self._board = board
        self._store = store
        self._snapshot = snapshot
        self._running: set[str] = set()

    async def keep_probing(self) -> None:
        async with asyncio.TaskGroup() as probes:
            while True:
                snapshot = self._snapshot()
                settings = snapshot.config.target_health
                quiet_since = self._store.now() - settings.probe_interval
                for target in snapshot.all_targets if settings.enabled else ():
                    if (
                        target.key not in self._running
                        and self._board.record(target.key).checked_at <= quiet_since
                    ):
                        self._running.add(target.key)
                        probes.create_task(self._probe_if_elected(target, settings.probe_interval))
                await asyncio.sleep(min(settings.probe_interval / _LOOKS_PER_INTERVAL, 1))

    async def _probe_if_elected(self, target: Target, interval: float) -> None:
        try:
            with suppress(StoreDown):  # Alone, each replica probes for itself.
                if await self._store.swap(f"probe:{target.key}", b"", b"taken", interval):
                    return
            with suppress(UpstreamError):
                await self._probe(target)
        finally:
            self._running.discard(target.key)

    async def _probe(self, target: Target) -> None:
        if target.kind == "agent":
            request = _request(target, "GET", {}, rest=target.card.removeprefix("/"))
        else:
            content = {"Content-Type": "application/json", "Accept": "application/json, text/event-stream"}
            request = _request(target, "POST", content, body=_INITIALIZE)
        contact = self._line.contact(target, "probe")
        reply = await contact.send(target.upstream, request)
        contact.conclude()
        try:
            with suppress(UpstreamError):
                await reply.read()  # Hanging up in the middle of a handshake makes servers log errors.
        finally:
            reply.close()
        if session := reply.headers.get(mcp.SESSION_HEADER):
            (await target.upstream.send(_request(target, "DELETE", {mcp.SESSION_HEADER: session}))).close()


def _request(
    target: Target, method: str, fields: dict[str, str], rest: str = "", body: bytes = b""
) -> Request:
    headers = Headers({"User-Agent": f"sidecar-probe/{VERSION}", **fields})
    target.add_credentials(headers, None)
    silence = min(target.silence, _LONGEST_WAIT_SECONDS)
    return Request(method, target.url.reference(rest), headers, body, silence)
