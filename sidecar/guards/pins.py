"""Enforcing a server's `pin`: a tool that is not as the file has it is hidden and refused."""

from dataclasses import dataclass
from functools import partial
from typing import Any, Self

from sidecar.config import Config
from sidecar.pipeline.call import Call, ResponseFilter
from sidecar.pipeline.catalog import Catalog, settled
from sidecar.pipeline.guard import (
    Finding,
    Guard,
    GuardServices,
    may_return_tool_list,
    require_visible_tools,
    rewrite_tools,
)
from sidecar.pipeline.list_entries import TOOLS
from sidecar.pipeline.list_keys import ListKey
from sidecar.pipeline.mcp_server import McpServer
from sidecar.pipeline.pinned_tools import PinnedTools
from sidecar.protocol import mcp
from sidecar.protocol.jsonrpc import Json
from sidecar.protocol.refusal import Refusal


class ToolChanged(Refusal):
    def __init__(self, server: McpServer, tool: str, cause: str) -> None:
        message = f"The tool {tool[:80]!r} of {server.title} {cause}. Use another tool, or ask the operator."
        super().__init__(403, "tool_changed", message)
        self.rule = _setting(server)


@dataclass
class Pins(Guard):
    """Calls go by the catalog's list, which also leaves changed tools out of `/mcp`."""

    server: McpServer
    pinned: PinnedTools
    catalog: Catalog

    @classmethod
    def for_server(cls, server: McpServer, config: Config, services: GuardServices) -> Self | None:
        return cls(server, server.pinned, services.catalog) if server.pinned else None

    async def on_request(self, call: Call) -> Call:
        require_visible_tools(call)
        for tool in dict.fromkeys(call.tools):
            await self._check(call, tool)
        if may_return_tool_list(call):
            return call.with_filter(ResponseFilter(partial(self._hide_changed, self._key(call))))
        return call

    async def after_hold(self, call: Call) -> None:
        for tool in dict.fromkeys(call.tools):
            await self._check(call, tool)

    async def findings(self, call: Call) -> list[Finding]:
        try:
            for tool in call.tools:
                await self._check(call, tool)
        except Refusal as refusal:
            return [Finding("pin", _setting(self.server), False, refusal.message)]
        return [Finding("pin", _setting(self.server), True, "The tool is as its pin has it.")]

    async def _check(self, call: Call, tool: str) -> None:
        tools = await settled(self.catalog.lookup(self.server, call.caller, self._key(call), wanted=tool))
        if isinstance(tools, Refusal):
            raise tools
        if tool in tools.changed:
            raise ToolChanged(self.server, tool, "is new or has changed since the server's tools were pinned")
        if tool not in tools:
            raise ToolChanged(self.server, tool, "is not in the server's list, so its pin cannot be checked")

    def _key(self, call: Call) -> ListKey:
        return self.catalog.keys.of(self.server, call.caller, TOOLS, call.client, call.conversation)

    async def _hide_changed(self, key: ListKey, response: Json, status: int) -> Json | None:
        known = self.catalog.last_known(key)

        def keep(tool: Any) -> Any:
            if not mcp.has_name(tool):
                return None
            is_accepted = self.pinned.accepts(tool)
            if tool["name"] in known and is_accepted == (tool["name"] in known.changed):
                self.catalog.server_changed(self.server.name, TOOLS)  # So that calls agree with this list.
            return tool if is_accepted else None

        return await rewrite_tools(response, keep)


def _setting(server: McpServer) -> str:
    return f"mcpServers.{server.name}.pin"
