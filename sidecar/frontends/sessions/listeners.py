"""A replica's listening streams, and the delivery of what servers announce to them across the fleet."""

import asyncio
import secrets
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial

from sidecar.backends import messages
from sidecar.backends.interface import Ask
from sidecar.frontends.sessions.answers import Answers
from sidecar.frontends.sessions.client import Client
from sidecar.frontends.sessions.listener import MAX_SUBSCRIPTIONS, MAX_URI, Listener, OpenView
from sidecar.frontends.sessions.peers import Packet, Peers
from sidecar.frontends.sessions.settings import SessionSettings, Settings
from sidecar.frontends.sessions.watches import Watch, Watches, WatchKey, until_opened
from sidecar.pipeline import admission
from sidecar.pipeline.catalog import Catalog
from sidecar.pipeline.event_stream import EventStream
from sidecar.pipeline.exchange import Exchange
from sidecar.pipeline.message_relay import stream_headers
from sidecar.pipeline.pipeline import Pipeline
from sidecar.pipeline.snapshot import Snapshot
from sidecar.protocol import json_skim, jsonrpc, mcp, sse
from sidecar.protocol.jsonrpc import Json
from sidecar.protocol.mcp_client import is_logged
from sidecar.protocol.refusal import Refusal
from sidecar.resources import pacing

CONFIRM_SECONDS = 2.0
PAUSE_SECONDS = 0.02  # After each change of a list, so that a server cannot flood the fleet with them.
_FOR_SESSION = (mcp.LOG_MESSAGE, mcp.ELICITATION_COMPLETE)


