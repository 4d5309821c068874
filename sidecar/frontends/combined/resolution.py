"""A request to `/mcp` that one server answers."""

from collections.abc import Awaitable, Callable
from typing import NamedTuple

from multidict import MultiMapping

from sidecar.auth.callers import Caller
from sidecar.frontends.sessions.client import Client
from sidecar.pipeline.call import Call, RequestBody, ResponseFilter
from sidecar.pipeline.mcp_server import McpServer
from sidecar.protocol import jsonrpc
from sidecar.protocol.jsonrpc import Json
from sidecar.protocol.refusal import Refusal

Rewrite = Callable[[Json], Awaitable[Json]]


class Unknown(Refusal):
    """No server has what a request names."""

    always_in_band = True

    def __init__(self, message: str, code: int | None = None) -> None:
        super().__init__(404, "unknown_target", message, code=code or jsonrpc.INVALID_PARAMS)


class Resolution(NamedTuple):
    """`request` is the whole JSON-RPC request, in the server's own names.

    `rewrite` gives a response or a notification of that server the names of `/mcp`. It may raise a `Refusal`.
    `endpoint` is the id of the endpoint that must get the request, if it matters.
    """

    server: McpServer
    request: Json
    rewrite: Rewrite
    endpoint: str = ""

    def as_call(self, caller: Caller, headers: MultiMapping[str], body: RequestBody, client: Client) -> Call:
        """The call to admit. Its filters end with `rewrite`, whichever the guards add."""
        last = ResponseFilter(self._apply)
        return _RewrittenCall(
            caller,
            self.server,
            "POST",
            "",
            headers,
            body,
            filters=(last,),
            endpoint=self.endpoint,
            client=client.profile,
            conversation=client.conversation,
        )

    async def _apply(self, message: Json, status: int) -> Json | None:
        rewritten = await self.rewrite(message)
        return None if rewritten is message else rewritten


class _RewrittenCall(Call):
    """Keeps its last filter last, so that guards see the server's own names."""

    __slots__ = ()

    def with_filter(self, response_filter: ResponseFilter) -> Call:
        return self._replace(filters=(*self.filters[:-1], response_filter, self.filters[-1]))
