"""Holding a call until an approver decides."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Self

from sidecar.auth.approval_lists import Approval
from sidecar.auth.approvals import MAX_ARGUMENT_BYTES, Approvals, Requested, Wanted, store_unavailable
from sidecar.config import Config
from sidecar.guards import approval_notice, held_calls
from sidecar.guards.arguments import ToolCall, replace_in_body
from sidecar.guards.held_calls import AnsweredByGateway
from sidecar.pipeline.call import Call, Hold
from sidecar.pipeline.guard import Guard, GuardServices, Held
from sidecar.pipeline.mcp_server import McpServer
from sidecar.protocol import jsonrpc, mcp_compat
from sidecar.protocol.jsonrpc import Json
from sidecar.protocol.refusal import Refusal
from sidecar.resources import pacing
from sidecar.store.interface import StoreDown
from sidecar.store.records import CollectionFull

_MAX_TOOL_BYTES = 256
_MAX_TOKEN = 1024


@dataclass
class ApprovalGuard(Guard):
    config: Config
    approvals: Approvals

    holds_for = "approve"

    @classmethod
    def for_server(cls, server: McpServer, config: Config, services: GuardServices) -> Self | None:
        is_wanted = held_calls.has_rule(config, cls.holds_for, server.name)
        return cls(config, services.controls.approvals) if is_wanted else None

    async def on_hold(self, call: Call, holds: Sequence[Hold], held: Held) -> Call:
        """A batch is never split, so it waits until all of its held calls are approved."""
        params, wanted = [], {}
        for hold in holds:
            params.append(await held_calls.params_of(call, hold))
            each = _wanted(call, hold, params[-1])
            wanted[each.digest] = each
            await pacing.checkpoint()
        if len(wanted) < len(holds):
            raise jsonrpc.ambiguous("the batch repeats a call that needs approval, which runs only one")
        held.reserve(sum(held_calls.memory_of(each.arguments) for each in wanted.values()))
        await _send_as_shown(call, holds)
        request = _Request(self.config, self.approvals, held, holds, wanted)
        claimed = await request.wait([mcp_compat.meta(each).get("progressToken") for each in params])
        held.permits.append(request)
        return held_calls.on_next_round(call, params[0], partial(_allow_round, self.approvals, claimed[0]))


class _Request:
    """The held calls of one HTTP request. Once they are approved, it is their `Permit`."""

    def __init__(
        self,
        config: Config,
        approvals: Approvals,
        held: Held,
        holds: Sequence[Hold],
        wanted: dict[str, Wanted],
    ) -> None:
        self._config = config
        self._approvals = approvals
        self._held = held
        self._holds = dict(zip(wanted, holds, strict=True))  # By digest, as `wanted` is.
        self._wanted = list(wanted.values())
        self._claimed: list[Approval] = []

    async def wait(self, tokens: Sequence[object]) -> list[Approval]:
        """A store that fails during the wait has until its end to come back."""
        until = asyncio.get_running_loop().time() + self._config.approvals.wait
        try:
            found, is_current = await self._request(), True
        except StoreDown:
            raise store_unavailable() from None
        while not found.is_claimed:
            if found.approvals[0].state == "denied":
                raise self._answer(found)
            progress = [
                (token, f"Waiting for approval at {self._link(each)}")
                for token, each in zip(tokens, found.approvals, strict=True)
                if isinstance(token, int | float) or (isinstance(token, str) and len(token) <= _MAX_TOKEN)
            ]
            if not await self._held.pause(until, progress):
                raise self._answer(found) if is_current else store_unavailable()
            try:
                found, is_current = await self._request(), True
            except StoreDown:
                is_current = False
        self._claimed = found.approvals
        return found.approvals

    async def spend(self) -> None:
        try:
            if await self._approvals.spend(self._claimed):
                return
            await self.release()
            if (found := await self._request()).is_claimed:  # Another has been approved meanwhile.
                self._claimed = found.approvals
                await self.release()
        except StoreDown:
            raise store_unavailable() from None
        raise self._answer(found)

    async def release(self) -> None:
        await self._approvals.release(self._claimed)

    async def restore(self) -> None:
        for spent, wanted in zip(self._claimed, self._wanted, strict=True):
            await self._approvals.restore(spent, wanted.arguments)

    async def _request(self) -> Requested:
        found = await self._approvals.request(self._wanted, self._config.approvals.expires_in)
        if url := self._config.approvals.notify_url:
            for each in found.created:
                self._held.start(self._notify(url, each))
        return found

    async def _notify(self, url: str, approval: Approval) -> None:
        is_sent = await approval_notice.send(url, self._config.proxy, approval, self._link(approval))
        self._approvals.counts["notified" if is_sent else "not_notified"] += 1

    def _link(self, approval: Approval) -> str:
        return f"{self._held.public_url}/console/approvals?id={approval.id}"

    def _answer(self, found: Requested) -> Refusal:
        first = found.approvals[0]
        status, reason = (403, "approval_denied") if first.state == "denied" else (202, "approval_pending")
        payloads = {
            self._holds[each.digest].message.id: {"error": reason, **self._describe(each)}
            for each in found.approvals
        }
        results = {id: held_calls.tool_error(payload) for id, payload in payloads.items()}
        return AnsweredByGateway(status, reason, self._describe(first)["message"], results, first.rule)

    def _describe(self, approval: Approval) -> Json:
        fields = {"id": approval.id, "url": self._link(approval)}
        if approval.state == "denied":
            message = f"{approval.decided_by} denied this call, so it did not run. Do not repeat it."
            return fields | {"message": f"{message} {approval.comment}".strip(), "comment": approval.comment}
        message = (
            f"This call has not run. It needs the approval of a member of {' or '.join(approval.approvers)}, "
            "who decides at url. Make the same call again, with the same arguments, to go on waiting. "
        )
        return fields | {"message": f"{message}{self._holds[approval.digest].rule.message or ''}".strip()}


def _wanted(call: Call, hold: Hold, params: Json) -> Wanted:
    tool, arguments = hold.message.tool or "", held_calls.canonical(hold.arguments)
    if len(arguments) > MAX_ARGUMENT_BYTES:
        message = (
            f"A call that needs approval may have {MAX_ARGUMENT_BYTES // 1024} KiB of arguments. Send less."
        )
        raise Refusal(413, "too_large", message)
    if len(tool) > _MAX_TOOL_BYTES or not tool.isprintable() or len(tool.encode()) > _MAX_TOOL_BYTES:
        message = f"A tool that needs approval must have a printable name of up to {_MAX_TOOL_BYTES} bytes."
        raise Refusal(400, "malformed", message)
    approvers, round = tuple(hold.rule.approvers), held_calls.round_of(params)
    return Wanted(call.caller, call.target.name, tool, arguments, hold.rule_name, approvers, round)


async def _send_as_shown(call: Call, holds: Sequence[Hold]) -> None:
    """The client's own text may hold digits or bytes that the approver does not see, and a server would."""
    await replace_in_body(call, [ToolCall(hold.message, hold.arguments) for hold in holds if hold.arguments])


async def _allow_round(approvals: Approvals, spent: Approval, round: str) -> None:
    try:
        await approvals.allow_round(spent, round)
    except (StoreDown, CollectionFull):
        raise store_unavailable() from None
