"""A replica's access to all records."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence

from sidecar.store.pubsub import Bus
from sidecar.store.records.capped_log import CappedLog
from sidecar.store.records.encrypted import Cipher
from sidecar.store.records.lookup import LookupCollection
from sidecar.store.records.record import Codec, Problem, Record
from sidecar.store.records.reencryption import Reencryption
from sidecar.store.records.replicated import OnChange, ReplicatedCollection
from sidecar.store.records.replicator import Replicator
from sidecar.store.records.storage import Storage


class Records:
    """Owns the storage, but not the bus. The first of `encryption_keys` signs, and any verifies."""

    def __init__(self, storage: Storage, bus: Bus, encryption_keys: Sequence[bytes] = ()) -> None:
        self._storage = storage
        self._codec = Codec(encryption_keys)
        self._replicator = Replicator(storage, bus, self._codec)

    @property
    def storage(self) -> Storage:
        """For export and import, which also carry collections that this release does not declare."""
        return self._storage

    @property
    def is_durable(self) -> bool:
        """Whether records outlive this process."""
        return self._storage.is_durable

    @property
    def is_authenticated(self) -> bool:
        return self._codec.signs

    @property
    def is_loaded(self) -> bool:
        """False until the store has been read. Until then, an empty collection means "unknown"."""
        return self._replicator.is_loaded

    @property
    def failure(self) -> str | None:
        """Why the last check of the store failed, or None if it did not."""
        return self._replicator.failure

    @property
    def ignored(self) -> Mapping[Problem, int]:
        """How many times a stored record was read and ignored, by reason."""
        return self._codec.ignored

    @property
    def restored(self) -> int:
        """How many records and tombstones this replica has put back."""
        return self._replicator.restored

    @property
    def used(self) -> Mapping[str, float]:
        """How full each replicated collection is, of those that refuse records at 1."""
        return self._replicator.used

    @property
    def refused(self) -> Mapping[str, int]:
        """How many of this replica's writes each collection has had no room for."""
        return dict.fromkeys(self.used, 0) | self._replicator.refused

    def on_loss(self, listener: Callable[[], None]) -> None:
        """Call it whenever a check finds that the store may have lost writes, as after a flush."""
        self._replicator.on_loss.append(listener)

    def replicated(
        self, name: str, *, max_size: int, on_change: OnChange | None = None, drop_oldest: bool = False
    ) -> ReplicatedCollection:
        """Declare a collection that every replica holds in memory. Call it before `start`.

        `on_change(added, removed)` hears of every record, up to 200 at a time, from the first load on. It
        runs on the event loop. When full, the collection refuses new records, or with `drop_oldest` forgets
        old ones, which suits a history.
        """
        if self._replicator.is_started or name in self._replicator.collections:
            raise RuntimeError(f"Declare {name} once, before the records are started")
        collection = ReplicatedCollection(
            self._codec, self._storage.now, name, max_size, on_change, drop_oldest
        )
        self._replicator.collections[name] = collection
        return collection

    def lookup(self, name: str, *, max_size: int, is_quota: bool = False) -> LookupCollection:
        """A quota is one user's. There are too many of those to name in `refused`."""
        refused = Counter[str]() if is_quota else self._replicator.refused
        return LookupCollection(self._storage, self._codec, name, max_size, refused)

    def log(self, name: str, *, max_entries: int) -> CappedLog:
        return CappedLog(self._storage, name, max_entries)

    def reencryption(self, cipher: Cipher) -> Reencryption:
        return Reencryption(self._storage, self._codec, cipher)

    async def start(self) -> None:
        """Load the replicated records. If the store is unavailable, return and keep trying."""
        await self._replicator.start()

    async def close(self) -> None:
        await self._replicator.close()
        await self._storage.close()

    async def settled(self) -> None:
        """If the store has been reached and its records are about to be used, wait until they are."""
        if self._replicator.settling:
            await self._replicator.settling.wait()

    async def refresh(self) -> None:
        """Catch up with every write that has returned on any replica, or raise StoreDown."""
        await self._replicator.refresh()

    async def write(self, *, add: Sequence[Record] = (), delete: Sequence[Record] = ()) -> None:
        """Add and delete replicated records atomically. On return, they are stored and this replica has them.

        Raises CollectionFull, ValueError for an id that was used before, or StoreDown. After StoreDown, the
        write may have been stored, with only the answer lost. It is never stored after its timeout.
        """
        await self._replicator.write(add, delete)
