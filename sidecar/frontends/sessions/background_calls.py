"""Calls that run on one replica while their client's request is on another, or on none.

A server of the handshake era waits for the answer to its question, but a stateless client must end its
request to answer. So the call is parked, and the retry follows it from whichever replica it lands on.
"""

import asyncio
import itertools
import secrets
from collections import Counter
from collections.abc import Awaitable, Callable
from typing import NamedTuple

from sidecar.auth.callers import Caller
from sidecar.backends.interface import McpRequest
from sidecar.frontends.sessions.answers import beyond_capabilities
from sidecar.frontends.sessions.peers import Packet, Peers, PeerUnreachable, decode_refusal, encode_refusal
from sidecar.pipeline.call import Judge
from sidecar.pipeline.snapshot import Snapshot
from sidecar.protocol import jsonrpc
from sidecar.protocol.jsonrpc import Json
from sidecar.protocol.refusal import BadGateway, Refusal
from sidecar.resources import pacing
from sidecar.resources.memory import MemoryBudget, Reservation
from sidecar.upstream.interface import NotCounted, UpstreamError

PARKED_SECONDS = 600.0
MAX_CALLS = 2000
MAX_CALLS_PER_USER = 100
POLL_SECONDS = 2.0
FOLLOWED_SECONDS = 8.0  # A call whose follower has not polled for this long is cancelled.
_MAX_WAITING_NOTIFICATIONS = 100
_MAX_WAITING_BYTES = 2**20

Send = Callable[[McpRequest], Awaitable[Json]]


class Subject(NamedTuple):
    """What a block or a reload is matched against. `target` is a key, such as `mcp:search`."""

    caller: Caller
    target: str
    tool: str | None
    credential: str | None

    def can_retry(self, snapshot: Snapshot) -> bool:
        """Whether the user still exists, perhaps with another key, and may still reach the target."""
        users = snapshot.authenticator
        user = users.callers.get(self.caller.id) or users.holder(self.caller, self.credential)
        target = snapshot.targets.get(self.target)
        return bool(user and user.id == self.caller.id and target and target.is_open_to(user))


class BackgroundCall:
    """A request to a backend in a task of its own. What the server sends waits here until it is taken."""

    def __init__(self, user: str, send: Send, request: McpRequest, budget: MemoryBudget) -> None:
        self.id = secrets.token_hex(12)
        self.user = user
        self.subject: Subject | None = None  # Set for a call that may be left without a request.
        self.request_memory = Reservation(budget, user)
        self.parked_at = ""  # The question that the client was given last, until its retry comes.
        self._profile = request.client
        self._reply_memory = Reservation(budget, user)
        self._waiting_memory = Reservation(budget, user)
        self._events: asyncio.Queue[tuple[Json | Exception, int]] = asyncio.Queue()
        self._open: dict[str, tuple[Json, asyncio.Future[Json]]] = {}
        self._numbers = itertools.count(1)
        self._is_closed = False
        own = request._replace(notify=self._notify, ask=self._ask, reserve=self._reserve)
        self._task = asyncio.create_task(self._run(send, own))

    async def next_event(self) -> Json:
        """A notification, a question or the response. Raises what the backend raised."""
        while True:
            event, size = await self._events.get()
            if isinstance(event, Exception):
                raise event
            self._waiting_memory.resize(max(self._waiting_memory.size - size, 0))
            if not ("method" in event and "id" in event) or event["id"] in self._open:
                return event

    def answer(self, key: str, answer: Json | None) -> None:
        """With no answer, the question is asked again."""
        if key in self._open:
            question, waiter = self._open[key]
            if answer is None:
                self._events.put_nowait((question, 0))
            elif not waiter.done():
                waiter.set_result(answer)

    def close(self) -> None:
        self._is_closed = True
        self._task.cancel()
        for memory in (self.request_memory, self._reply_memory, self._waiting_memory):
            memory.resize(0)

    def _reserve(self, size: int) -> None:
        if not self._is_closed:
            self._reply_memory.resize(size)

    async def _run(self, send: Send, request: McpRequest) -> None:
        try:
            self._events.put_nowait((await send(request), 0))
        except Exception as error:
            self._events.put_nowait((error, 0))

    def _queue(self, message: Json) -> None:
        size = 0 if self._is_closed else len(jsonrpc.dump(message))
        self._waiting_memory.resize(self._waiting_memory.size + size)
        self._events.put_nowait((message, size))

    async def _notify(self, message: Json) -> None:
        await asyncio.sleep(0)  # Lets a follower on this replica keep up.
        if (
            self._events.qsize() < _MAX_WAITING_NOTIFICATIONS
            and self._waiting_memory.size < _MAX_WAITING_BYTES
        ):
            self._queue(message)

    async def _ask(self, question: Json) -> Json:
        if refused := beyond_capabilities(self._profile, question):
            return refused
        key = str(next(self._numbers))
        question, waiter = question | {"id": key}, asyncio.get_running_loop().create_future()
        self._open[key] = (question, waiter)
        try:
            if self._events.qsize() >= 2 * _MAX_WAITING_NOTIFICATIONS:
                return jsonrpc.error(None, jsonrpc.INTERNAL_ERROR, "Too many questions wait for this client.")
            self._queue(question)
            return dict(await waiter)
        except Refusal as refusal:
            return refusal.answer(None, "mcp")
        finally:
            del self._open[key]


