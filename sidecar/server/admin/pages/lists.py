"""The pages that search or list: usage, calls, explain, blocks, keys, changes and ignored records."""

from collections import defaultdict
from collections.abc import Sequence

from sidecar.pipeline.exchange import Exchange
from sidecar.protocol.jsonrpc import Json
from sidecar.protocol.refusal import Refusal
from sidecar.server.admin import blocks, changes, inputs, users
from sidecar.server.admin.calls import OUTCOMES, CallQuery
from sidecar.server.admin.control import Control
from sidecar.server.admin.explain import ExplainQuery
from sidecar.server.admin.pages.frame import Frame, containing, filled, search_text
from sidecar.server.admin.status import describe_usage
from sidecar.server.pages.forms import read_query
from sidecar.server.pages.paging import Page
from sidecar.store.records import Record

_CALLS_ON_A_PAGE = 50
_GROUPS_ON_A_PAGE = 10


class ListPages:
    def __init__(self, frame: Frame, control: Control) -> None:
        self._frame = frame
        self._control = control

    async def usage(self, exchange: Exchange) -> None:
        snapshot, text, status = exchange.snapshot, search_text(exchange), self._control.status
        callers = await containing(
            text, ((each, (each.name, each.subject)) for each in await users.everyone(snapshot))
        )
        groups = await containing(text, ((each, [each.name]) for each in users.groups(snapshot)))
        by_user = Page(exchange, await status.busiest_first(callers))
        by_group = Page(exchange, await status.busiest_first(groups), _GROUPS_ON_A_PAGE, "groupPage")
        await self._frame.show(
            exchange, "usage", q=text, users=by_user, groups=by_group, describe=describe_usage
        )

    async def calls(self, exchange: Exchange) -> None:
        typed, refusal = filled(read_query(exchange)), None
        found: Json = {"calls": [], "next": None}
        try:
            query = inputs.validated(typed | {"limit": _CALLS_ON_A_PAGE}, CallQuery)
            found = await self._control.calls.search(exchange.snapshot, query)
        except Refusal as error:
            refusal = error
        await self._frame.show(
            exchange,
            "calls",
            refusal=refusal,
            typed=typed,
            calls=[defaultdict(str, call) for call in found["calls"]],  # Another release may have written it.
            following=found["next"],
            outcomes=OUTCOMES,
            is_on=exchange.snapshot.config.audit.calls,
        )

    async def explain(self, exchange: Exchange) -> None:
        """A link that names only the user fills the form in, and asks nothing yet."""
        query = read_query(exchange)
        typed, answer, refusal = filled(query), None, None
        try:
            if "tool" in query or "agent" in query:
                wanted = inputs.validated(typed, ExplainQuery)
                answer = await self._control.explainer.explain(exchange.snapshot, wanted)
        except Refusal as error:
            refusal = error
        has_tokens = bool(exchange.snapshot.authenticator.verifier.issuers)
        await self._frame.show(
            exchange, "explain", refusal=refusal, typed=typed, answer=answer, has_tokens=has_tokens
        )

    async def blocks(self, exchange: Exchange) -> None:
        page = await _page(exchange, (await self._control.blocks.all(exchange.snapshot))[::-1])
        rows = [blocks.describe(each) for each in page.items]
        await self._frame.show(exchange, "blocks", q=search_text(exchange), page=page, rows=rows)

    async def keys(self, exchange: Exchange) -> None:
        page = await _page(exchange, (await self._control.keys.all())[::-1])
        rows = [self._control.keys.describe(exchange.snapshot, each) for each in page.items]
        await self._frame.show(exchange, "keys", q=search_text(exchange), page=page, rows=rows)

    async def changes(self, exchange: Exchange) -> None:
        page = await _page(exchange, await self._control.changes.all())
        rows = [changes.describe(each) for each in page.items]
        await self._frame.show(exchange, "changes", q=search_text(exchange), page=page, rows=rows)

    async def ignored(self, exchange: Exchange) -> None:
        page = Page(exchange, await self._control.ignored.all(exchange.snapshot))
        await self._frame.show(exchange, "ignored", page=page)


async def _page(exchange: Exchange, records: Sequence[Record]) -> Page[Record]:
    candidates = ((record, _searched_values(record)) for record in records)
    return Page(exchange, await containing(search_text(exchange), candidates))


def _searched_values(record: Record) -> list[object]:
    """Not a key's digest, which the API does not show either."""
    return [record.id, *(value for name, value in record.value.items() if name != "digest")]
