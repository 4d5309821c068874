"""`/mcp/NAME` for a server with `oauth`.

A server gives no session to a caller who has no token, and a client gives up if its handshake fails or is
slow. So the gateway then answers it and keeps the session itself, as it does for a command server, and the
client goes on in it once there is a token. It also keeps that of a client that takes URL elicitations, which
only the handshake says. All else is proxied.
"""

import asyncio
from collections.abc import Awaitable, Container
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

_CHECK_SECONDS = 0.1
_OWN_HANDSHAKE = (*mcp.HANDSHAKES, "notifications/initialized")
_TEMPORARY_REASONS = ("issuer_unavailable", "store_unavailable")


class OAuthServers:
    def __init__(self, catalog: Catalog, served: CommandFrontend) -> None:
        self._served = served
        self._sessions = served.sessions
        self._changes = AccountChanges(catalog, served.sessions)
        self._offers = AccountOffers(self._changes)

    @staticmethod
    def names(snapshot: Snapshot) -> set[str]:
        servers = snapshot.servers.items()
        return {name for name, server in servers if server.credentials.fetches_tokens}

    async def serve(self, exchange: Exchange, name: str) -> None:
        """The route's frontend is the proxy."""
        proxy = exchange.frontend
        assert isinstance(proxy, McpFrontend)
        server = intake.find_target(exchange.snapshot.servers, name, McpServer)
        intake.check_access(exchange, server)
        has_own_session = self._has_own_session(exchange, server)
        if exchange.request.method != "POST":
            return await (self._served if has_own_session else proxy).serve(exchange, name, "")
        intake.check_proxyable(exchange, "")
        body = await mcp_base.read_body(exchange)
        if exchange.record.method == "tools/call" and not (has_own_session or _may_declare_client(body)):
            try:  # Nearly every request. Nothing below applies to it.
                return await proxy.proxy(exchange, server, "", body)
            except ConsentNeeded as needed:
                return await answer_without_credential(exchange, needed)
        if exchange.record.method in METHODS.values() and isinstance(server.credentials, AccountCredentials):
            await self._changes.catch_up(exchange.snapshot.controls.records)
        client = await _declared_client(body)
        open_view = partial(self._served.open_view, exchange, name)
        serve_own = partial(self._sessions.serve, exchange, body, server.key, open_view)
        if has_own_session or await _begins_own_session(exchange, server, client):
            return await serve_own(partial(self._pass_on, exchange, server, body))
        send = partial(proxy.proxy, exchange, server, "", body)
        sending = self._offers.serve(exchange, body, Client(client), send)
        if not (refusal := await _try(exchange, server, sending, mcp.HANDSHAKES)):
            return None
        if exchange.record.method == "initialize":
            return await serve_own(lambda _: answer_without_credential(exchange, refusal))
        return await answer_without_credential(exchange, refusal)

    def _has_own_session(self, exchange: Exchange, server: McpServer) -> bool:
        if not (sealed := exchange.request.headers.get(mcp.SESSION_HEADER)):
            return False
        try:
            open_session(exchange.snapshot.seal_keys, sealed, exchange.caller.id, server.key)
        except Refusal:
            return False
        return True

    async def _pass_on(
        self, exchange: Exchange, server: McpServer, body: RequestBody, client: Client
    ) -> None:
        send = partial(self._served.call, exchange, server, body, client)
        sending = self._offers.serve(exchange, body, client, send)
        if not (refusal := await _try(exchange, server, sending, _OWN_HANDSHAKE)):
            return None
        if exchange.record.method == "ping" and body.rpc and body.rpc.ids:
            return exchange.response.send_json(jsonrpc.result(body.rpc.ids[0], {}))
        return await answer_without_credential(exchange, refusal)


async def _try(
    exchange: Exchange, server: McpServer, sending: Awaitable[None], handshake: Container[str]
) -> Refusal | None:
    """If there is no token and the gateway may answer in the server's place, returns why.

    The methods in `handshake` wait only briefly for a token.
    """
    is_handshake = exchange.record.method in handshake
    try:
        await (_unless_delayed(exchange, server, sending) if is_handshake else sending)
    except Refusal as refusal:
        may_answer = isinstance(refusal, ConsentNeeded) or (
            is_handshake and refusal.reason in _TEMPORARY_REASONS
        )
        if not may_answer or exchange.call is None or exchange.response.has_begun:
            raise
        return refusal
    return None


async def _unless_delayed(exchange: Exchange, server: McpServer, sending: Awaitable[None]) -> None:
    """Raises the refusal for a token that is late. Its renewal goes on."""
    refusal: Refusal | None = None

    async def watch() -> None:
        nonlocal refusal
        while refusal is None:
            await asyncio.sleep(_CHECK_SECONDS)
            if exchange.response.has_begun:
                return
            refusal = server.credentials.delayed(exchange.caller)
        limit.reschedule(0)

    try:
        async with asyncio.timeout(None) as limit:
            watching = asyncio.create_task(watch())
            try:
                await sending
            finally:
                watching.cancel()
    except TimeoutError as error:
        raise refusal or error from None


def _may_declare_client(body: RequestBody) -> bool:
    return b'"elicitation"' in body.data


async def _declared_client(body: RequestBody) -> ClientProfile:
    """What this one request says of its client. A body that says nothing is not read further."""
    message = body.rpc and body.rpc.only
    if not (message and message.expects_answer and _may_declare_client(body)):
        return ClientProfile()
    document = await body.document()
    if message.method == "initialize":
        return Client.of_initialize(document, 0).profile
    return (
        Client.of_stateless(document).profile if mcp_compat.stateless_version(document) else ClientProfile()
    )


async def _begins_own_session(exchange: Exchange, server: McpServer, client: ClientProfile) -> bool:
    method, credentials = exchange.record.method, server.credentials
    if not isinstance(credentials, AccountCredentials):
        return False
    if method != mcp.LISTEN:
        return method == "initialize" and takes_urls(client)
    try:
        return (await credentials.account(exchange.caller)).state in ("not_connected", "expired")
    except StoreDown:
        return False
