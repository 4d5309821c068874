"""MCP over Streamable HTTP at `/mcp/NAME`. Session ids are sealed, so that only their user can use them.

Where a server has several endpoints, the seal also says which one has the session.
"""

from sidecar.auth import seals
from sidecar.credentials.per_user import ConsentNeeded
from sidecar.frontends import intake, mcp_base, mcp_elicitation
from sidecar.frontends.mcp_affinity import Affinity
from sidecar.frontends.mcp_listening import listening_to_every_endpoint
from sidecar.frontends.mcp_session_search import SessionSearch
from sidecar.pipeline.call import Call, RequestBody
from sidecar.pipeline.endpoints import EndpointGone
from sidecar.pipeline.exchange import Exchange
from sidecar.pipeline.mcp_server import McpServer
from sidecar.pipeline.pipeline import Pipeline
from sidecar.pipeline.snapshot import Snapshot
from sidecar.pipeline.target import Target
from sidecar.protocol import jsonrpc, mcp, sse
from sidecar.protocol.headers import Headers
from sidecar.protocol.jsonrpc import Json
from sidecar.protocol.refusal import Refusal
from sidecar.version import VERSION


class McpFrontend(mcp_base.McpFrontendBase):
    def __init__(self, pipeline: Pipeline) -> None:
        super().__init__(pipeline)
        self._search = SessionSearch(pipeline)
        self._affinity = Affinity(pipeline.records)

    def target_label(self, snapshot: Snapshot, name: str = "", subpath: str = "") -> str:
        return intake.target_label(snapshot.servers, name)

    async def serve(self, exchange: Exchange, name: str, subpath: str) -> None:
        server = intake.find_target(exchange.snapshot.servers, name, McpServer)
        intake.check_access(exchange, server)
        intake.check_proxyable(exchange, subpath)
        try:
            await self.proxy(exchange, server, subpath, await mcp_base.read_body(exchange))
        except ConsentNeeded as needed:
            await answer_without_credential(exchange, needed)

    async def proxy(self, exchange: Exchange, server: McpServer, subpath: str, body: RequestBody) -> None:
        call = mcp_elicitation.read_mark(exchange, self._make_call(exchange, server, subpath, body))
        call = self._open_session(exchange, call)
        if call.endpoint or not server.endpoints.only:
            call = await self._route(exchange, call, server)
        await self._pipeline.proxy(exchange, call)

    def rewrite_reply_headers(self, exchange: Exchange, call: Call, headers: Headers) -> None:
        if session := headers.get(mcp.SESSION_HEADER):
            headers[mcp.SESSION_HEADER] = self._seal(exchange, call.target, session, "session")
        mcp_elicitation.add_mark(exchange, headers)

    def _make_call(self, exchange: Exchange, server: McpServer, subpath: str, body: RequestBody) -> Call:
        request, rpc_method = exchange.request, exchange.record.method
        method, headers = request.method, request.headers
        if body.data:
            exempt = mcp_base.count_exempt(body.rpc) if method == "POST" and not subpath else 0
            listens, cancels = rpc_method == mcp.LISTEN, rpc_method == mcp.CANCELLED
        else:
            listens = method == "GET"
            cancels = method == "DELETE" and not subpath and bool(headers.get(mcp.SESSION_HEADER))
            exempt = cancels or (listens and not subpath and sse.is_accepted(headers))
        return Call(
            exchange.caller,
            server,
            method,
            subpath,
            headers,
            body,
            exempt,
            listens,
            cancels,
            query=request.query,
        )

    def _open_session(self, exchange: Exchange, call: Call) -> Call:
        sealed = call.headers.get(mcp.SESSION_HEADER)
        if sealed is None:
            return call
        session, endpoint = self._unseal(exchange, call.target, sealed, "session") if sealed else ("", "")
        # Replaced even when empty, or a second such header would pass unchecked.
        exchange.target_headers[mcp.SESSION_HEADER] = session
        return call._replace(endpoint=endpoint) if endpoint and not call.path else call

    async def _route(self, exchange: Exchange, call: Call, server: McpServer) -> Call:
        """The call, bound for the endpoint that began its session, its stream or its task."""
        session = exchange.target_headers.get(mcp.SESSION_HEADER, "")
        if not (session or call.path):
            rpc = call.body.rpc
            if rpc and call.listens:
                return listening_to_every_endpoint(self._pipeline, exchange, call)
            return await self._affinity.route(exchange, call, server, rpc) if rpc else call
        try:
            if not call.endpoint:
                call = call._replace(endpoint=await self._search.endpoint_of(call, session))
            await server.endpoints.find(call.endpoint)  # Now, because later the 404 could be sent in-band.
        except EndpointGone:
            raise _unknown_session(server) from None
        return call

    def _seal(self, exchange: Exchange, server: Target, value: str, purpose: str) -> str:
        assert exchange.attempt
        endpoint = "" if server.endpoints.only else exchange.attempt.endpoint.id
        keys = exchange.snapshot.seal_keys
        return seals.seal_with_endpoint(keys, value, endpoint, purpose, exchange.caller.id, server.key)

    def _unseal(self, exchange: Exchange, server: Target, sealed: str, purpose: str) -> tuple[str, str]:
        """The value, and the id of its endpoint if the seal has one."""
        keys = exchange.snapshot.seal_keys
        opened = seals.unseal_with_endpoint(keys, sealed, purpose, exchange.caller.id, server.key)
        if opened is None:
            raise _unknown_session(server)
        return opened


def _unknown_session(server: Target) -> Refusal:
    return Refusal(
        404, "unknown_session", f"This user has no such session with {server.title}. Start a new one."
    )


async def answer_without_credential(exchange: Exchange, needed: Refusal) -> None:
    """Answer the handshake in the server's place, or the agent would never get far enough to see `needed`."""
    if (call := exchange.call) is None or exchange.response.has_begun:
        raise needed
    name, rpc = call.target.name, call.body.rpc
    if call.http_method != "POST" and isinstance(needed, ConsentNeeded):
        # 405 tells a client that there is no stream to listen to and no session to end.
        raise Refusal(405, needed.reason, f"Connect {name} first, at {needed.url}", headers={"Allow": "POST"})
    if rpc is None or call.sse_stream:
        raise needed
    if not rpc.ids:
        return exchange.response.send(202, Headers())
    if exchange.record.method not in mcp.HANDSHAKES:
        raise needed
    announces = {"listChanged": True} if call.target.credentials.fetches_tokens else {}
    capabilities: Json = dict.fromkeys(("tools", "resources", "prompts"), announces)
    result = mcp.handshake_result(
        await call.body.document(), {"name": name, "version": VERSION}, capabilities
    )
    return exchange.response.send_json(jsonrpc.result(rpc.ids[0], result))
