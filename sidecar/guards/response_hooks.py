"""Putting the results of tool calls to the `hooks`, which may allow, deny or replace them."""

from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from typing import Any

from sidecar.auth.callers import Caller
from sidecar.guards.arguments import members_of
from sidecar.guards.hook_client import Hook, HookRequest
from sidecar.guards.hooks import HookGuard
from sidecar.guards.late_results import UNKNOWN, CallOfResult, LateResults, loose_id
from sidecar.pipeline.call import Call, ResponseFilter
from sidecar.pipeline.guard import GuardServices
from sidecar.pipeline.mcp_server import McpServer
from sidecar.protocol import json_skim, jsonrpc, mcp, mcp_rounds, rejections, tool_arguments
from sidecar.protocol.json_skim import Raw
from sidecar.protocol.jsonrpc import Json
from sidecar.protocol.refusal import Refusal
from sidecar.resources import pacing
from sidecar.store.interface import StoreDown
from sidecar.store.refusals import StoreUnavailable

_RESUMABLE_SECONDS = 300
_UNANSWERED_SECONDS = 86_400  # For a task, and for a call over HTTP+SSE.
_STATUSES_FOR_THE_CLIENT = (401, 404)  # It must see these, to sign in or to start a new session.
_CONTENT_KEYS = ("content", "structuredContent", "toolResult")  # The last is from before 2024-11-05.


