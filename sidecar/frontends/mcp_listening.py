"""A `subscriptions/listen` that hears every endpoint of a server, since any of them may announce a change.

The request is proxied to one endpoint, as any call is. When that one acknowledges it, the others are asked
too, and their notifications join the stream.
"""

import asyncio
import math
from contextlib import closing, suppress
from functools import partial

from sidecar.pipeline import forward
from sidecar.pipeline.attempt import Attempt
from sidecar.pipeline.call import Call, ResponseFilter
from sidecar.pipeline.errors import check_reply_size
from sidecar.pipeline.exchange import Exchange
from sidecar.pipeline.pipeline import Pipeline
from sidecar.pipeline.relay import apply_filters
from sidecar.protocol import jsonrpc, mcp, sse
from sidecar.protocol.address import TargetUrl
from sidecar.protocol.json_skim import TooManyValues
from sidecar.protocol.jsonrpc import Json
from sidecar.protocol.refusal import Refusal
from sidecar.resources import pacing
from sidecar.resources.memory import Reservation
from sidecar.upstream.event_reader import EventReader
from sidecar.upstream.interface import Reply, Request, UpstreamError

RETRY_SECONDS = 5.0  # Also how soon a new endpoint is heard.
_ACKNOWLEDGE_SECONDS = 1.0
_MAX_OTHERS = 63


def listening_to_every_endpoint(pipeline: Pipeline, exchange: Exchange, call: Call) -> Call:
    if len(call.body.data) > jsonrpc.SMALL_BYTES:  # It would be kept for as long as the stream lasts.
        message = (
            f"A {mcp.LISTEN} for the {call.target.title} may have {jsonrpc.SMALL_BYTES} bytes. Split it."
        )
        raise Refusal(413, "too_large", message)
    others = _OtherEndpoints(pipeline, exchange, call)
    return call.with_filter(ResponseFilter(others.start_if_acknowledged, False, (b"acknowledged",)))


class _OtherEndpoints:
    def __init__(self, pipeline: Pipeline, exchange: Exchange, call: Call) -> None:
        self._pipeline = pipeline
        self._exchange = exchange
        self._call = call
        self._body = call.body.data
        self._streams: dict[str, asyncio.Task[None]] = {}  # By endpoint.
        self._timer: asyncio.TimerHandle | None = None
        self._acknowledgement_at: float = math.inf  # Its offset in the stream. It must come first.

    async def start_if_acknowledged(self, message: Json, status: int) -> None:
        """Holds the acknowledgement back, so that a client who has it misses nothing that comes later."""
        if message.get("method") != mcp.ACKNOWLEDGED or self._timer or not self._exchange.record.is_listening:
            return
        self._exchange.cleanups.append(self._close)
        if opening := self._open_missing():
            await asyncio.wait(opening, timeout=_ACKNOWLEDGE_SECONDS)
        self._acknowledgement_at = self._exchange.response.downstream.sent

    def _open_missing(self) -> list[asyncio.Future[None]]:
        """Each future is done once its endpoint has acknowledged, or has failed to."""
        assert self._exchange.attempt
        loop, first, opening = asyncio.get_running_loop(), self._exchange.attempt.endpoint.id, []
        self._timer = loop.call_later(RETRY_SECONDS, self._open_missing)
        self._streams = {id: task for id, task in self._streams.items() if not task.done()}
        for endpoint in self._call.target.endpoints:
            if endpoint.id != first and endpoint.id not in self._streams and len(self._streams) < _MAX_OTHERS:
                opening.append(opened := loop.create_future())
                self._streams[endpoint.id] = loop.create_task(self._listen(endpoint.id, opened))
        return opening

    def _close(self) -> None:
        if self._timer:
            self._timer.cancel()
        for task in self._streams.values():
            task.cancel()

    async def _listen(self, endpoint: str, opened: asyncio.Future[None]) -> None:
        attempt = self._pipeline.attempt(self._call.target, self._call.caller, "traffic", endpoint)
        memory = Reservation(self._pipeline.budget, self._call.caller.id)
        try:
            with suppress(UpstreamError, Refusal, TooManyValues):
                await attempt.check_breaker()
                with closing(await attempt.send(self._request)) as reply:
                    await self._relay(attempt, reply, memory, opened)
        finally:
            attempt.close()
            memory.resize(0)
            _mark_done(opened)

    def _request(self, url: TargetUrl) -> Request:
        call, headers = self._call, forward.request_headers(self._exchange, self._call)
        return Request("POST", call.path_qs(url), headers, self._body, call.target.read_timeout)

    async def _relay(
        self, attempt: Attempt, reply: Reply, memory: Reservation, opened: asyncio.Future[None]
    ) -> None:
        attempt.report()
        if not sse.is_stream(reply.headers.get("Content-Type", "")):
            return
        reply.stop_watchdog()
        check_size = partial(check_reply_size, attempt.target, self._exchange.snapshot.config.max_body_bytes)
        reader = EventReader(reply, check_size, memory.resize)
        while events := await reader.read():
            memory.resize(memory.size + sum(map(len, events)))
            for event in events:
                await pacing.checkpoint()
                message = await pacing.run(jsonrpc.parse((await pacing.run(sse.parse(event))).data))
                if not isinstance(message, dict) or "id" in message:
                    continue
                # These two open and end the subscription, which is the first endpoint's to do.
                if message.get("method") in (mcp.ACKNOWLEDGED, mcp.CANCELLED):
                    _mark_done(opened)
                else:
                    await self._write(message)

    async def _write(self, message: Json) -> None:
        downstream = self._exchange.response.downstream
        while downstream.sent <= self._acknowledgement_at:
            await asyncio.sleep(0.01)
        assert self._exchange.call
        message = await apply_filters(self._exchange.call, message, 200) or message
        if not downstream.has_ended:
            downstream.write(sse.encode(message))
            await downstream.drain()


def _mark_done(opened: asyncio.Future[None]) -> None:
    if not opened.done():
        opened.set_result(None)
