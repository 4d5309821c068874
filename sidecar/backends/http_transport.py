"""Sending the gateway's own MCP messages to a URL, and reading what comes back."""

import asyncio
import io
import re
from collections.abc import AsyncGenerator, Mapping
from contextlib import closing, suppress

from multidict import istr

from sidecar.backends.interface import HttpStatusError, McpRequest, Reserve, TooLarge, parse_message
from sidecar.protocol import jsonrpc, mcp, sse
from sidecar.protocol.address import TargetUrl
from sidecar.protocol.headers import Headers
from sidecar.protocol.jsonrpc import Json
from sidecar.resources import pacing
from sidecar.upstream.event_reader import EventReader
from sidecar.upstream.interface import Reply, Request, Upstream, UpstreamError
from sidecar.version import USER_AGENT

# The client's values of these describe its message to the gateway, not the gateway's to the server.
_is_mcp_header = re.compile(r"mcp-(session-id|protocol-version|method|name|param-.*)", re.I).fullmatch
_CONTENT_HEADERS = Headers(mcp.CONTENT_HEADERS)
_USER_AGENT = istr("User-Agent")
DRAIN_SECONDS = 0.25


class HttpTransport:
    def __init__(self, url: TargetUrl, upstream: Upstream, max_bytes: int) -> None:
        self.url = url
        self._upstream = upstream
        self._max_bytes = max_bytes

    async def send(
        self,
        cause: McpRequest,
        method: str,
        fields: Mapping[str, str],
        message: Json | None = None,
        path_qs: str = "",
    ) -> Reply:
        """Send with the headers and the timeout of `cause`. Raises HttpStatusError unless it succeeds."""
        headers = cause.headers.copy()
        for name in cause.headers:
            if name[0] in "Mm" and _is_mcp_header(name):
                headers.popall(name, None)
        headers.update(_CONTENT_HEADERS)
        headers.update(fields)
        headers.setdefault(_USER_AGENT, USER_AGENT)
        body = jsonrpc.dump(message) if message else b""
        request = Request(method, path_qs or self.url.path_qs(), headers, body, cause.read_timeout)
        reply = await (cause.send(self._upstream, request) if cause.send else self._upstream.send(request))
        if reply.status >= 300:
            with closing(reply):
                body = await self.read_all(reply, cause.reserve)
            raise HttpStatusError(reply.status, reply.headers, body, await parse_message(body))
        return reply

    async def events(self, reply: Reply, reserve: Reserve) -> AsyncGenerator[sse.Event]:
        """A plain body counts as one event."""
        if not sse.is_stream(reply.headers.get("Content-Type", "")):
            yield sse.Event(data=await self.read_all(reply, reserve))
            return
        reader = EventReader(reply, self._check_size, reserve)
        while events := await reader.read():
            events.reverse()
            while events:  # Each is dropped as it is parsed, so that a large one is not held twice.
                yield await pacing.run(sse.parse(events.pop()))
                if events:
                    await pacing.checkpoint()

    async def read_all(self, reply: Reply, reserve: Reserve) -> bytes:
        if whole := reply.take_whole():
            self._check_size(len(whole))
            reserve(len(whole))
            return whole
        body = io.BytesIO()
        while chunk := await reply.read():
            body.write(chunk)
            self._check_size(body.tell())
            reserve(body.tell())
        return body.getvalue()

    def _check_size(self, size: int) -> None:
        if size > self._max_bytes:
            raise TooLarge(self._max_bytes)


async def drain_and_close(reply: Reply, seconds: float | None = None) -> None:
    """Read and discard the rest of a reply for a moment, so that its connection can be reused."""
    with closing(reply), suppress(TimeoutError, UpstreamError):
        async with asyncio.timeout(seconds or DRAIN_SECONDS):
            while await reply.read():
                pass
