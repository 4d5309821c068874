"""The client's end of one HTTP request. Replies go straight to the transport, so aiohttp adds no header."""

import asyncio
import re
import socket
import struct
from collections import deque
from http import HTTPStatus

from aiohttp import HttpVersion11, web

from sidecar.protocol.headers import CONTENT_LENGTH, Headers, encode_head
from sidecar.protocol.refusal import Refusal
from sidecar.resources import pacing, write_batch
from sidecar.server.connection import parts_of

_STATUS_LINES = {status.value: f"HTTP/1.1 {status.value} {status.phrase}" for status in HTTPStatus}
_UNFIT_FOR_PHRASE = re.compile(r"[^ -~]")
_RESET = struct.pack("ii", 1, 0)
_MAX_PHRASE = 200
_PIECE_BYTES = 256 * 1024
_MAX_BATCHED_BYTES = 16 * 1024
_NO_BODY = (204, 304)


class _AlreadySent(web.StreamResponse):
    """Tells aiohttp only whether to keep the connection."""

    def __init__(self, keep_alive: bool) -> None:
        super().__init__()
        self._keeps = keep_alive

    @property
    def keep_alive(self) -> bool:
        return self._keeps

    async def prepare(self, request: web.BaseRequest) -> None:
        pass

    async def write_eof(self, data: bytes = b"") -> None:
        pass


_KEEP_OPEN, _CLOSE = _AlreadySent(keep_alive=True), _AlreadySent(keep_alive=False)


class HttpDownstream:
    __slots__ = (
        "_batched",
        "_body_deadline",
        "_body_seconds",
        "_content",
        "_ends_by_closing",
        "_is_chunked",
        "_keeps_alive",
        "_queue",
        "_request",
        "_stopping",
        "connection",
        "has_ended",
        "request_head",
        "sent",
    )

    def __init__(self, request: web.BaseRequest, body_seconds: float, stopping: asyncio.Event) -> None:
        self.sent = 0
        self.has_ended = False
        self.connection, self.request_head, self._content = parts_of(request)
        self._request = request
        self._body_seconds = body_seconds
        self._body_deadline = 0.0
        self._stopping = stopping
        self._is_chunked = False
        self._ends_by_closing = False
        self._keeps_alive = False
        self._batched = b""
        self._queue: deque[memoryview] | None = None  # What `drain` has yet to give to the transport.

    @property
    def response(self) -> web.StreamResponse:
        return _KEEP_OPEN if self._keeps_alive and self.has_ended else _CLOSE

    @property
    def is_in_batch(self) -> bool:
        """Whether some of the reply waits for this turn's batch of writes."""
        return bool(self._batched)

    @property
    def is_backed_up(self) -> bool:
        return self._queue is not None or self.connection.writing_paused

    @property
    def unsent(self) -> int:
        transport = self._request.transport
        return sum(map(len, self._queue or ())) + (transport.get_write_buffer_size() if transport else 0)

    async def read(self) -> bytes:
        content = self._content
        try:
            if content.is_eof():
                return content.read_nowait()
            if not self._body_deadline:
                self._body_deadline = asyncio.get_running_loop().time() + self._body_seconds
                if self.request_head.headers.get("Expect", "").lower() == "100-continue":
                    self._send(b"HTTP/1.1 100 Continue\r\n\r\n")
            async with asyncio.timeout_at(self._body_deadline):
                return await content.readany()
        except TimeoutError:
            message = f"The request's body did not all arrive within {self._body_seconds:g} s."
            raise Refusal(408, "too_slow", message) from None
        except ConnectionError:
            raise asyncio.CancelledError from None
        except Exception:  # aiohttp's parsers raise several kinds.
            raise Refusal(400, "malformed", "The request's body is not framed as its headers say.") from None

    def reply(self, status: int, headers: Headers, body: bytes, phrase: str = "") -> None:
        if self.request_head.method == "HEAD" or status in _NO_BODY:
            body = b""
        else:
            headers[CONTENT_LENGTH] = str(len(body))
        self._send_framed(self._head(status, headers, phrase), body, b"")
        self.sent += len(body)
        self.has_ended = True

    def begin(self, status: int, headers: Headers) -> None:
        has_body = self.request_head.method != "HEAD" and status not in _NO_BODY
        if has_body and "Content-Length" not in headers:
            self._is_chunked = self.request_head.version >= HttpVersion11
            self._ends_by_closing = not self._is_chunked
        if self._is_chunked:
            headers["Transfer-Encoding"] = "chunked"
        self._send(self._head(status, headers))

    def write(self, chunk: bytes) -> None:
        if chunk:
            before, after = (b"%x\r\n" % len(chunk), b"\r\n") if self._is_chunked else (b"", b"")
            self._send_framed(before, chunk, after)
            self.sent += len(chunk)

    async def drain(self) -> None:
        try:
            while self.is_backed_up:
                if self.connection.writing_paused:
                    await self._request.writer.drain()
                if self._queue:
                    self._send_next_piece(self._queue)
                    await pacing.checkpoint()
                else:
                    break
        except ConnectionError:
            raise asyncio.CancelledError from None

    def end(self) -> None:
        if self._is_chunked and not self.has_ended:
            self._send(b"0\r\n\r\n")
        self.has_ended = True

    def flush(self) -> None:
        """Give the transport what waits for this turn's batch of writes."""
        data, self._batched, transport = self._batched, b"", self.connection.transport
        if data and transport is not None and not transport.is_closing():
            transport.write(data)

    def abort(self) -> None:
        # What was written still goes out. The missing end of the body is what tells the client.
        self.flush()
        self._queue = None
        if transport := self._request.transport:
            if self._ends_by_closing:  # Only a reset can say it, then.
                transport.get_extra_info("socket").setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, _RESET)
            transport.close()

    def _head(self, status: int, headers: Headers, phrase: str = "") -> bytes:
        request = self.request_head
        is_reusable = not request.should_close and request.version >= HttpVersion11 and self._content.is_eof()
        self._keeps_alive = is_reusable and not self._stopping.is_set()
        if not self._keeps_alive:
            headers["Connection"] = "close"
        if phrase or status not in _STATUS_LINES:
            words = _UNFIT_FOR_PHRASE.sub("?", phrase[:_MAX_PHRASE])
            return encode_head(f"HTTP/1.1 {status} {words}", headers)
        return encode_head(_STATUS_LINES[status], headers)

    def _send_framed(self, before: bytes, body: bytes, after: bytes) -> None:
        """A large body is queued, because joining or encrypting all of it at once would copy it."""
        if len(body) <= _PIECE_BYTES:
            return self._send(before + body + after)
        self._queue = self._queue or deque()
        return self._queue.extend(memoryview(part) for part in (before, body, after) if part)

    def _send_next_piece(self, queue: deque[memoryview]) -> None:
        first = queue.popleft()
        if len(first) > _PIECE_BYTES:
            queue.appendleft(first[_PIECE_BYTES:])
        self._queue = queue or None
        self._write(bytes(first[:_PIECE_BYTES]))  # A view would keep the whole body in memory.

    def _send(self, data: bytes) -> None:
        if self._queue:
            self._queue.append(memoryview(data))
        else:
            self._write(data)

    def _write(self, data: bytes) -> None:
        is_first, self._batched = not self._batched, self._batched + data
        if len(self._batched) > _MAX_BATCHED_BYTES:  # The transport must see it, to hold back a fast target.
            self.flush()
        elif is_first:
            write_batch.add(self.connection.loop, self.flush)