class Listeners:
    def __init__(
        self,
        pipeline: Pipeline,
        catalog: Catalog,
        peers: Peers,
        settings: SessionSettings,
        answers: Answers,
    ) -> None:
        self.watches = Watches(pipeline, peers, self._announce_for, self._ask_outside_call)
        self._pipeline = pipeline
        self._catalog = catalog
        self._peers = peers
        self._settings = settings
        self._answers = answers
        # By user. With each listener are the changes of its settings that it has yet to confirm.
        self._listeners: dict[str, dict[Listener, list[Json]]] = {}
        self._by_session: dict[str, list[Listener]] = {}
        self._confirmations: dict[str, asyncio.Future[Json | None]] = {}
        self._is_change_pending = False
        peers.on_broadcast |= {"announce": self._deliver, "lists": self._refresh_all, "ask": self._ask_here}
        peers.handlers["confirm"] = self._confirm
        peers.on_gap.append(self._refresh_all)
        settings.on_change.append(self._note_settings)
        pipeline.on_reload.append(self._note_reload)
        catalog.on_change.append(self._note_catalog_change)

    def __len__(self) -> int:
        return sum(map(len, self._listeners.values()))

    async def serve_session(self, exchange: Exchange, client: Client, open_view: OpenView) -> None:
        """Answer a `GET`."""
        await self._admit(exchange)
        listener = Listener(exchange, client, open_view, self.watches, tuple(mcp.LIST_FILTERS))
        with self._registered(listener):
            await self._refresh(listener)
            await self._stream(exchange, listener)

    async def serve_listen(
        self, exchange: Exchange, client: Client, open_view: OpenView, request: Json
    ) -> None:
        """Answer a `subscriptions/listen`."""
        if not (
            sse.is_accepted(headers := exchange.request.headers) or "*/*" in headers.get("Accept", "*/*")
        ):
            message = (
                f"{mcp.LISTEN} is answered with an event stream, so it must accept one and be in no batch."
            )
            raise Refusal(406, "not_acceptable", message)
        lists, uris = _read_filter(request)
        await self._admit(exchange)
        listener = Listener(exchange, client, open_view, self.watches, lists, request["id"])
        with self._registered(listener):
            await listener.refresh(self._pipeline.snapshot, uris, {})
            await until_opened(listener.watches, CONFIRM_SECONDS if uris else 0.5)
            uris = tuple(uri for uri, watch in listener.resources.items() if not watch.error)
            honored: Json = {mcp.LIST_FILTERS[method]: True for method in lists}
            if uris:
                honored[mcp.RESOURCE_FILTER] = uris
            acknowledgement = jsonrpc.notification(mcp.ACKNOWLEDGED, {"notifications": honored})
            exchange.release_body()
            await self._stream(exchange, listener, uris, listener.encode(acknowledgement))

    async def subscribe(self, client: Client, uri: str) -> Json | None:
        """The server's error, if the session's stream is open and the server refuses in time."""

        def add(settings: Settings) -> Settings:
            uris = tuple(dict.fromkeys([*settings.uris, uri]))
            _check_subscriptions(uris)
            return settings._replace(uris=uris)

        key, error = secrets.token_hex(8), None
        confirmation = self._confirmations[key] = asyncio.get_running_loop().create_future()
        try:
            await self._peers.ready()
            await self._settings.change(client, add, uri=uri, replica=self._peers.address, key=key)
            with suppress(TimeoutError):
                error = await asyncio.wait_for(confirmation, CONFIRM_SECONDS)
        finally:
            del self._confirmations[key]
        if error:
            await self.unsubscribe(client, uri)
        return error

    async def unsubscribe(self, client: Client, uri: str) -> None:
        await self._settings.change(
            client, lambda old: old._replace(uris=tuple(each for each in old.uris if each != uri))
        )

    def tell_user(self, user: str, server: str) -> None:
        """Tell a user's listeners on this replica that all of a server's lists have changed for them."""
        for listener in self._listeners.get(user, ()):
            if server in listener.servers:
                listener.mark_outdated()
                for method in mcp.LIST_FILTERS:
                    listener.tell_of_change(method)

    async def announce(self, server: str, user: str, conversation: str, message: Json) -> None:
        """Tell that user's listeners on every replica, or with no user, all who may use the server."""
        head = {"server": server, "user": user, "conversation": conversation}
        await self._peers.broadcast("announce", Packet(head, message))
        if message["method"] in mcp.LIST_FILTERS:
            await asyncio.sleep(PAUSE_SECONDS)

    async def _admit(self, exchange: Exchange) -> None:
        await self._pipeline.admit_local(exchange, 1)
        await self._peers.ready()
        if len(self._listeners.get(exchange.caller.id, ())) >= (limit := admission.LISTENING_STREAMS):
            self._pipeline.metrics.rejections.add("listening", "concurrent")
            message = f"User {exchange.caller.name} reached its limit of {limit} listening streams at once."
            raise Refusal(429, "rate_limited", f"{message} Retry in 1 s.", retry_after=1)

    @contextmanager
    def _registered(self, listener: Listener) -> Iterator[None]:
        user, session = listener.user, listener.client.session
        self._listeners.setdefault(user, {})[listener] = []
        if session:
            self._by_session.setdefault(session, []).append(listener)
        try:
            yield
        finally:
            listener.close()
            del self._listeners[user][listener]
            if not self._listeners[user]:
                del self._listeners[user]
            if session:
                self._by_session[session].remove(listener)
                if not self._by_session[session]:
                    del self._by_session[session]

    async def _stream(
        self, exchange: Exchange, listener: Listener, uris: tuple[str, ...] = (), first: bytes = b""
    ) -> None:
        exchange.record.is_listening = True
        stream = EventStream(exchange, 200, stream_headers())
        try:
            stream.write(first or sse.KEEP_ALIVE)
            while True:
                await listener.write_until_outdated(stream)
                try:
                    await self._refresh(listener, uris)
                except Refusal:  # The client connects again, and is then told why it may not.
                    return exchange.response.downstream.end()
        finally:
            stream.stop_keep_alive()

    async def _refresh(self, listener: Listener, uris: tuple[str, ...] = ()) -> None:
        listener.is_outdated = False
        own = self._listeners[listener.user]
        changes, own[listener] = own[listener], []
        settings = Settings(uris=uris)
        if listener.client.session:
            settings = await self._settings.of_open_session(listener.client)
            listener.client = listener.client._replace(log_level=settings.log_level)
        await listener.refresh(self._pipeline.snapshot, settings.uris, dict(settings.endpoints))
        for change in changes:
            self._peers.run(self._report(change, listener.resources.get(change["uri"])))

    async def _report(self, change: Json, watch: Watch | None) -> None:
        error: Json | None = jsonrpc.error(None, -31503, "The gateway holds too many subscriptions.")
        if watch:
            await until_opened([watch], CONFIRM_SECONDS)
            error = watch.error
        await self._peers.tell(change["replica"], "confirm", Packet({"key": change["key"]}, error))

    async def _confirm(self, packet: Packet) -> Packet:
        if (waiter := self._confirmations.get(packet.head["key"])) and not waiter.done():
            waiter.set_result(packet.message)
        return Packet({})

    def _note_settings(self, packet: Packet) -> None:
        for listener in self._by_session.get(packet.head["session"], ()):
            if "key" in packet.head:
                changes = self._listeners[listener.user][listener]
                changes.append(packet.head)
                del changes[:-MAX_SUBSCRIPTIONS]  # A client that does not read its stream confirms none.
            listener.mark_outdated()

    def _note_reload(self, snapshot: Snapshot) -> None:
        self.watches.end_outdated()
        self._refresh_all()

    def _note_catalog_change(self) -> None:
        """The client that lacks a list may be listening on another replica."""

        async def tell_fleet() -> None:
            self._is_change_pending = False
            await self._peers.broadcast("lists", Packet({}))

        if not self._peers.is_listening:
            self._refresh_all()
        elif not self._is_change_pending:
            self._is_change_pending = True
            self._peers.run(tell_fleet())

    def _refresh_all(self, packet: Packet | None = None) -> None:
        for listener in self._of_user(""):
            listener.mark_outdated()
            for method in mcp.LIST_FILTERS:
                listener.tell_of_change(method)

    def _of_user(self, user: str) -> Iterator[Listener]:
        for own in [self._listeners.get(user, {})] if user else self._listeners.values():
            yield from own

    async def _announce_for(self, watch: Watch, message: Json) -> None:
        key, method = watch.key, message.get("method")
        if key.uri and not watch.server.is_shared:  # Each replica that needs this watch has its own.
            self._deliver(Packet({"server": key.server, "user": key.user, "uri": key.uri}, message))
        elif (
            method in mcp.LIST_FILTERS
            or (method == mcp.RESOURCE_UPDATED and (key.user or watch.server.is_shared))
            or (method in _FOR_SESSION and key.user and not key.profile.is_stateless)
        ):
            await self.announce(key.server, key.user, key.conversation, message)
        await pacing.checkpoint()

    def _deliver(self, packet: Packet) -> None:
        head, message = packet.head, packet.message or {}
        server, method, params = head["server"], message.get("method"), messages.params(message)
        listeners = (each for each in self._of_user(head["user"]) if server in each.servers)
        if method in mcp.LIST_FILTERS:
            self._catalog.server_changed(server, method.split("/")[1])
            if head["user"]:
                self._catalog.keys.note_change(server, head["user"], head.get("conversation", ""))
            for listener in listeners:
                listener.tell_of_change(method)
        elif method == mcp.RESOURCE_UPDATED:
            for listener in listeners if isinstance(params.get("uri"), str) else ():
                listener.tell_of_update(server, params["uri"], params, head.get("uri", ""))
        elif method in _FOR_SESSION:
            for listener in listeners:
                client = listener.client
                is_own = client.session and client.conversation == head.get("conversation")
                if is_own and is_logged(params.get("level"), client.log_level):
                    listener.send(message)

    def _ask_outside_call(self, key: WatchKey) -> Ask:
        """As a server does that wants the client's roots again. The question goes on the session's stream."""

        async def send(message: Json) -> None:
            await self._peers.broadcast("ask", Packet({"session": key.conversation}, message))

        return partial(self._answers.ask, Client.in_session(key.profile, key.conversation), send, seconds=60)

    def _ask_here(self, packet: Packet) -> None:
        if packet.message and (listeners := self._by_session.get(packet.head["session"])):
            listeners[-1].send(packet.message)


