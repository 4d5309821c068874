"""A client's connection and its timeouts. This is the only file that reads aiohttp's private attributes."""

import asyncio
import fcntl
import logging
import struct
import termios
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from http import HTTPStatus
from typing import Any, cast

from aiohttp import EMPTY_PAYLOAD, StreamReader, web
from aiohttp.http import RawRequestMessage

from sidecar.pipeline.errors import internal_error
from sidecar.protocol import jsonrpc
from sidecar.protocol.headers import Headers, encode_head
from sidecar.protocol.refusal import Refusal
from sidecar.resources import write_batch
from sidecar.server.connection_table import too_many_connections
from sidecar.telemetry.request_record import RequestRecord, request_id

Log = Callable[[RequestRecord], None]

_IDLE_SECONDS = 620  # Longer than load balancers keep theirs, so that they are the ones to close.
_MAX_HEADER_BYTES = 32 * 1024  # A JWT with many groups is long.
_MAX_HEAD_BYTES = 128 * 1024  # aiohttp limits only each header, which allows 4 MB in all.

# aiohttp's own messages quote the request that it could not parse, keys included.
_silent = logging.Logger("aiohttp", logging.CRITICAL + 1)


@dataclass(frozen=True)
class DownstreamTimeouts:
    """Seconds that a client has for all its headers, for its body, and to read anything that waits."""

    headers: float = 30.0
    body: float = 120.0
    reading: float = 60.0


