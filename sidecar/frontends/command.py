"""A command server at `/mcp/NAME`. It speaks no HTTP, so the gateway is the MCP server in front of it."""

from functools import partial
from typing import NamedTuple

from sidecar.frontends import intake, mcp_base
from sidecar.frontends.sessions.client import Client
from sidecar.frontends.sessions.sessions import Sessions
from sidecar.pipeline.call import Call, RequestBody
from sidecar.pipeline.catalog import Catalog
from sidecar.pipeline.exchange import Exchange
from sidecar.pipeline.mcp_server import McpServer
from sidecar.pipeline.pipeline import Pipeline
from sidecar.pipeline.snapshot import Snapshot
from sidecar.protocol.refusal import Refusal


class CommandFrontend(mcp_base.McpFrontendBase):
    def __init__(self, pipeline: Pipeline, catalog: Catalog) -> None:
        super().__init__(pipeline)
        self.sessions = Sessions(pipeline, "command", catalog)

    def target_label(self, snapshot: Snapshot, name: str = "", subpath: str = "") -> str:
        return intake.target_label(snapshot.servers, name)

    async def serve(self, exchange: Exchange, name: str, subpath: str) -> None:
        server = _find(exchange, name)
        intake.check_proxyable(exchange, subpath)
        open_view = partial(self.open_view, exchange, name)
        if subpath:
            raise Refusal(404, "unknown_route", "This server has no path beneath its own.")
        if exchange.request.method != "POST":
            return await self.sessions.serve_bodiless(exchange, server.key, open_view)
        body = await mcp_base.read_body(exchange)
        pass_on = partial(self.call, exchange, server, body)
        return await self.sessions.serve(exchange, body, server.key, open_view, pass_on)

    def open_view(self, exchange: Exchange, name: str, client: Client) -> "_OneServer":
        return _OneServer([_find(exchange, name)])

    async def call(self, exchange: Exchange, server: McpServer, body: RequestBody, client: Client) -> None:
        exempt, headers = mcp_base.count_exempt(body.rpc), exchange.request.headers
        # The gateway acts on notifications and answers itself, so they pass an open breaker.
        is_own = bool(body.rpc and not body.rpc.ids)
        call = Call(exchange.caller, server, "POST", "", headers, body, exempt=exempt, cancels=is_own)
        call = call._replace(client=client.profile, conversation=client.conversation)
        if client.profile.is_stateless:
            await self.sessions.check_parameter_headers(exchange, server, client, await body.document())
        await self.sessions.call_server(exchange, call, server, client)


class _OneServer(NamedTuple):
    servers: list[McpServer]

    async def resolve_uri(self, uri: str) -> tuple[McpServer, str]:
        return self.servers[0], uri


def _find(exchange: Exchange, name: str) -> McpServer:
    server = intake.find_target(exchange.snapshot.servers, name, McpServer)
    intake.check_access(exchange, server)
    return server
