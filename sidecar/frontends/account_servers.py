"""`/mcp/NAME` for a server at which each user connects an account.

A server gives no session to a user who has no token. So the gateway keeps such a client's session itself, as
it does for a command server, and the client goes on in it once the account is connected. It also keeps that
of a client that takes URL elicitations, which only the handshake says. All else is proxied.
"""

from functools import partial

from sidecar.credentials.oauth.user_accounts import AccountCredentials
from sidecar.credentials.per_user import ConsentNeeded
from sidecar.frontends import intake, mcp_base
from sidecar.frontends.account_changes import AccountChanges
from sidecar.frontends.account_offers import AccountOffers, takes_urls
from sidecar.frontends.command import CommandFrontend
from sidecar.frontends.mcp import McpFrontend, answer_without_credential
from sidecar.frontends.sessions.client import Client, open_session
from sidecar.pipeline.call import RequestBody
from sidecar.pipeline.catalog import METHODS, Catalog
from sidecar.pipeline.exchange import Exchange
from sidecar.pipeline.mcp_server import McpServer
from sidecar.pipeline.snapshot import Snapshot
from sidecar.protocol import jsonrpc, mcp, mcp_compat
from sidecar.protocol.mcp_client import ClientProfile
from sidecar.protocol.refusal import Refusal
from sidecar.store.interface import StoreDown


class AccountServers:
    def __init__(self, catalog: Catalog, served: CommandFrontend) -> None:
        self._served = served
        self._sessions = served.sessions
        self._changes = AccountChanges(catalog, served.sessions)
        self._offers = AccountOffers(self._changes)

    @staticmethod
    def names(snapshot: Snapshot) -> set[str]:
        servers = snapshot.servers.items()
        return {name for name, server in servers if isinstance(server.credentials, AccountCredentials)}

    async def serve(self, exchange: Exchange, name: str) -> None:
        """The route's frontend is the proxy."""
        proxy = exchange.frontend
        assert isinstance(proxy, McpFrontend)
        server = intake.find_target(exchange.snapshot.servers, name, McpServer.noun, "/v1/mcp/servers")
        intake.check_access(exchange, server)
        has_own_session = self._has_own_session(exchange, server)
        if exchange.request.method != "POST":
            return await (self._served if has_own_session else proxy).serve(exchange, name, "")
        intake.check_proxyable(exchange, "")
        body = await mcp_base.read_body(exchange)
        if exchange.record.method in METHODS.values():
            await self._changes.catch_up(exchange.snapshot.controls.records)
        client = await _declared_client(body)
        if has_own_session or await _begins_own_session(exchange, server, client):
            open_view = partial(self._served.open_view, exchange, name)
            pass_on = partial(self._pass_on, exchange, server, body)
            return await self._sessions.serve(exchange, body, server.key, open_view, pass_on)
        return await self._offers.serve(
            exchange, body, Client(client), partial(proxy.serve_body, exchange, server, "", body)
        )

    def _has_own_session(self, exchange: Exchange, server: McpServer) -> bool:
        if not (sealed := exchange.request.headers.get(mcp.SESSION_HEADER)):
            return False
        try:
            open_session(self._sessions.seal_keys(exchange), sealed, exchange.caller.id, server.key)
        except Refusal:
            return False
        return True

    async def _pass_on(
        self, exchange: Exchange, server: McpServer, body: RequestBody, client: Client
    ) -> None:
        send = partial(self._served.call, exchange, server, body, client)
        try:
            await self._offers.serve(exchange, body, client, send)
        except ConsentNeeded as needed:
            if exchange.call is None or exchange.response.has_begun:
                raise
            if exchange.record.method == "ping" and body.rpc and body.rpc.ids:
                return exchange.response.send_json(jsonrpc.result(body.rpc.ids[0], {}))
            await answer_without_credential(exchange, exchange.call, needed)
        return None


async def _declared_client(body: RequestBody) -> ClientProfile:
    """What this one request says of its client. A body that says nothing is not read further."""
    message = body.rpc and body.rpc.only
    if not (message and message.expects_answer and b'"elicitation"' in body.data):
        return ClientProfile()
    document = await body.document()
    if message.method == "initialize":
        return Client.of_initialize(document, 0).profile
    return (
        Client.of_stateless(document).profile if mcp_compat.stateless_version(document) else ClientProfile()
    )


async def _begins_own_session(exchange: Exchange, server: McpServer, client: ClientProfile) -> bool:
    method, credentials = exchange.record.method, server.credentials
    if method not in ("initialize", mcp.LISTEN):
        return False
    if method == "initialize" and takes_urls(client):
        return True
    assert isinstance(credentials, AccountCredentials)
    try:
        return (await credentials.account(exchange.caller)).state in ("not_connected", "expired")
    except StoreDown:
        return False