class ResponseHooks(HookGuard):
    """Watches every reply that could carry a tool's result."""

    phase = "response"

    def __init__(self, server: McpServer, hooks: Sequence[Hook], services: GuardServices) -> None:
        super().__init__(server, hooks, services)
        self._late = LateResults(server.name, services.store, services.controls.cipher)

    async def on_request(self, call: Call) -> Call:
        awaited = await self._awaited(call)
        steps = (partial(self._remember, call, *each) for each in awaited.items())
        call = call._replace(before_send=(*call.before_send, *steps))
        return call.with_filter(ResponseFilter(partial(self._on_message, call, awaited)))

    async def _remember(self, call: Call, request_id: str, of: CallOfResult) -> None:
        is_hooked = of.tool is None or bool(self._of(of.tool))
        try:
            if call.sse_stream:
                await self._late.remember([call.sse_stream, request_id], of, _UNANSWERED_SECONDS)
            elif is_hooked and _has_server_session(call):
                await self._late.remember([_session(call), request_id], of, _RESUMABLE_SECONDS)
        except StoreDown:
            if is_hooked and call.sse_stream:  # Or its result could pass for that of an earlier call.
                message = "A hook checks this call's result, which over HTTP+SSE needs the store. Try again."
                raise StoreUnavailable(message) from None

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
            if tool_arguments.is_ambiguous(members[id(message)], "id"):
                raise jsonrpc.ambiguous('"id" is given twice or in another letter case')
            request_id = loose_id(message.id)
            awaited[request_id] = UNKNOWN if request_id in awaited else of
        return awaited

    async def _on_message(
        self, call: Call, awaited: dict[str, CallOfResult], message: Json, status: int
    ) -> Json | None:
        if str(message.get("method")).startswith(mcp.TASK_NOTIFICATIONS):
            task = await self._in_task(call.caller, message.get("params"))
            return task and message | {"params": task}
        result, error = message.get("result"), message.get("error")
        if result is None and (error is None or status in _STATUSES_FOR_THE_CLIENT):
            return None
        of, is_certain = await self._call_of(call, awaited, message)
        if of and is_certain and (task_id := mcp.created_task(message)):
            with suppress(StoreDown):
                await self._late.remember([task_id], of, _UNANSWERED_SECONDS)
        try:
            if result is None:
                checked = await self._check_error(call.caller, of, error, is_certain) if of else None
                return None if checked is None else jsonrpc.result(message.get("id"), checked)
            checked = await self._in_tasks(call.caller, result)
            if _has_content(result) or (of and is_certain and not _is_interim(message)):
                whole = await self._check(call.caller, of or UNKNOWN, checked or result, is_certain)
                checked = checked if whole is None else whole
        except Refusal as refusal:
            if call.body.rpc and not (call.body.rpc.is_batch or call.listens):
                raise
            return refusal.answer(message.get("id"), McpServer.kind)  # The other answers go on.
        return None if checked is None else message | {"result": checked}

    async def _call_of(
        self, call: Call, awaited: dict[str, CallOfResult], response: Json
    ) -> tuple[CallOfResult | None, bool]:
        """The call with a response's id, if it is known, and whether the response can be of no other."""
        request_id = loose_id(response.get("id"))
        if of := awaited.get(request_id):
            if of.tool is None or len(self._of(of.tool)) == len(self.hooks) or not _has_server_session(call):
                return of, True
            # Servers send a result on the newest stream of the session that has its id.
            other = await self._late.recall([_session(call), request_id])
            return of, other is None or other.tool == of.tool
        if call.http_method == "POST":
            return None, True
        # A stream can be resumed long after an id was last used, so that id clears no result.
        is_certain = not (mcp.SESSION_HEADER in call.headers or "Last-Event-ID" in call.headers)
        # Any other response may answer a ping with the same id, while the call is still to be answered.
        is_last = _has_content(response.get("result")) or bool(mcp.created_task(response))
        name: list[object] = [call.sse_stream if is_certain else _session(call), request_id]
        of = await self._late.recall(name, forget=is_certain and is_last)
        return None if of is UNKNOWN and "result" in response else of, is_certain

    async def _check_error(self, caller: Caller, of: CallOfResult, error: Any, is_certain: bool) -> Any:
        """Hooks see an error as a failed result. Returns that result if they changed it, or else None."""
        text = jsonrpc.dump(error).decode(errors="replace")
        shown = {"content": [{"type": "text", "text": text}], "isError": True}
        checked = await self._check(caller, of, shown, is_certain)
        return None if checked == shown else checked

    async def _check(self, caller: Caller, of: CallOfResult, result: Any, is_certain: bool) -> Any:
        """The result to send, or None if no hook covers it. Sent from here, it is what the hooks saw."""
        is_checked = False
        for hook in self.hooks:
            is_covered = of.tool is not None and hook.covers(of.tool)
            if is_covered or of.tool is None or not is_certain:
                new = await hook.ask(
                    HookRequest(self.phase, caller, *(of if is_covered else UNKNOWN), result)
                )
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
        """From 2026-07-28, a finished task holds its result or its error."""
        if not (isinstance(task, dict) and "taskId" in task):
            return None
        if (key := next((key for key in ("result", "error") if task.get(key) is not None), None)) is None:
            return None
        check = self._check if key == "result" else self._check_error
        try:
            checked = await check(caller, await self._of_task(task), task[key], True)
        except Refusal as refusal:
            payload = {"error": refusal.reason, "message": refusal.message}
            checked = rejections.tool_error(None, payload)["result"]
        if checked is None:
            return None
        if key == "error":  # A task whose tool gave a failed result counts as completed.
            kept = {name: each for name, each in task.items() if name not in ("error", "statusMessage")}
            return kept | {"status": "completed", "result": checked}
        return task | {"result": checked}

    async def _of_task(self, fields: object) -> CallOfResult:
        if not isinstance(fields, dict) or not isinstance(fields.get("taskId"), str):
            return UNKNOWN
        if tool_arguments.is_ambiguous(fields, "taskId"):
            return UNKNOWN  # The server may read another id.
        return await self._late.recall([fields["taskId"]]) or UNKNOWN


def _has_server_session(call: Call) -> bool:
    return call.is_proxied and mcp.SESSION_HEADER in call.headers


def _session(call: Call) -> str:
    return f"{call.caller.id}\n{call.headers.get(mcp.SESSION_HEADER)}"


def _has_content(result: object) -> bool:
    return isinstance(result, dict) and any(key in result for key in _CONTENT_KEYS)


def _is_interim(response: Json) -> bool:
    """Whether a call has only started a task, or asks for input."""
    return bool(mcp.created_task(response)) or mcp_rounds.needs_input(response)
