"""Sends an HTTP request to a target on a pooled connection, and decompresses the reply."""

import asyncio
from collections.abc import Iterator

from sidecar.protocol import coding
from sidecar.protocol.address import TargetUrl
from sidecar.protocol.headers import ACCEPT_ENCODING, CONTENT_LENGTH, HOST, encode_head
from sidecar.upstream import proxying
from sidecar.upstream.connection import Dropped, HttpReply, Stale
from sidecar.upstream.interface import Reply, Request, UpstreamError
from sidecar.upstream.pool import Pool

_SAFE_METHODS = ("GET", "HEAD", "OPTIONS")
_METHODS_WITH_BODY = ("POST", "PUT", "PATCH")
_COMPRESSED_PIECE_BYTES = 16 * 1024  # Many tiny gzip members cost far more than their size suggests.


class HttpUpstream:
    def __init__(self, url: TargetUrl, pool: Pool, connect_timeout: float) -> None:
        self._url = url
        self._pool = pool
        self._connect_timeout = connect_timeout
        self._proxy = pool.origin.forwarding_proxy  # It needs the whole URL in each request.
        self._url_prefix = f"http://{pool.origin.authority}".removesuffix(":80") if self._proxy else ""

    async def send(self, request: Request) -> Reply:
        headers = request.headers
        headers.setdefault(HOST, self._url.authority)
        if self._url.basic_authorization:
            headers.setdefault("Authorization", self._url.basic_authorization)
        headers[ACCEPT_ENCODING] = "identity"
        if request.body or request.method in _METHODS_WITH_BODY:
            headers[CONTENT_LENGTH] = str(len(request.body))
        if self._proxy:
            proxying.add_credentials(headers, self._proxy)

        reply = await self._send_once(request)
        if reply.status in (307, 308):
            moved = self._url.slash_redirect(reply.headers.get("Location", ""), request.path_qs)
            if moved:
                reply.close()
                reply = await self._send_once(request._replace(path_qs=moved))
        if "content-encoding" in reply.headers:
            declared = coding.declared(reply.headers.getall("Content-Encoding"))
            if declared in coding.SUPPORTED:
                return _Decoded(reply, coding.Decoder(declared))
        return reply

    async def _send_once(self, request: Request) -> HttpReply:
        method, path_qs, headers, body, read_timeout = request
        head = encode_head(f"{method} {self._url_prefix}{path_qs} HTTP/1.1", headers)
        idle = self._pool.take_idle()
        while True:
            send = idle.send_again if idle else (await self._pool.connect(self._connect_timeout)).send
            reply = send(head, body, read_timeout)
            try:
                while not reply.status:
                    await reply.next_data()
                if self._proxy and proxying.is_from_proxy(reply.status, reply.headers):
                    raise UpstreamError(proxying.describe_refusal(reply.status))
                return reply
            except Stale:
                reply.close()
                idle = self._pool.take_idle()
            except BaseException as error:
                reply.close()
                # The target may have closed an idle connection before running the request, or after.
                if not (idle and isinstance(error, Dropped) and method in _SAFE_METHODS and not body):
                    raise
                idle = None


class _Decoded:
    """The reply of a target that compressed it though asked not to."""

    def __init__(self, reply: Reply, decoder: coding.Decoder) -> None:
        self.status = reply.status
        self.headers = reply.headers.copy()
        self.headers.popall("Content-Encoding")
        self.headers.popall("Content-Length", None)
        self._reply = reply
        self._decoder = decoder
        self._compressed = memoryview(b"")
        self._pieces: Iterator[bytes] = iter(())

    def take_whole(self) -> None:
        return None

    async def read(self) -> bytes:
        try:
            while True:
                await asyncio.sleep(0)  # One chunk can hold a thousand times its size.
                if piece := next(self._pieces, b""):
                    return piece
                chunk = self._compressed or memoryview(await self._reply.read())
                if not chunk:
                    self._decoder.finish()
                    return b""
                self._compressed = chunk[_COMPRESSED_PIECE_BYTES:]
                self._pieces = self._decoder.feed(bytes(chunk[:_COMPRESSED_PIECE_BYTES]))
        except coding.CorruptBody:
            raise UpstreamError("sent a compressed body that is corrupt") from None

    def stop_watchdog(self) -> None:
        self._reply.stop_watchdog()

    def close(self) -> None:
        self._reply.close()
