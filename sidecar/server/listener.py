"""One listening address, and the connections that came in by it."""

import asyncio
import socket
import ssl
from collections.abc import Awaitable, Callable
from functools import partial
from typing import cast

from aiohttp import web

from sidecar.config import Address
from sidecar.resources import write_batch
from sidecar.server.acceptor import Acceptor, CannotListen
from sidecar.server.connection import DownstreamConnection, DownstreamTimeouts, Log
from sidecar.server.connection_table import ConnectionTable, connections_within, descriptor_limit
from sidecar.server.downstream import HttpDownstream
from sidecar.server.slices import in_slices
from sidecar.server.tls import TlsLayer, handshake_warning

__all__ = ["CannotListen", "HttpListener"]

Handler = Callable[[HttpDownstream], Awaitable[None]]

_DRAIN_SECONDS = 1.0
_NEXT_REQUEST_SECONDS = 0.25


class HttpListener(web.Server):
    """`log` gets the requests that are refused before they reach `handler`."""

    def __init__(
        self,
        handler: Handler,
        timeouts: DownstreamTimeouts,
        stopping: asyncio.Event,
        log: Log = lambda _: None,
    ) -> None:
        super().__init__(self._handle, handler_cancellation=True)
        self.table = ConnectionTable(connections_within(descriptor_limit()))
        self.tls: ssl.SSLContext | None = None  # For new connections. Open ones keep theirs.
        self._handler = handler
        self._log = log
        self._timeouts = timeouts
        self._stopping = stopping
        self._transports: dict[DownstreamConnection, asyncio.Transport] = {}
        self._connecting: set[asyncio.Task[object]] = set()
        self._acceptor: Acceptor | None = None
        self._lingers_until = 0.0
        self._warn_of_handshake = handshake_warning()

    async def open(self, address: Address) -> Address:
        """Returns the address in use, which differs where the port was 0."""
        self._acceptor = Acceptor(address, self.table, self._connect)
        return self._acceptor.address

    async def enforce_timeouts_forever(self) -> None:
        while True:
            await asyncio.sleep(min(self._timeouts.headers / 4, self._timeouts.reading / 4, 1))
            if self._acceptor:
                self._acceptor.restore_spares()
            self.table.evict_surplus_visitors()
            async for connections in in_slices(list(self._transports)):
                now = self._loop.time()
                for connection in connections:
                    if transport := self._transports.get(connection):
                        connection.enforce(self._timeouts, transport, now)

    def stop_accepting(self) -> None:
        if self._acceptor:
            self._acceptor.close()
        self._linger()

    @property
    def is_busy(self) -> bool:
        """Whether a request may be on its way, is being served, or has a reply not yet sent."""
        now = asyncio.get_running_loop().time()
        return bool(self._connecting) or any(
            connection.is_serving
            or now < self._lingers_until
            or now < (connection.waiting_since or 0) + _DRAIN_SECONDS
            or transport.get_write_buffer_size()
            for connection, transport in self._transports.items()
        )

    async def close(self) -> None:
        self.stop_accepting()
        await asyncio.gather(*self._connecting, return_exceptions=True)
        write_batch.flush(self._loop)
        for transport in list(self._transports.values()):
            transport.abort()
        await asyncio.sleep(0)  # In which the connections learn that they are lost.
        await self.shutdown(_DRAIN_SECONDS)

    def connection_made(self, handler: web.RequestHandler, transport: asyncio.Transport) -> None:
        super().connection_made(handler, transport)
        self._transports[cast(DownstreamConnection, handler)] = transport

    def connection_lost(self, handler: web.RequestHandler, exc: BaseException | None = None) -> None:
        super().connection_lost(handler, exc)
        connection = cast(DownstreamConnection, handler)
        self._transports.pop(connection, None)
        self.table.remove(connection)

    def _connect(self, client: socket.socket, idle_seconds: float) -> None:
        connection = DownstreamConnection(self, self._loop, self._log)
        protocol = TlsLayer(connection, self.tls, self._warn_of_handshake) if self.tls else connection
        self.table.add(connection, idle_seconds)
        task = self._loop.create_task(self._loop.connect_accepted_socket(lambda: protocol, client))
        self._connecting.add(task)
        task.add_done_callback(partial(self._end_connecting, connection, client))

    def _end_connecting(
        self, connection: DownstreamConnection, client: socket.socket, task: asyncio.Task[object]
    ) -> None:
        self._connecting.discard(task)
        if task.cancelled() or task.exception():
            self.table.remove(connection)
            client.close()

    async def _handle(self, request: web.BaseRequest) -> web.StreamResponse:
        downstream = HttpDownstream(request, self._timeouts.body, self._stopping)
        connection = downstream.connection
        connection.begin_request()
        self.table.begin_request(connection)
        try:
            await self._handler(downstream)
            if downstream.is_in_batch:  # The connection must not be closed or used again before that.
                await asyncio.sleep(0)
            if downstream.is_backed_up:  # Or a client that pipelines and never reads would pile up replies.
                await downstream.drain()
        finally:
            downstream.flush()
            connection.is_serving = False
            self.table.end_request(connection)
        response = downstream.response
        if response.keep_alive:
            if connection.closes_after_reply:
                connection.close()
            elif self._stopping.is_set():
                self._linger()
        return response

    def _linger(self) -> None:
        """A client that was told to keep its connection may be sending its next request already.

        A reset would leave it unsure whether that call ran. An answer tells it to close.
        """
        self._lingers_until = asyncio.get_running_loop().time() + _NEXT_REQUEST_SECONDS
