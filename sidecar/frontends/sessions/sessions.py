"""The gateway's side of MCP for one frontend: sessions, and the messages that no one server gets."""

from collections.abc import Awaitable, Callable

from sidecar.backends import messages
from sidecar.frontends import mcp_dispatch
from sidecar.frontends.sessions.affinity import SessionAffinity
from sidecar.frontends.sessions.answers import Answers
from sidecar.frontends.sessions.background_calls import BackgroundCalls
from sidecar.frontends.sessions.cancelling import RunningRequests
from sidecar.frontends.sessions.client import Client, open_session, seal_session
from sidecar.frontends.sessions.listener import OpenView
from sidecar.frontends.sessions.listeners import Listeners
from sidecar.frontends.sessions.missed_lists import MissedLists
from sidecar.frontends.sessions.origins import CallOrigins
from sidecar.frontends.sessions.peers import Packet, Peers
from sidecar.frontends.sessions.server_call import ServerCall
from sidecar.frontends.sessions.settings import SessionSettings, Settings
from sidecar.pipeline.call import Call, RequestBody
from sidecar.pipeline.catalog import Catalog, settled
from sidecar.pipeline.exchange import Exchange
from sidecar.pipeline.list_entries import TOOLS
from sidecar.pipeline.mcp_server import McpServer
from sidecar.pipeline.pipeline import Pipeline
from sidecar.protocol import jsonrpc, mcp, mcp_checks, mcp_compat, sse
from sidecar.protocol.headers import Headers
from sidecar.protocol.jsonrpc import Json
from sidecar.protocol.mcp_client import LOG_LEVELS
from sidecar.protocol.refusal import Refusal
from sidecar.resources import pacing

_NO_SESSION = Client()
_SETTINGS = ("logging/setLevel", "resources/subscribe", "resources/unsubscribe")


