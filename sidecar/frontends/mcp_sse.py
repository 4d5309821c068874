"""MCP's older HTTP+SSE transport at `/mcp/NAME`.

The client opens a stream with GET. The server's first event, `endpoint`, says where to POST, and every
answer comes on the stream. The gateway seals that URL together with the stream's id, so any replica can
take a POST, and can send a refusal to the replica that holds the stream.

A GET may also be a listening stream of Streamable HTTP. That has no `endpoint` event, and passes unchanged.
"""

import asyncio
import itertools
from contextlib import suppress
from functools import partial

from sidecar.auth import seals
from sidecar.frontends.mcp import McpFrontend
from sidecar.pipeline import forward
from sidecar.pipeline.call import Call, RequestBody
from sidecar.pipeline.exchange import Exchange
from sidecar.pipeline.mcp_server import McpServer
from sidecar.pipeline.pipeline import Pipeline
from sidecar.pipeline.response import Downstream
from sidecar.protocol import jsonrpc, mcp, sse
from sidecar.protocol.headers import Headers
from sidecar.protocol.jsonrpc import Json, RequestId
from sidecar.protocol.refusal import BadGateway, Refusal
from sidecar.store.interface import Store
from sidecar.store.mailbox import POLL_SECONDS, Mailbox
from sidecar.upstream.interface import Request, UpstreamError

POST_PREFIX = "~sse/"
_MAX_URL_BYTES = 16 * 1024
_MAX_UNREAD_BYTES = 64 * 1024
_CANCEL_SECONDS = 5.0


class McpSseFrontend(McpFrontend):
    def __init__(self, pipeline: Pipeline) -> None:
        super().__init__(pipeline)
        self.streams = SseStreams(pipeline.store)

    async def rewrite_event(self, exchange: Exchange, call: Call, event: sse.Event) -> bytes | None:
        """Point the `endpoint` event at the gateway."""
        if event.name != b"endpoint" or not exchange.record.is_listening:
            return None
        server = call.target
        if len(event.data) > _MAX_URL_BYTES:
            raise BadGateway("bad_reply", f"The {server.title} announced an endpoint that is too long.")
        assert exchange.attempt
        url = exchange.attempt.endpoint.url
        announced = url.sse_endpoint(event.data, call.path_qs(url))
        if announced is None:
            raise BadGateway("bad_reply", f"The {server.title} announced an endpoint that is no URL.")
        await self.streams.register(call.sse_stream, exchange, announced)
        if exchange.snapshot.guards[server].holders:
            exchange.cleanups.append(partial(self._pipeline.holding.cancel_all, exchange))
        sealed = self._seal(exchange, server, "\n".join([call.sse_stream, *announced]), "endpoint")
        path = f"{exchange.snapshot.public_path}{server.route}/{POST_PREFIX}{sealed}"
        return sse.encode_text(path.encode(), event.other_lines)

    async def refuse(self, exchange: Exchange, refusal: Refusal) -> None:
        """The client reads only its stream, so the refusal of a POST goes there if it can."""
        call = exchange.call
        if call is None or call.http_method != "POST" or not (call.body.rpc and call.body.rpc.ids):
            return await super().refuse(exchange, refusal)
        answers = [jsonrpc.dump(refusal.answer(request_id, self.kind)) for request_id in call.body.rpc.ids]
        if all([await self.streams.deliver(call.sse_stream, answer) for answer in answers]):
            return exchange.response.send(202, Headers(refusal.headers))
        return exchange.response.send_refusal(
            refusal, refusal.status, call.body.rpc.refused(refusal, self.kind)
        )

    async def send_on_stream(self, stream: str, message: Json) -> bool:
        return await self.streams.deliver(stream, jsonrpc.dump(message))

    async def cancel_request(self, exchange: Exchange, id: RequestId, reason: str) -> None:
        call, attempt = exchange.call, exchange.attempt
        if not (call and attempt and (announced := self.streams.endpoint_of(call.sse_stream))):
            return
        headers = forward.request_headers(exchange, call)
        headers.update({"Content-Type": "application/json", "Accept": "*/*"})
        body = jsonrpc.notification(mcp.CANCELLED, {"requestId": id, "reason": reason})
        path_qs = attempt.endpoint.url.with_query(*announced)
        with suppress(UpstreamError, Refusal):  # The client has its error whether or not this arrives.
            request = Request("POST", path_qs, headers, jsonrpc.dump(body), _CANCEL_SECONDS)
            (await attempt.send_unreported(request)).close()

    def _make_call(self, exchange: Exchange, server: McpServer, subpath: str, body: RequestBody) -> Call:
        headers = exchange.request.headers
        if not subpath.startswith(POST_PREFIX):
            if mcp.SESSION_HEADER not in headers and sse.is_accepted(headers):
                seals.require(exchange.snapshot.seal_keys)  # Now: a stream that has begun cannot say 503.
            call = super()._make_call(exchange, server, subpath, body)
            return call._replace(sse_stream=self.streams.new_id() if call.listens else "")

        opened, endpoint = self._unseal(exchange, server, subpath.removeprefix(POST_PREFIX), "endpoint")
        if exchange.request.method != "POST":
            message = "An HTTP+SSE endpoint takes only POST."
            raise Refusal(405, "method_not_allowed", message, headers={"Allow": "POST"})
        stream, path, query = opened.split("\n")
        call = super()._make_call(exchange, server, "", body)
        return call._replace(sse_stream=stream, path=path, query=query, endpoint=endpoint)