def _read_filter(request: Json) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """The `list_changed` methods and the URIs that a `subscriptions/listen` asks for."""
    try:
        wanted = json_skim.load(request["params"].get("notifications"))
    except json_skim.TooManyValues:
        wanted = None
    uris = (wanted.get(mcp.RESOURCE_FILTER) or []) if isinstance(wanted, dict) else None
    if not isinstance(uris, list) or not all(isinstance(uri, str) for uri in uris):
        message = f"params.notifications must be an object, and its {mcp.RESOURCE_FILTER} a list of URIs."
        raise Refusal(400, "malformed", message, code=jsonrpc.INVALID_PARAMS)
    _check_subscriptions(unique := tuple(dict.fromkeys(uris)))
    return tuple(method for method, flag in mcp.LIST_FILTERS.items() if wanted.get(flag) is True), unique


def _check_subscriptions(uris: tuple[str, ...]) -> None:
    if (
        len(uris) > MAX_SUBSCRIPTIONS
        or any(len(uri) > MAX_URI for uri in uris)
        or sum(map(len, uris)) > 2**16
    ):
        message = (
            f"A client may subscribe to {MAX_SUBSCRIPTIONS} resources, "
            f"whose URIs have at most {MAX_URI} characters each and {2**16} together."
        )
        raise Refusal(413, "too_large", message, code=jsonrpc.INVALID_PARAMS)
