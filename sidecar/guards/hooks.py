"""Putting tool calls and their results to the `hooks`, which may allow, deny or replace them."""

from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from functools import partial
from typing import Any, Self

from sidecar.auth import globs
from sidecar.auth.callers import Caller
from sidecar.config import Config
from sidecar.guards.arguments import Arguments, ToolCall, members_of
from sidecar.guards.hook_client import Hook, Question
from sidecar.guards.late_results import UNKNOWN, CallOfResult, LateResults, loose_id
from sidecar.pipeline.call import Call, ResponseFilter
from sidecar.pipeline.guard import Finding, Guard, GuardServices, require_visible_tools
from sidecar.pipeline.mcp_server import McpServer
from sidecar.protocol import json_skim, jsonrpc, mcp, rejections
from sidecar.protocol.json_skim import Raw
from sidecar.protocol.jsonrpc import Json
from sidecar.protocol.refusal import Refusal
from sidecar.resources import pacing
from sidecar.store.interface import StoreDown

_RESUMABLE_SECONDS = 300
_UNANSWERED_SECONDS = 86_400  # For a task, and for a call over HTTP+SSE.
_CONTENT_KEYS = ("content", "structuredContent", "toolResult")  # The last is from before 2024-11-05.


class _HookGuard(Guard):
    """Holds a server's hooks of one phase."""

    explains_by_findings = True
    phase: str

    def __init__(self, server: McpServer, hooks: Sequence[Hook], services: GuardServices) -> None:
        self.hooks = hooks
        self._arguments = Arguments(server, services.catalog)
        self._late = LateResults(server.name, services.store, services.controls.cipher)

    @classmethod
    def for_server(cls, server: McpServer, config: Config, services: GuardServices) -> Self | None:
        hooks = [
            Hook(index, server.name, config, server.connections, services.metrics.guards)
            for index, hook in enumerate(config.hooks)
            if cls.phase in hook.phases
            and any(globs.may_match_tools_of(each, server.name) for each in hook.tools)
        ]
        return cls(server, hooks, services) if hooks else None

    async def findings(self, call: Call) -> list[Finding]:
        message = f"The hook checks each {self.phase}, and may deny or change it. It was not asked."
        return [Finding("hook", hook.name, True, message) for tool in call.tools for hook in self._of(tool)]

    def _of(self, tool: str) -> list[Hook]:
        return [hook for hook in self.hooks if hook.covers(tool)]

    @asynccontextmanager
    async def _hooked_calls(self, call: Call) -> AsyncIterator[list[ToolCall]]:
        require_visible_tools(call)
        messages = [each for each in call.body.messages if each.tool is not None and self._of(each.tool)]
        memory = self._arguments.memory(call)
        try:
            yield await self._arguments.read(call, messages, memory) if messages else []
        finally:
            memory.resize(0)


class RequestHooks(_HookGuard):
    """Each hook sees the arguments as the one before it left them."""

    phase = "request"

    async def on_request(self, call: Call) -> Call:
        replaced = []
        async with self._hooked_calls(call) as calls:
            for each in calls:
                arguments = each.arguments
                for hook in self._of(each.tool):
                    new = await hook.ask(Question(self.phase, call.caller, each.tool, arguments))
                    arguments = arguments if new is None else new
                if arguments is not each.arguments:
                    replaced.append(each._replace(arguments=arguments))
            return await self._arguments.replace(call, replaced) if replaced else call