class SseStreams:
    """The HTTP+SSE streams that this replica holds, and delivery to those that other replicas hold."""

    def __init__(self, store: Store) -> None:
        self._mailbox = Mailbox(store)
        self._streams: dict[str, _Stream] = {}
        self._numbers = itertools.count()
        self._has_streams = asyncio.Event()

    def new_id(self) -> str:
        return f"{self._mailbox.address}:{next(self._numbers)}"

    async def register(self, stream: str, exchange: Exchange, endpoint: tuple[str, str]) -> None:
        if stream in self._streams:
            return
        self._streams[stream] = _Stream(exchange.response.downstream, endpoint)
        exchange.cleanups.append(lambda: self._streams.__delitem__(stream))
        if not self._has_streams.is_set():
            await self._collect()  # Makes this replica reachable before the client can need it.
            self._has_streams.set()

    def endpoint_of(self, stream: str) -> tuple[str, str] | None:
        """The path and query at which the server takes this stream's messages."""
        return self._streams[stream].endpoint if stream in self._streams else None

    async def deliver(self, stream: str, message: bytes) -> bool:
        """Send a message on a stream, on whichever replica holds it. False if it is gone or full."""
        address = stream.partition(":")[0]
        if address == self._mailbox.address:
            return self._write(stream, message)
        return await self._mailbox.send(address, (stream, message.decode()))

    async def deliver_forever(self) -> None:
        while True:
            if not self._streams:
                self._has_streams.clear()
            await self._has_streams.wait()
            await asyncio.sleep(POLL_SECONDS)
            await self._collect()

    async def _collect(self) -> None:
        for stream, message in await self._mailbox.collect():
            self._write(stream, message.encode())

    def _write(self, stream: str, message: bytes) -> bool:
        return stream in self._streams and self._streams[stream].send(message)


class _Stream:
    """Refusals have no back-pressure, so the bytes of them that a client leaves unread are bounded."""

    def __init__(self, downstream: Downstream, endpoint: tuple[str, str]) -> None:
        self.endpoint = endpoint
        self._downstream = downstream
        self._unread = 0

    def send(self, message: bytes) -> bool:
        unread = self._unread + len(message) if self._downstream.is_backed_up else 0
        if unread > _MAX_UNREAD_BYTES:
            return False
        self._unread = unread
        self._downstream.write(sse.encode_text(message, b"event: message\n"))
        return True
