"""Searching the record of calls, and turning it on and off with the configuration."""

import time
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime
from typing import Annotated

from pydantic import AfterValidator, PlainValidator

from sidecar.config import parse_duration
from sidecar.config.section import Section
from sidecar.config.values import Count
from sidecar.pipeline.pipeline import Pipeline
from sidecar.pipeline.snapshot import Snapshot
from sidecar.protocol.jsonrpc import Json
from sidecar.server.admin import inputs, users
from sidecar.server.admin.blocks import KeyId
from sidecar.store.interface import StoreDown
from sidecar.store.refusals import StoreUnavailable
from sidecar.telemetry.audit import search
from sidecar.telemetry.audit.writer import AuditWriter

MAX_PAGE = 1000
OUTCOMES = ("ok", "tool_error", "rpc_error", "refused", "upstream_error", "cancelled")

_EARLIEST_UNIX_TIME = 1e9  # A smaller number is a duration. This many seconds are 31 years.


def _moment(raw: object) -> float:
    with suppress(ValueError):
        seconds = parse_duration(raw)
        return seconds if seconds >= _EARLIEST_UNIX_TIME and str(raw)[-1].isdigit() else time.time() - seconds
    with suppress(ValueError, OverflowError):
        date, rest = str(raw)[:11], str(raw)[11:]
        moment = datetime.fromisoformat(date + rest.replace(" ", "+"))  # A query's + arrives as a space.
        return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
    raise ValueError("must be a time such as 2031-03-14T10:20:00Z, or a duration such as 15m")


def _outcome(outcome: str) -> str:
    if outcome not in OUTCOMES:
        raise ValueError(f"must be one of {', '.join(OUTCOMES)}")
    return outcome


def _page_size(limit: int) -> int:
    if not limit:
        raise ValueError("must be at least 1")
    return min(limit, MAX_PAGE)


class CallQuery(Section):
    user: Annotated[str, inputs.text(1024, is_printable=False)] = ""
    key_id: KeyId = ""
    target: inputs.Text = ""
    tool: Annotated[str, inputs.text(256, is_printable=False)] = ""
    outcome: Annotated[str, AfterValidator(_outcome)] = ""
    since: Annotated[float, PlainValidator(_moment)] = 0
    limit: Annotated[Count, AfterValidator(_page_size)] = 100
    cursor: Annotated[search.Cursor | None, PlainValidator(search.Cursor.parse)] = None


class Calls:
    def __init__(self, pipeline: Pipeline) -> None:
        self.writer = AuditWriter(pipeline.records)
        self._listeners = pipeline.on_finish
        pipeline.loops.append(self.writer.write_forever)
        pipeline.on_reload.append(self._follow)
        pipeline.on_close.append(self.writer.close)

    def _follow(self, snapshot: Snapshot) -> None:
        self.writer.configure(snapshot.config.audit)
        with suppress(ValueError):
            self._listeners.remove(self.writer.add)
        if snapshot.config.audit.calls:
            self._listeners.append(self.writer.add)

    async def search(self, snapshot: Snapshot, wanted: CallQuery) -> Json:
        query = search.Query(**dict(wanted))
        query = replace(query, user=await _logged_name(snapshot, query.user))
        await self.writer.flush()
        try:
            page = await search.search(self.writer.log, query)
        except StoreDown:
            message = "The store that holds the calls is unavailable. Try again, or search the access log."
            raise StoreUnavailable(message) from None
        return {"calls": page.calls, "next": str(page.next) if page.next else None}


async def _logged_name(snapshot: Snapshot, user: str) -> str:
    """As in a block, `user` may be a token's `sub`. Its calls are kept under the `userClaim`."""
    names = {caller.name for caller in await users.named(snapshot, user)} if user else set()
    return names.pop() if len(names) == 1 else user
