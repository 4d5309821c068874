"""Stopping an agent that repeats a rejected call, and giving rejections one form (`normalizeErrors`)."""

import asyncio
import hashlib
import json
from collections import Counter
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple, Self

from sidecar.config import Config, LoopBreakerConfig
from sidecar.pipeline.call import Call, ResponseFilter
from sidecar.pipeline.guard import Guard, GuardServices
from sidecar.pipeline.mcp_server import McpServer
from sidecar.protocol import json_skim, jsonrpc, mcp, rejections, sse
from sidecar.protocol.json_skim import Raw, TooManyValues
from sidecar.protocol.jsonrpc import Json, RequestId
from sidecar.protocol.refusal import Refusal
from sidecar.protocol.rejections import Rejection
from sidecar.resources import pacing
from sidecar.store.failure_history import FailureHistory
from sidecar.store.interface import StoreDown

_SSE_CALL_SECONDS = 900  # How long the answer to an HTTP+SSE client's call is waited for.


class _ToolCall(NamedTuple):
    id: RequestId
    tool: str
    subject: str  # A digest of the user, server, tool and task.
    arguments: str  # A digest.


_Pending = dict[RequestId, _ToolCall]


class CircuitOpen(Refusal):
    """Sent as a tool's result, which the model reads. A JSON-RPC error would go to its host instead."""

    always_in_band = True

    def __init__(self, payloads: dict[RequestId, Json]) -> None:
        super().__init__(429, "circuit_open", "This call keeps being rejected. Change its arguments.")
        self._payloads = payloads

    def answer(self, request_id: RequestId, kind: str) -> Json:
        return rejections.tool_error(request_id, self._payloads[request_id])


class LoopBreaker(Guard):
    explains_by_findings = True

    def __init__(self, server: McpServer, settings: LoopBreakerConfig, services: GuardServices) -> None:
        self._server = server
        self._settings = settings
        self._store = services.store
        self._metrics = services.metrics

    @classmethod
    def for_server(cls, server: McpServer, config: Config, services: GuardServices) -> Self | None:
        is_wanted = config.loop_breaker.enabled or server.config.normalize_errors
        return cls(server, config.loop_breaker, services) if is_wanted else None

    async def on_request(self, call: Call) -> Call:
        """Refuse calls that are known to fail, and watch the answers to the others."""
        if (rpc := call.body.rpc) and (tool_calls := await _tool_calls(call)):
            # A batch is never split, so it is refused only if all of it is known to fail.
            if self._settings.enabled and len(tool_calls) == len(rpc.messages):
                await self._refuse_repeats(tool_calls)
            uses = Counter(rpc.ids)  # An answer to a repeated id could belong to either request.
            pending = {each.id: each for each in tool_calls if uses[each.id] == 1}
            on_response = self._on_reply
            if call.sse_stream:
                on_response = self._on_sse_post_reply
                for each in pending.values():
                    await self._store_sse_call(call.sse_stream, each)
            return call.with_filter(ResponseFilter(partial(on_response, pending, rpc.is_batch), False))
        # A download from below the server's URL is no HTTP+SSE stream, and must not be buffered.
        if call.sse_stream and call.listens and (sse.is_accepted(call.headers) or not call.subpath):
            return call.with_filter(ResponseFilter(partial(self._on_sse_event, call.sse_stream), False))
        return call

    async def _refuse_repeats(self, tool_calls: list[_ToolCall]) -> None:
        answers = {}
        for each in tool_calls:
            recent = await self._history(each).read()
            same = [failure.rejection for failure in recent if failure.arguments == each.arguments]
            if not same or len(recent) < self._settings.limit:
                return
            answers[each.id] = same[-1].as_open_circuit(each.tool, len(recent), self._settings.window)
        self._metrics.loop_breaks.add(self._server.name, amount=len(tool_calls))
        raise CircuitOpen(answers)

    async def _on_reply(self, pending: _Pending, is_batch: bool, response: Json, status: int) -> Json | None:
        tool_call = _take_answered(pending, is_batch, response, status)
        return await self._on_answer(tool_call, response, status) if tool_call else None

    async def _on_answer(self, tool_call: _ToolCall, response: Json, status: int) -> Json | None:
        """What the agent gets in place of `response`, if anything."""
        response, is_whole = _loaded(response)
        rejection = rejections.classify(response, status)
        if rejection is None:
            if self._settings.enabled and rejections.is_success(response):
                await self._history(tool_call).clear()
            return None
        if open_circuit := await self._count(tool_call, rejection):
            return rejections.tool_error(tool_call.id, open_circuit)
        if self._server.config.normalize_errors and is_whole:  # Or the agent would lose the error's text.
            return rejections.tool_error(tool_call.id, rejection.normalized())
        return None

    async def _count(self, tool_call: _ToolCall, rejection: Rejection) -> Json | None:
        """Record a rejection. Returns the circuit_open answer once there are enough."""
        if not self._settings.enabled:
            return None
        count = await self._history(tool_call).add(tool_call.arguments, rejection)
        if count < self._settings.limit:
            return None
        self._metrics.loop_breaks.add(self._server.name)
        return rejection.as_open_circuit(tool_call.tool, count, self._settings.window)

    def _history(self, tool_call: _ToolCall) -> FailureHistory:
        return FailureHistory(self._store, self._settings, tool_call.subject)

    # Over HTTP+SSE the answer passes through whichever replica holds the stream, so the call is stored.

    async def _store_sse_call(self, stream: str, tool_call: _ToolCall) -> None:
        key, value = _sse_call_key(stream, tool_call.id), jsonrpc.dump(list(tool_call))
        with suppress(StoreDown):
            if never_answered := await self._store.compare_and_set(key, b"", value, _SSE_CALL_SECONDS):
                await self._store.compare_and_set(key, never_answered, value, _SSE_CALL_SECONDS)

    async def _take_sse_call(self, stream: str, request_id: object) -> _ToolCall | None:
        key = _sse_call_key(stream, request_id)
        with suppress(StoreDown):
            if value := await self._store.get(key):
                await self._store.compare_and_set(key, value, b"", 0)
                return _ToolCall(*json.loads(value))
        return None

    async def _on_sse_event(self, stream: str, response: Json, status: int) -> Json | None:
        if "method" in response or not isinstance(response.get("id"), str | int | float):
            return None
        tool_call = await self._take_sse_call(stream, response["id"])
        return await self._on_answer(tool_call, response, status) if tool_call else None

    async def _on_sse_post_reply(
        self, pending: _Pending, is_batch: bool, response: Json, status: int
    ) -> None:
        """The POST itself may be rejected. Its client reads only the stream, where a refusal is sent."""
        if status < 400 or is_batch:
            return
        tool_call = _take_answered(pending, is_batch, response, status)
        rejection = rejections.classify(_loaded(response)[0], status)
        if tool_call and rejection and (open_circuit := await self._count(tool_call, rejection)):
            raise CircuitOpen({tool_call.id: open_circuit})


