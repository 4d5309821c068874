"""The guards, one to a file. `pipeline/guard.py` has their interface."""

from dataclasses import dataclass

from sidecar.config import Config
from sidecar.guards.approval import ApprovalGuard
from sidecar.guards.blocks import TargetBlocks
from sidecar.guards.confirmation import Confirmation
from sidecar.guards.consent import Consent
from sidecar.guards.hooks import RequestHooks
from sidecar.guards.loop_breaker import LoopBreaker
from sidecar.guards.pins import Pins
from sidecar.guards.response_hooks import ResponseHooks
from sidecar.guards.rules import ArgumentRules, DenyRules
from sidecar.guards.tool_policy import ToolPolicy
from sidecar.pipeline.guard import Guard, GuardServices
from sidecar.pipeline.mcp_server import McpServer
from sidecar.pipeline.target import Agent

# In the order in which they see a call.
GUARDS: tuple[type[Guard], ...] = (
    TargetBlocks,
    DenyRules,
    ToolPolicy,
    Consent,
    Pins,
    RequestHooks,
    ArgumentRules,
    ResponseHooks,
    LoopBreaker,
    Confirmation,
    ApprovalGuard,
)


@dataclass
class Guards:
    """Builds each target's guards for a snapshot."""

    services: GuardServices

    def for_server(self, server: McpServer, config: Config) -> list[Guard]:
        return [guard for each in GUARDS if (guard := each.for_server(server, config, self.services))]

    def for_agent(self, agent: Agent, config: Config) -> list[Guard]:
        return [guard for each in GUARDS if (guard := each.for_agent(agent, config, self.services))]
