"""Stopping an agent that repeats a rejected call, and giving rejections one form."""

import hashlib
import json
from contextlib import suppress
from functools import partial
from typing import NamedTuple

from sidecar.protocol import jsonrpc, rejections
from sidecar.protocol.jsonrpc import Json, RequestId
from sidecar.protocol.refusal import Refusal
from sidecar.proxy.exchange import Exchange
from sidecar.state.store import Store, StoreDown
from sidecar.state.strikes import Strikes
from sidecar.telemetry.metrics import Metrics

_SSE_CALL_SECONDS = 900  # How long the answer to an HTTP+SSE client's call is waited for.


class _Call(NamedTuple):
    tool: str
    subject: str  # A digest of the user, server, tool and task.
    arguments: str  # A digest.


class CircuitOpen(Refusal):
    """Given as a tool's result, which a model reads, where an error would go to its host."""

    always_in_band = True

    def __init__(self, payloads: dict[RequestId, Json]) -> None:
        super().__init__(429, "circuit_open", "This call keeps being rejected. Change its arguments.")
        self._payloads = payloads

    def answer(self, request_id: RequestId, kind: str) -> Json:
        return rejections.tool_error(request_id, self._payloads[request_id])


class LoopBreaker:
    def __init__(self, store: Store, metrics: Metrics) -> None:
        self._store = store
        self._metrics = metrics

    async def watch(self, exchange: Exchange) -> None:
        """Refuse calls that are known to fail, and have the answers to the others judged."""
        if exchange.rpc is None:
            if exchange.method == "GET":
                exchange.editors.append(partial(self._judge_on_sse_stream, exchange))
            return
        calls = _calls_in(exchange)
        strikes = {request_id: self._strikes(exchange, call) for request_id, call in calls.items()}
        if calls and exchange.snapshot.config.loop_breaker.enabled:
            await self._refuse_repeats(exchange, calls, strikes)
        if exchange.sse_stream:  # The answers will pass whichever replica holds the stream.
            with suppress(StoreDown):
                for request_id, call in calls.items():
                    note = jsonrpc.dump(list(call))
                    await self._store.swap(_sse_key(exchange, request_id), b"", note, _SSE_CALL_SECONDS)
        elif calls:
            exchange.editors.append(partial(self._judge_reply, exchange, calls, strikes))

    async def _refuse_repeats(
        self, exchange: Exchange, calls: dict[RequestId, _Call], strikes: dict[RequestId, Strikes]
    ) -> None:
        settings, answers = exchange.snapshot.config.loop_breaker, {}
        for request_id, call in calls.items():
            recent = await strikes[request_id].read()
            same = [strike for strike in recent if strike.arguments == call.arguments]
            if same and len(recent) >= settings.limit:
                answers[request_id] = same[-1].rejection.as_open_circuit(
                    call.tool, len(recent), settings.window
                )
        # A batch is never taken apart, so it is held back only if all of it is known to fail.
        if answers.keys() == set(exchange.unanswered):
            self._metrics.loop_breaks(exchange.target.name).inc(len(answers))
            raise CircuitOpen(answers)

    async def _judge_reply(
        self,
        exchange: Exchange,
        calls: dict[RequestId, _Call],
        strikes: dict[RequestId, Strikes],
        response: Json,
    ) -> Json | None:
        request_id = response.get("id")
        if exchange.target_status >= 400 and exchange.summary.method != "batch":
            request_id = next(iter(calls))  # An HTTP error need not be JSON-RPC.
        elif "method" in response or isinstance(request_id, (dict, list)) or request_id not in calls:
            return None
        return await self._judge(exchange, request_id, calls[request_id], strikes[request_id], response)

    async def _judge_on_sse_stream(self, exchange: Exchange, response: Json) -> Json | None:
        if not exchange.sse_stream or "method" in response:
            return None
        request_id, note = response.get("id"), b""
        with suppress(StoreDown):
            if note := await self._store.get(key := _sse_key(exchange, request_id)):
                await self._store.swap(key, note, b"", 0)
        if not note:
            return None
        call = _Call(*jsonrpc.load(note))
        strikes = self._strikes(exchange, call)
        await strikes.read()
        return await self._judge(exchange, request_id, call, strikes, response)

    async def _judge(
        self, exchange: Exchange, request_id: RequestId, call: _Call, strikes: Strikes, response: Json
    ) -> Json | None:
        settings = exchange.snapshot.config.loop_breaker
        rejection = rejections.classify(response, exchange.target_status)
        if rejection is None:
            if rejections.is_success(response):
                await strikes.clear()
            return None
        if settings.enabled and (count := await strikes.add(call.arguments, rejection)) >= settings.limit:
            self._metrics.loop_breaks(exchange.target.name).inc()
            return rejections.tool_error(
                request_id, rejection.as_open_circuit(call.tool, count, settings.window)
            )
        if exchange.target.normalizes_errors:
            return rejections.tool_error(request_id, rejection.normalized())
        return None

    def _strikes(self, exchange: Exchange, call: _Call) -> Strikes:
        return Strikes(self._store, exchange.snapshot.config.loop_breaker, call.subject)


def _calls_in(exchange: Exchange) -> dict[RequestId, _Call]:
    messages = exchange.rpc.messages if exchange.rpc else []
    if not any(message.tool and message.expects_answer for message in messages):
        return {}
    document = jsonrpc.load(exchange.body)
    calls = {}
    for message, member in zip(messages, document if isinstance(document, list) else [document], strict=True):
        if message.tool and message.expects_answer:
            arguments = member["params"].get("arguments") or {}
            task = arguments.get("task_id") if isinstance(arguments, dict) else None
            subject = _digest([exchange.caller.id, exchange.target.name, message.tool, task])
            calls[message.id] = _Call(message.tool[:128], subject, _digest(arguments))
    return calls


def _sse_key(exchange: Exchange, request_id: object) -> str:
    return f"sse-call:{exchange.sse_stream}:{_digest(request_id)}"


def _digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:32]
