"""Serving HTTPS: a layer between a client's socket and its HTTP connection.

The event loops' own TLS transports do not fit a server that must bound what clients cost it. They hide a
connection until its handshake ends, take 256 KB for each, and do not report a large reply that lies unread.
Here the socket's own flow control applies, and a handshake is timed and counted as a request's head is.
"""

import asyncio
import logging
import ssl
from contextlib import suppress
from typing import Any, cast

from sidecar.config import TlsConfig
from sidecar.protocol import jsonrpc
from sidecar.protocol.headers import Headers, encode_head
from sidecar.protocol.refusal import Refusal
from sidecar.telemetry.throttled_log import ThrottledWarning

log = logging.getLogger(__name__)

_SLICE = 64 * 1024  # OpenSSL's buffers keep their largest size for as long as the connection lives.


def server_context(config: TlsConfig) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.minimum_version = ssl.TLSVersion.TLSv1_2
    context.options |= ssl.OP_NO_RENEGOTIATION
    context.set_alpn_protocols(["http/1.1"])
    context.load_cert_chain(config.cert_file, config.key_file, password="")  # Never ask on the terminal.
    return context


def handshake_warning() -> ThrottledWarning:
    return ThrottledWarning(log, "A client's TLS handshake failed: %s")


class TlsLayer(asyncio.Protocol, asyncio.Transport):
    """The protocol of the socket's transport, and the transport of `inner`."""

    _socket: asyncio.Transport

    def __init__(self, inner: asyncio.Protocol, context: ssl.SSLContext, warn: ThrottledWarning) -> None:
        super().__init__()
        self._inner = inner
        self._warn = warn
        self._incoming, self._outgoing = ssl.MemoryBIO(), ssl.MemoryBIO()
        self._tls = context.wrap_bio(self._incoming, self._outgoing, server_side=True)
        self._is_established = False

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._socket = cast(asyncio.Transport, transport)
        self._inner.connection_made(self)

    def connection_lost(self, exc: Exception | None) -> None:
        self._inner.connection_lost(exc)

    def data_received(self, data: bytes) -> None:
        self._incoming.write(data)
        pieces, has_ended = [], True
        try:
            if not self._is_established:
                self._tls.do_handshake()
                self._is_established = True
            while piece := self._tls.read(_SLICE):
                pieces.append(piece)
        except ssl.SSLWantReadError:
            has_ended = False
        except ssl.SSLError as error:
            if not self._is_established:
                self._refuse_handshake(error)
        self._flush()
        if pieces:
            self._inner.data_received(b"".join(pieces))
        if has_ended:
            self.close()

    def eof_received(self) -> None:
        self._inner.eof_received()

    def pause_writing(self) -> None:
        self._inner.pause_writing()

    def resume_writing(self) -> None:
        self._inner.resume_writing()

    def write(self, data: "bytes | bytearray | memoryview[Any]") -> None:
        """Before the handshake ends there is no way to reach the client, so data is dropped."""
        view = memoryview(data)
        for start in range(0, len(view), _SLICE):
            if self._is_established and not self.is_closing():
                self._tls.write(view[start : start + _SLICE])
                self._flush()

    def close(self) -> None:
        if self._is_established and not self.is_closing():
            with suppress(ssl.SSLError):  # Sends close_notify, without waiting for the client's.
                self._tls.unwrap()
            self._flush()
        self._socket.close()

    def abort(self) -> None:
        self._socket.abort()

    def is_closing(self) -> bool:
        return self._socket.is_closing()

    def pause_reading(self) -> None:
        self._socket.pause_reading()

    def resume_reading(self) -> None:
        self._socket.resume_reading()

    def get_write_buffer_size(self) -> int:
        return self._socket.get_write_buffer_size()

    def get_extra_info(self, name: str, default: Any = None) -> Any:
        return self._tls.context if name == "sslcontext" else self._socket.get_extra_info(name, default)

    def _flush(self) -> None:
        if self._outgoing.pending and not self.is_closing():
            self._socket.write(self._outgoing.read())

    def _refuse_handshake(self, error: ssl.SSLError) -> None:
        self._warn((error.reason or "unknown").lower().replace("_", " "))
        if error.reason == "HTTP_REQUEST":
            refusal = Refusal(400, "malformed", "This port serves HTTPS. Use an https:// URL.")
            body = jsonrpc.dump(refusal.http_body())
            fields = {"Content-Type": "application/json", "Content-Length": str(len(body))}
            head = encode_head("HTTP/1.1 400 Bad Request", Headers(fields | {"Connection": "close"}))
            self._socket.write(head + body)
