"""The interface of a guard, and the chain that runs a target's guards. `sidecar.guards` has the guards."""

from collections.abc import Callable, Coroutine, Sequence
from functools import partial
from typing import Any, NamedTuple, Protocol, Self

from sidecar.auth.callers import Caller
from sidecar.auth.controls import Controls
from sidecar.config import Config
from sidecar.pipeline.call import Call, Hold, ResponseFilter
from sidecar.pipeline.catalog import Catalog
from sidecar.pipeline.mcp_server import McpServer
from sidecar.pipeline.sse_calls import SseCalls
from sidecar.pipeline.target import Agent
from sidecar.protocol import json_skim, jsonrpc, mcp
from sidecar.protocol.jsonrpc import Json, Message
from sidecar.protocol.refusal import Refusal
from sidecar.resources import pacing
from sidecar.store.interface import Store
from sidecar.telemetry.metrics import Metrics

ToolFilter = Callable[[Json], bool]  # Takes a tool's `name` and `annotations`, and says whether to list it.


class GuardServices(NamedTuple):
    """The parts of the replica that a guard may use."""

    store: Store
    metrics: Metrics
    catalog: Catalog
    controls: Controls
    sse_calls: SseCalls


class Finding(NamedTuple):
    """Something that bears on a call, as `explain` shows it."""

    kind: str
    name: str
    allows: bool
    message: str


class Permit(Protocol):
    """A person's agreement to one call. It ends with either `spend` or `release`."""

    async def spend(self) -> None:
        """The breaker and the limits have let the call through. Raise a `Refusal` if it must not be sent."""

    async def release(self) -> None:
        """The call will not be sent."""

    async def restore(self) -> None:
        """It was spent, but the call failed before any of it reached the target."""


class Held(Protocol):
    """What a guard can do with a request while it holds it."""

    permits: list[Permit]
    public_url: str
    seal_keys: Sequence[bytes]

    def reserve(self, size: int) -> None:
        """Declare how many bytes the guard keeps while it waits. Refuses if they do not fit."""

    async def pause(self, until: float, progress: Sequence[tuple[object, str]]) -> bool:
        """Wait for a decision or a short time, and report each text under its progress token.

        False if the request may wait no longer, as after the event loop's time `until`.
        """

    async def why_not_askable(self) -> str | None:
        """For a client of the handshake era."""

    async def ask(self, question: Json, seconds: float) -> Json | None:
        """Such a client's response to a request, or None if none came in time."""

    def start(self, job: Coroutine[Any, Any, None]) -> None:
        """Run a short job for which the request does not wait."""


class Guard:
    """A check on the calls to one target. It applies on every route to that target."""

    # If so, `explain` does not call `on_request`, which needs real arguments or counts the call.
    explains_by_findings = False
    holds_for = ""  # The action of the rules whose `call.holds` it acts on.

    @classmethod
    def for_server(cls, server: McpServer, config: Config, services: GuardServices) -> Self | None:
        """The guard for this server, or None if the configuration gives it nothing to do there."""
        return None

    @classmethod
    def for_agent(cls, agent: Agent, config: Config, services: GuardServices) -> Self | None:
        return None

    async def on_request(self, call: Call) -> Call:
        """Raise a `Refusal`, wait, or return the call. To see its reply, return `call.with_filter(...)`."""
        return call

    async def on_hold(self, call: Call, holds: Sequence[Hold], held: Held) -> Call:
        """Raise a `Refusal`, or return once a person has agreed to these. Every guard has seen the call."""
        raise NotImplementedError

    async def after_hold(self, call: Call) -> None:
        """Raise a `Refusal` if what `on_request` went by has changed while the call waited for a person."""

    def tool_filter(self, caller: Caller) -> ToolFilter | None:
        """Which tools to list for this caller, or None for all."""
        return None

    def hides(self, caller: Caller) -> bool:
        """Whether to leave the whole target out of this caller's lists."""
        return False

    async def findings(self, call: Call) -> list[Finding]:
        """What `on_request` goes by, for `explain`. Without any, a refusal explains itself."""
        return []


