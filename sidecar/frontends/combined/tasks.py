"""MCP tasks at `/mcp`. A task's id reaches the client unchanged, so its server is found from a record."""

import asyncio
from contextlib import closing, suppress
from typing import NamedTuple

from sidecar.backends.interface import McpRequest
from sidecar.frontends.combined import lists
from sidecar.frontends.combined.resolution import Unknown
from sidecar.frontends.combined.task_records import (
    KEPT_AFTER_USE_SECONDS,
    MAX_KEPT_SECONDS,
    McpTaskRecords,
    TaskPlace,
)
from sidecar.frontends.combined.view import View
from sidecar.frontends.sessions.origins import CallOrigins
from sidecar.pipeline import catalog
from sidecar.pipeline.endpoints import EndpointGone
from sidecar.pipeline.mcp_server import McpServer
from sidecar.pipeline.pipeline import Pipeline
from sidecar.protocol import json_skim, jsonrpc, mcp
from sidecar.protocol.headers import Headers
from sidecar.protocol.json_skim import Raw
from sidecar.protocol.jsonrpc import Json
from sidecar.protocol.refusal import Refusal
from sidecar.resources import pacing
from sidecar.upstream.interface import UpstreamError

PAGE_SIZE = 25
_MAX_ID_BYTES = 4096


class Home(NamedTuple):
    """Where a task runs."""

    server: McpServer
    endpoint: str


class Tasks:
    def __init__(self, pipeline: Pipeline, origins: CallOrigins) -> None:
        self._origins = origins
        self._pipeline = pipeline
        self._records = McpTaskRecords(pipeline.records, pipeline.store.now)

    async def note(self, view: View, server: McpServer, message: Json) -> None:
        """Record the task that this message of a server would tell the client of, if any."""
        task, attempt = await _task_in(message, server), view.exchange.attempt
        if attempt and (task_id := _as_id(task.get("taskId"))):
            place = TaskPlace(server.name, (await attempt.choose()).id)
            await self._records.add(
                view.caller.id, task_id, place, _lifetime(task), is_listed=not view.is_stateless
            )

    async def find(self, view: View, task_id: object) -> Home:
        """Another user's task gets the same answer as one that does not exist."""
        if home := await self._home(view, _as_id(task_id)):
            return home
        raise Unknown("Task not found. It may have expired.")

    async def listed(self, view: View, request: McpRequest) -> Json:
        """The result of `tasks/list`.

        A server's own list would have other users' tasks, and would lack those of the caller's sessions on
        other replicas. So the ids come from the records, and each task is asked for.
        """
        cursor = request.params.get("cursor") or "0"
        if not (isinstance(cursor, str) and cursor.isascii() and cursor.isdecimal() and len(cursor) < 20):
            raise Unknown("The cursor is not one that tasks/list gave.")
        later = [each for each in await self._records.listed(view.caller.id) if each[0] > int(cursor)]
        page, unavailable, sizes = later[:PAGE_SIZE], set(), {}

        async def state(task_id: str) -> Json | None:
            def reserve(size: int) -> None:
                sizes[task_id] = size
                request.reserve(sum(sizes.values()))

            if not (home := await self._home(view, task_id)) or home.server not in view.shown_servers:
                return None
            get = McpRequest("tasks/get", {"taskId": task_id}, Headers(), home.server.read_timeout)
            get = get._replace(reserve=reserve, client=view.client, conversation=request.conversation)
            try:
                async with asyncio.timeout(catalog.WAIT_SECONDS):
                    task = (await self._send(view, home, get)).get("result")
            except (TimeoutError, UpstreamError, Refusal):
                unavailable.add(home.server.name)
                return None
            if not (isinstance(task, dict) and "taskId" in task):
                return None
            # No guard sees this reply, so the outcome is left to `tasks/result`.
            return {key: each for key, each in task.items() if key not in ("result", "error")}

        found = await asyncio.gather(*(state(task_id) for _, task_id in page), return_exceptions=True)
        if error := next((each for each in found if isinstance(each, BaseException)), None):
            raise error
        more = {"nextCursor": str(page[-1][0])} if len(later) > PAGE_SIZE else {}
        return {"tasks": list(filter(None, found))} | more | lists.missing(list(unavailable))

    async def _home(self, view: View, task_id: str) -> Home | None:
        user = view.caller.id
        place = await self._records.place(user, task_id) if task_id else None
        server = view.exchange.snapshot.servers.get(place.server) if place else None
        if not (place and server and server in view.servers):
            return None
        if server.config.isolation or await self._records.is_latest_owner(user, task_id, place):
            with suppress(EndpointGone):
                return Home(server, (await server.endpoints.find(place.endpoint)).id)
        return None

    async def _send(self, view: View, home: Home, request: McpRequest) -> Json:
        """Through the replica whose session or process has the task, if it is in one."""
        if missing := home.server.credentials.missing(view.caller):
            raise missing
        if follower := await self._origins.start_at_task(home.server, view.caller, request):
            try:
                while "method" in (event := await follower.next_event()):
                    pass
            except BaseException:
                follower.drop()
                raise
            return event
        with closing(self._pipeline.attempt(home.server, view.caller, endpoint=home.endpoint)) as attempt:
            await attempt.check_breaker()
            response = await attempt.mcp(home.server).send_request(request)
            attempt.report()
        return response


async def _task_in(message: Json, server: McpServer) -> Json:
    """A new task, in the form of either era, or a task's status that comes before the response."""
    result, params = message.get("result"), message.get("params")
    if isinstance(result, dict):
        task = result if result.get("resultType") == "task" else result.get("task")
    elif str(message.get("method")).startswith(mcp.TASK_NOTIFICATIONS):
        # A process that all users share cannot say whose call a notification belongs to.
        task = params if not server.config.command or server.config.isolation else None
    else:
        return {}
    task = task and await pacing.run(json_skim.expand(task, {"taskId": {}}))
    return task if isinstance(task, dict) else {}


def _as_id(value: object) -> str:
    """Empty for anything but a string of a usable length."""
    if isinstance(value, Raw) and len(value.text) <= _MAX_ID_BYTES:
        value = jsonrpc.load(bytes(value.text))
    return value if isinstance(value, str) and len(value) <= _MAX_ID_BYTES else ""


def _lifetime(task: Json) -> float:
    milliseconds = task.get("ttl", task.get("ttlMs"))
    if not isinstance(milliseconds, int | float) or not milliseconds < MAX_KEPT_SECONDS * 1000:
        return MAX_KEPT_SECONDS
    return min(max(milliseconds, 0) / 1000 + KEPT_AFTER_USE_SECONDS, MAX_KEPT_SECONDS)
