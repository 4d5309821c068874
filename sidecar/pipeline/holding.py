"""The requests on this replica that wait for a person or for room, and the news for them from any replica."""

import asyncio
import hashlib
import json
import time
from collections.abc import Callable, Coroutine, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from sidecar.pipeline.call import Call
from sidecar.pipeline.exchange import Exchange
from sidecar.pipeline.guard import Permit
from sidecar.pipeline.held_request import HeldRequest, askable_key, open_question_id
from sidecar.pipeline.snapshot import Snapshot
from sidecar.protocol import mcp, mcp_confirm
from sidecar.protocol.jsonrpc import Json
from sidecar.protocol.refusal import Refusal
from sidecar.resources.tasks import DetachedTasks
from sidecar.store.interface import Store, StoreDown
from sidecar.store.pubsub import Bus

MAX_WAITING = 2000
MAX_WAITING_PER_USER = 100
_TOPIC = "holds.v1"
_CONNECT_SECONDS = 1.0
_CLOSE_SECONDS = 0.5
_STREAM_SECONDS = 86_400  # How long it is remembered that an HTTP+SSE client can be asked.
_MAX_REASON = 200


class Cancelled(Refusal):
    outcome = "cancelled"
    always_in_band = True

    def __init__(self) -> None:
        super().__init__(499, "cancelled", "The client cancelled this request.")


