"""Enforcing the `tools` rules of a caller's groups: refusing calls, and hiding tools from lists."""

from dataclasses import dataclass
from typing import Self

from sidecar.auth.callers import Caller
from sidecar.auth.policy import Policy, ToolDenied
from sidecar.config import Config
from sidecar.credentials.per_user import ConsentNeeded
from sidecar.pipeline.call import Call
from sidecar.pipeline.catalog import Catalog, settled
from sidecar.pipeline.guard import Finding, Guard, GuardServices, ToolFilter, require_visible_tools
from sidecar.pipeline.mcp_server import McpServer
from sidecar.protocol.refusal import Refusal


@dataclass
class ToolPolicy(Guard):
    server: McpServer
    catalog: Catalog

    @classmethod
    def for_server(cls, server: McpServer, config: Config, services: GuardServices) -> Self | None:
        has_rules = server.tool_scopes or any(group.tools for group in config.groups.values())
        return cls(server, services.catalog) if has_rules else None

    async def on_request(self, call: Call) -> Call:
        policy = self.server.policy_for(call.caller)
        if policy or self.server.tool_scopes:
            require_visible_tools(call)
        if policy:
            for tool in dict.fromkeys(call.tools):
                if not policy.allows_by_name(tool):
                    await self._check(call, tool, policy)
        return call

    def tool_filter(self, caller: Caller) -> ToolFilter | None:
        policy = self.server.policy_for(caller)
        return policy.allows_listed if policy else None

    async def findings(self, call: Call) -> list[Finding]:
        """What each group's rules would decide alone. Any one group is enough."""
        name, findings = self.server.name, []
        for group in call.caller.groups:
            if group.rules and group.may_reach(self.server.kind, name) and group.rules.apply_to(name):
                for tool in call.tools:
                    try:
                        await self._check(call, tool, Policy(name, [group.rules]))
                    except Refusal as refusal:
                        findings.append(Finding("policy", group.rules.name, False, refusal.message))
                    else:
                        message = f"Group {group.name} allows the tool."
                        findings.append(Finding("policy", group.rules.name, True, message))
        return findings

    async def _check(self, call: Call, tool: str, policy: Policy) -> None:
        caller, annotations = call.caller, None
        if policy.depends_on_annotations(tool):
            key = self.catalog.keys.of(self.server, caller, "tools", call.client, call.conversation)
            tools = await settled(self.catalog.lookup(self.server, caller, key, wanted=tool))
            if isinstance(tools, ConsentNeeded):
                raise tools
            if isinstance(tools, Refusal):
                raise self._denial(
                    caller, tool, policy, f" until its annotations can be read. {tools.message}"
                )
            annotations = tools[tool].annotations if tool in tools else None
        if not policy.allows(tool, annotations):
            raise self._denial(caller, tool, policy, ". Use another tool, or ask the operator for access.")

    def _denial(self, caller: Caller, tool: str, policy: Policy, ending: str) -> Refusal:
        message = f"User {caller.name} may not call the tool {tool[:80]!r} of {self.server.title}{ending}"
        return ToolDenied(message, policy.name)
