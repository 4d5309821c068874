"""One request while it waits for a person: its progress, its question, and what ends the wait."""

import asyncio
import secrets
from collections.abc import Coroutine, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from sidecar.auth import seals
from sidecar.auth.authenticator import presented_key
from sidecar.pipeline import streamed_reply
from sidecar.pipeline.call import Call
from sidecar.pipeline.exchange import Exchange
from sidecar.pipeline.guard import Permit
from sidecar.pipeline.snapshot import Snapshot
from sidecar.protocol import jsonrpc, mcp, mcp_confirm, sse
from sidecar.protocol.jsonrpc import Json
from sidecar.protocol.refusal import Refusal
from sidecar.store.interface import StoreDown

if TYPE_CHECKING:
    from sidecar.pipeline.holding import Holding

CHECK_SECONDS = 1.0
PROGRESS_SECONDS = 2.0
_CHECKS_AT_ONCE = 50  # With more requests waiting, each asks the store less often.
_PROGRESS_STEP = 1e-6  # Progress must increase, and the server's own is still to come.
_PURPOSE = "confirmation question"
_DECISIVE_SETTINGS = ("rules", "hooks", "groups", "toolsets")


class HeldRequest:
    """The `Held` that guards get."""

    def __init__(self, holding: "Holding", exchange: Exchange, call: Call, permits: list[Permit]) -> None:
        self.exchange = exchange
        self.call = call
        self.permits = permits
        self.public_url = exchange.public_url
        self.seal_keys: Sequence[bytes] = exchange.snapshot.seal_keys
        self.has_place = False
        self._holding = holding
        self._outer: Exchange = getattr(exchange, "batch", exchange)  # The one that has the connection.
        self._judged_by = exchange.snapshot
        self._now = asyncio.get_running_loop().time
        self._last_write = self._now()
        self._reports = 0
        self._woken = asyncio.Event()
        self._is_draining = False
        self._question = ""
        self._answer: Json | None = None
        exchange.on_drain = self._drain

    def close(self) -> None:
        del self.exchange.on_drain
        self.exchange.reserve_reply(0)

    def wake(self) -> None:
        self._woken.set()

    def take_answer(self, question: str, answer: Json) -> None:
        if question == self._question and self._answer is None:
            self._answer = answer
            self.wake()

    def reserve(self, size: int) -> None:
        self.exchange.reserve_reply(size)

    def start(self, job: Coroutine[Any, Any, None]) -> None:
        self._holding.start(job)

    async def pause(self, until: float, progress: Sequence[tuple[object, str]]) -> bool:
        if self._now() >= until or not self._holding.take_place(self):
            return False
        until = min(until, self._now() + CHECK_SECONDS * max(1, self._holding.waiting / _CHECKS_AT_ONCE))
        while await self._report(progress):
            is_woken = await self._sleep(until)
            if self._is_draining or not self._is_judged_the_same():
                break
            if is_woken or self._now() >= until:
                return True
        return False

    async def why_not_askable(self) -> str | None:
        call = self.call
        if call.sse_stream:
            try:
                has_declared = bool(await self._holding.store.get(askable_key(call)))
            except StoreDown:
                has_declared = True  # A client that has not will answer with an error.
        else:
            has_declared = self.exchange.can_elicit or mcp_confirm.can_elicit(call.client)
        if not has_declared:
            return "This client has not declared elicitation, or has connected before the rule was made."
        return None if call.sse_stream or self._takes_events else "This request accepts no event stream."

    async def ask(self, question: Json, seconds: float) -> Json | None:
        if not self._holding.take_place(self):
            message = "Too many calls wait for a person already. Answer some first, or try again later."
            raise Refusal(429, "too_many_held_calls", message, retry_after=1)
        await self._holding.ready()
        self._question, self._answer, until = secrets.token_hex(12), None, self._now() + seconds
        id = mcp_confirm.PREFIX + seals.seal(self.seal_keys, self._question, _PURPOSE, self.call.caller.id)
        if not await self._send({"jsonrpc": "2.0", "id": id} | question):
            return {"error": {"message": "Its stream is closed."}}
        while self._answer is None and self._now() < until:
            await self._sleep(until)
        if self._answer is None:
            await self._send(jsonrpc.notification(mcp.CANCELLED, {"requestId": id}))
        elif not self._is_judged_the_same():
            message = "The gateway's rules or this user's access changed meanwhile. Make the call again."
            raise Refusal(409, "configuration_changed", message)
        return self._answer

    @property
    def _takes_events(self) -> bool:
        return sse.is_accepted(self._outer.request.headers)

    def _drain(self) -> None:
        if not self._is_draining:
            self._is_draining = True
            self.wake()

    async def _report(self, progress: Sequence[tuple[object, str]]) -> bool:
        """False if the call's HTTP+SSE stream has gone."""
        if progress and (not self._reports or self._now() - self._last_write >= PROGRESS_SECONDS * 0.9):
            self._reports += 1
            for token, text in progress:
                params = {"progressToken": token, "progress": self._reports * _PROGRESS_STEP, "message": text}
                if not await self._send(jsonrpc.notification(mcp.PROGRESS, params)) and self.call.sse_stream:
                    return False
        return True

    async def _sleep(self, until: float) -> bool:
        """For a short time. True if it was woken."""
        interval = self.exchange.snapshot.config.sse_keep_alive
        if interval and self._now() - self._last_write >= interval and not self.call.sse_stream:
            self._write(sse.KEEP_ALIVE)
        with suppress(TimeoutError):
            async with asyncio.timeout_at(min(until, self._now() + CHECK_SECONDS)):
                await self._woken.wait()
        is_woken = self._woken.is_set()
        self._woken.clear()
        return is_woken

    async def _send(self, message: Json) -> bool:
        if not self.call.sse_stream:
            return self._write(sse.encode(message))
        self._last_write = self._now()
        return await self.exchange.frontend.send_on_stream(self.call.sse_stream, message)

    def _write(self, event: bytes) -> bool:
        """Nothing is added for a client that does not read."""
        self._last_write = self._now()
        if not self._takes_events or self._outer.response.downstream.is_backed_up:
            return False
        streamed_reply.stream_of(self._outer).send_event(event)
        return True

    def _is_judged_the_same(self) -> bool:
        """Whether the guards' verdict still stands, after any reloads since they gave it."""
        old, new, caller, name = (
            self._judged_by,
            self._holding.snapshot(),
            self.call.caller,
            self.call.target.name,
        )
        if new is old:
            return True
        holder = new.authenticator.holder(caller, presented_key(self.exchange.request.headers))
        is_same = (
            holder is not None
            and (holder.id, holder.group_names) == (caller.id, caller.group_names)
            and all(getattr(old.config, key) == getattr(new.config, key) for key in _DECISIVE_SETTINGS)
            and _server_settings(old, name) == _server_settings(new, name)
        )
        if is_same:
            self._judged_by = new
        return is_same


def _server_settings(snapshot: Snapshot, name: str) -> object:
    server = snapshot.servers.get(name)
    return server and (server.config, server.pinned and server.pinned.digests)


def askable_key(call: Call) -> str:
    return f"sse-askable:v1:{call.sse_stream}"


def open_question_id(keys: Sequence[bytes], id: object, user: str) -> str | None:
    """None unless this fleet gave the id to this user. A gateway behind this one has the same prefix."""
    if not (isinstance(id, str) and mcp_confirm.is_own(id)):
        return None
    return seals.unseal(keys, id.removeprefix(mcp_confirm.PREFIX), _PURPOSE, user)
