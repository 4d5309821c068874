"""The gateway's own MCP client, pointed at one server. Unlike an SDK's, it lets a malformed tool through."""

import logging
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager

from sidecar.backends import stderr_log
from sidecar.backends.interface import HttpStatusError, McpRequest, Notify, ignore
from sidecar.backends.list_pages import read_pages
from sidecar.check.calls import PlannedCall
from sidecar.check.results import explain
from sidecar.config import Config, ServerConfig
from sidecar.health.tracker import HealthTracker
from sidecar.pipeline.attempt import Attempt
from sidecar.pipeline.mcp_server import McpServer
from sidecar.pipeline.target import Connections
from sidecar.protocol import json_raw, jsonrpc, mcp, mcp_compat
from sidecar.protocol.headers import Headers
from sidecar.protocol.jsonrpc import Json
from sidecar.store.memory import MemoryStore
from sidecar.upstream.interface import ReadTimeout, UpstreamError

_CREDENTIAL_ADVICE = "check the server by its name in a configuration, with a valid authorizationToken"
_OWN_TOKEN_ADVICE = (
    "it takes each user's own token, which a check does not have; "
    "check its URL with a token of yours as authorizationToken"
)
_PATH_ADVICE = "check the URL's path, which often ends in /mcp or /sse"
_ADVICE = {401: _CREDENTIAL_ADVICE, 403: _CREDENTIAL_ADVICE, 404: _PATH_ADVICE, 405: _PATH_ADVICE}


class NoAnswer(Exception):
    """The text finishes the sentence "The server ...". It may quote the server, credentials and all."""


class _StderrCause(logging.Handler):
    """The line of a command's standard error that best says why it ended."""

    def __init__(self, name: str) -> None:
        super().__init__()
        self.line = ""
        self._prefix = f"MCP server {name}: "

    def emit(self, record: logging.LogRecord) -> None:
        before, _, line = record.getMessage().partition(self._prefix)
        if not before and ("error" in line.lower() or "error" not in self.line.lower()):
            self.line = line.strip()


class CheckClient:
    def __init__(self, name: str, own: ServerConfig, config: Config, connections: Connections) -> None:
        self.stderr_cause = _StderrCause(name)
        own = own.model_copy(update={"pin": None})  # The check reads the file itself, and may be its writer.
        server, store = McpServer(name, own, config, connections), MemoryStore()
        health = HealthTracker(store, config.target_breaker, lambda target: None)
        self._backend = Attempt(health, store.now, server, None, "check").mcp(server)
        self._read_timeout = server.read_timeout
        is_per_user = own.oauth and own.oauth.grant != "client_credentials"
        self._advice = _ADVICE | {401: _OWN_TOKEN_ADVICE} if is_per_user else _ADVICE

    async def describe(self) -> Json:
        with self._explaining():
            said = await self._backend.describe(self._request("initialize", {}))
        return {
            "serverInfo": mcp_compat.server_info(said),
            "protocolVersion": said.get("protocolVersion") or mcp.STATELESS_VERSION,
        }

    async def list_tools(self) -> list[object]:
        entries: list[object] = []
        seen: set[bytes] = set()
        may_repeat = False

        def add(entry: object) -> None:
            text = jsonrpc.dump(entry)
            if not (may_repeat and text in seen):
                seen.add(text)
                entries.append(entry)

        async def ask_page(params: Json) -> Json:
            nonlocal may_repeat
            may_repeat = params.get("cursor") == ""  # Some servers then give the first page again.
            response = await self._send(self._request("tools/list", params))
            has_no_tools = not params and jsonrpc.error_code(response) == jsonrpc.METHOD_NOT_FOUND
            if "error" in response and "result" not in response and not (has_no_tools or may_repeat):
                raise UpstreamError(f"did not list its tools: {explain(response)}")
            return response

        with self._explaining():
            await read_pages(ask_page, "tools", add, entries)
        return entries

    async def call(self, call: PlannedCall, notify: Notify) -> Json:
        # A server sends progress only if asked, and progress keeps a long call from timing out.
        params = {"name": call.tool, "arguments": call.arguments, "_meta": {"progressToken": 0}}
        with self._explaining():
            return await self._send(self._request("tools/call", params, notify))

    async def _send(self, request: McpRequest) -> Json:
        """The response parsed whole, however large: a check holds up nobody else."""
        response = await self._backend.send_request(request)
        return dict(jsonrpc.load(jsonrpc.dump(response))) if json_raw.has_raw(response) else response

    def _request(self, method: str, params: Json, notify: Notify = ignore) -> McpRequest:
        return McpRequest(method, params, Headers(), self._read_timeout, notify)

    @contextmanager
    def _explaining(self) -> Iterator[None]:
        try:
            yield
        except HttpStatusError as rejection:
            advice = self._advice.get(rejection.status)
            raise NoAnswer(f"{rejection}; {advice}" if advice else str(rejection)) from None
        except ReadTimeout as read_timeout:
            raise NoAnswer(f"{read_timeout}; --timeout gives it longer") from None
        except UpstreamError as fault:
            said, self.stderr_cause.line = self.stderr_cause.line, ""
            raise NoAnswer(f"{fault}; it wrote: {said}" if said else str(fault)) from None


@asynccontextmanager
async def connect(
    name: str, server: ServerConfig, config: Config, on_token: Callable[[str], None]
) -> AsyncIterator[CheckClient]:
    """`on_token` is given each OAuth token before the server is."""
    connections = Connections()
    connections.oauth.on_token = on_token
    client = CheckClient(name, server, config, connections)
    level = stderr_log.log.level
    stderr_log.log.setLevel(logging.INFO)
    stderr_log.log.addHandler(client.stderr_cause)
    try:
        yield client
    finally:
        await connections.close()
        stderr_log.log.removeHandler(client.stderr_cause)
        stderr_log.log.setLevel(level)
