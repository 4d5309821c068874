"""Returning the MCP work that has no session to its endpoint: tasks, and retries with `requestState`.

Both reach the client unchanged, so each is recorded, under its server and its caller.
"""

import hashlib
from contextlib import AbstractContextManager, suppress
from functools import partial
from typing import Any

from sidecar.frontends import mcp_task_pages
from sidecar.pipeline.call import Call, ResponseFilter
from sidecar.pipeline.endpoints import EndpointGone
from sidecar.pipeline.exchange import Exchange
from sidecar.pipeline.mcp_server import McpServer
from sidecar.protocol import json_skim, jsonrpc, mcp, mcp_compat
from sidecar.protocol.jsonrpc import Json, Rpc
from sidecar.protocol.refusal import Refusal
from sidecar.resources import pacing
from sidecar.store.records import Records
from sidecar.store.refusals import as_refusals

RETRY_SECONDS = 3600.0
_MAX_RECORDS = 1_000_000  # Of each kind.
_TASK, _STATE = "taskId", "requestState"
_MARKERS = (b'"taskId"', b'"requestState"')


class UnknownTask(Refusal):
    """A task whose endpoint is gone, another caller's, or one that never was: all get the same answer."""

    always_in_band = True

    def __init__(self) -> None:
        super().__init__(404, "unknown_task", "Task not found", code=jsonrpc.INVALID_PARAMS)


class Affinity:
    def __init__(self, records: Records) -> None:
        self._tasks = records.lookup("mcp-task-endpoints", max_size=_MAX_RECORDS)
        self._retries = records.lookup("mcp-retry-endpoints", max_size=_MAX_RECORDS)

    async def route(self, exchange: Exchange, call: Call, server: McpServer, rpc: Rpc) -> Call:
        """The call, bound for the endpoint of the work that it continues, and recording what it begins."""
        if any(each.method == "tasks/list" for each in rpc.messages):
            exchange.response.may_refuse_in_band = True
            return await mcp_task_pages.route(call, rpc, partial(self._begun_by_caller, call))
        endpoint = ""
        for message in rpc.document if rpc.is_batch else (rpc.document,):
            params = message.get("params") if isinstance(message, dict) else None
            if isinstance(params, dict) and (_STATE in params or _TASK in params):
                exchange.response.may_refuse_in_band = True
                await pacing.checkpoint()
                with _store_refusals():
                    found = await self._endpoint_of(call, server, message, params)
                endpoint = endpoint or found
                if found not in ("", endpoint):
                    text = f"This batch continues work on several endpoints of the {server.title}. Split it."
                    raise Refusal(400, "malformed", text)
        recorder = ResponseFilter(partial(self._record, exchange, server), False, _MARKERS)
        return call._replace(endpoint=endpoint, filters=(*call.filters, recorder))

    async def _endpoint_of(self, call: Call, server: McpServer, message: Json, params: Json) -> str:
        method, retention = message.get("method"), server.config.task_retention
        if method in mcp.TASK_METHODS:
            record = await self._tasks.get(_key(call, params.get(_TASK)), extend=retention)
            if endpoint := await _living_endpoint(server, record):
                return endpoint
            if method == "tasks/result" and mcp_compat.stateless_version(message):  # That revision has none.
                raise Refusal(404, "unknown_task", "Method not found", code=jsonrpc.METHOD_NOT_FOUND)
            raise UnknownTask
        # Any other state is for the server to judge, and it may hold all that another endpoint needs.
        return await _living_endpoint(server, await self._retries.get(_key(call, params.get(_STATE))))

    async def _begun_by_caller(self, call: Call, task_ids: list[str]) -> set[str]:
        """Looking is not a use, so a list keeps no record alive."""
        keys = {_key(call, each): each for each in task_ids}
        with _store_refusals():
            return {keys[key] for key in await self._tasks.get_many(keys)}

    async def _record(self, exchange: Exchange, server: McpServer, message: Json, status: int) -> None:
        assert exchange.call and exchange.attempt
        call, value = exchange.call, {"endpoint": exchange.attempt.endpoint.id}
        # A task's status may precede the result.
        is_status = str(message.get("method")).startswith(mcp.TASK_NOTIFICATIONS)
        fields = message.get("params" if is_status else "result")
        if not isinstance(fields, dict):
            return
        task = await pacing.run(json_skim.expand(fields.get("task"), {_TASK: {}}))
        task_id = (task if isinstance(task, dict) else fields).get(_TASK)
        # A reply about a known task needs no new record.
        is_new = exchange.record.method not in mcp.TASK_METHODS
        with _store_refusals():
            if is_new and (key := _key(call, task_id)):
                await self._tasks.put(key, value, server.config.task_retention)
            if key := _key(call, fields.get(_STATE)):
                await self._retries.put(key, value, RETRY_SECONDS)


async def _living_endpoint(server: McpServer, record: Any) -> str:
    with suppress(EndpointGone):
        if record:
            return (await server.endpoints.find(str(record.get("endpoint")))).id
    return ""


def _key(call: Call, value: object) -> str:
    """Empty unless the value is a string of at most 1 MB. The store never sees the value itself."""
    with suppress(json_skim.TooManyValues):
        if isinstance(text := json_skim.load(value), str):
            return hashlib.sha256(ascii((call.target.key, call.caller.id, text)).encode()).hexdigest()
    return ""


def _store_refusals() -> AbstractContextManager[None]:
    return as_refusals(
        down="The store that knows the endpoint of each task and retry is unavailable. Try again shortly.",
        full="The gateway has too many tasks or retries on record. Tell its operator.",
    )
