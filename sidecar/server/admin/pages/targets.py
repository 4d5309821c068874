"""The list of targets, with problems first, and the page of one target."""

from collections import Counter
from urllib.parse import unquote

from sidecar.pipeline.exchange import Exchange
from sidecar.pipeline.snapshot import Snapshot
from sidecar.pipeline.target import Target
from sidecar.protocol.jsonrpc import Json
from sidecar.protocol.refusal import Refusal
from sidecar.resources import pacing
from sidecar.server.admin.control import Control
from sidecar.server.admin.pages.frame import Frame, containing, search_text
from sidecar.server.admin.status import TargetCondition
from sidecar.server.pages.paging import Page


class TargetPages:
    def __init__(self, frame: Frame, control: Control) -> None:
        self._frame = frame
        self._status = control.status
        self._ignored = control.ignored

    async def overview(self, exchange: Exchange) -> None:
        """Every target is ranked, but only those on the page are described and counted."""
        snapshot, text = exchange.snapshot, search_text(exchange)
        await self._status.catch_up()
        conditions: dict[Target, TargetCondition] = {}
        for target in snapshot.targets.values():
            conditions[target] = self._status.condition(target)
            await pacing.checkpoint()
        found = await containing(text, ((each, [f"{each.kind}/{each.name}"]) for each in conditions))
        page = Page(exchange, sorted(found, key=lambda each: (conditions[each], each.name)))
        await self._frame.show(
            exchange,
            "targets",
            q=text,
            page=page,
            rows=await self._rows(snapshot, *page.items),
            tally=Counter(condition.name for condition in conditions.values()),
            total=await self._status.total(),
            has_ignored=self._ignored.may_exist,
            blocks=len(snapshot.controls.blocks.by_id),
        )

    async def one(self, exchange: Exchange, kind: str, name: str) -> None:
        target = exchange.snapshot.targets.get(f"{kind}:{unquote(name)}")
        if target is None:
            raise Refusal(404, "unknown_target", "The configuration has no such target.")
        await self._status.catch_up()
        [row] = await self._rows(exchange.snapshot, target)
        endpoints = sorted(row["endpoints"], key=lambda each: each["state"] != "unhealthy")
        await self._frame.show(exchange, "target", row=row, page=Page(exchange, endpoints))

    async def _rows(self, snapshot: Snapshot, *targets: Target) -> list[Json]:
        blocked = {
            block.target: block.record.id
            for block in snapshot.controls.blocks.by_id.values()
            if not (block.names_caller or block.tool)
        }
        entries = [entry async for some in self._status.targets(targets, snapshot) for entry in some]
        return [
            entry
            | {
                "kind": target.kind,
                "block": blocked.get(target.key),
                "down": sum(each["state"] == "unhealthy" for each in entry["endpoints"]),
                "can_reset": any(each["breaker"] != "closed" for each in entry["endpoints"])
                or entry["breaker"]["state"] != "closed",
            }
            for target, entry in zip(targets, entries, strict=True)
        ]
