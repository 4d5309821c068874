"""Reading an agent's whole reply, where the gateway answers the client from one or several of them."""

import io
from typing import Any, NamedTuple

from sidecar.pipeline import forward
from sidecar.pipeline.attempt import Attempt
from sidecar.pipeline.call import Call
from sidecar.pipeline.errors import bad_gateway, check_reply_size
from sidecar.pipeline.exchange import Exchange
from sidecar.pipeline.pipeline import Pipeline
from sidecar.protocol import coding, jsonrpc
from sidecar.protocol import headers as header_rules
from sidecar.protocol.address import TargetUrl
from sidecar.protocol.headers import Headers
from sidecar.protocol.refusal import BadGateway
from sidecar.resources import pacing
from sidecar.resources.memory import Reservation
from sidecar.upstream.interface import Reply, Request, UpstreamError


class AgentReply(NamedTuple):
    """A reply, with its headers fit for the client."""

    status: int
    headers: Headers
    body: bytes

    async def document(self) -> Any:
        """None unless it is a success and JSON. May raise TooManyValues."""
        return await pacing.run(jsonrpc.parse(self.body)) if self.status < 300 else None


class AgentFetcher:
    """Makes requests as part of one attempt. The last body counts as the caller's memory."""

    def __init__(self, pipeline: Pipeline, exchange: Exchange, attempt: Attempt) -> None:
        self.attempt = attempt
        self._metrics = pipeline.metrics
        self._exchange = exchange
        self._held = Reservation(pipeline.budget, exchange.caller.id)
        exchange.cleanups.append(self.release)

    def release(self) -> None:
        self._held.resize(0)

    async def fetch(self, call: Call) -> AgentReply:
        attempt, target = self.attempt, call.target
        attempt.report()  # The request before this one.
        try:
            reply = await attempt.send(lambda url: self._request(call, url))
        except UpstreamError as error:
            raise bad_gateway(target, error, self._metrics) from None
        try:
            self._metrics.first_byte.observe(attempt.latency, target.kind, target.name)
            if reply.status in (401, 403):
                target.credentials.check_challenge(reply.status, reply.headers)
            return await self._read(call, reply)
        except UpstreamError as error:
            if reply.status < 500:  # A failing status has been reported already.
                attempt.report_failure(error)
            raise bad_gateway(target, error, self._metrics) from None
        finally:
            reply.close()

    async def try_fetch(self, call: Call) -> AgentReply | None:
        """After `fetch`, for a path that may not be the agent's, and so says nothing about its health."""
        try:
            reply = await self.attempt.send_unreported(self._request(call, self.attempt.endpoint.url))
            try:
                return await self._read(call, reply) if reply.status == 200 else None
            finally:
                reply.close()
        except UpstreamError:
            return None

    def _request(self, call: Call, url: TargetUrl) -> Request:
        headers = forward.request_headers(self._exchange, call)
        for name in header_rules.PARTIAL_OR_CACHED:
            headers.popall(name, None)
        return Request(call.http_method, call.path_qs(url), headers, call.body.data, call.target.read_timeout)

    async def _read(self, call: Call, reply: Reply) -> AgentReply:
        if coding.declared(reply.headers.getall("Content-Encoding", [])):
            message = f"The {call.target.title} compressed its reply in a way that the gateway cannot read."
            raise BadGateway("bad_reply", message)
        body = io.BytesIO()
        while chunk := await reply.read():
            body.write(chunk)
            check_reply_size(call.target, self._exchange.snapshot.config.max_body_bytes, body.tell())
            self._held.resize(body.tell())
        headers, url = header_rules.for_client(reply.headers), self.attempt.endpoint.url
        if location := headers.get("Location"):
            public_url = self._exchange.public_url + call.target.route
            headers["Location"] = url.public_location(location, call.path_qs(url), public_url)
        return AgentReply(reply.status, headers, body.getvalue())
