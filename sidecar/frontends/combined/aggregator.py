"""One caller's servers as one: it finds the server for a request, or answers the request from all of them."""

from contextlib import suppress
from functools import partial
from weakref import WeakKeyDictionary

from sidecar.backends.interface import McpRequest
from sidecar.credentials.per_user import ConsentNeeded
from sidecar.frontends import intake
from sidecar.frontends.combined import connect_tools, handshake, lists, name_owners, search, tasks, uri_owners
from sidecar.frontends.combined.directory import Directory
from sidecar.frontends.combined.resolution import Resolution, Unknown
from sidecar.frontends.combined.view import View
from sidecar.frontends.sessions.client import Client
from sidecar.frontends.sessions.origins import CallOrigins
from sidecar.pipeline.catalog import METHODS, Catalog, ListResult
from sidecar.pipeline.exchange import Exchange
from sidecar.pipeline.list_entries import PROMPTS, TOOLS, Entries
from sidecar.pipeline.mcp_server import McpServer
from sidecar.pipeline.pipeline import Pipeline
from sidecar.pipeline.snapshot import Snapshot
from sidecar.protocol import json_skim, jsonrpc, mcp, mcp_links
from sidecar.protocol.jsonrpc import Json
from sidecar.protocol.refusal import Refusal
from sidecar.resources import pacing

_LISTS = {method: field for field, method in METHODS.items()}
_BY_URI = ("resources/read", "resources/subscribe", "resources/unsubscribe")
_NO_COMPLETIONS = {"completion": {"values": [], "hasMore": False}}


class Aggregators:
    """What a replica keeps between requests to `/mcp`."""

    def __init__(self, pipeline: Pipeline, catalog: Catalog, origins: CallOrigins) -> None:
        self._catalog = catalog
        self._tasks = tasks.Tasks(pipeline, origins)
        self._search = search.Search(pipeline.budget)
        self._directories: WeakKeyDictionary[Snapshot, Directory] = WeakKeyDictionary()
        pipeline.on_reload.append(self._compile)

    def open(self, exchange: Exchange, toolset: str, client: Client) -> "Aggregator":
        """The caller's view, for this client. Opening one is cheap."""
        directory = self._directory(exchange.snapshot)
        if (chosen := directory.toolsets.get(toolset)) is None:
            raise Refusal(404, "unknown_target", f"There is no toolset named {toolset[:80]!r}.")
        view = View(exchange, self._catalog, directory, chosen, client.profile, client.conversation)
        return Aggregator(view, self._tasks, self._search)

    def _compile(self, snapshot: Snapshot) -> None:
        self._directory(snapshot)

    def _directory(self, snapshot: Snapshot) -> Directory:
        """It may be wanted before `_compile`, by another listener to a reload."""
        return self._directories.get(snapshot) or self._directories.setdefault(snapshot, Directory(snapshot))


