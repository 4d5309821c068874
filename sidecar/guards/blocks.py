"""Enforcing the operator's blocks on a target: refusing requests, and hiding tools from lists."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Self

from sidecar.auth.blocks import Blocks
from sidecar.auth.callers import Caller
from sidecar.config import Config
from sidecar.pipeline.call import Call, ResponseFilter
from sidecar.pipeline.guard import (
    Finding,
    Guard,
    GuardServices,
    ToolFilter,
    hide_tools,
    require_visible_tools,
)
from sidecar.pipeline.mcp_server import McpServer
from sidecar.pipeline.sse_calls import SseCalls
from sidecar.pipeline.target import Agent
from sidecar.protocol import mcp, sse
from sidecar.protocol.jsonrpc import Json
from sidecar.resources import pacing


@dataclass
class TargetBlocks(Guard):
    """Every target has one, because blocks come and go without a reload."""

    target: str
    blocks: Blocks
    sse_calls: SseCalls
    has_tools: bool

    @classmethod
    def for_server(cls, server: McpServer, config: Config, services: GuardServices) -> Self:
        return cls(server.key, services.controls.blocks, services.sse_calls, has_tools=True)

    @classmethod
    def for_agent(cls, agent: Agent, config: Config, services: GuardServices) -> Self:
        return cls(agent.key, services.controls.blocks, services.sse_calls, has_tools=False)

    async def on_request(self, call: Call) -> Call:
        if self.blocks.by_id:
            tools: Sequence[str | None] = call.tools or (None,)
            for number, tool in enumerate(tools):
                if number:
                    await pacing.checkpoint()
                if found := self.blocks.on_call(call.caller, self.target, tool):
                    raise found[0].refusal()
            if self.blocks.on_some_tool(call.caller, self.target):
                require_visible_tools(call)
        if call.sse_stream:
            self.sse_calls.note_sent(call)
            if call.listens and _may_be_http_sse(call):
                on_message = partial(self._on_stream_message, call.sse_stream, call.caller)
                return call.with_filter(ResponseFilter(on_message, is_required=False))
        return call

    def tool_filter(self, caller: Caller) -> ToolFilter | None:
        blocks, target = self.blocks, self.target
        if blocks.by_id and self.has_tools and (blocks.on_some_tool(caller, target) or self.hides(caller)):
            return lambda tool: not blocks.on_call(caller, target, tool["name"])
        return None

    def hides(self, caller: Caller) -> bool:
        return bool(self.blocks.by_id and self.blocks.on_call(caller, self.target))

    async def findings(self, call: Call) -> list[Finding]:
        found = self.blocks.on_call(call.caller, self.target, next(iter(call.tools), None))
        return [Finding("block", block.name, False, block.refusal().message) for block in found]

    async def _on_stream_message(
        self, stream: str, caller: Caller, message: Json, status: int
    ) -> Json | None:
        """An HTTP+SSE client gets its answers on a stream that may be older than the block."""
        id = message.get("id")
        is_answer = "method" not in message and isinstance(id, str | int | float)
        if is_answer and (block := self.sse_calls.note_answer(stream, id)):
            # The call was ended, so its result is withheld.
            return block.refusal().answer(id, McpServer.kind)
        is_shown = self.tool_filter(caller)
        return await hide_tools(is_shown, message, status) if is_shown else None


def _may_be_http_sse(call: Call) -> bool:
    return mcp.SESSION_HEADER not in call.headers and sse.is_accepted(call.headers)
