"""Storing an admin's change together with the note of who made it, and reading those notes."""

import logging
import secrets
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from typing import Annotated, NamedTuple

from pydantic import AfterValidator

from sidecar.config.section import Section
from sidecar.config.values import PositiveCount
from sidecar.pipeline.exchange import Exchange
from sidecar.protocol.jsonrpc import Json
from sidecar.protocol.refusal import Refusal
from sidecar.server.admin import inputs
from sidecar.store.interface import StoreDown
from sidecar.store.records import CollectionFull, Record, Records
from sidecar.store.refusals import StoreUnavailable

log = logging.getLogger(__name__)

MAX_CHANGES = 5000
MAX_PAGE = 1000

NOT_DURABLE = "This change lasts only until the gateway exits. Set dataDir, or use Redis, to keep it."
NOT_AUTHENTICATED = (
    "Without encryptionKey, whoever can write to the store can make a key or lift a block. "
    "Set encryptionKey to authenticate records."
)


class Done(NamedTuple):
    """A change that has been stored."""

    warnings: list[str]
    created: Json | None = None


class ChangeQuery(Section):
    limit: Annotated[PositiveCount, AfterValidator(lambda limit: min(limit, MAX_PAGE))] = 100
    before: inputs.Text | None = None


class Changes:
    """Create it before the records are started."""

    def __init__(self, records: Records) -> None:
        self._records = records
        self._collection = records.replicated("changes", max_size=MAX_CHANGES, drop_oldest=True)

    async def catch_up(self) -> None:
        """Call it before checking a change against the records. Refuses if they cannot be changed."""
        with storing():
            await self._records.refresh()

    async def catch_up_if_possible(self) -> None:
        """Call it before showing records. Refuses only if this replica has never read them."""
        with suppress(StoreDown):
            await self._records.refresh()
        if not self._records.is_loaded:
            message = "This replica has not yet reached the store that holds the records. Try again shortly."
            raise StoreUnavailable(message)

    async def write(
        self,
        exchange: Exchange | None,
        action: str,
        details: Json,
        *,
        add: Sequence[Record] = (),
        delete: Sequence[Record] = (),
    ) -> list[str]:
        """Store a change atomically, and return the warnings for it. With no exchange it is the gateway's."""
        warnings = [] if self._records.is_durable else [NOT_DURABLE]
        if not self._records.is_authenticated and not self._collection:
            warnings.append(NOT_AUTHENTICATED)
        note = {"action": action, "details": details, **(_author(exchange) if exchange else {"user": ""})}
        id = f"{time.time_ns():016x}{secrets.token_hex(4)}"  # Orders the changes of one moment.
        with storing():
            await self._records.write(add=[*add, self._collection.new(note, id=id)], delete=delete)
        log.info("%a made the change %s: %a", note["user"] or "The gateway", action, details)
        if NOT_AUTHENTICATED in warnings:
            log.warning(NOT_AUTHENTICATED)
        return warnings

    async def all(self) -> list[Record]:
        """Newest first."""
        await self.catch_up_if_possible()
        return sorted(self._collection, key=_order, reverse=True)

    async def page(self, page: ChangeQuery) -> tuple[list[Record], str | None]:
        """Some of `all`, with the `before` of the next page."""
        changes = await self.all()
        if page.before:
            if (last := self._collection.get(page.before)) is None:
                raise inputs.invalid("before", "is not the id of a change that is still kept")
            changes = [each for each in changes if _order(each) < _order(last)]
        shown = changes[: page.limit]
        return shown, shown[-1].id if len(changes) > len(shown) else None


@contextmanager
def storing() -> Iterator[None]:
    """Turn the store's errors into refusals."""
    try:
        yield
    except StoreDown:
        message = "The store is unavailable, so the change may not have been made. Check, and try again."
        raise StoreUnavailable(message) from None
    except CollectionFull as error:
        raise Refusal(409, "collection_full", f"There is no room: {error}.") from None


def records_unreadable() -> Refusal:
    return StoreUnavailable("The store that holds the records is unavailable. Try again shortly.")


def describe(record: Record) -> Json:
    return {"id": record.id, "time": timestamp(record.created_at), **record.value}


def oldest_first(records: Iterator[Record]) -> list[Record]:
    return sorted(records, key=_order)


def lifetime(record: Record) -> Json:
    return {"createdAt": timestamp(record.created_at), "expiresAt": timestamp(record.expires_at)}


def timestamp(moment: float | None) -> str | None:
    return datetime.fromtimestamp(moment, UTC).strftime("%Y-%m-%dT%H:%M:%SZ") if moment else None


def _order(record: Record) -> tuple[float, str]:
    return record.created_at, record.id


def _author(exchange: Exchange) -> Json:
    caller = exchange.caller
    author = {"user": caller.name, "keyId": caller.key_id, "client": exchange.request.client_address}
    return author | ({"issuer": caller.issuer} if caller.issuer else {})