class ResponseHooks(_HookGuard):
    """Watches every reply that could carry a tool's result."""

    phase = "response"

    async def on_request(self, call: Call) -> Call:
        awaited = await self._awaited(call)
        for request_id, of in awaited.items():
            await self._remember(call, request_id, of)
        return call.with_filter(ResponseFilter(partial(self._on_message, call, awaited)))

    async def _remember(self, call: Call, request_id: str, of: CallOfResult) -> None:
        is_hooked = of.tool is None or bool(self._of(of.tool))
        try:
            if call.sse_stream:
                await self._late.remember([call.sse_stream, request_id], of, _UNANSWERED_SECONDS)
            elif is_hooked and call.is_proxied and mcp.SESSION_HEADER in call.headers:
                await self._late.remember([_session(call), request_id], of, _RESUMABLE_SECONDS)
        except StoreDown:
            if is_hooked and call.sse_stream:  # Or its result could pass for that of an earlier call.
                message = "A hook checks this call's result, which over HTTP+SSE needs the store. Try again."
                raise Refusal(503, "store_unavailable", message, retry_after=1) from None

    async def _awaited(self, call: Call) -> dict[str, CallOfResult]:
        """By their ids, the requests that a tool's result answers."""
        async with self._hooked_calls(call) as calls:  # They are kept as text, which is far smaller.
            arguments = {id(each.message): Raw(jsonrpc.dump(each.arguments)) for each in calls}
        call.body.kept_bytes = sum(len(each.text) for each in arguments.values())
        members, awaited = members_of(call) if call.body.rpc else {}, {}
        for message in call.body.messages:
            if message.tool is not None:
                of = CallOfResult(message.tool, arguments.get(id(message)))
            elif message.method == "tasks/result":
                of = await self._of_task(members[id(message)].get("params"))
            else:
                continue
            request_id = loose_id(message.id)
            awaited[request_id] = UNKNOWN if request_id in awaited else of
        return awaited

    async def _on_message(
        self, call: Call, awaited: dict[str, CallOfResult], message: Json, status: int
    ) -> Json | None:
        if str(message.get("method")).startswith("notifications/tasks"):
            task = await self._in_task(call.caller, message.get("params"))
            return task and message | {"params": task}
        if (result := message.get("result")) is None:
            return None
        request_id = loose_id(message.get("id"))
        of, is_certain = awaited.get(request_id), True
        if of is None and call.http_method != "POST":
            # A stream can be resumed long after an id was last used, so that id clears no result.
            is_certain = not (mcp.SESSION_HEADER in call.headers or "Last-Event-ID" in call.headers)
            name: list[object] = [call.sse_stream if is_certain else _session(call), request_id]
            if (of := await self._late.recall(name, forget=is_certain)) is UNKNOWN:
                of = None
        if of and is_certain and (task_id := mcp.created_task(message)):
            with suppress(StoreDown):
                await self._late.remember([task_id], of, _UNANSWERED_SECONDS)
        try:
            checked = await self._in_tasks(call.caller, result)
            if _has_content(result) or (of and is_certain and not _is_interim(message)):
                whole = await self._check(call.caller, of or UNKNOWN, checked or result, is_certain)
                checked = checked if whole is None else whole
        except Refusal as refusal:
            if call.body.rpc and not (call.body.rpc.is_batch or call.listens):
                raise
            return refusal.answer(message.get("id"), McpServer.kind)  # The other answers go on.
        return None if checked is None else message | {"result": checked}

    async def _check(self, caller: Caller, of: CallOfResult, result: Any, is_certain: bool = True) -> Any:
        """The result to send, or None if no hook covers it. Sent from here, it is what the hooks saw."""
        is_checked = False
        for hook in self.hooks:
            is_covered = of.tool is not None and hook.covers(of.tool)
            if is_covered or of.tool is None or not is_certain:
                new = await hook.ask(Question(self.phase, caller, *(of if is_covered else UNKNOWN), result))
                result, is_checked = result if new is None else new, True
        return result if is_checked else None

    async def _in_tasks(self, caller: Caller, result: Any) -> Json | None:
        """A task, or a list of them, with the results that they hold checked."""
        if not (isinstance(result, dict) and json_skim.is_array(result.get("tasks"))):
            return await self._in_task(caller, result)
        tasks: list[Any] = []
        await pacing.run(json_skim.for_each(result["tasks"], {}, tasks.append))
        return result | {"tasks": [await self._in_task(caller, task) or task for task in tasks]}

    async def _in_task(self, caller: Caller, task: Any) -> Json | None:
        """From 2026-07-28, a finished task holds its result."""
        if not (isinstance(task, dict) and "taskId" in task and task.get("result") is not None):
            return None
        try:
            checked = await self._check(caller, await self._of_task(task), task["result"])
        except Refusal as refusal:
            checked = rejections.tool_error(None, {"error": refusal.reason, "message": refusal.message})[
                "result"
            ]
        return None if checked is None else task | {"result": checked}

    async def _of_task(self, fields: object) -> CallOfResult:
        if not isinstance(fields, dict) or not isinstance(fields.get("taskId"), str):
            return UNKNOWN
        keys = fields.written if isinstance(fields, json_skim.RepeatedKeys) else fields
        if sum(len(key) == len("taskId") and key.casefold() == "taskid" for key in keys) > 1:
            return UNKNOWN  # The server may read another id.
        return await self._late.recall([fields["taskId"]])


def _session(call: Call) -> str:
    return f"{call.caller.id}\n{call.headers.get(mcp.SESSION_HEADER)}"


def _has_content(result: object) -> bool:
    return isinstance(result, dict) and any(key in result for key in _CONTENT_KEYS)


def _is_interim(response: Json) -> bool:
    """Whether a call has only started a task, or asks for input."""
    result = response["result"]
    return bool(mcp.created_task(response)) or (
        isinstance(result, dict) and result.get("resultType") == "input_required"
    )