class DownstreamConnection(web.RequestHandler):
    """It sets no timers, which would cost on every request. The listener calls `enforce` periodically."""

    __slots__ = (
        "_has_paused",
        "_has_received",
        "_head_bytes",
        "_last_body",
        "_log",
        "_requests_begun",
        "_stalled_since",
        "_unread",
        "closes_after_reply",
        "is_serving",
        "loop",
        "peer",
        "waiting_since",
    )

    def __init__(self, server: web.Server, loop: asyncio.AbstractEventLoop, log: Log) -> None:
        super().__init__(
            server,
            loop=loop,
            keepalive_timeout=_IDLE_SECONDS,
            logger=_silent,
            access_log=None,  # type: ignore[arg-type]
            auto_decompress=False,
            max_field_size=_MAX_HEADER_BYTES,
        )
        self.loop = loop
        self.peer = ""  # The address of the other end.
        self.is_serving = False
        self.closes_after_reply = False
        self.waiting_since: float | None = loop.time()  # For the rest of a request's headers.
        self._stalled_since: float | None = None
        self._unread = 0
        self._has_paused = self._has_received = False
        self._requests_begun = 0
        self._head_bytes = 0
        self._last_body: StreamReader = EMPTY_PAYLOAD
        self._log = log

    @property
    def has_bytes_in_transit(self) -> bool:
        transport = self.transport
        if transport is None:  # It is still being set up, or is closing already.
            return True
        is_parsed = self._request_count > self._requests_begun
        return is_parsed or bool(transport.get_write_buffer_size() or _queued(transport, termios.FIONREAD))

    def begin_request(self) -> None:
        self.is_serving, self.waiting_since = True, None
        self._requests_begun += 1

    def evict(self) -> None:
        """Close an idle connection. A client that may be about to wait for an answer is given one."""
        if self.waiting_since is None or not self._last_body.is_eof():
            self.force_close()
        else:
            self._close_with(too_many_connections())

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        super().connection_made(transport)
        if address := self.peername:
            self.peer = address if isinstance(address, str) else address[0]

    def connection_lost(self, exc: BaseException | None) -> None:
        self._last_body = EMPTY_PAYLOAD  # It refers back to this connection.
        super().connection_lost(exc)

    def data_received(self, data: bytes) -> None:
        self._has_received = True
        if self.waiting_since is None and not self.is_serving and data:
            self.waiting_since = self.loop.time()
        queued, is_in_head = len(self._messages), self._last_body.is_eof() and not self._upgraded
        super().data_received(data)
        if len(self._messages) > queued:
            self._last_body, self._head_bytes = self._messages[-1][1], 0
        elif is_in_head:
            self._head_bytes += len(data)
            if self._head_bytes > _MAX_HEAD_BYTES:
                self._close_with(_malformed(400))
        # aiohttp queues a parse error behind the request being served, even one in that request's own body.
        if self._messages and self._current_request and not self._current_request.content.is_eof():
            self._current_request.content.set_exception(web.RequestPayloadError())

    def eof_received(self) -> None:
        """The transport closes after this. A health check by `nc` ends its own side, and still reads."""
        write_batch.flush(self.loop)

    def pause_reading(self) -> None:
        self._has_paused = True
        super().pause_reading()

    def resume_reading(self, resume_parser: bool = True) -> None:
        """aiohttp calls this after each read of a body, and would run its parser again for nothing."""
        if self._has_paused or self._buffer_paused:
            super().resume_reading(resume_parser)

    def resume_writing(self) -> None:
        self._stalled_since = None
        super().resume_writing()

    def handle_error(
        self,
        request: web.BaseRequest,
        status: int = 500,
        exc: BaseException | None = None,
        *_: Any,
        **__: Any,
    ) -> web.StreamResponse:
        """aiohttp calls this for a request that it cannot parse, or an exception outside the pipeline."""
        record = RequestRecord(request_id())
        if status < 500:
            refusal = _malformed(status)
        else:
            refusal = internal_error(record.request_id, exc or TimeoutError())
        headers, body = self._refuse(record, refusal)
        response = web.Response(status=refusal.status, headers=headers, body=body)
        response.force_close()
        return response

    def enforce(self, timeouts: DownstreamTimeouts, transport: asyncio.Transport, now: float) -> None:
        if self.waiting_since is not None and now - self.waiting_since > timeouts.headers:
            message = f"The request's headers did not all arrive within {timeouts.headers:g} s."
            self._close_with(Refusal(408, "too_slow", message))
        if not transport.get_write_buffer_size():
            self._stalled_since = None
            return
        # The kernel takes more only once much has drained, so its queue shows a slow reader's progress.
        unread = transport.get_write_buffer_size() + _queued(transport, termios.TIOCOUTQ)
        if self._stalled_since is None or unread < self._unread:
            self._stalled_since = now
        elif now - self._stalled_since > timeouts.reading:
            transport.abort()
        self._unread = unread

    def _close_with(self, refusal: Refusal) -> None:
        """Answer a request whose head is not complete, unless an earlier one is still being answered."""
        self.waiting_since = None
        if self.transport and not self.transport.is_closing() and not self.is_serving:
            headers, body = self._refuse(RequestRecord(request_id()), refusal)
            headers.update(refusal.headers | {"Content-Length": str(len(body)), "Connection": "close"})
            status_line = f"HTTP/1.1 {refusal.status} {HTTPStatus(refusal.status).phrase}"
            self.transport.write(encode_head(status_line, headers) + body)
        self.force_close()

    def _refuse(self, record: RequestRecord, refusal: Refusal) -> tuple[Headers, bytes]:
        """Log a request that never reached the pipeline. Returns the headers and the body of its reply."""
        body = jsonrpc.dump(refusal.http_body())
        record.method, record.status, record.bytes = "other", refusal.status, len(body)
        record.outcome, record.reason = refusal.outcome, refusal.reason
        if self._has_received:  # A connection that never sent a byte, such as a TCP check, is no request.
            self._log(record)
        return Headers({"Content-Type": "application/json", "X-Request-Id": record.request_id}), body


def parts_of(request: web.BaseRequest) -> tuple[DownstreamConnection, RawRequestMessage, StreamReader]:
    """Its connection, head and body. Its own properties are slow on first use, because they cache."""
    return cast(DownstreamConnection, request._protocol), request._message, request._payload


def _malformed(status: int) -> Refusal:
    return Refusal(status, "malformed", "The request is not valid HTTP, or its headers are too large.")


def _queued(transport: asyncio.Transport, queue: int) -> int:
    """The bytes in one of the socket's queues in the kernel."""
    with suppress(OSError, ValueError, AttributeError):
        queued = fcntl.ioctl(transport.get_extra_info("socket").fileno(), queue, bytes(4))
        return int(struct.unpack("i", queued)[0])
    return 0