class Sessions:
    """`name` tells this frontend's messages on the bus from another's. A session is valid at one `place`."""

    def __init__(self, pipeline: Pipeline, name: str, catalog: Catalog) -> None:
        self.store, self.budget = pipeline.store, pipeline.budget
        self.peers = Peers(pipeline.bus, pipeline.budget, name)
        self.answers = Answers(self.peers)
        self.background = BackgroundCalls(self.peers)
        self.origins = CallOrigins(pipeline, self.peers, self.background)
        self._settings = SessionSettings(pipeline.store, self.peers)
        self.affinity = SessionAffinity(pipeline, self._settings)
        self.listeners = Listeners(pipeline, catalog, self.peers, self._settings, self.answers)
        self._running = RunningRequests(self.peers)
        self._pipeline = pipeline
        self._catalog = catalog
        self._settings.on_change.append(self._note_end)
        pipeline.loops.append(self.listeners.watches.sweep_forever)
        pipeline.loops.append(MissedLists(pipeline, catalog, self.peers, self.listeners).ask_forever)
        pipeline.on_reload.append(self.background.end_unreachable)
        pipeline.on_withdrawal.append(self.background.end_refused)
        pipeline.on_close.append(self._close)

    async def serve_bodiless(self, exchange: Exchange, place: str, open_view: OpenView) -> None:
        """A session's `GET` or `DELETE`."""
        request = exchange.request
        is_served = request.method == "DELETE" or (
            request.method == "GET" and sse.is_accepted(request.headers)
        )
        if not (is_served and request.headers.get(mcp.SESSION_HEADER)):
            message = (
                "This endpoint takes POST. With a session id, it also takes DELETE and a GET for events."
            )
            raise Refusal(405, "method_not_allowed", message, headers={"Allow": "POST"})
        client = await self._open(exchange, place)
        if request.method == "GET":
            return await self.listeners.serve_session(exchange, client, open_view)
        await self._pipeline.admit_local(exchange, 1)
        await self._running.cancel_all(client)
        await self._settings.change(client, lambda _: Settings(has_ended=True), ended="true")
        return exchange.response.send(200, Headers())

    async def serve(
        self,
        exchange: Exchange,
        body: RequestBody,
        place: str,
        open_view: OpenView,
        pass_on: Callable[[Client], Awaitable[None]],
    ) -> None:
        """Serve a POST. `pass_on` serves all that a server or the handshake answers."""
        document = await body.document()
        exchange.response.may_refuse_in_band = True
        message = document if isinstance(document, dict) else {}
        method, is_request = message.get("method"), "method" in message and "id" in message
        if is_request and mcp_checks.is_stateless(message, exchange.request.headers):
            if error := mcp_checks.check_stateless(message, exchange.request.headers):
                await self._pipeline.admit_local(exchange, 1)
                return _answer(exchange, error, mcp_checks.status_of(error))
            await self.peers.ready()
            client = Client.of_stateless(message)
            if method == mcp.LISTEN:
                return await self.listeners.serve_listen(exchange, client, open_view, message)
            return await pass_on(client)
        if is_request and method == "initialize":
            return await self._initialize(exchange, place, message, pass_on)
        # Until the replica has its keys, a session's calls are served as those without one are.
        if not (exchange.request.headers.get(mcp.SESSION_HEADER) and exchange.snapshot.seal_keys):
            return await pass_on(_NO_SESSION)
        client = await self._open(exchange, place)
        if not is_request:
            await pass_on(client)  # First, because it counts the messages against the caller's limits.
            return self.peers.run(self._take_all(exchange, client, document))
        self._running.add(client, exchange, message["id"])
        if method in _SETTINGS:
            return _answer(exchange, await self._change_setting(exchange, body, client, open_view, message))
        return await pass_on(client)

    async def call_server(self, exchange: Exchange, call: Call, server: McpServer, client: Client) -> None:
        """`call` has the client's profile and conversation."""
        server_call = ServerCall(self, exchange, client, server)
        call = await server_call.prepare(call, await call.body.document())
        await mcp_dispatch.call_backend(self._pipeline, exchange, call, server, server_call.attach)

    async def check_parameter_headers(
        self, exchange: Exchange, server: McpServer, client: Client, request: Json
    ) -> None:
        """Refuse a stateless call whose `Mcp-Param-*` headers differ from its arguments.

        The tool's schema is fetched only for a call that has such a header.
        """
        headers, params = exchange.request.headers, request["params"]
        name = params.get("name")
        if (
            request["method"] != "tools/call"
            or mcp.VERSION_HEADER not in headers
            or not isinstance(name, str)
        ):
            return
        key = self._catalog.keys.of(server, exchange.caller, TOOLS, client.profile)
        if any(header.lower().startswith("mcp-param-") for header in headers):
            await settled(self._catalog.lookup(server, exchange.caller, key, name))
        text = self._catalog.last_known(key).text(name)
        if len(text) <= jsonrpc.SMALL_BYTES and b'"x-mcp-header"' in text:
            schema = jsonrpc.load(text).get("inputSchema")
            await pacing.run(mcp_checks.check_parameter_headers(params, schema, headers))

    async def _initialize(
        self, exchange: Exchange, place: str, request: Json, pass_on: Callable[[Client], Awaitable[None]]
    ) -> None:
        if not (keys := exchange.snapshot.seal_keys):
            return await pass_on(_NO_SESSION)
        await self.peers.ready()
        client, headers = Client.of_initialize(request, self.store.now()), exchange.response.headers
        headers[mcp.SESSION_HEADER] = seal_session(keys, client, exchange.caller.id, place)
        try:
            return await pass_on(client)
        finally:
            del headers[mcp.SESSION_HEADER]  # A refusal begins no session.

    async def _open(self, exchange: Exchange, place: str) -> Client:
        sealed = exchange.request.headers[mcp.SESSION_HEADER]
        client = open_session(exchange.snapshot.seal_keys, sealed, exchange.caller.id, place)
        await self.peers.ready()
        settings = await self._settings.of_open_session(client)
        return client._replace(log_level=settings.log_level) if settings.log_level else client

    async def _take_all(self, exchange: Exchange, client: Client, document: object) -> None:
        """Act on the notifications and responses in a body."""
        for message in document if isinstance(document, list) else [document]:
            if not mcp_dispatch.is_message(message):
                continue
            if "method" not in message:
                if not await self._pipeline.holding.take_answer(exchange, message):
                    await self.answers.deliver(client, message)
            elif message["method"] == mcp.CANCELLED:
                await self._running.cancel(client, messages.params(message).get("requestId"))
            elif message["method"] == mcp.ROOTS_CHANGED:
                await self.listeners.watches.tell_of_new_roots(client)

    async def _change_setting(
        self, exchange: Exchange, body: RequestBody, client: Client, open_view: OpenView, request: Json
    ) -> Json:
        params, error = messages.params(request), None
        level, uri = params.get("level"), params.get("uri")
        if request["method"] == "resources/subscribe" and isinstance(uri, str):
            server, _ = await open_view(client).resolve_uri(uri)
            exchange.record.target = server.name
            call = Call(exchange.caller, server, "POST", "", exchange.request.headers, body)
            await self._pipeline.admit(exchange, call)
            error = await self.listeners.subscribe(client, uri)
        else:
            await self._pipeline.admit_local(exchange, 0)
            if request["method"] == "resources/unsubscribe" and isinstance(uri, str):
                await self.listeners.unsubscribe(client, uri)
            elif request["method"] == "logging/setLevel" and level in LOG_LEVELS:
                await self._settings.change(client, lambda old: old._replace(log_level=str(level)))
            else:
                needs = f"a level: {', '.join(LOG_LEVELS)}" if request["method"] == _SETTINGS[0] else "a uri"
                error = jsonrpc.error(None, jsonrpc.INVALID_PARAMS, f"{request['method']} needs {needs}.")
        return mcp_compat.response_for(request, error or jsonrpc.result(None, {}))

    def _note_end(self, packet: Packet) -> None:
        if "ended" in packet.head:
            self.listeners.watches.end_conversation(packet.head["session"])

    async def _close(self) -> None:
        self.background.close()
        await self.listeners.watches.close()
        await self.peers.close()


def _answer(exchange: Exchange, response: Json, status: int = 200) -> None:
    exchange.response.send_json(response, status)
    exchange.response.note_answers([response])
