"""Requests and broadcasts between replicas, on the bus. A large message goes in acknowledged parts."""

import asyncio
import json
import re
import secrets
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import suppress
from typing import Any, NamedTuple

from sidecar.backends.interface import parse_message
from sidecar.protocol import jsonrpc
from sidecar.protocol.jsonrpc import Json
from sidecar.protocol.refusal import BadGateway, Refusal
from sidecar.resources.memory import MemoryBudget, OutOfMemory, Reservation
from sidecar.resources.tasks import DetachedTasks
from sidecar.store.pubsub.bus import Bus
from sidecar.upstream.interface import UpstreamError

REPLY_SECONDS = 5.0  # A replica that takes longer to answer is taken to be gone.
PART_BYTES = 512 * 1024
_MAX_JOBS = 10_000
_CONNECT_SECONDS = 1.0
_BROADCASTS = "mcp.v1"
_is_address = re.compile(r"[0-9a-f]{16}").fullmatch


class Packet(NamedTuple):
    head: Json  # Small plain data.
    message: Json | None = None  # A JSON-RPC message of any size.


class PeerUnreachable(Exception):
    """The replica is gone, or the bus is down."""


class Peers:
    """One frontend's link to the same frontend on each replica. Broadcasts reach every frontend.

    It subscribes at first use, so that a replica which only proxies holds no connection for it.
    """

    def __init__(self, bus: Bus, budget: MemoryBudget, name: str) -> None:
        self.address = bus.address
        self.name = name
        self.handlers: dict[str, Callable[[Packet], Awaitable[Packet]]] = {}
        self.on_broadcast: dict[str, Callable[[Packet], None]] = {}
        self.on_gap: list[Callable[[], None]] = []  # Broadcasts may have been missed until now.
        self._bus = bus
        self._budget = budget
        self._topic = f"{_BROADCASTS}.{name}"
        self._sender = f"{bus.address}.{name}"
        self._has_started = False
        self._connected = asyncio.Event()
        self._awaited: dict[str, asyncio.Future[Packet]] = {}
        self._parts: dict[str, _Parts] = {}
        self._jobs = DetachedTasks(PeerUnreachable, UpstreamError)

    @property
    def is_listening(self) -> bool:
        return self._has_started and self._bus.is_listening

    def _start(self) -> None:
        if not self._has_started:
            self._has_started = True
            self._bus.subscribe(self._topic, self._receive, self._note_gap)
            self._bus.subscribe(_BROADCASTS, self._receive)
            if self._bus.is_listening:
                self._note_gap()

    async def ready(self) -> None:
        """Give a new subscription a moment, so that the first answer to this replica is not lost."""
        if not self._connected.is_set():
            self._start()
            with suppress(TimeoutError):
                await asyncio.wait_for(self._connected.wait(), _CONNECT_SECONDS)
            self._connected.set()

    async def request(self, address: str, operation: str, packet: Packet) -> Packet:
        """Run a handler on the replica with this address, which may be this one."""
        if address == self.address:
            return await self.handlers[operation](packet)
        if not _is_address(address):
            raise PeerUnreachable
        await self.ready()
        key = secrets.token_hex(8)
        reply = self._awaited[key] = asyncio.Future[Packet]()
        try:
            await self._send(address, {"kind": "request", "operation": operation, "key": key}, packet)
            async with asyncio.timeout(REPLY_SECONDS):
                return await reply
        except TimeoutError:
            raise PeerUnreachable from None
        finally:
            del self._awaited[key]

    async def tell(self, address: str, operation: str, packet: Packet) -> None:
        """`request`, where nothing can be done about a failure."""
        with suppress(PeerUnreachable):
            await self.request(address, operation, packet)

    async def broadcast(self, operation: str, packet: Packet) -> None:
        """This frontend gets it at once. A message above `PART_BYTES` goes no further."""
        self.on_broadcast[operation](packet)
        body = jsonrpc.dump(packet.message) if packet.message else b""
        if len(body) <= PART_BYTES:
            frame = {"kind": "broadcast", "operation": operation, "sender": self._sender, "head": packet.head}
            await self._bus.publish(_BROADCASTS, _encode(frame, body))

    def run(self, job: Coroutine[Any, Any, None]) -> None:
        """Run a short job that outlives the request which caused it."""
        if len(self._jobs) < _MAX_JOBS:
            self._jobs.start(job)
        else:
            job.close()

    async def close(self) -> None:
        for parts in list(self._parts.values()):
            parts.discard()
        await self._jobs.close()

    def _note_gap(self) -> None:
        self._connected.set()
        for listener in self.on_gap:
            listener()

    async def _send(self, address: str, frame: Json, packet: Packet) -> None:
        body = memoryview(jsonrpc.dump(packet.message) if packet.message else b"")
        while len(body) > PART_BYTES:
            await self._send_part(address, frame["key"], body[:PART_BYTES])
            body = body[PART_BYTES:]
        await self._publish(address, frame | {"head": packet.head}, body)

    async def _send_part(self, address: str, key: str, part: memoryview) -> None:
        receipt = self._awaited[f"{key}.part"] = asyncio.get_running_loop().create_future()
        try:
            await self._publish(address, {"kind": "part", "key": key}, part)
            async with asyncio.timeout(REPLY_SECONDS):
                await receipt
        except TimeoutError:
            raise PeerUnreachable from None
        finally:
            del self._awaited[f"{key}.part"]

    async def _publish(self, address: str, frame: Json, body: bytes | memoryview = b"") -> None:
        if not await self._bus.publish(self._topic, _encode(frame | {"from": self.address}, body), address):
            raise PeerUnreachable

    def _receive(self, data: bytes) -> None:
        line, _, body = data.partition(b"\n")
        frame = json.loads(line)
        if frame["kind"] == "part":
            self._keep_part(frame, body)
        elif frame.get("sender") != self._sender:
            if parts := self._parts.get(frame.get("key")):
                body = b"".join([*parts.pieces, body])
                parts.discard()
            self.run(self._dispatch(frame, body))

    def _keep_part(self, frame: Json, body: bytes) -> None:
        key = frame["key"]
        if key not in self._parts:
            self._parts[key] = _Parts(self._budget, lambda: self._parts.pop(key))
        try:
            self._parts[key].add(body)
        except OutOfMemory:  # With no receipt, the sender gives up.
            return self._parts[key].discard()
        return self.run(self._publish(frame["from"], {"kind": "reply", "key": f"{key}.part", "head": {}}))

    async def _dispatch(self, frame: Json, body: bytes) -> None:
        """An operation that this version does not know is ignored."""
        packet = Packet(frame["head"], await parse_message(body) if body else None)
        if frame["kind"] == "reply":
            if (waiter := self._awaited.get(frame["key"])) and not waiter.done():
                waiter.set_result(packet)
        elif frame["kind"] == "broadcast":
            if listener := self.on_broadcast.get(frame["operation"]):
                listener(packet)
        elif handler := self.handlers.get(frame["operation"]):
            await self._send(frame["from"], {"kind": "reply", "key": frame["key"]}, await handler(packet))


class _Parts:
    """The start of a large message. It is dropped if the rest does not come."""

    def __init__(self, budget: MemoryBudget, forget: Callable[[], object]) -> None:
        self.pieces: list[bytes] = []
        self._memory = Reservation(budget, "(replicas)")
        self._forget = forget
        self._timer = asyncio.get_running_loop().call_later(2 * REPLY_SECONDS, self.discard)

    def add(self, piece: bytes) -> None:
        self._memory.resize(self._memory.size + len(piece))
        self.pieces.append(piece)

    def discard(self) -> None:
        self._timer.cancel()
        self._memory.resize(0)
        self._forget()


def encode_refusal(refusal: Refusal) -> list[Any]:
    """For a packet's head."""
    return [refusal.status, refusal.reason, refusal.message]


def decode_refusal(fields: list[Any], retry_after: int | None = None) -> Refusal:
    status, reason, message = fields
    if status == 502:
        return BadGateway(reason, message)
    return Refusal(status, reason, message, retry_after=retry_after)


def _encode(frame: Json, body: bytes | memoryview) -> bytes:
    return b"".join([json.dumps(frame).encode(), b"\n", body])
