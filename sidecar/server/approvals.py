"""The routes that list and decide approvals. The console's page uses the same methods."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Literal, NamedTuple

from sidecar.auth import approval_lists, approvals, approvers
from sidecar.auth.approval_lists import Approval
from sidecar.auth.approvals import Approvals
from sidecar.config.section import Section
from sidecar.pipeline.exchange import Exchange
from sidecar.pipeline.pipeline import Pipeline
from sidecar.pipeline.snapshot import Snapshot
from sidecar.protocol.json_skim import Raw
from sidecar.protocol.jsonrpc import Json
from sidecar.server import access
from sidecar.server.admin import inputs
from sidecar.server.admin.changes import Changes, timestamp
from sidecar.server.router import Route
from sidecar.store.interface import StoreDown

MAX_COMMENT = 500
MAX_PAGE = 1000
MAX_PAGE_BYTES = 4 * 2**20  # Of arguments.
_MAX_COMMENT_BYTES = 1000
_is_id = re.compile(r"[0-9a-f]{32}").fullmatch
_is_cursor = re.compile(r"[01]-\d{1,20}-[0-9a-f]{32}", re.ASCII).fullmatch


class Shown(NamedTuple):
    approval: Approval
    arguments: str | None  # JSON. They are deleted when the request ends.
    objection: str | None  # Why this caller may not decide it now.


class ApprovalPage(NamedTuple):
    approvals: list[Shown]
    next: str | None


class _Query(Section):
    before: str = ""


class _Decision(Section):
    decision: Literal["approve", "deny"]
    comment: str | None = None


class ApprovalsApi:
    def __init__(self, pipeline: Pipeline, approvals: Approvals, changes: Changes) -> None:
        self._pipeline = pipeline
        self._approvals = approvals
        self._lists = approvals.lists
        self._changes = changes

    def routes(self, snapshot: Snapshot) -> list[Route]:
        return [
            Route("/v1/approvals", self._serve_list, access.CALLER),
            Route("/v1/approvals/([^/]+)", self._serve_one, access.CALLER),
            Route("/v1/approvals/([^/]+)", self._serve_decision, access.CALLER, ["POST"]),
        ]

    def may_decide_any(self, exchange: Exchange) -> bool:
        rules = exchange.snapshot.config.rules
        return any(approvers.may_decide(exchange.caller, rule.approvers) for rule in rules)

    async def listed(self, exchange: Exchange, before: str = "") -> ApprovalPage:
        """What the caller made or may decide: pending first, and then the newest first."""
        if before and not _is_cursor(before):
            raise inputs.invalid("before", "must be the `next` of an earlier page")
        with _reading():
            visible = await self._visible(exchange)
            page: list[Approval] = []
            size = 0
            for position in sorted(visible, reverse=True):
                if not before or position < before:
                    size += visible[position].size * visible[position].is_open
                    if len(page) == MAX_PAGE or size > MAX_PAGE_BYTES:
                        return ApprovalPage(await self._shown(exchange, page), _position(page[-1]))
                    page.append(visible[position])
            return ApprovalPage(await self._shown(exchange, page), None)

    async def find(self, exchange: Exchange, id: str) -> Shown:
        with _reading():
            found = (await self._lists.of_user(approval_lists.key_of_id(id))).get(id) if _is_id(id) else None
            if found is None or not approvers.is_shown(exchange.caller, found):
                raise approvals.unknown_approval()
            return (await self._shown(exchange, [found]))[0]

    async def decide(self, exchange: Exchange, id: str, decision: str, comment: str) -> Shown:
        approvers.check_standing(exchange.caller)
        if decision not in ("approve", "deny"):
            raise inputs.invalid("decision", "must be approve or deny")
        comment = _checked(comment)
        if not _is_id(id):
            raise approvals.unknown_approval()
        await self._changes.catch_up()
        with _reading():
            decided = await self._approvals.decide(
                exchange.caller, id, approves=decision == "approve", comment=comment
            )
        details = {"id": id, "user": decided.user, "server": decided.server, "tool": decided.tool}
        details |= {"keyId": decided.key_id, "rule": decided.rule, "comment": comment}
        try:
            await self._changes.write(exchange, decision, details)
            with _reading():
                return (await self._shown(exchange, [decided]))[0]
        finally:
            await self._pipeline.holding.wake(decided.user_id)

    async def _visible(self, exchange: Exchange) -> dict[str, Approval]:
        """By position."""
        caller, found = exchange.caller, []
        if self.may_decide_any(exchange):
            found = [each async for each in self._lists.of_everyone()]
        elif any(rule.approvers for rule in exchange.snapshot.config.rules):
            found = list((await self._lists.of_user(approval_lists.key_of_user(caller.id))).values())
        return {_position(each): each for each in found if approvers.is_shown(caller, each)}

    async def _shown(self, exchange: Exchange, page: Sequence[Approval]) -> list[Shown]:
        still_open = [each for each in page if each.is_open]
        exchange.reserve_reply(3 * sum(each.size for each in still_open))
        arguments = await self._lists.get_arguments(still_open)
        objections = (approvers.objection(exchange.caller, each) for each in page)
        return [
            Shown(each, arguments.get(each.id), refusal.message if refusal else None)
            for each, refusal in zip(page, objections, strict=True)
        ]

    async def _serve_list(self, exchange: Exchange) -> None:
        page = await self.listed(exchange, inputs.query(exchange, _Query).before)
        following = {"next": page.next} if page.next else {}
        _send(exchange, {"approvals": list(map(_describe, page.approvals)), **following})

    async def _serve_one(self, exchange: Exchange, id: str) -> None:
        _send(exchange, _describe(await self.find(exchange, id)))

    async def _serve_decision(self, exchange: Exchange, id: str) -> None:
        approvers.check_standing(exchange.caller)
        body = await inputs.body(exchange, _Decision)
        _send(exchange, _describe(await self.decide(exchange, id, body.decision, body.comment or "")))


@contextmanager
def _reading() -> Iterator[None]:
    try:
        yield
    except StoreDown:
        raise approvals.store_unavailable() from None


def _checked(comment: str) -> str:
    comment = comment.replace("\r\n", "\n").strip()
    if not comment.replace("\n", "").replace("\t", "").isprintable():
        raise inputs.invalid("comment", "must have no control character")
    if len(comment) > MAX_COMMENT or len(comment.encode()) > _MAX_COMMENT_BYTES:
        raise inputs.invalid(
            "comment", f"must have at most {MAX_COMMENT} characters and {_MAX_COMMENT_BYTES} bytes"
        )
    return comment


def _position(approval: Approval) -> str:
    """A text by which a list is sorted, downwards."""
    return f"{approval.state == 'pending':d}-{int(approval.created_at * 1e6):020d}-{approval.id}"


def _describe(shown: Shown) -> Json:
    approval = shown.approval
    return {
        "id": approval.id,
        "user": approval.user,
        "server": approval.server,
        "tool": approval.tool,
        "arguments": shown.arguments and Raw(shown.arguments.encode()),
        "state": approval.state,
        "rule": approval.rule,
        "approvers": approval.approvers,
        "mayDecide": shown.objection is None,
        "createdAt": timestamp(approval.created_at),
        "expiresAt": timestamp(approval.expires_at),
        "decidedBy": approval.decided_by or None,
        "decidedAt": timestamp(approval.decided_at),
        "comment": approval.comment or None,
    }


def _send(exchange: Exchange, document: Json) -> None:
    exchange.response.headers["Cache-Control"] = "no-store"
    exchange.response.send_json(document)
