"""What one request to `/mcp` can see: the caller's servers, and their lists for this client."""

import asyncio
from collections.abc import Callable, Iterable
from functools import cached_property

from sidecar.frontends.combined.directory import Directory, Toolset
from sidecar.pipeline.catalog import Catalog, ListResult, Lookup, settled
from sidecar.pipeline.exchange import Exchange
from sidecar.pipeline.list_entries import Entries, Entry
from sidecar.pipeline.list_keys import ListKey
from sidecar.pipeline.mcp_server import McpServer
from sidecar.protocol import mcp
from sidecar.protocol.mcp_client import TASKS_EXTENSION, ClientProfile
from sidecar.resources import pacing

APPS_EXTENSION = "io.modelcontextprotocol/ui"
_FIRST_WITH_TASKS = "2025-11-25"


class View:
    def __init__(
        self,
        exchange: Exchange,
        catalog: Catalog,
        directory: Directory,
        toolset: Toolset,
        client: ClientProfile,
        conversation: str,
    ) -> None:
        self.exchange = exchange
        self.caller = exchange.caller
        self.catalog = catalog
        self.directory = directory
        self.toolset = toolset
        self.client = client
        self.is_stateless = client.is_stateless
        self.conversation = conversation  # As in an `McpRequest`.

    @cached_property
    def servers(self) -> list[McpServer]:
        """Those of the toolset that the caller may reach, in the order in which they win a name."""
        return [server for server in self.toolset.servers if server.is_open_to(self.caller)]

    @cached_property
    def shown_servers(self) -> list[McpServer]:
        """Without those that are blocked. They keep their names and URIs, so that a call meets the block."""
        return [server for server in self.servers if self.exchange.snapshot.lists(server, self.caller)]

    def has_extension(self, name: str) -> bool:
        return name in self.client.offer(self.is_stateless).get("extensions", ())

    def key(self, server: McpServer, field: str) -> ListKey:
        return self.catalog.keys.of(server, self.caller, field, self.client, self.conversation)

    def last_known(self, server: McpServer, field: str) -> Entries:
        return self.catalog.last_known(self.key(server, field))

    async def fetch(self, server: McpServer, field: str, wanted: str = "") -> ListResult:
        return await settled(self.catalog.lookup(server, self.caller, self.key(server, field), wanted))

    async def known(self, servers: Iterable[McpServer], field: str) -> dict[McpServer, Entries]:
        """Each server's list. One that is down has what it last listed, so that its calls stay its own."""
        return {
            server: found if isinstance(found, Entries) else self.last_known(server, field)
            for server, found in (await self.fetch_all(servers, field)).items()
        }

    async def fetch_all(self, servers: Iterable[McpServer], field: str) -> dict[McpServer, ListResult]:
        return {
            server: await settled(found) for server, found in (await self.look_up(servers, field)).items()
        }

    async def look_up(self, servers: Iterable[McpServer], field: str) -> dict[McpServer, Lookup]:
        lookups = {}
        for server in servers:
            found = lookups[server] = self.catalog.lookup(server, self.caller, self.key(server, field))
            # Fetches start only as fast as the replica gets through their replies. Started all at once,
            # a thousand of them would time out on the gateway's own backlog.
            await (pacing.next_turn() if isinstance(found, asyncio.Future) else pacing.checkpoint())
        return lookups

    def offered_tools(self, server: McpServer) -> Callable[[str], bool] | None:
        """Whether a tool, by its own name, competes for a name here. None if all do."""
        names, toolset = server.names, self.toolset
        if not names.renames and toolset.matcher is None:
            return None
        return lambda tool: toolset.has(server, tool) and not names.is_displaced(tool)

    def usable_tools(self, server: McpServer, entries: Entries) -> Callable[[str, Entry], bool] | None:
        """Whether the caller's rules allow a tool, and the client can call it. None if that holds for all."""
        guards = self.exchange.snapshot.guards.get(server)
        is_allowed = guards.tool_filter(self.caller) if guards else None
        has_tasks = not entries.needs_tasks or self._shares_tasks(entries.is_stateless)
        if is_allowed is None and has_tasks:
            return None
        return lambda name, entry: (
            (has_tasks or not entry.needs_task)
            and (is_allowed is None or is_allowed({"name": name, "annotations": entry.annotations}))
        )

    def _shares_tasks(self, is_server_stateless: bool) -> bool:
        """Each era has a form of tasks of its own."""
        if self.is_stateless:
            return is_server_stateless and self.has_extension(TASKS_EXTENSION)
        version = self.exchange.request.headers.get(mcp.VERSION_HEADER, _FIRST_WITH_TASKS)
        return not is_server_stateless and version >= _FIRST_WITH_TASKS
