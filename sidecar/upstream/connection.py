"""One HTTP/1.1 connection to a target, and the reply that is coming over it."""

import asyncio
import select
import socket
import ssl
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import cast

import httptools
from multidict import istr

from sidecar.network import tls
from sidecar.protocol.headers import Headers
from sidecar.resources import write_batch
from sidecar.upstream.idle_timer import IdleTimer
from sidecar.upstream.interface import ReadTimeout, UpstreamError

_MAX_HEAD_BYTES = 256 * 1024
_PAUSE_AT_BYTES = 64 * 1024  # Past this, a slow client slows the target down.
# A larger body is sent in pieces, so that no transport copies or encrypts it whole.
_WRITE_BYTES = 256 * 1024
_NOTHING = memoryview(b"")
_USUAL_NAMES: dict[bytes, str] = {  # In the form in which Headers keeps them.
    spelled.encode(): istr(spelled)
    for name in ("Content-Type", "Content-Length", "Date", "Server", "Connection", "Cache-Control")
    for spelled in (name, name.lower())
}

# A listening stream has no read timeout, so only TCP keep-alive finds a target that vanished without
# closing. It also keeps NAT and firewall entries from expiring. A dead peer is noticed within a minute.
_KEEP_ALIVE = {"TCP_KEEPIDLE": 30, "TCP_KEEPALIVE": 30, "TCP_KEEPINTVL": 10, "TCP_KEEPCNT": 3}


class Dropped(UpstreamError):
    """The connection closed before any byte of a reply."""


class Stale(UpstreamError):
    """An idle connection proved to be closed before the request was written to it."""


class HttpReply:
    __slots__ = (
        "_buffered",
        "_chunks",
        "_connection",
        "_error",
        "_loop",
        "_read_timeout",
        "_waiter",
        "headers",
        "status",
    )

    def __init__(self, connection: "UpstreamConnection", read_timeout: float) -> None:
        self.status = 0
        self.headers = Headers()
        self._connection: UpstreamConnection | None = connection  # None once the reply has ended.
        self._loop = connection.loop
        self._read_timeout: float | None = read_timeout
        self._chunks: list[bytes] = []
        self._buffered = 0
        self._error: UpstreamError | None = None
        self._waiter: asyncio.Future[None] | None = None

    def take_whole(self) -> bytes | None:
        return None if self._connection or self._error else self._take()

    async def read(self) -> bytes:
        while not self._chunks and (self._connection or self._error):
            await self.next_data()
        return self._take()

    def stop_watchdog(self) -> None:
        self._read_timeout = None

    def close(self) -> None:
        if self._connection:
            self._connection.fail(UpstreamError("was hung up on"))
        elif self._error:  # Once raised, its traceback holds this reply and the request's body in a cycle.
            self._error = UpstreamError(str(self._error))

    def receive(self, chunk: bytes) -> None:
        self._chunks.append(chunk)
        self._buffered += len(chunk)
        if self._buffered > _PAUSE_AT_BYTES and self._connection:
            self._connection.pause()

    def end(self, error: UpstreamError | None = None) -> None:
        self._connection = None
        self._error = error
        self.wake()

    def wake(self) -> None:
        if self._waiter and not self._waiter.done():
            self._waiter.set_result(None)

    def time_out_if_waiting(self) -> None:
        if self._connection and self._read_timeout and self._waiter and not self._waiter.done():
            self._connection.fail(ReadTimeout(self._read_timeout))

    def _take(self) -> bytes:
        data = b"".join(self._chunks)
        self._chunks.clear()
        self._buffered = 0
        if self._connection:
            self._connection.resume()
        return data

    def next_data(self) -> "asyncio.Future[None]":
        if self._error:
            raise self._error
        self._waiter = self._loop.create_future()
        if self._connection and self._read_timeout:
            self._connection.watchdog.set(self._read_timeout)
        return self._waiter