class Holding:
    """It subscribes to the bus at first use. A request that misses a decision finds it at its next check."""

    def __init__(self, store: Store, bus: Bus, snapshot: Callable[[], Snapshot]) -> None:
        self.store = store
        self.snapshot = snapshot
        self.waiting = 0
        self._bus = bus
        self._by_user: dict[str, set[HeldRequest]] = {}
        self._queued: dict[str, set[Exchange]] = {}  # By user. The `WaitQueue` bounds their number.
        self._jobs = DetachedTasks()
        self._is_subscribed = False
        self._connected = asyncio.Event()

    @contextmanager
    def hold(self, exchange: Exchange, call: Call, permits: list[Permit]) -> Iterator[HeldRequest]:
        self._subscribe()
        held, own = (
            HeldRequest(self, exchange, call, permits),
            self._by_user.setdefault(call.caller.id, set()),
        )
        own.add(held)
        began = time.monotonic()
        try:
            yield held
        finally:
            exchange.record.held += time.monotonic() - began
            self.waiting -= held.has_place
            held.close()
            own.remove(held)
            if not own:
                del self._by_user[call.caller.id]

    @contextmanager
    def queued(self, exchange: Exchange) -> Iterator[None]:
        """While a call waits for room, its server cannot act on a cancel, so the gateway does."""
        self._subscribe()
        own = self._queued.setdefault(exchange.caller.id, set())
        own.add(exchange)
        try:
            yield
        finally:
            own.remove(exchange)
            if not own:
                del self._queued[exchange.caller.id]

    def take_place(self, held: HeldRequest) -> bool:
        """Count a request among those that wait, if there is room. Until it has to wait, it needs none."""
        if not held.has_place and self.waiting < MAX_WAITING:
            others = sum(each.has_place for each in self._by_user[held.call.caller.id])
            held.has_place = others < MAX_WAITING_PER_USER
            self.waiting += held.has_place
        return held.has_place

    async def ready(self) -> None:
        """Give a new subscription a moment, so that the answer to a question is not lost."""
        if not self._bus.is_listening:
            with suppress(TimeoutError):
                await asyncio.wait_for(self._connected.wait(), _CONNECT_SECONDS)

    async def wake(self, user: str) -> None:
        """Something that this user's requests wait for has been decided."""
        await self._broadcast({"kind": "wake", "user": user})

    async def take_message(self, exchange: Exchange, call: Call) -> bool:
        """Act on what a client says of its waiting calls. True if it was meant for the gateway alone."""
        message = call.body.rpc.only if call.body.rpc else None
        if message is None:
            if call.cancels and call.http_method == "DELETE":  # Not a batch of notifications.
                self.cancel_all(exchange)
            return False
        if message.is_response and mcp_confirm.is_own(message.id):
            return await self.take_answer(exchange, await call.body.document())
        match call.body.rpc and call.body.rpc.document:
            case {"method": mcp.CANCELLED, "params": {"requestId": str() | int() | float() as id}}:
                await self._broadcast(_cancel(exchange) | {"id": _digest(id)})
            case document if call.sse_stream and mcp_confirm.declares_elicitation(document):
                with suppress(StoreDown):
                    await self.store.compare_and_set(askable_key(call), b"", b"1", _STREAM_SECONDS)
        return False

    async def take_answer(self, exchange: Exchange, response: Json) -> bool:
        """Pass a client's response to the request that asked, if it answers the gateway's own question."""
        keys = exchange.snapshot.seal_keys
        if (question := open_question_id(keys, response.get("id"), exchange.caller.id)) is None:
            return False
        match response:
            case {"result": {"action": str(action)}}:
                answer: Json = {"result": {"action": action[:_MAX_REASON]}}
            case {"error": {"message": str(text)}}:
                answer = {"error": {"message": text[:_MAX_REASON]}}
            case _:
                answer = {"error": {"message": "Its answer has no action."}}
        news = {"kind": "answer", "user": exchange.caller.id, "question": question, "answer": answer}
        await self._broadcast(news)
        return True

    def cancel_all(self, exchange: Exchange) -> None:
        """End the waiting requests of this request's session or HTTP+SSE stream, which has ended."""
        self.start(self._broadcast(_cancel(exchange)))

    def start(self, job: Coroutine[Any, Any, None]) -> None:
        """Run work that outlives its request. It must end by itself, and has only a moment at close."""
        self._jobs.start(job)

    async def close(self) -> None:
        await self._jobs.close(_CLOSE_SECONDS)

    def _subscribe(self) -> None:
        if not self._is_subscribed:
            self._is_subscribed = True
            self._bus.subscribe(_TOPIC, self._receive, self._connected.set)

    async def _broadcast(self, news: Json) -> None:
        self._act(news)
        await self._bus.publish(_TOPIC, json.dumps(news | {"from": self._bus.address}).encode())

    def _receive(self, data: bytes) -> None:
        if (news := json.loads(data))["from"] != self._bus.address:
            self._act(news)

    def _act(self, news: Json) -> None:
        for held in self._by_user.get(news["user"], ()):
            if news["kind"] == "wake":
                held.wake()
            elif news["kind"] == "answer":
                held.take_answer(news["question"], news["answer"])
            elif news["kind"] == "cancel" and _is_cancelled(held, news):
                held.exchange.interrupt(Cancelled())
        for exchange in self._queued.get(news["user"], ()):
            if news["kind"] == "cancel" and _is_queued_call_cancelled(exchange, news):
                exchange.interrupt(Cancelled())


def _cancel(exchange: Exchange) -> Json:
    return {"kind": "cancel", "user": exchange.caller.id, "conversation": _conversation(exchange)}


def _is_cancelled(held: HeldRequest, news: Json) -> bool:
    return news["conversation"] == _conversation(held.exchange) and (
        "id" not in news or any(_digest(hold.message.id) == news["id"] for hold in held.call.holds)
    )


def _is_queued_call_cancelled(exchange: Exchange, news: Json) -> bool:
    """Only within a session, since a user's other clients use the same ids. A batch ends with its session."""
    if not (exchange.call and _session(exchange) and news["conversation"] == _conversation(exchange)):
        return False
    message = exchange.call.body.rpc.only if exchange.call.body.rpc else None
    return "id" not in news or (message is not None and _digest(message.id) == news["id"])


def _conversation(exchange: Exchange) -> str:
    assert exchange.call
    return _digest([exchange.call.target.key, _session(exchange)])


def _session(exchange: Exchange) -> str:
    assert exchange.call
    return exchange.call.sse_stream or exchange.request.headers.get(mcp.SESSION_HEADER, "")


def _digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()[:32]
