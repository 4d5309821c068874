"""Listing and removing the stored records that are damaged, or not signed with any `encryptionKey`."""

from collections.abc import AsyncIterator

from sidecar.pipeline.exchange import Exchange
from sidecar.pipeline.snapshot import Snapshot
from sidecar.protocol.jsonrpc import Json
from sidecar.protocol.refusal import Refusal
from sidecar.resources import pacing
from sidecar.server.admin import changes
from sidecar.server.admin.changes import Changes, Done
from sidecar.store.interface import StoreDown
from sidecar.store.records import Records
from sidecar.store.records.ignored import Ignored, find_ignored

MAX_LISTED = 1000


class IgnoredRecords:
    """Each method that waits reads all the replicated records from the store."""

    def __init__(self, changes: Changes, records: Records) -> None:
        self._changes = changes
        self._records = records
        self._count_when_clean = 0

    @property
    def may_exist(self) -> bool:
        """Whether this replica has ignored a record since `all` last found none."""
        return self._count() > self._count_when_clean

    async def all(self, snapshot: Snapshot) -> list[Json]:
        """The oldest, up to MAX_LISTED."""
        count, found = self._count(), {}
        async for ignored in self._each(snapshot):
            found[ignored.id] = describe(ignored)
            if len(found) == MAX_LISTED:
                break
        if not found:
            self._count_when_clean = count
        return list(found.values())

    async def find(self, snapshot: Snapshot, id: str) -> Ignored:
        async for ignored in self._each(snapshot):
            if ignored.id == id:
                return ignored
        raise Refusal(
            404, "unknown_record", "No ignored record has this id. GET /admin/api/ignored lists them."
        )

    async def remove(self, exchange: Exchange, id: str) -> Done:
        ignored = await self.find(exchange.snapshot, id)
        await self._changes.catch_up()
        with changes.storing():
            await self._records.storage.write([], [ignored.entry])
        return Done(await self._changes.write(exchange, "removeIgnored", describe(ignored)))

    def _count(self) -> int:
        return sum(count for problem, count in self._records.ignored.items() if problem != "newer")

    async def _each(self, snapshot: Snapshot) -> AsyncIterator[Ignored]:
        keys = snapshot.config.record_keys
        try:
            async for some in find_ignored(self._records.storage, keys):
                for ignored in some:
                    yield ignored
                await pacing.checkpoint()
        except StoreDown:
            raise changes.records_unreadable() from None


def describe(ignored: Ignored) -> Json:
    """Not its value, which may hold a key's digest."""
    fields = ignored.fields
    return {
        "id": ignored.id,
        "problem": ignored.problem,
        "bytes": len(ignored.entry),
        "collection": fields.get("collection"),
        "recordId": fields.get("id"),
        "isDeletion": fields.get("deleted") is True,
        "createdAt": changes.timestamp(fields.get("createdAt")),
    }
