"""Ending a session's requests when its client says so, on whichever replica they run."""

from functools import partial

from sidecar.frontends.sessions.client import Client
from sidecar.frontends.sessions.peers import Packet, Peers
from sidecar.pipeline.exchange import Exchange
from sidecar.pipeline.holding import Cancelled

_MAX_ID = 4096


class RunningRequests:
    """The requests on this replica that belong to a session. Each leaves the table when it finishes."""

    def __init__(self, peers: Peers) -> None:
        self._peers = peers
        self._by_session: dict[str, dict[Exchange, object]] = {}
        peers.on_broadcast["cancel"] = self._cancel_here

    def add(self, client: Client, exchange: Exchange, request_id: object) -> None:
        self._by_session.setdefault(client.session, {})[exchange] = request_id
        exchange.cleanups.append(partial(self._remove, client.session, exchange))

    async def cancel(self, client: Client, request_id: object) -> None:
        if isinstance(request_id, int | float) or (
            isinstance(request_id, str) and len(request_id) <= _MAX_ID
        ):
            await self._peers.broadcast("cancel", Packet({"session": client.session, "id": request_id}))

    async def cancel_all(self, client: Client) -> None:
        await self._peers.broadcast("cancel", Packet({"session": client.session}))

    def _cancel_here(self, packet: Packet) -> None:
        for exchange, request_id in self._by_session.get(packet.head["session"], {}).items():
            if packet.head.get("id", request_id) == request_id:
                exchange.interrupt(Cancelled())

    def _remove(self, session: str, exchange: Exchange) -> None:
        own = self._by_session[session]
        del own[exchange]
        if not own:
            del self._by_session[session]
