"""Putting tool calls to the `hooks`, which may allow, deny or replace them."""

from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from typing import Self

from sidecar.auth import globs
from sidecar.config import Config
from sidecar.guards.arguments import Arguments, ToolCall
from sidecar.guards.hook_client import Hook, HookRequest
from sidecar.pipeline.call import Call
from sidecar.pipeline.guard import Finding, Guard, GuardServices, require_visible_tools
from sidecar.pipeline.mcp_server import McpServer


class HookGuard(Guard):
    """Holds a server's hooks of one phase."""

    explains_by_findings = True
    phase: str

    def __init__(self, server: McpServer, hooks: Sequence[Hook], services: GuardServices) -> None:
        self.hooks = hooks
        self._arguments = Arguments(server, services.catalog)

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


class RequestHooks(HookGuard):
    """Each hook sees the arguments as the one before it left them."""

    phase = "request"

    async def on_request(self, call: Call) -> Call:
        replaced = []
        async with self._hooked_calls(call) as calls:
            for each in calls:
                arguments = each.arguments
                for hook in self._of(each.tool):
                    new = await hook.ask(HookRequest(self.phase, call.caller, each.tool, arguments))
                    arguments = arguments if new is None else new
                if arguments is not each.arguments:
                    replaced.append(each._replace(arguments=arguments))
            return await self._arguments.replace(call, replaced) if replaced else call