class Aggregator:
    """One caller's view of all servers. As a backend, it answers what `resolve` gives to no server."""

    def __init__(self, view: View, task_records: tasks.Tasks, finder: search.Search) -> None:
        self._view = view
        self._tasks = task_records
        self._search = finder
        self._connect_call: tuple[McpServer, ListResult] | None = None  # Set by `resolve`.

    @property
    def servers(self) -> list[McpServer]:
        """The servers that this caller may reach here, and that are not blocked."""
        return self._view.shown_servers

    @property
    def has_account_servers(self) -> bool:
        return bool(self._view.directory.connect_tools.lists)

    async def resolve(self, request: Json) -> Resolution | None:
        """The server that answers a request, or None if the aggregator does. The caller checks access."""
        method, params = request.get("method"), request.get("params")
        params = params if isinstance(params, dict) else {}
        if method == "tools/call":
            return await self._resolve_call(request, params)
        if method == "prompts/get":
            server, name = await name_owners.find(self._view, PROMPTS, _text(params, "name"))
            return self._resolution(server, request | {"params": params | {"name": name}})
        if method in _BY_URI:
            server, uri = await uri_owners.find(self._view, asked := _text(params, "uri"))
            return self._resolution(server, request | {"params": params | {"uri": uri}}, {uri: asked})
        if method == "completion/complete":
            return await self._resolve_completion(request, params)
        if method in mcp.TASK_METHODS:
            home = await self._tasks.find(self._view, params.get("taskId"))
            return self._resolution(home.server, request)._replace(endpoint=home.endpoint)
        return None

    async def resolve_uri(self, uri: str) -> tuple[McpServer, str]:
        """The server of a client's URI, and its own URI. Refuses if the caller may reach none."""
        server, own_uri = await uri_owners.find(self._view, uri)
        intake.check_access(self._view.exchange, server)
        return server, own_uri

    async def describe(self, request: McpRequest) -> Json:
        return await handshake.describe(self._view)

    async def send_request(self, request: McpRequest) -> Json:
        view, method = self._view, request.method
        if self._connect_call:
            return jsonrpc.result(None, connect_tools.result(*self._connect_call))
        if view.toolset.search and method == "tools/list":
            return jsonrpc.result(None, {TOOLS: search.DEFINITIONS, "cacheScope": "private"})
        if view.toolset.search and method == "tools/call":
            return jsonrpc.result(None, await self._search.answer(view, request.params, request.reserve))
        if field := _LISTS.get(method):
            return jsonrpc.result(None, await lists.merged(view, field, request.reserve))
        if method == "tasks/list" and not view.is_stateless:
            return jsonrpc.result(None, await self._tasks.listed(view, request))
        message = "This method belongs to no one server here. Send it to the server's own /mcp/NAME."
        return jsonrpc.error(None, jsonrpc.METHOD_NOT_FOUND, message)

    async def _resolve_call(self, request: Json, params: Json) -> Resolution | None:
        view = self._view
        if view.toolset.search and params.get("name") in (search.FIND, search.CALL):
            if params["name"] == search.FIND or (inner := await search.inner_call(params)) is None:
                return None
            params = inner
        if server := view.directory.connect_tools.by_name.get(_text(params, "name")):
            self._connect_call = await self._as_connect_call(server, params["name"])
            if self._connect_call:
                return None
        server, name = await name_owners.find(view, TOOLS, _text(params, "name"))

        async def rewrite(message: Json) -> Json:
            if mcp_links.is_plain_result(message):
                return message
            await self._tasks.note(view, server, message)
            return await uri_owners.rewrite(view, server, message, {})

        return Resolution(server, request | {"params": params | {"name": name}}, rewrite)

    async def _as_connect_call(self, server: McpServer, name: str) -> tuple[McpServer, ListResult] | None:
        """A client may call `NAME_connect` from an old list. A server's own tool of that name wins then."""
        view = self._view
        if server not in view.shown_servers:
            return None
        if isinstance(tools := await view.fetch(server, TOOLS, name), ConsentNeeded):
            return server, tools
        with suppress(Unknown):
            owner, own_name = await name_owners.find(view, TOOLS, name)
            if own_name in view.last_known(owner, TOOLS):
                return None
        return (server, tools) if isinstance(tools, Entries) else None

    async def _resolve_completion(self, request: Json, params: Json) -> Resolution:
        match ref := await pacing.run(json_skim.expand(params.get("ref"), {"name": {}, "uri": {}})):
            case {"type": "ref/prompt", "name": str(name)}:
                server, name = await name_owners.find(self._view, PROMPTS, name)
                own = {"name": name}
            case {"type": "ref/resource", "uri": str(uri)}:
                server, uri = await uri_owners.find(self._view, uri)
                own = {"uri": uri}
            case _:
                raise Unknown(
                    "A completion's ref must be a ref/prompt with a name, or a ref/resource with a uri."
                )
        return Resolution(server, request | {"params": params | {"ref": ref | own}}, _without_unknown_method)

    def _resolution(
        self, server: McpServer, request: Json, asked: dict[str, str] | None = None
    ) -> Resolution:
        return Resolution(server, request, partial(uri_owners.rewrite, self._view, server, asked=asked or {}))


async def _without_unknown_method(response: Json) -> Json:
    """The client was told that there are completions, which may hold only for another server."""
    if jsonrpc.error_code(response) == jsonrpc.METHOD_NOT_FOUND:
        return jsonrpc.result(response.get("id"), {"resultType": "complete", **_NO_COMPLETIONS})
    return response


def _text(params: Json, key: str) -> str:
    return value if isinstance(value := params.get(key), str) else ""
