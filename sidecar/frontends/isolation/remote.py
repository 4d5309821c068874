"""Running a backend request on the replica that holds the user's process.

The calling replica drives it. `open` finds out whether the other replica is there, so that a request is never
sent to one that may run it later. `start` sends the request, and `next` then waits for each event in turn.
"""

import asyncio
import itertools
import secrets
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from sidecar.backends.interface import McpBackend, McpRequest
from sidecar.frontends.sessions.peers import Packet, Peers, PeerUnreachable, decode_refusal, encode_refusal
from sidecar.protocol import json_skim, jsonrpc
from sidecar.protocol.headers import Headers
from sidecar.protocol.jsonrpc import Json
from sidecar.protocol.mcp_client import ClientProfile
from sidecar.protocol.refusal import Refusal
from sidecar.resources.memory import MemoryBudget, Reservation
from sidecar.upstream.interface import NotCounted, ReadTimeout, UpstreamError

_POLL_SECONDS = 2.0
ABANDONED_SECONDS = 10.0  # A request whose replica is silent for this long is cancelled.
_CARRIED = ("method", "read_timeout", "conversation", "log_level", "takes_logs")
_LOST = "lost its process: the replica that ran it is gone"


class RemoteCall:
    """The calling replica's side of one request."""

    def __init__(self, peers: Peers, address: str, call_id: str) -> None:
        self._peers = peers
        self._address = address
        self._id = call_id

    @classmethod
    async def open(cls, peers: Peers, address: str, server: str, user: str) -> "RemoteCall | None":
        """None if that replica does not answer or has no such process. Nothing has been run then."""
        with suppress(PeerUnreachable):
            if opened := (
                await peers.request(address, "open", Packet({"server": server, "user": user}))
            ).head:
                return cls(peers, address, opened["call"])
        return None

    async def describe(self, request: McpRequest) -> Json:
        return dict(jsonrpc.load(json_skim.load((await self._run(request, is_describe=True))["description"])))

    async def send_request(self, request: McpRequest) -> Json:
        return await self._run(request, is_describe=False)

    async def _run(self, request: McpRequest, *, is_describe: bool) -> Json:
        head = {name: getattr(request, name) for name in _CARRIED}
        head |= {"describe": is_describe, "client": request.client, "asks": request.ask is not None}
        tasks = {asyncio.create_task(self._keep_alive())}
        try:
            await self._send("start", head, {"params": request.params})
            return await self._follow(request, tasks)
        except PeerUnreachable:
            raise NotCounted(_LOST) from None
        finally:
            for task in tasks:
                task.cancel()
            self._peers.run(self._peers.tell(self._address, "close", Packet({"call": self._id})))

    async def _follow(self, request: McpRequest, tasks: set[asyncio.Task[None]]) -> Json:
        questions: dict[int, asyncio.Task[None]] = {}
        while True:
            head, message = await self._send("next")
            match head.get("event"):
                case "accepted":
                    request.accepted()
                case "notification" if message:
                    await request.notify(message)
                case "question" if message:
                    task = questions[head["number"]] = asyncio.create_task(self._ask(request, head, message))
                    tasks.add(task)
                    task.add_done_callback(tasks.discard)
                case "withdrawn":
                    questions.pop(head["number"]).cancel()
                case "response" if message is not None:
                    request.reserve(head["size"])
                    return message
                case "error":
                    raise _decode_error(head, request)

    async def _ask(self, request: McpRequest, head: Json, question: Json) -> None:
        assert request.ask
        with suppress(PeerUnreachable):
            await self._send("answer", {"number": head["number"]}, await request.ask(question))

    async def _keep_alive(self) -> None:
        """`next` is not sent while a slow client reads a notification."""
        with suppress(PeerUnreachable):
            while True:
                await asyncio.sleep(ABANDONED_SECONDS / 3)
                await self._send("keep")

    async def _send(self, operation: str, head: Json | None = None, message: Json | None = None) -> Packet:
        reply = await self._peers.request(
            self._address, operation, Packet({"call": self._id, **(head or {})}, message)
        )
        if reply.head.get("unknown"):
            raise PeerUnreachable
        return reply


