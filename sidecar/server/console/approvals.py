"""`/console/approvals`: the calls that wait for a decision, and deciding them."""

from markupsafe import Markup

from sidecar.pipeline.exchange import Exchange
from sidecar.resources import pacing
from sidecar.server.approvals import MAX_COMMENT, ApprovalsApi, Shown
from sidecar.server.console import arguments
from sidecar.server.pages import Page, read_form, read_query, redirect, render
from sidecar.store.interface import Clock

PATH = "/console/approvals"
_PER_PAGE = 20
_MAX_LISTED_ARGUMENTS = 2000  # A request with more is read, and decided, on a page of its own.


class ApprovalsPage:
    def __init__(self, api: ApprovalsApi, clock: Clock) -> None:
        self._api = api
        self._clock = clock

    async def show(self, exchange: Exchange) -> None:
        query = read_query(exchange)
        if "id" in query:
            return await self._show_one(exchange, await self._api.find(exchange, query["id"]))
        listed, wanted = await self._api.listed(exchange, query.get("before", "")), query.get("q", "").strip()
        matching = [each for each in listed.approvals if wanted.lower() in _searched_text(each)]
        waiting = Page(exchange, [each for each in matching if each.approval.state == "pending"], _PER_PAGE)
        decided = [each.approval for each in matching if each.approval.state != "pending"]
        return await render(
            exchange,
            "console/approvals.html",
            wanted=wanted,
            waiting=waiting,
            cards=[(each, await _laid_out(each, _MAX_LISTED_ARGUMENTS)) for each in waiting.items],
            decided=Page(exchange, decided, _PER_PAGE, "decided"),
            older=listed.next,
            now=self._clock(),
            max_comment=MAX_COMMENT,
        )

    async def decide(self, exchange: Exchange) -> None:
        form = await read_form(exchange)
        decision, comment = form.get("decision", ""), form.get("comment", "")
        approval = (await self._api.decide(exchange, form.get("id", ""), decision, comment)).approval
        done = "Approved" if decision == "approve" else "Denied"
        redirect(exchange, PATH, notice=f"{done} {approval.server}/{approval.tool} for {approval.user}.")

    async def _show_one(self, exchange: Exchange, shown: Shown) -> None:
        await render(
            exchange,
            "console/approval.html",
            shown=shown,
            arguments=await _laid_out(shown),
            now=self._clock(),
            max_comment=MAX_COMMENT,
        )


async def _laid_out(shown: Shown, limit: int = 0) -> Markup | None:
    if shown.arguments is None or 0 < limit < len(shown.arguments):
        return None
    return await pacing.run(arguments.lay_out(shown.arguments))


def _searched_text(shown: Shown) -> str:
    return f"{shown.approval.user} {shown.approval.server}/{shown.approval.tool}".lower()