async def _tool_calls(call: Call) -> list[_ToolCall]:
    if not any(call.tools):
        return []
    document = await call.body.document()
    members = document if isinstance(document, list) else [document]
    found = []
    for message, member in zip(call.body.messages, members, strict=True):
        if message.tool and message.expects_answer:
            task, arguments = await _task_and_digest(member["params"].get("arguments"))
            subject = _digest([call.caller.id, call.target.name, message.tool, task])
            found.append(_ToolCall(message.id, message.tool[: mcp.MAX_TOOL_NAME], subject, arguments))
        if len(members) > 1:
            await pacing.checkpoint()
    return found


async def _task_and_digest(arguments: Any) -> tuple[object, str]:
    try:
        arguments = json_skim.load(arguments) or {}
    except TooManyValues:  # Then only the same bytes are the same arguments, and they name no task.
        return None, (await asyncio.to_thread(hashlib.sha256, arguments.text)).hexdigest()[:32]
    return arguments.get("task_id") if isinstance(arguments, dict) else None, _digest(arguments)


def _loaded(response: Json) -> tuple[Json, bool]:
    """The parsed response, and whether it is whole. Of one that is too large, only the outer fields."""
    try:
        return dict(json_skim.load_all(response)), True
    except TooManyValues:
        return _without_raw(response), False


def _without_raw(fields: Json) -> Json:
    kept = {key: value for key, value in fields.items() if not isinstance(value, Raw)}
    return {key: _without_raw(value) if isinstance(value, dict) else value for key, value in kept.items()}


def _take_answered(pending: _Pending, is_batch: bool, response: Json, status: int) -> _ToolCall | None:
    """Remove and return the call that `response` answers, so that it cannot count twice."""
    if status >= 400 and not is_batch:
        return pending.popitem()[1] if pending else None  # An HTTP error need not be JSON-RPC.
    request_id = response.get("id")
    if "method" in response or isinstance(request_id, (dict, list, Raw)):
        return None
    return pending.pop(request_id, None)


def _sse_call_key(stream: str, request_id: object) -> str:
    return f"sse-call:{stream}:{_digest(request_id)}"


def _digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:32]
