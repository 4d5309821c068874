"""Explaining a call: it is put to the checks that a real one meets, and is neither sent nor counted."""

from typing import Annotated

from sidecar.auth.callers import Caller
from sidecar.auth.token_users import TokenUser
from sidecar.config.section import Section
from sidecar.config.values import Listed, matching
from sidecar.health.tracker import HealthTracker
from sidecar.pipeline import admission
from sidecar.pipeline.call import Call, RequestBody
from sidecar.pipeline.guard import Finding
from sidecar.pipeline.snapshot import Snapshot
from sidecar.pipeline.target import Target
from sidecar.protocol import jsonrpc
from sidecar.protocol.headers import Headers
from sidecar.protocol.jsonrpc import Json
from sidecar.ratelimit.limits import MEASURES, SLOTS
from sidecar.resources import pacing
from sidecar.server.admin import inputs, users
from sidecar.server.admin.blocks import KeyId
from sidecar.store.interface import Store


class ExplainQuery(Section):
    user: inputs.Text
    tool: Annotated[inputs.Text, matching("[^/]+/.+", "must have the form server/tool")] | None = None
    agent: inputs.Text | None = None
    key_id: KeyId | None = None
    issuer: inputs.Text | None = None
    groups: Listed[inputs.Text] = ()


class Explainer:
    def __init__(self, store: Store, health: HealthTracker) -> None:
        self._store = store
        self._health = health

    async def explain(self, snapshot: Snapshot, query: ExplainQuery) -> Json:
        if bool(query.tool) == bool(query.agent):
            raise inputs.invalid("tool", "give either tool, as server/tool, or agent")
        server, _, tool = (query.tool or "").partition("/")
        target = snapshot.agents.get(query.agent) if query.agent else snapshot.servers.get(server)
        caller = await _caller(snapshot, query)

        if target is None:
            name = query.agent or server
            verdict, findings = (
                False,
                [Finding("target", name, False, "The configuration has no such target.")],
            )
        elif caller is None:
            verdict, findings = False, _on_unknown_user(snapshot, query.user, target, tool)
        else:
            verdict, findings = await self._judge(snapshot, await _call(caller, target, tool))
        because = [
            {"kind": kind, "name": name, "allowed": allows, "message": message}
            for kind, name, allows, message in findings
        ]
        return {"allowed": verdict, "because": because}

    async def _judge(self, snapshot: Snapshot, call: Call) -> tuple[bool, list[Finding]]:
        caller, target = call.caller, call.target
        groups = []
        for group in caller.groups:
            reaches = group.may_reach(target.kind, target.name)
            message = f"Group {group.name} {'may' if reaches else 'may not'} use {target.title}."
            groups.append(Finding("group", group.name, reaches, message))
        if not target.is_open_to(caller):  # The guards would ask the target for its tools on their behalf.
            return False, groups + _blocks(snapshot, caller, target, next(iter(call.tools), ""))
        refusals, guards = await snapshot.guards[target].explain(call)
        passing = self._breaker(target) + await self._limits(call)
        return not refusals and all(each.allows for each in passing), groups + guards + passing

    def _breaker(self, target: Target) -> list[Finding]:
        keys = [endpoint.health_key for endpoint in target.endpoints]
        if keys and all(
            self._health.is_open(key) and self._health.breaker_state(key) == "open" for key in keys
        ):
            name = f"{target.kind}/{target.name}"
            return [Finding("breaker", name, False, f"The breaker of {target.title} is open.")]
        return []

    async def _limits(self, call: Call) -> list[Finding]:
        costs = [(scope, cost) for scope, cost in admission.costs(call.caller, 1, call) if scope.bounds]
        findings = []
        usage = await self._store.usage([scope for scope, _ in costs])
        for (scope, cost), counts in zip(costs, usage, strict=True):
            for measure, limit in scope.bounds:
                fits = counts[measure] + cost <= limit
                period = "at once" if measure == SLOTS else f"per {MEASURES[measure]}"
                message = f"{counts[measure]} of {limit} requests {period} are used."
                if scope.max_wait and not fits:
                    message += f" A call waits up to {scope.max_wait:g} s for room."
                findings.append(Finding("limit", f"{scope.kind}/{scope.name}", fits, message))
        return findings


async def _caller(snapshot: Snapshot, query: ExplainQuery) -> Caller | None:
    """Of a user's keys, one that is not blocked, unless the query names one."""
    authenticator, issuers = snapshot.authenticator, snapshot.authenticator.verifier.issuers
    if query.issuer and query.issuer not in issuers:
        raise inputs.invalid("issuer", "is not in the configuration")
    found = [each for each in await users.named(snapshot, query.user) if query.issuer in (None, each.issuer)]
    if query.groups:
        if not issuers or not authenticator.groups.keys() >= set(query.groups):
            raise inputs.invalid("groups", "must be groups of the configuration, for a caller with a token")
        user = TokenUser(query.issuer or next(iter(issuers)), query.user, query.user, query.groups)
        if seen := next((each for each in found if each.issuer), None):
            user = TokenUser(seen.issuer, seen.subject, seen.name, query.groups)
        found = list(filter(None, [authenticator.token_caller(user)]))
    if key_id := query.key_id:
        found = [each.with_key(key_id) for each in found if each.issuer or each.key_id == key_id]
    return min(found, key=lambda each: len(snapshot.controls.blocks.on_caller(each)), default=None)


async def _call(caller: Caller, target: Target, tool: str) -> Call:
    method, params = ("tools/call", {"name": tool, "arguments": {}}) if tool else ("SendMessage", {})
    data = jsonrpc.dump({"jsonrpc": "2.0", "id": 1, "method": method, "params": params})
    return Call(
        caller, target, "POST", "", Headers(), RequestBody(data, await pacing.run(jsonrpc.read(data)))
    )


def _on_unknown_user(snapshot: Snapshot, name: str, target: Target, tool: str) -> list[Finding]:
    message = "No such user has a key, or has called with a token lately. For a token's user, give groups."
    return [Finding("user", name, False, message), *_blocks(snapshot, Caller("user", name, []), target, tool)]


def _blocks(snapshot: Snapshot, caller: Caller, target: Target, tool: str) -> list[Finding]:
    found = snapshot.controls.blocks.on_call(caller, target.key, tool or None)
    return [Finding("block", block.name, False, block.refusal().message) for block in found]
