"""Sending the gateway's own MCP messages to a URL, and reading what comes back."""

from collections.abc import AsyncGenerator, Mapping

from sidecar.peers.interface import Question, Rejected
from sidecar.protocol import jsonrpc, sse
from sidecar.protocol.address import TargetUrl
from sidecar.protocol.headers import Headers
from sidecar.protocol.jsonrpc import Json
from sidecar.upstream.interface import Reply, Request, Upstream, UpstreamError

_CONTENT = {"Accept": f"application/json, {sse.MEDIA_TYPE}", "Content-Type": "application/json"}


class Wire:
    """Remembers the last question's credential, for the messages that no caller asks for."""

    def __init__(self, url: TargetUrl, upstream: Upstream, most_bytes: int, occasion: Question) -> None:
        self.url = url
        self.headers = occasion.headers
        self._upstream = upstream
        self._most_bytes = most_bytes
        self._silence = occasion.silence

    async def send(
        self, method: str, fields: Mapping[str, str], message: Json | None = None, reference: str = ""
    ) -> Reply:
        """Raises Rejected for any status but success."""
        headers = Headers(
            [field for field in self.headers.items() if not field[0].lower().startswith("mcp-")]
        )
        headers.update(_CONTENT | dict(fields))
        body = jsonrpc.dump(message) if message else b""
        request = Request(method, reference or self.url.reference(), headers, body, self._silence)
        reply = await self._upstream.send(request)
        if reply.status >= 300:
            raise Rejected(reply.status, reply.headers, await self.read_all(reply))
        return reply

    async def read_all(self, reply: Reply) -> bytes:
        body = bytearray()
        try:
            while chunk := await reply.read():
                body += chunk
                self._check_size(len(body))
        finally:
            reply.close()
        return bytes(body)

    async def events(self, reply: Reply) -> AsyncGenerator[sse.Event]:
        """A plain body counts as one event."""
        if not sse.is_stream(reply.headers.get("Content-Type", "")):
            yield sse.Event(b"", await self.read_all(reply), b"")
            return
        framer = sse.Framer()
        try:
            while chunk := await reply.read():
                for event in framer.feed(chunk):
                    yield sse.parse(event)
                self._check_size(framer.held)
        finally:
            reply.close()

    def _check_size(self, size: int) -> None:
        if size > self._most_bytes:
            raise UpstreamError(f"sent a message above the gateway's maxBodyBytes of {self._most_bytes}")
