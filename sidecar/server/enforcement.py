"""Ending the requests in flight that a new block matches, or whose key or sign-in is gone."""

import asyncio
import json
from collections.abc import Callable

import orjson

from sidecar.auth.callers import Caller
from sidecar.auth.controls import Controls
from sidecar.pipeline.call import Call
from sidecar.pipeline.catalog import Catalog
from sidecar.pipeline.exchange import Exchange
from sidecar.pipeline.pipeline import Pipeline
from sidecar.pipeline.sse_calls import SseCalls
from sidecar.protocol import jsonrpc, mcp, sse
from sidecar.protocol.jsonrpc import RequestId
from sidecar.protocol.refusal import Refusal
from sidecar.resources import pacing
from sidecar.resources.tasks import ReplicaTasks
from sidecar.server import access

_TOPIC = "blocked-calls"
_CALLS_PER_MESSAGE = 400
# The replica that holds a stream may learn of the block later than this one, and the bus may lose a message.
_PAUSES_SECONDS = (0.0, 0.1, 0.5, 1.0)


class Enforcement:
    def __init__(self, pipeline: Pipeline, catalog: Catalog, controls: Controls, sse_calls: SseCalls) -> None:
        self.sse = SseEnforcement(pipeline, controls, sse_calls)
        self._pipeline = pipeline
        self._catalog = catalog
        self._controls = controls

    async def enforce_forever(self) -> None:
        controls, announced = self._controls, 0
        while True:
            await controls.changed.wait()
            controls.changed.clear()
            for exchange in list(self._pipeline.active):
                is_running = exchange in self._pipeline.active and not exchange.interruption
                if is_running and (refusal := self._refusal(exchange)):
                    exchange.interrupt(refusal)
                await pacing.checkpoint()
            for end_refused in self._pipeline.on_withdrawal:
                await end_refused(self._judge)
            if announced != controls.block_changes:
                announced = controls.block_changes
                self._catalog.notify_change()
                await self.sse.on_block_change()

    def _judge(self, caller: Caller, target: str, tool: str | None) -> Refusal | None:
        blocks = self._controls.blocks.on_call(caller, target, tool)
        return self._on_key(caller) or next((block.refusal() for block in blocks), None)

    def _on_key(self, caller: Caller) -> Refusal | None:
        if caller.is_issued and caller.key_id not in self._controls.keys.by_id:
            message = "This key was deleted or has expired. Ask the gateway's operator for another."
            return Refusal(401, "unauthenticated", message, headers={"WWW-Authenticate": "Bearer"})
        if caller.sign_in and self._controls.sign_ins.has_ended(caller.sign_in):
            message = "This sign-in has ended. Sign in again."
            return Refusal(401, "unauthenticated", message, headers={"WWW-Authenticate": "Bearer"})
        return None

    def _refusal(self, exchange: Exchange) -> Refusal | None:
        # An admin who deletes their own key needs the answer. That request has no body to keep it open.
        is_own_deletion = not exchange.frontend.kind and exchange.request.method == "DELETE"
        if is_own_deletion or not hasattr(exchange, "caller"):
            return None
        caller, call, blocks = exchange.caller, exchange.call, self._controls.blocks
        if refusal := self._on_key(caller):
            return refusal
        if call is None:  # If it gets as far as a target, the guards will see it.
            return next((block.refusal() for block in access.blocks_on_route(exchange)), None)
        tools = _tools(exchange, call)
        for tool in tools or [None]:
            for block in blocks.on_call(caller, call.target.key, tool):
                return block.refusal()
        if _may_hide_a_tool(exchange, call, tools) and (
            unsure := blocks.on_some_tool(caller, call.target.key)
        ):
            return unsure.refusal()
        return None


class SseEnforcement:
    """Answers the blocked calls of HTTP+SSE clients, whose streams stay open. See `pipeline/sse_calls.py`."""

    def __init__(self, pipeline: Pipeline, controls: Controls, calls: SseCalls) -> None:
        self._pipeline = pipeline
        self._blocks = controls.blocks
        self._calls = calls
        self._unsubscribe: Callable[[], None] | None = None
        self._tasks = ReplicaTasks()

    async def on_block_change(self) -> None:
        self._unsubscribe = self._unsubscribe or self._pipeline.bus.subscribe(_TOPIC, self._answer)
        if blocked := await self._calls.take_blocked(self._blocks):
            # An id may be any number or text, which only `json` keeps exactly.
            rows = [(sent.stream, json.dumps(sent.id), block.record.id) for sent, block in blocked]
            self._tasks.start(self._announce(rows))

    async def close(self) -> None:
        await self._tasks.close()

    async def _announce(self, rows: list[tuple[str, str, str]]) -> None:
        for pause in _PAUSES_SECONDS:
            await asyncio.sleep(pause)
            for start in range(0, len(rows), _CALLS_PER_MESSAGE):
                message = orjson.dumps(rows[start : start + _CALLS_PER_MESSAGE])
                self._answer(message)
                await self._pipeline.bus.publish(_TOPIC, message)

    def _answer(self, message: bytes) -> None:
        streams = {
            exchange.call.sse_stream: exchange
            for exchange in self._pipeline.active
            if exchange.call and exchange.record.is_listening and exchange.response.has_begun
        }
        ended: dict[Exchange, list[RequestId]] = {}
        for stream, id_text, block_id in orjson.loads(message):
            id, block = json.loads(id_text), self._blocks.by_id.get(block_id)
            if block and stream in streams and not self._calls.is_answered(stream, id):
                self._calls.note_answer(stream, id, block)
                answer = jsonrpc.dump(block.refusal().answer(id, streams[stream].frontend.kind))
                streams[stream].response.downstream.write(sse.encode_text(answer, b"event: message\n"))
                ended.setdefault(streams[stream], []).append(id)
        for exchange, ids in ended.items():
            self._tasks.start(_cancel(exchange, ids))


async def _cancel(stream: Exchange, ids: list[RequestId]) -> None:
    for id in ids:
        await stream.frontend.cancel_request(stream, id, "The gateway's operator has blocked this call.")


def _tools(exchange: Exchange, call: Call) -> list[str | None]:
    """Once the reply has begun, the body is gone and only the record has the names."""
    record = exchange.record
    recorded = [tool for _, tool in record.batch.calls] if record.batch else [record.tool]
    return list(dict.fromkeys(call.tools or filter(None, recorded)))


def _may_hide_a_tool(exchange: Exchange, call: Call, tools: list[str | None]) -> bool:
    if exchange.record.is_listening:
        return False
    is_cut = not call.tools and any(len(tool or "") >= mcp.MAX_TOOL_NAME for tool in tools)
    return is_cut or bool(call.subpath) or (call.http_method == "POST" and not call.body.rpc)
