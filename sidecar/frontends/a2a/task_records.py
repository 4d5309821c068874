"""The record of each task and context of an agent: which endpoint has it, and whose it is."""

import hashlib
import secrets
import unicodedata
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import NamedTuple

from sidecar.auth.callers import Caller
from sidecar.pipeline.pipeline import Pipeline
from sidecar.pipeline.target import Agent
from sidecar.protocol.a2a_ids import Id
from sidecar.protocol.refusal import Refusal
from sidecar.resources import pacing
from sidecar.store.interface import StoreDown
from sidecar.store.records import CollectionFull, LookupCollection, Value
from sidecar.store.refusals import StoreUnavailable

MAX_RECORDS = 5_000_000
MAX_RECORDS_PER_USER = 250_000
NOBODY = ""

_COLLECTION = "a2a-tasks"
_HEADROOM = 1.1  # Work that has been let in can still be recorded when new work is refused.
_RENEWAL = 0.01  # A record lasts this part of the retention longer, so that most uses need not write.
_TEST_SECONDS = 60


class TaskRecord(NamedTuple):
    endpoint: str
    owner: str  # A caller's id, or NOBODY.
    quota: str  # The collection in which it is counted.
    renewed: float

    @classmethod
    def of(cls, value: Value) -> "TaskRecord":
        return cls._make(value[name] for name in cls._fields)


class TaskRecords:
    """One caller's access to the records of one agent. A store that is away or full raises a Refusal.

    Each record has an empty twin in a collection for the user who caused it, whose size is that user's quota.
    Users are hashed to 65,536 such collections, because the store keeps a collection's name for good.
    """

    def __init__(self, pipeline: Pipeline, agent: Agent, caller: Caller, retention: float) -> None:
        self._records = pipeline.records
        self._now = pipeline.store.now
        self._agent = agent
        self._caller = caller
        self._quota = f"a2a-quota-{_digest(caller.id)[:4]}"
        self._renew_after = retention * _RENEWAL
        self._ttl = retention + self._renew_after
        self._all = self._records.lookup(_COLLECTION, max_size=int(MAX_RECORDS * _HEADROOM))

    async def find(self, ids: Iterable[Id]) -> dict[Id, TaskRecord]:
        """Looking is not a use, so a stranger cannot keep a record alive."""
        keys = {}
        for each in ids:
            keys[each] = self._key(each)
            await pacing.checkpoint()
        with self._store_refusals():
            found = await self._all.get_many(keys.values())
        return {each: TaskRecord.of(found[key]) for each, key in keys.items() if key in found}

    async def require_room(self) -> None:
        """Refuse new work that could not be recorded, before the agent does it."""
        key = secrets.token_hex(16)
        for name, size in ((self._quota, MAX_RECORDS_PER_USER), (_COLLECTION, MAX_RECORDS)):
            collection = self._records.lookup(name, max_size=size, is_quota=name == self._quota)
            with self._store_refusals(is_quota=name == self._quota):
                await collection.put(key, {}, _TEST_SECONDS)
                await collection.delete(key)

    async def add(self, id: Id, endpoint: str, owner: str) -> TaskRecord:
        """Returns the record that holds, which is another's if that came first."""
        key, record = self._key(id), TaskRecord(endpoint, owner, self._quota, self._now())
        with self._store_refusals(is_quota=True):
            await self._counted_in(self._quota).put(key, {}, self._ttl)
        with self._store_refusals():
            found = await self._all.put_if_absent(key, record._asdict(), self._ttl)
        return record if found is None else TaskRecord.of(found)

    async def renew(self, id: Id, record: TaskRecord) -> TaskRecord:
        """Note a use. A stream goes on if the store is away, since its ids are on record."""
        if record.renewed + self._renew_after <= self._now():
            with suppress(Refusal):
                return await self.change(id, record, record.endpoint, record.owner)
        return record

    async def change(self, id: Id, record: TaskRecord, endpoint: str, owner: str) -> TaskRecord:
        """Returns the record that holds. A change that another request has just made is not undone."""
        key, new = self._key(id), TaskRecord(endpoint, owner, record.quota, self._now())
        with self._store_refusals():
            found = await self._all.compare_and_set(key, record._asdict(), new._asdict(), self._ttl)
            if found is None:  # It has expired under a long stream.
                return await self.add(id, endpoint, owner)
            with suppress(CollectionFull):
                await self._counted_in(record.quota).put(key, {}, self._ttl)
        return new if TaskRecord.of(found) == record else TaskRecord.of(found)

    def _counted_in(self, quota: str) -> LookupCollection:
        return self._records.lookup(quota, max_size=int(MAX_RECORDS_PER_USER * _HEADROOM), is_quota=True)

    def _key(self, id: Id) -> str:
        value = _fold_context(id.value) if id.kind == "context" else id.value
        return _digest(f"{self._agent.name}\n{id.kind}\n{value}")

    @contextmanager
    def _store_refusals(self, *, is_quota: bool = False) -> Iterator[None]:
        try:
            yield
        except StoreDown:
            message = "The gateway cannot reach the store that holds its record of tasks. Try again shortly."
            raise StoreUnavailable(message) from None
        except CollectionFull:
            advice = "Wait for some to expire, or ask the operator to lower taskRetention."
            if is_quota:
                message = (
                    f"User {self._caller.name} has {MAX_RECORDS_PER_USER:,} tasks and contexts on record."
                )
                raise Refusal(429, "too_many_tasks", f"{message} {advice}") from None
            message = f"The gateway has {MAX_RECORDS:,} tasks and contexts on record."
            raise Refusal(503, "records_full", f"{message} {advice}") from None


def _fold_context(context: str) -> str:
    """A sender may propose a context, so all spellings that an agent's database may take for one are one."""
    folded = unicodedata.normalize("NFKC", context).casefold().strip()
    try:
        return str(uuid.UUID(folded))
    except ValueError:
        return folded


def _digest(text: str) -> str:
    return hashlib.blake2s(text.encode(errors="surrogatepass"), digest_size=16).hexdigest()
