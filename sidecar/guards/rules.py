"""Enforcing the top-level `rules`, which no group lifts: refusing calls, or marking them to be held."""

import asyncio
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple, Self
from weakref import WeakValueDictionary

from sidecar.auth import globs
from sidecar.auth.callers import Caller
from sidecar.auth.policy import ToolDenied
from sidecar.config import Config, RuleConfig
from sidecar.guards.arguments import Arguments, ToolCall
from sidecar.pipeline.call import Call, Hold
from sidecar.pipeline.guard import Finding, Guard, GuardServices, ToolFilter, require_visible_tools
from sidecar.pipeline.mcp_server import McpServer
from sidecar.protocol import cel, json_skim
from sidecar.protocol.jsonrpc import Json
from sidecar.protocol.refusal import Refusal
from sidecar.resources import pacing

_ADVICE = "Use another tool, or ask the operator."
_STRICTEST_FIRST = ("deny", "approve", "confirm")
_MAX_MICROSECONDS_UNPACED = 200
_MAX_MICROSECONDS_ON_LOOP = 5000
# One thread, started at its first use, so that costly conditions take at most one core from the replica.
_evaluator = ThreadPoolExecutor(1, "conditions")
# A caller has one condition in its queue at a time, so that theirs delay another's by one at most.
_turns: WeakValueDictionary[tuple[object, str], asyncio.Lock] = WeakValueDictionary()


class _Rule(NamedTuple):
    name: str
    config: RuleConfig
    matches: globs.Matcher
    groups: frozenset[str]
    condition: cel.Condition | None

    def applies(self, caller: Caller, path: str) -> bool:
        is_for_caller = not self.groups or not self.groups.isdisjoint(each.name for each in caller.groups)
        return is_for_caller and bool(self.matches(path))


class _RuleGuard(Guard):
    """Holds those of a server's rules that `takes` selects."""

    explains_by_findings = True

    def __init__(self, server: McpServer, rules: Sequence[_Rule], services: GuardServices) -> None:
        self._server = server
        self._rules = rules
        self._arguments = Arguments(server, services.catalog)
        self._metrics = services.metrics.guards

    @staticmethod
    def takes(rule: RuleConfig) -> bool:
        raise NotImplementedError

    @classmethod
    def for_server(cls, server: McpServer, config: Config, services: GuardServices) -> Self | None:
        rules = [
            _Rule(
                f"rules[{index}]",
                rule,
                globs.any_of(own),
                frozenset(rule.groups),
                None if rule.when is None else cel.compiled(rule.when),
            )
            for index, rule in enumerate(config.rules)
            if cls.takes(rule)
            and (own := [glob for glob in rule.tools if globs.may_match_tools_of(glob, server.name)])
        ]
        rules.sort(key=lambda rule: _STRICTEST_FIRST.index(rule.config.action))
        return cls(server, rules, services) if rules else None

    def _concerns(self, caller: Caller) -> bool:
        for rule in self._rules:
            if not rule.groups or any(group.name in rule.groups for group in caller.groups):
                return True
        return False

    def _rules_for(self, caller: Caller, tool: str) -> list[_Rule]:
        path = f"{self._server.name}/{tool}"
        return [rule for rule in self._rules if rule.applies(caller, path)]

    def _denial(self, rule: _Rule, subject: str, cause: str = "") -> ToolDenied:
        advice = rule.config.message or _ADVICE
        return ToolDenied(
            f"The gateway's {rule.name} denies {subject} of {self._server.title}{cause}. {advice}", rule.name
        )


class DenyRules(_RuleGuard):
    """The rules that deny a tool whatever its arguments. They come before hooks, and also hide the tool."""

    @staticmethod
    def takes(rule: RuleConfig) -> bool:
        return rule.action == "deny" and rule.when is None

    async def on_request(self, call: Call) -> Call:
        if self._concerns(call.caller):
            require_visible_tools(call)
            for tool in dict.fromkeys(call.tools):
                for rule in self._rules_for(call.caller, tool):
                    self._metrics.rule_decisions.add(rule.name, "deny")
                    raise self._denial(rule, f"the tool {tool[:80]!r}")
        return call

    def tool_filter(self, caller: Caller) -> ToolFilter | None:
        return (lambda tool: not self._rules_for(caller, tool["name"])) if self._concerns(caller) else None

    async def findings(self, call: Call) -> list[Finding]:
        return [
            Finding("rule", rule.name, False, self._denial(rule, f"the tool {tool[:80]!r}").message)
            for tool in call.tools
            for rule in self._rules_for(call.caller, tool)
        ]


