"""The route tables: every path that the gateway serves, who may use it, and what serves it."""

import asyncio
import re
from collections.abc import Awaitable, Callable, Sequence
from functools import partial

from sidecar.auth.controls import Controls
from sidecar.credentials.oauth.state import OAuthState
from sidecar.frontends.a2a import A2aFrontend
from sidecar.frontends.combined.frontend import CombinedFrontend
from sidecar.frontends.command import CommandFrontend
from sidecar.frontends.isolation.processes import UserProcesses
from sidecar.frontends.mcp import McpFrontend
from sidecar.frontends.mcp_sse import POST_PREFIX, McpSseFrontend
from sidecar.frontends.oauth_servers import OAuthServers
from sidecar.pipeline.catalog import Catalog
from sidecar.pipeline.exchange import Exchange
from sidecar.pipeline.pipeline import Pipeline
from sidecar.pipeline.snapshot import Snapshot
from sidecar.protocol.refusal import Refusal
from sidecar.server import access, listings, resource_metadata
from sidecar.server.account_metrics import AccountMetrics
from sidecar.server.admin.api import AdminApi
from sidecar.server.admin.control import Control
from sidecar.server.admin.pages.routes import AdminPages
from sidecar.server.admin.transfer import Transfer
from sidecar.server.approvals import ApprovalsApi
from sidecar.server.connect.routes import Connect
from sidecar.server.connection_table import ConnectionTable
from sidecar.server.console.routes import Console
from sidecar.server.feature_metrics import FeatureMetrics
from sidecar.server.login.routes import Login
from sidecar.server.router import Check, Route, Router
from sidecar.server.scrape import Scrape
from sidecar.server.shedding import Shedding
from sidecar.store.records.reencryption import Reencryption

_ANY_METHOD = ()
_TARGET = r"/([^/]+)(?:/(.*))?"  # A name and a subpath.


class Routes:
    """Holds the handlers, which outlive a reload, and builds the routers for each configuration."""

    def __init__(
        self,
        pipeline: Pipeline,
        catalog: Catalog,
        controls: Controls,
        connections: ConnectionTable,
        user_processes: UserProcesses,
        oauth: OAuthState,
        reencryption: Reencryption,
        stopping: asyncio.Event,
    ) -> None:
        self.mcp_sse = McpSseFrontend(pipeline)
        self._mcp = McpFrontend(pipeline)
        self._a2a = A2aFrontend(pipeline)
        self._combined = CombinedFrontend(pipeline, catalog)
        self._command = CommandFrontend(pipeline, catalog)
        self._oauth_servers = OAuthServers(catalog, self._command)
        self._control = Control(pipeline, controls)
        self._admin_api = AdminApi(self._control)
        self._admin_pages = AdminPages(pipeline, self._control)
        self._transfer = Transfer(pipeline.records, self._control.changes)
        self._login = Login(pipeline)
        self._connect = Connect(pipeline)
        self._approvals = ApprovalsApi(pipeline, controls.approvals, self._control.changes)
        self._console = Console(pipeline, self._approvals)
        sessions = (self._combined.sessions, self._command.sessions)
        features = FeatureMetrics(pipeline, controls, self._control.calls.writer, sessions, user_processes)
        accounts = AccountMetrics(self._login, self._connect, oauth, reencryption)
        self._scrape = Scrape(pipeline, connections, features, accounts)
        self._pipeline = pipeline
        self._stopping = stopping

    def main(self, snapshot: Snapshot, shedding: Shedding) -> Router:
        config, mcp, sse, a2a, combined = snapshot.config, self._mcp, self.mcp_sse, self._a2a, self._combined
        commands = {name for name, server in snapshot.servers.items() if server.config.command}
        routes = [
            Route(f"/mcp{_TARGET}", frontend.serve, access.CALLER, _ANY_METHOD, frontend, names=names)
            for frontend, names in ((self._command, commands), (combined, set(config.toolsets)))
            if names
        ]
        if with_oauth := OAuthServers.names(snapshot):
            routes += [
                Route(
                    "/mcp/([^/]+)/?",
                    self._oauth_servers.serve,
                    access.CALLER,
                    methods,
                    proxy,
                    names=with_oauth,
                )
                for methods, proxy in ((["GET"], sse), (_ANY_METHOD, mcp))
            ]
        routes += [
            Route(rf"/mcp/([^/]+)/({POST_PREFIX}.*)", sse.serve, access.CALLER, _ANY_METHOD, sse),
            Route(f"/mcp{_TARGET}", sse.serve, access.CALLER, ["GET"], sse),
            Route(f"/mcp{_TARGET}", mcp.serve, access.CALLER, _ANY_METHOD, mcp),
            Route("/mcp/?", combined.serve, access.CALLER, _ANY_METHOD, combined),
            Route(f"/a2a{_TARGET}", a2a.serve, access.CALLER, _ANY_METHOD, a2a),
            *self._health_routes(),
            Route("/v1/mcp/servers", listings.servers, access.CALLER),
            Route("/v1/agents", listings.agents, access.CALLER),
        ]
        if config.issuers or config.login:
            pattern = f"{re.escape(resource_metadata.PATH)}(/.*)?"
            routes.append(Route(pattern, resource_metadata.serve, access.ANYONE))
        if config.metrics.enabled:
            routes.append(_monitoring(config.metrics.path, self._scrape.serve, access.SCRAPER))
        for part in (self._login, self._connect, self._approvals, self._console):
            routes += part.routes(snapshot)
        if config.admin.enabled:
            routes += [*self._admin_api.routes(), *self._transfer.routes(), *self._admin_pages.routes()]
        return Router(self._pipeline, shedding, snapshot, routes, Route("", _not_found, access.ANYONE))

    def metrics_port(self, snapshot: Snapshot, shedding: Shedding) -> Router:
        routes, metrics = self._health_routes(), snapshot.config.metrics
        if metrics.enabled:
            routes.append(_monitoring(metrics.path, self._scrape.serve))
        return Router(self._pipeline, shedding, snapshot, routes, Route("", _not_found, is_logged=False))

    def embedded(self, snapshot: Snapshot, shedding: Shedding, secret_path: str) -> Router:
        checks = (partial(access.secret_path, secret_path), access.host_and_origin)
        only = Route("", self._combined.serve, checks, frontend=self._combined)
        return Router(self._pipeline, shedding, snapshot, [], only)

    def _health_routes(self) -> list[Route]:
        return [_monitoring("/healthz", _alive), _monitoring("/readyz", self._ready)]

    async def _ready(self, exchange: Exchange) -> None:
        if self._stopping.is_set():
            raise Refusal(503, "shutting_down", "This replica is shutting down. Use another.")
        await _alive(exchange)


def _monitoring(path: str, handler: Callable[..., Awaitable[None]], checks: Sequence[Check] = ()) -> Route:
    return Route(re.escape(path), handler, checks, is_logged=False, may_be_shed=False)


async def _alive(exchange: Exchange) -> None:
    exchange.response.send_json({"status": "ok"})


async def _not_found(exchange: Exchange) -> None:
    raise Refusal(404, "unknown_route", "There is no such route. Targets are at /mcp/NAME and /a2a/NAME.")
