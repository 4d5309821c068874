"""Sending a request to the replica whose session or process began a task, or gave a `requestState`."""

import hashlib
from contextlib import closing, suppress
from typing import NamedTuple

from sidecar.auth.callers import Caller
from sidecar.backends.interface import McpRequest
from sidecar.frontends.sessions.background_calls import (
    FOLLOWED_SECONDS,
    BackgroundCall,
    BackgroundCalls,
    Follower,
)
from sidecar.frontends.sessions.peers import Packet, Peers, PeerUnreachable, decode_refusal, encode_refusal
from sidecar.pipeline.mcp_server import McpServer
from sidecar.pipeline.pipeline import Pipeline
from sidecar.protocol import jsonrpc, mcp
from sidecar.protocol.headers import Headers
from sidecar.protocol.jsonrpc import Json
from sidecar.protocol.mcp_client import ClientProfile
from sidecar.protocol.refusal import Refusal
from sidecar.resources.bounded_dict import BoundedDict
from sidecar.store.interface import StoreDown

TASK_SECONDS = 86400.0
MAX_ORIGINS = 10_000  # On one replica. The oldest is forgotten.


class CallOrigin(NamedTuple):
    """What selects one session or process on this replica."""

    server: str
    caller: Caller
    profile: ClientProfile
    conversation: str
    endpoint: str


class CallOrigins:
    def __init__(self, pipeline: Pipeline, peers: Peers, background: BackgroundCalls) -> None:
        self._pipeline = pipeline
        self._peers = peers
        self._background = background
        self._origins = BoundedDict[str, CallOrigin](MAX_ORIGINS)
        peers.handlers["start"] = self._start_here

    async def remember(self, origin: CallOrigin, task: str = "") -> str:
        """The key by which another replica can start a request here."""
        key = _key(origin.server, origin.caller, task or origin.profile)
        self._origins.put(key, origin)
        await self._peers.ready()
        return key

    async def record_task(self, origin: CallOrigin, task: str) -> None:
        """Call this before the client can learn the task's id."""
        key, store, address = await self.remember(origin, task), self._pipeline.store, self._peers.address
        with suppress(StoreDown):
            if earlier := await store.compare_and_set(key, b"", address.encode(), TASK_SECONDS):
                await store.compare_and_set(key, earlier, address.encode(), TASK_SECONDS)

    async def start_at_task(self, server: McpServer, caller: Caller, request: McpRequest) -> Follower | None:
        if not isinstance(task := request.params.get("taskId"), str):
            return None
        key, replica = _key(server.name, caller, task), self._peers.address
        if key not in self._origins:
            try:
                replica = (await self._pipeline.store.get(key)).decode()
            except StoreDown:
                return None
        return await self.start(replica, key, caller, request)

    async def start(self, replica: str, key: str, caller: Caller, request: McpRequest) -> Follower | None:
        """None if the origin is not known, or is gone."""
        head = {"origin": key, "logLevel": request.log_level}
        try:
            packet = Packet(head, jsonrpc.request(0, request.method, request.params))
            started = (await self._peers.request(replica, "start", packet)).head
        except PeerUnreachable:
            return None
        if "refusal" in started:
            raise decode_refusal(started["refusal"], retry_after=1)
        return Follower(self._peers, replica, caller.id, started["call"], parks=False) if started else None

    async def _start_here(self, packet: Packet) -> Packet:
        origin, pipeline, message = self._origins.get(packet.head["origin"]), self._pipeline, packet.message
        server = pipeline.snapshot.servers.get(origin.server) if origin else None
        if not (origin and server and message):
            return Packet({})

        async def send(request: McpRequest) -> Json:
            with closing(pipeline.attempt(server, origin.caller, "traffic", origin.endpoint)) as attempt:
                response = await attempt.mcp(server).send_request(request)
                attempt.report()
            if request.method == "tools/call" and (task := mcp.created_task(response)):
                await self.record_task(origin, task)
            return response

        request = McpRequest(
            message["method"],
            message["params"],
            Headers(),
            server.read_timeout,
            client=origin.profile,
            conversation=origin.conversation,
            log_level=packet.head["logLevel"],
        )
        call = BackgroundCall(origin.caller.id, send, request, pipeline.budget)
        try:
            self._background.keep(call, FOLLOWED_SECONDS)
        except Refusal as refusal:
            call.close()
            return Packet({"refusal": encode_refusal(refusal)})
        return Packet({"call": call.id})


def _key(server: str, caller: Caller, subject: object) -> str:
    digest = hashlib.sha256(ascii((server, caller.id, subject)).encode()).hexdigest()
    return f"mcp-origin:v1:{digest[:32]}"