class ArgumentRules(_RuleGuard):
    """The rules that judge or show arguments. They come after hooks, and so see what is finally sent."""

    @staticmethod
    def takes(rule: RuleConfig) -> bool:
        return not DenyRules.takes(rule)

    async def on_request(self, call: Call) -> Call:
        caller = call.caller
        if not self._concerns(caller):
            return call
        require_visible_tools(call)
        messages, rules_of_each = [], []
        for message in call.body.messages:
            if (tool := message.tool) is not None and (rules := self._rules_for(caller, tool)):
                messages.append(message)
                rules_of_each.append(rules)
        if not messages:
            return call
        holds, memory = [], self._arguments.memory(call)
        try:
            calls = await self._arguments.read(call, messages, memory)
            for each, rules in zip(calls, rules_of_each, strict=True):
                if rule := await self._decide(rules, caller, each):
                    holds.append(Hold(each.message, _whole(each.arguments), rule.config, rule.name))
                if len(calls) > 1:
                    await pacing.checkpoint()
        finally:
            memory.resize(0)
        return call._replace(holds=tuple(holds)) if holds else call

    async def findings(self, call: Call) -> list[Finding]:
        found = []
        for tool in call.tools:
            for rule in self._rules_for(call.caller, tool):
                action, condition = rule.config.action, rule.condition
                is_open = condition and (
                    "args" in condition.variables or ("claims" in condition.variables and call.caller.issuer)
                )
                if is_open or (await self._match(rule, call.caller, tool, {}))[0]:
                    effect = {
                        "deny": "is denied",
                        "approve": f"needs the approval of a member of {' or '.join(rule.config.approvers)}",
                        "confirm": "needs the user's confirmation",
                    }[action]
                    message = f"A call {effect}{f' when {rule.config.when}' if condition else ''}."
                    found.append(Finding("rule", rule.name, bool(is_open) or action != "deny", message))
        return found

    async def _decide(self, rules: Sequence[_Rule], caller: Caller, call: ToolCall) -> _Rule | None:
        """The rule that holds the call, if any."""
        for rule in rules:
            is_match, cause = await self._match(rule, caller, call.tool, call.arguments)
            if not is_match:
                continue
            self._metrics.rule_decisions.add(rule.name, rule.config.action)
            if cause:
                self._metrics.rule_errors.add(rule.name)
            if rule.config.action == "deny":
                raise self._denial(rule, f"this call to the tool {call.tool[:80]!r}", cause)
            return rule
        return None

    async def _match(self, rule: _Rule, caller: Caller, tool: str, arguments: Json) -> tuple[bool, str]:
        """Whether the rule matches, with the cause if it does only because its condition has no answer."""
        if (condition := rule.condition) is None:
            return True, ""
        values = {"args": arguments, "tool": tool, "server": self._server.name, "user": caller.name}
        if "groups" in condition.variables:
            values["groups"] = [group.name for group in caller.groups]
        if "claims" in condition.variables:
            values["claims"] = caller.claims
        try:
            selected, microseconds = condition.select(values)
            if microseconds > _MAX_MICROSECONDS_UNPACED:
                await pacing.checkpoint()
            if microseconds <= _MAX_MICROSECONDS_ON_LOOP:
                return condition.holds_for_small(selected), ""
            loop = asyncio.get_running_loop()  # A process may have several, and a lock belongs to one.
            async with _turns.setdefault((loop, caller.id), asyncio.Lock()):
                return await loop.run_in_executor(_evaluator, condition.holds, selected), ""
        except cel.Undecided as undecided:
            return True, f", because its condition cannot be decided: {undecided}"


def _whole(arguments: Json) -> Json:
    try:
        return dict(json_skim.load_all(arguments))
    except json_skim.TooManyValues:
        message = "A person must agree to this call, and its arguments are too large to show. Send less."
        raise Refusal(413, "too_large", message) from None
