"""An MCP server's backend, with every request made as part of one attempt."""

from collections.abc import Awaitable, Callable
from functools import partial
from typing import TYPE_CHECKING

from sidecar.backends.interface import HttpStatusError, McpBackend, McpRequest
from sidecar.pipeline.endpoints import Endpoint
from sidecar.pipeline.mcp_server import McpServer
from sidecar.protocol.jsonrpc import Json
from sidecar.upstream.interface import NotCounted, UpstreamError

if TYPE_CHECKING:
    from sidecar.pipeline.attempt import Attempt


class McpAttempt:
    __slots__ = ("_attempt", "_server")

    def __init__(self, attempt: "Attempt", server: McpServer) -> None:
        self._attempt = attempt
        self._server = server

    async def describe(self, request: McpRequest) -> Json:
        # Usually answered from an earlier handshake, so only a failure says anything about health.
        return await self._call(lambda backend, request: backend.describe(request), request)

    async def send_request(self, request: McpRequest) -> Json:
        response = await self._call(lambda backend, request: backend.send_request(request), request)
        if not request.is_listening:
            self._attempt.got_reply(200)
        return response

    async def _call(
        self, send: Callable[[McpBackend, McpRequest], Awaitable[Json]], request: McpRequest
    ) -> Json:
        attempt, server = self._attempt, self._server
        server.credentials.add_to(request.headers, attempt.caller)
        if server.credentials.fetches_tokens:
            request = request._replace(send=partial(server.credentials.send, attempt.caller))
        if not server.endpoints.only:
            attempt.prefer(server.session_endpoint(attempt.caller))
            request = _keeping_session(_staying(request, attempt), attempt, server)
        elif attempt.if_unsent:
            request = _staying(request, attempt)

        async def send_to(endpoint: Endpoint) -> Json:
            try:
                return await send(server.backend(attempt.caller, endpoint, request), request)
            except UpstreamError as error:
                if request.is_listening:  # Load balancers cut idle streams, so this is no verdict on health.
                    raise NotCounted(str(error)) from None
                if isinstance(error, HttpStatusError):
                    attempt.got_reply(error.status)
                raise

        return await attempt.run(send_to)


def _staying(request: McpRequest, attempt: "Attempt") -> McpRequest:
    """A request stays at the endpoint that accepts it."""

    def accepted() -> None:
        attempt.stay()  # A backend may connect again for it, and that failure must not move it.
        request.accepted()

    return request._replace(accepted=accepted)


def _keeping_session(request: McpRequest, attempt: "Attempt", server: McpServer) -> McpRequest:
    """A caller stays at an endpoint that keeps a session."""

    def in_session() -> None:
        server.note_session(attempt.caller, attempt.endpoint)
        if request.in_session:
            request.in_session()

    return request._replace(in_session=in_session)