class HostedCalls:
    """The side of the replica that holds the process. `find` gives a server's process for a user, if here."""

    def __init__(
        self, peers: Peers, budget: MemoryBudget, find: Callable[[str, str], McpBackend | None]
    ) -> None:
        self._budget = budget
        self._find = find
        self._calls: dict[str, _HostedCall] = {}
        peers.handlers["open"] = self._open
        for operation in ("start", "next", "answer", "keep", "close"):
            peers.handlers[operation] = lambda packet, name=operation: self._handle(name, packet)  # type: ignore[misc]

    def close(self) -> None:
        for call in list(self._calls.values()):
            call.close()

    async def _open(self, packet: Packet) -> Packet:
        user, call_id = packet.head["user"], secrets.token_hex(8)
        if (backend := self._find(packet.head["server"], user)) is None:
            return Packet({})
        memory = Reservation(self._budget, user)
        self._calls[call_id] = _HostedCall(backend, memory, lambda: self._calls.pop(call_id, None))
        return Packet({"call": call_id})

    async def _handle(self, operation: str, packet: Packet) -> Packet:
        if (call := self._calls.get(packet.head["call"])) is None:
            return Packet({"unknown": True})
        call.keep()
        match operation:
            case "start":
                call.start(packet.head, packet.message or {})
            case "next":
                return await call.next_event()
            case "answer":
                call.answer(packet.head["number"], packet.message or {})
            case "close":
                call.close()
        return Packet({})


class _HostedCall:
    def __init__(self, backend: McpBackend, memory: Reservation, forget: Callable[[], object]) -> None:
        self._backend = backend
        self._memory = memory
        self._forget = forget
        self._events: asyncio.Queue[Packet] = asyncio.Queue()
        self._has_room = asyncio.Event()
        self._answers: dict[int, asyncio.Future[Json]] = {}
        self._numbers = itertools.count()
        self._task: asyncio.Task[None] | None = None
        self._timer = asyncio.get_running_loop().call_later(ABANDONED_SECONDS, self.close)

    def keep(self) -> None:
        self._timer.cancel()
        self._timer = asyncio.get_running_loop().call_later(ABANDONED_SECONDS, self.close)

    def start(self, head: Json, message: Json) -> None:
        request = McpRequest(
            params=message["params"],
            headers=Headers(),
            notify=self._notify,
            accepted=lambda: self._events.put_nowait(Packet({"event": "accepted"})),
            reserve=self._memory.resize,
            client=ClientProfile(*head["client"]),
            ask=self._ask if head["asks"] else None,
            **{name: head[name] for name in _CARRIED},
        )
        self._task = self._task or asyncio.create_task(self._run(request, head["describe"]))

    async def next_event(self) -> Packet:
        if self._events.empty():
            self._has_room.set()
        with suppress(TimeoutError):
            async with asyncio.timeout(_POLL_SECONDS):
                return await self._events.get()
        return Packet({})

    def answer(self, number: int, answer: Json) -> None:
        if (waiting := self._answers.get(number)) and not waiting.done():
            waiting.set_result(answer)

    def close(self) -> None:
        self._timer.cancel()
        if self._task:
            self._task.cancel()
        self._memory.resize(0)
        self._forget()

    async def _run(self, request: McpRequest, is_describe: bool) -> None:
        try:
            if is_describe:  # As text, because only a message's own outer levels are opened on arrival.
                response = {"description": jsonrpc.dump(await self._backend.describe(request)).decode()}
            else:
                response = await self._backend.send_request(request)
        except (UpstreamError, Refusal) as error:
            self._events.put_nowait(Packet({"event": "error"} | _encode_error(error)))
        else:
            self._events.put_nowait(Packet({"event": "response", "size": self._memory.size}, response))

    async def _notify(self, message: Json) -> None:
        """Waits until the caller has taken the last one, so that a slow client holds no queue here."""
        await self._has_room.wait()
        self._has_room.clear()
        self._events.put_nowait(Packet({"event": "notification"}, message))

    async def _ask(self, question: Json) -> Json:
        number = next(self._numbers)
        waiting = self._answers[number] = asyncio.Future[Json]()
        self._events.put_nowait(Packet({"event": "question", "number": number}, question))
        try:
            return await waiting
        finally:
            del self._answers[number]
            self._events.put_nowait(Packet({"event": "withdrawn", "number": number}))


def _encode_error(error: UpstreamError | Refusal) -> Json:
    if isinstance(error, NotCounted | Refusal):
        refusal = error.refusal if isinstance(error, NotCounted) else error
        return {"refusal": encode_refusal(refusal), "retryAfter": refusal.retry_after}
    return {"text": str(error), "isTimeout": isinstance(error, ReadTimeout)}


def _decode_error(head: dict[str, Any], request: McpRequest) -> Exception:
    if "refusal" not in head:
        return ReadTimeout(request.read_timeout) if head["isTimeout"] else UpstreamError(head["text"])
    return decode_refusal(head["refusal"], head["retryAfter"])