class GuardSource(Protocol):
    def for_server(self, server: McpServer, config: Config) -> list[Guard]: ...

    def for_agent(self, agent: Agent, config: Config) -> list[Guard]: ...


class GuardChain:
    def __init__(self, guards: Sequence[Guard]) -> None:
        self._guards = guards
        self.holders = {guard.holds_for: guard for guard in guards if guard.holds_for}

    async def on_request(self, call: Call) -> Call:
        for guard in self._guards:
            call = await guard.on_request(call)
        if may_return_tool_list(call) and (is_shown := self.tool_filter(call.caller)):
            return call.with_filter(ResponseFilter(partial(hide_tools, is_shown)))
        return call

    async def on_hold(self, call: Call, held: Held) -> Call:
        for action, guard in self.holders.items():
            if holds := [each for each in call.holds if each.rule.action == action]:
                others = tuple(each for each in call.holds if each.rule.action != action)
                call = (await guard.on_hold(call, holds, held))._replace(holds=others)
        if call.holds:
            raise RuntimeError(f"No guard acts on {call.holds[0].rule_name}")
        for guard in self._guards:
            await guard.after_hold(call)
        return call

    def tool_filter(self, caller: Caller) -> ToolFilter | None:
        filters = [each for guard in self._guards if (each := guard.tool_filter(caller))]
        return (lambda tool: all(is_shown(tool) for is_shown in filters)) if filters else None

    def hides(self, caller: Caller) -> bool:
        return any(guard.hides(caller) for guard in self._guards)

    async def explain(self, call: Call) -> tuple[list[Refusal], list[Finding]]:
        """Put a call to every guard, and go on after a refusal."""
        refusals, findings = [], []
        for guard in self._guards:
            own = await guard.findings(call)
            if guard.explains_by_findings:
                refusals += [Refusal(403, "tool_denied", each.message) for each in own if not each.allows]
                findings += own
                continue
            try:
                await guard.on_request(call)
            except Refusal as refusal:
                refusals.append(refusal)
                if all(finding.allows for finding in own):
                    own.append(Finding("guard", refusal.reason, False, refusal.message))
            findings += own
        return refusals, findings


def require_visible_tools(call: Call) -> None:
    """Refuse a request that could call a tool without the gateway seeing which. Tool rules need this."""
    body = call.body
    if not all(map(_is_well_formed, body.messages)) or (body.data and not body.rpc):
        raise jsonrpc.ambiguous("this server has tool rules, so its body must be well-formed JSON-RPC")
    if call.subpath:
        message = f"The {call.target.title} has tool rules, so it can be called only at its own URL."
        raise Refusal(403, "forbidden", message)


def _is_well_formed(message: Message) -> bool:
    if message.method == "tools/call":
        return message.tool is not None
    return message.method is not None or message.is_response


def may_return_tool_list(call: Call) -> bool:
    for message in call.body.messages:
        if message.method == "tools/list":
            return True
    return call.http_method != "POST"  # A listening or resumed stream can carry the response to any request.


async def hide_tools(is_shown: ToolFilter, response: Json, status: int) -> Json | None:
    filtered = await rewrite_tools(
        response, lambda tool: tool if mcp.has_name(tool) and is_shown(tool) else None
    )
    return filtered and filtered | {"result": filtered["result"] | {"cacheScope": "private"}}


async def rewrite_tools(response: Json, rewrite: Callable[[Any], Any]) -> Json | None:
    """A tool list with each tool replaced by `rewrite(tool)`, or dropped for None. None if it is no list."""
    result = response.get("result")
    if not isinstance(result, dict) or not json_skim.is_array(result.get("tools")):
        return None
    tools = await pacing.run(json_skim.rewrite_items(result["tools"], mcp.ENTRY_SHAPE, rewrite))
    return response | {"result": result | {"tools": tools}}