class BackgroundCalls:
    """The background calls of this replica, which any replica can follow with `Follower`."""

    def __init__(self, peers: Peers) -> None:
        self._calls: dict[str, tuple[BackgroundCall, asyncio.TimerHandle]] = {}
        self._by_user: Counter[str] = Counter()
        self._peers = peers
        peers.handlers |= {
            "resume": self._resume,
            "reply": self._reply,
            "poll": self._poll,
            "drop": self._drop,
        }

    def __len__(self) -> int:
        return len(self._calls)

    @property
    def parked(self) -> int:
        return sum(bool(call.parked_at) for call, _ in self._calls.values())

    def keep(self, call: BackgroundCall, seconds: float) -> None:
        """Keep a call for this long from now. Refuses a new one above the bounds."""
        if call.id in self._calls:
            self._calls[call.id][1].cancel()
        elif self._by_user[call.user] >= MAX_CALLS_PER_USER:
            message = f"This user has {MAX_CALLS_PER_USER} calls that wait for an answer. Answer some first."
            raise Refusal(429, "too_many_parked_calls", message, retry_after=1)
        elif len(self._calls) >= MAX_CALLS:
            message = "The gateway holds too many calls that wait for an answer. Try again shortly."
            raise Refusal(503, "overloaded", message, retry_after=1)
        else:
            self._by_user[call.user] += 1
        self._calls[call.id] = (call, asyncio.get_running_loop().call_later(seconds, self._end, call))

    def park(self, call: BackgroundCall, question: Json) -> None:
        self.keep(call, PARKED_SECONDS)
        call.parked_at = question["id"]

    async def end_refused(self, judge: Judge) -> None:
        """A call that a request is following ends with that request, which then has the reason."""
        for call, _ in list(self._calls.values()):
            subject = call.subject
            if call.parked_at and subject and judge(subject.caller, subject.target, subject.tool):
                self._end(call)
            await pacing.checkpoint()

    def end_unreachable(self, snapshot: Snapshot) -> None:
        """After a reload, end the parked calls whose retry would be refused."""

        async def end_each() -> None:
            for call, _ in list(self._calls.values()):
                if call.parked_at and call.subject and not call.subject.can_retry(snapshot):
                    self._end(call)
                await pacing.checkpoint()

        if self._calls:
            self._peers.run(end_each())

    def close(self) -> None:
        for call, _ in list(self._calls.values()):
            self._end(call)

    def _end(self, call: BackgroundCall) -> None:
        if kept := self._calls.pop(call.id, None):
            kept[1].cancel()
            self._by_user -= Counter([call.user])
        call.close()

    def _find(self, packet: Packet) -> BackgroundCall | None:
        kept = self._calls.get(packet.head["call"])
        return kept[0] if kept and kept[0].user == packet.head["user"] else None

    async def _resume(self, packet: Packet) -> Packet:
        """Only one retry can resume a call from each question."""
        call = self._find(packet)
        if call is None or call.parked_at != packet.head["question"]:
            return Packet({"gone": True})
        call.parked_at = ""
        self.keep(call, FOLLOWED_SECONDS)
        return await self._reply(packet)

    async def _reply(self, packet: Packet) -> Packet:
        if call := self._find(packet):
            call.answer(packet.head["question"], packet.message)
        return Packet({})

    async def _poll(self, packet: Packet) -> Packet:
        if (call := self._find(packet)) is None:
            return Packet({"gone": True})
        self.keep(call, FOLLOWED_SECONDS)
        try:
            async with asyncio.timeout(POLL_SECONDS):
                event = await call.next_event()
        except TimeoutError:
            return Packet({})
        except (UpstreamError, Refusal) as error:
            self._end(call)
            refusal = _as_refusal(error)
            return Packet({"refusal": encode_refusal(refusal)})
        if "method" not in event:
            self._end(call)
        elif "id" in event and packet.head["parks"]:
            self.park(call, event)
        return Packet({}, event)

    async def _drop(self, packet: Packet) -> Packet:
        if call := self._find(packet):
            self._end(call)
        return Packet({})


class CallLost(BadGateway):
    def __init__(self) -> None:
        super().__init__(
            "call_lost", "The replica that held this call is gone. The call may have run in part."
        )


class Follower:
    """Takes the events of a call that some replica holds. With `parks`, a question parks the call."""

    def __init__(self, peers: Peers, replica: str, user: str, call: str, *, parks: bool) -> None:
        self._peers = peers
        self._replica = replica
        self._head: Json = {"user": user, "call": call, "parks": parks}

    async def resume(self, question: str, answer: Json | None) -> bool:
        """False if the call no longer waits at that question."""
        try:
            return "gone" not in (await self._request("resume", {"question": question}, answer)).head
        except asyncio.CancelledError:  # The answer may have arrived, and then nobody follows the call.
            self.drop()
            raise

    async def reply(self, question: str, answer: Json) -> None:
        await self._peers.tell(self._replica, "reply", Packet(self._head | {"question": question}, answer))

    async def next_event(self) -> Json:
        while True:
            head, event = await self._request("poll", {}, None)
            if event:
                return event
            if "gone" in head:
                raise CallLost
            if "refusal" in head:
                raise decode_refusal(head["refusal"])

    def drop(self) -> None:
        self._peers.run(self._peers.tell(self._replica, "drop", Packet(self._head)))

    async def _request(self, operation: str, head: Json, message: Json | None) -> Packet:
        try:
            return await self._peers.request(self._replica, operation, Packet(self._head | head, message))
        except PeerUnreachable:
            raise CallLost from None


def _as_refusal(error: UpstreamError | Refusal) -> Refusal:
    if isinstance(error, Refusal):
        return error
    if isinstance(error, NotCounted):
        return error.refusal
    return BadGateway("upstream_failed", f"The MCP server {error}. Try again, or tell its operator.")
