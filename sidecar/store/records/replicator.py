"""Keeps a replica's copy of the replicated records and the store equal, in both directions."""

import asyncio
import logging
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress
from itertools import islice

from sidecar.store.interface import StoreDown
from sidecar.store.pubsub import Bus
from sidecar.store.records.record import Codec, Record
from sidecar.store.records.record_set import RecordSet
from sidecar.store.records.replicated import ReplicatedCollection, tombstone
from sidecar.store.records.storage import PAGE_SIZE, CollectionFull, Cursor, Storage

log = logging.getLogger(__name__)

CHECK_SECONDS = 0.5
# A replica cannot tell whether what it first reads from Redis is an older snapshot. So it waits this long
# before it uses those records, which is time for running replicas to put back the deletions that they know.
SETTLE_SECONDS = 1.5
# Reading everything again finds edits made in Redis by hand, which the quick check can miss.
FULL_READ_SECONDS = 300.0
TOPIC = "records"

_MAX_SETTLE_ROUNDS = 3  # It waits again if Redis loses data meanwhile.
_MIN_PAUSE_SECONDS = 0.01  # A flood of messages on the bus causes at most 100 checks a second.


class Replicator:
    def __init__(self, storage: Storage, bus: Bus, codec: Codec) -> None:
        self.collections: dict[str, ReplicatedCollection] = {}
        self.is_loaded = False
        self.settling: asyncio.Event | None = None  # Set, and dropped, when the first read stops waiting.
        self.failure: str | None = None
        self.restored = 0
        self.on_loss: list[Callable[[], None]] = []
        self.refused: Counter[str] = Counter()
        self._storage = storage
        self._bus = bus
        self._codec = codec
        self._copy = RecordSet()
        self._cursor = Cursor()
        self._lock = asyncio.Lock()  # Guards the cursor, and keeps a write from overlapping a read.
        self._wake = asyncio.Event()
        self._has_tried = asyncio.Event()
        self._has_warned = False
        self._tasks: list[asyncio.Task[None]] = []
        self._unsubscribe: Callable[[], None] | None = None

    @property
    def is_started(self) -> bool:
        return bool(self._tasks)

    @property
    def used(self) -> dict[str, float]:
        refusing = (each for each in self.collections.values() if not each.drop_oldest)
        return {each.name: each.used(self._copy.sizes[each.name]) for each in refusing}

    async def start(self) -> None:
        self._tasks = [asyncio.create_task(self._keep_in_sync()), asyncio.create_task(self._keep_expiring())]
        await self._has_tried.wait()

    async def close(self) -> None:
        tasks, self._tasks = self._tasks, []
        for task in tasks:
            task.cancel()
        self._wake.set()
        await asyncio.gather(*tasks, return_exceptions=True)
        self._has_tried.set()
        if self._unsubscribe:
            self._unsubscribe()

    async def refresh(self) -> None:
        async with self._lock:
            await self._catch_up()

    async def write(self, add: Sequence[Record], delete: Sequence[Record]) -> None:
        if len(add) + len(delete) > PAGE_SIZE:
            raise ValueError(f"One write takes at most {PAGE_SIZE} records")
        async with self._lock:
            await self._catch_up()
            now = self._storage.now()
            held = {key: self._copy.get(key) for key in ((each.collection, each.id) for each in delete)}
            deleted = [record for record in held.values() if record and not record.is_tombstone]
            self._check(add, deleted)
            written = [*(tombstone(self._codec, record, now) for record in deleted), *add]
            if not written:
                return
            await self._storage.write([each.entry for each in written], [each.entry for each in deleted])
            for record in written:  # Unconfirmed until it is read back, in case the store loses it first.
                self._copy.merge(record, now, is_confirmed=False)
            self._copy.obsolete.difference_update(each.entry for each in deleted)
            await self._tell_readers()
        await self._bus.publish(TOPIC, b"")

    def _check(self, add: Sequence[Record], deleted: Sequence[Record]) -> None:
        keys = Counter((record.collection, record.id) for record in add)
        for (name, id), count in keys.items():
            if count > 1 or self._copy.get((name, id)):
                raise ValueError(f"The id {id!r} has already been used in {name}")
        freed = Counter(record.collection for record in deleted)
        for name, count in Counter(record.collection for record in add).items():
            try:
                self.collections[name].check_room(count, freed[name], self._copy.sizes[name])
            except CollectionFull:
                self.refused[name] += 1
                raise

    async def _keep_in_sync(self) -> None:
        fully_read_at = time.monotonic()
        while self._tasks:  # redis-py can swallow a cancellation.
            self._wake.clear()
            try:
                if not self.is_loaded:
                    await self._load()
                if time.monotonic() - fully_read_at > FULL_READ_SECONDS:
                    fully_read_at = time.monotonic()
                    await self._rewind()
                await self._sync()
            except StoreDown as error:
                self._report(str(error))
            except Exception as error:  # Giving up would leave every later revocation unread.
                if self.failure is None:
                    log.exception("Reading the records hit a bug")
                self._report(type(error).__name__)
            else:
                self._report(None)
            self._has_tried.set()
            await asyncio.sleep(_MIN_PAUSE_SECONDS)
            with suppress(TimeoutError):
                async with asyncio.timeout(CHECK_SECONDS / (2 if self.failure else 1) - _MIN_PAUSE_SECONDS):
                    await self._wake.wait()

    async def _keep_expiring(self) -> None:
        """A task of its own, so that records expire on time while a call to the store hangs."""
        while True:
            await asyncio.sleep(CHECK_SECONDS)
            if self.is_loaded:
                await self._tell_readers()

    async def _load(self) -> None:
        """The first read. Nothing else uses the cursor until it has succeeded."""
        await self._read()
        settled = self.settling = asyncio.Event()
        try:
            for _ in range(_MAX_SETTLE_ROUNDS if self._copy and self._storage.is_shared else 0):
                await asyncio.sleep(SETTLE_SECONDS)
                if not await self._read():
                    break
            await self._tell_readers()
            self.is_loaded = True
        finally:
            self.settling = None
            settled.set()

    async def _rewind(self) -> None:
        async with self._lock:
            self._cursor = Cursor()
            self._copy.doubt_all()

    async def _sync(self) -> None:
        """Read what is new, then put back what the store lacks and remove what is obsolete.

        It reads again after each page, so that replicas do not all put back the same records.
        """
        has_restored = False
        missing: list[bytes] = []
        while self._tasks:
            async with self._lock:
                await self._catch_up()
                just_written, missing = missing, self._copy.missing(PAGE_SIZE)
                if missing and missing == just_written:
                    raise StoreDown("it does not keep the records that are put back")
                obsolete = list(islice(self._copy.obsolete, PAGE_SIZE))
                if not (missing or obsolete):
                    break
                await self._storage.write(missing, obsolete)
                self._copy.obsolete.difference_update(obsolete)
                self.restored += len(missing)
                has_restored = has_restored or bool(missing)
        if has_restored:
            log.warning("The store had lost records, and this replica put them back")
            await self._bus.publish(TOPIC, b"")

    async def _catch_up(self) -> None:
        if not self.is_loaded:
            raise StoreDown(self.failure or "the records are still being loaded")
        await self._read()
        await self._tell_readers()

    async def _read(self) -> bool:
        """Merge the entries after the cursor. Returns whether the store may have lost any."""
        has_restarted = False
        while True:
            page = await self._storage.read(self._cursor)
            if page.restarted:
                has_restarted = True
                self._copy.doubt_all()
            now = self._storage.now()
            for entry in page.entries:
                if not self._copy.confirm(entry) and (record := self._codec.record(entry)):
                    self._copy.merge(record, now)
            self._cursor = page.cursor
            if len(page.entries) < PAGE_SIZE:
                break
        for listener in self.on_loss if has_restarted else ():
            listener()
        if self._copy and self._unsubscribe is None:  # A fleet without records does not use the bus.
            self._unsubscribe = self._bus.subscribe(TOPIC, lambda _: self._wake.set(), self._wake.set)
        return has_restarted

    async def _tell_readers(self) -> None:
        self._copy.expire(self._storage.now())
        while self._copy.changed:
            self._apply_page()
            if self._copy.changed:
                await asyncio.sleep(0)
            else:
                self._drop_excess()

    def _apply_page(self) -> None:
        changes: dict[str, dict[str, Record | None]] = defaultdict(dict)
        for _ in range(min(PAGE_SIZE, len(self._copy.changed))):
            name, id = key = self._copy.changed.pop()
            record = self._copy.get(key)
            changes[name][id] = None if record is None or record.is_tombstone else record
        for name in changes.keys() & self.collections.keys():
            self.collections[name].apply(changes[name])

    def _drop_excess(self) -> None:
        for collection in self.collections.values():
            for record in collection.excess():
                self._copy.drop(record)

    def _report(self, failure: str | None) -> None:
        """Log each change of state. A fleet without records is already warned that Redis is down."""
        self.failure = failure
        if failure and not self._has_warned and (self._copy or not self._storage.is_shared):
            self._has_warned = True
            log.warning("Records cannot be read or changed, and the last known ones hold: %s", failure)
        elif not failure and self._has_warned:
            self._has_warned = False
            log.warning("Records can be read and changed again")