class UpstreamConnection(asyncio.Protocol):
    def __init__(
        self,
        loop: asyncio.AbstractEventLoop,
        peer: str,
        on_idle: Callable[["UpstreamConnection"], None],
        ends_at_proxy: bool,
    ) -> None:
        self.loop = loop
        self.idle_since = 0.0
        self.watchdog = IdleTimer(loop, self._on_read_timeout)
        self._peer = peer
        self._on_idle = on_idle
        self._ends_at_proxy = ends_at_proxy
        self._parser: httptools.HttpResponseParser | None = httptools.HttpResponseParser(self)
        self._reply: HttpReply | None = None
        self._expects_body = True
        self._has_received = False
        self._header_bytes = 0  # Since the last byte of a body, so trailers count too.
        self._is_paused = False
        self._unsent = _NOTHING
        self._can_write = True
        self._unread = select.poll()

    @property
    def is_open(self) -> bool:
        return not self._transport.is_closing()

    def send(self, head: bytes, body: bytes, read_timeout: float) -> HttpReply:
        """Send the connection's first request."""
        reply = HttpReply(self, read_timeout)
        self._write(reply, head, body)
        return reply

    def send_again(self, head: bytes, body: bytes, read_timeout: float) -> HttpReply:
        """Send a further request, in this turn's batch of writes. Its reply may end with `Stale`."""
        reply = HttpReply(self, read_timeout)
        write_batch.add(self.loop, partial(self._write_unless_stale, reply, head, body))
        return reply

    def fail(self, error: UpstreamError) -> None:
        reply, self._reply = self._reply, None
        if reply:
            reply.end(error)
        self.close()

    def close(self) -> None:
        self._unsent = _NOTHING
        self._transport.abort()

    def pause(self) -> None:
        if not self._is_paused:
            self._is_paused = True
            self._transport.pause_reading()

    def resume(self) -> None:
        if self._is_paused:
            self._is_paused = False
            self._transport.resume_reading()

    def _write_unless_stale(self, reply: HttpReply, head: bytes, body: bytes) -> None:
        """Asks the kernel, which may have a close that the event loop has not seen yet.

        This must come before the request is written. Afterwards a close proves nothing, because a target
        that has only ended its own side, as Node's `socket.end()` does, still reads the request and runs it.
        """
        if self.is_open and not self._unread.poll(0):
            self._write(reply, head, body)
        else:
            reply.end(Stale("closed an idle connection"))
            self.close()

    def _write(self, reply: HttpReply, head: bytes, body: bytes) -> None:
        self._reply = reply
        self._expects_body = not head.startswith(b"HEAD ")
        self._has_received, self._header_bytes = False, 0
        if len(body) <= _WRITE_BYTES:
            self._transport.write(head + body)
        else:
            self._transport.write(head)
            self._unsent = memoryview(body)
            self._send_piece()

    def _send_piece(self) -> None:
        if self._unsent and self._can_write and self.is_open:
            piece, self._unsent = self._unsent[:_WRITE_BYTES], self._unsent[_WRITE_BYTES:] or _NOTHING
            self._transport.write(piece)
            if self._can_write:
                self.loop.call_soon(self._send_piece)

    # What the event loop calls.

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        connected = transport.get_extra_info("socket")
        _enable_keep_alive(connected)
        if connected and connected.fileno() >= 0:  # The target may have closed it already.
            self._unread.register(connected.fileno(), select.POLLIN)
        if transport.get_extra_info("ssl_object"):
            # Paused, a TLS transport reads ahead, and throws away what it holds on meeting the end.
            transport.set_read_buffer_limits(high=1, low=0)  # type: ignore[attr-defined]

    def pause_writing(self) -> None:
        self._can_write = False

    def resume_writing(self) -> None:
        self._can_write = True
        self.loop.call_soon(self._send_piece)

    def data_received(self, data: bytes) -> None:
        reply = self._reply
        if reply is None or self._parser is None:
            return self.close()
        self._has_received = True
        self._header_bytes += len(data)
        try:
            self._parser.feed_data(data)
        except (httptools.HttpParserError, httptools.HttpParserUpgrade):
            return self.fail(UpstreamError("sent a reply that is not valid HTTP"))
        if self._header_bytes > _MAX_HEAD_BYTES:
            return self.fail(UpstreamError("sent headers that are too large"))
        return reply.wake()

    def connection_lost(self, error: Exception | None) -> None:
        self._parser = None  # It refers back to this connection.
        self.watchdog.close()
        reply = self._reply
        if reply is None:
            return
        is_framed = "Content-Length" in reply.headers or "Transfer-Encoding" in reply.headers
        if reply.status and not is_framed and error is None:
            self._finish(reusable=False)
        elif self._has_received:
            self.fail(UpstreamError("closed the connection in the middle of its reply"))
        elif isinstance(error, ssl.SSLError):  # TLS 1.3 rejects a client's certificate after the handshake.
            tls.log_failure(self._peer, error)
            self.fail(Dropped("ended the TLS connection with an error"))
        else:
            self.fail(Dropped("closed the connection without answering"))

    def _on_read_timeout(self) -> None:
        if self._reply:
            self._reply.time_out_if_waiting()
        else:  # After a stall of the loop, a request may still wait in the batch of writes.
            self.loop.call_soon(self._restart_read_timeout)

    def _restart_read_timeout(self) -> None:
        if self._reply:
            self._reply.wake()  # Its reader sets the watchdog when it waits again.

    # What the parser calls.

    def on_message_begin(self) -> None:
        if self._reply is None:  # A reply that nobody asked for must never reach the next caller.
            self.close()

    def on_header(self, name: bytes, value: bytes) -> None:
        if self._reply and not self._reply.status:  # Trailers are dropped.
            text = value.decode("utf-8", "surrogateescape").rstrip(" \t")
            self._reply.headers.add(_USUAL_NAMES.get(name) or name.decode(), text)

    def on_headers_complete(self) -> None:
        if self._reply and self._parser:
            status = self._parser.get_status_code()
            if status < 200:
                self._reply.headers.clear()
                return
            self._reply.status, self._header_bytes = status, 0
            if not self._expects_body:  # The parser would wait for the body that the headers describe.
                self._finish(reusable=False)

    def on_body(self, chunk: bytes) -> None:
        if self._reply:
            self._header_bytes = 0
            self._reply.receive(chunk)

    def on_message_complete(self) -> None:
        if self._reply and self._reply.status and self._parser:
            still_sending = bool(self._unsent) or self._transport.get_write_buffer_size() > 0
            stays_open = self._parser.should_keep_alive()
            if self._ends_at_proxy:  # Some proxies close after every reply, and do not say so.
                stays_open &= "keep-alive" in self._reply.headers.get("Connection", "").lower()
            self._finish(reusable=stays_open and not still_sending)

    def _finish(self, *, reusable: bool) -> None:
        reply, self._reply = self._reply, None
        if reply:
            reply.end()
        if reusable:
            self.resume()
            self._on_idle(self)
        else:
            self.close()


def _enable_keep_alive(connected: socket.socket | None) -> None:
    with suppress(OSError):  # The target may have closed it already.
        if connected:
            connected.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
            for name, value in _KEEP_ALIVE.items():
                if hasattr(socket, name):  # macOS calls the first option by the second's name.
                    connected.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), value)
