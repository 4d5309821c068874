"""One listening address, and the connections that came in by it."""

import asyncio
import socket
from collections.abc import Awaitable, Callable
from typing import cast

from aiohttp import web

from sidecar.config import Address
from sidecar.server.client import HttpClient
from sidecar.server.connection import Connection, Patience

Handler = Callable[[web.BaseRequest, HttpClient], Awaitable[None]]

_BACKLOG = 4096
_LAST_WORDS_SECONDS = 1.0


class Listener(web.Server):
    def __init__(self, handler: Handler, patience: Patience, stopping: asyncio.Event) -> None:
        super().__init__(self._handle, handler_cancellation=True)
        self._handler = handler
        self._patience = patience
        self._stopping = stopping
        self._transports: dict[Connection, asyncio.Transport] = {}
        self._socket: asyncio.Server | None = None

    async def open(self, address: Address) -> Address:
        """Returns the address in use, which differs where the port was 0."""
        loop = asyncio.get_running_loop()
        bound = _bind(address)
        self._socket = await loop.create_server(lambda: Connection(self, loop), sock=bound, backlog=_BACKLOG)
        return Address(address.host, bound.getsockname()[1])

    async def keep_enforcing_patience(self) -> None:
        loop = asyncio.get_running_loop()
        while True:
            await asyncio.sleep(min(self._patience.headers / 4, self._patience.reading / 4, 1))
            now = loop.time()
            for connection, transport in list(self._transports.items()):
                connection.enforce(self._patience, transport, now)

    def stop_accepting(self) -> None:
        if self._socket:
            self._socket.close()

    @property
    def is_busy(self) -> bool:
        """Whether a request has just begun to arrive, is being served, or has a reply not yet sent."""
        recently = asyncio.get_running_loop().time() - _LAST_WORDS_SECONDS
        return any(
            connection.is_serving
            or (connection.waiting_since or 0) > recently
            or transport.get_write_buffer_size()
            for connection, transport in self._transports.items()
        )

    async def close(self) -> None:
        self.stop_accepting()
        for transport in list(self._transports.values()):
            transport.abort()
        await asyncio.sleep(0)  # In which the connections learn that they are lost.
        await self.shutdown(_LAST_WORDS_SECONDS)

    def connection_made(self, handler: web.RequestHandler, transport: asyncio.Transport) -> None:
        super().connection_made(handler, transport)
        self._transports[cast(Connection, handler)] = transport

    def connection_lost(self, handler: web.RequestHandler, exc: BaseException | None = None) -> None:
        super().connection_lost(handler, exc)
        self._transports.pop(cast(Connection, handler), None)

    async def _handle(self, request: web.BaseRequest) -> web.StreamResponse:
        connection = cast(Connection, request.protocol)
        connection.is_serving, connection.waiting_since = True, None
        client = HttpClient(request, self._patience.body, self._stopping)
        try:
            await self._handler(request, client)
            await client.drain()  # Or a client that pipelines and never reads would pile up replies.
        finally:
            connection.is_serving = False
        return client.response


def _bind(address: Address) -> socket.socket:
    if address.host in ("", "::") and socket.has_dualstack_ipv6():
        return socket.create_server(("", address.port), family=socket.AF_INET6, dualstack_ipv6=True)
    found = socket.getaddrinfo(address.host or "0.0.0.0", address.port, type=socket.SOCK_STREAM)
    family, *_, bound_to = min(found, key=lambda entry: entry[0])  # IPv4 first, where a name has both.
    return socket.create_server(bound_to, family=family)
