"""How requests for approval are stored: one encrypted list for each user, and each request's arguments apart.

One compare-and-set of a user's list joins, bounds, decides or spends their requests atomically.
"""

import asyncio
import hashlib
import math
import secrets
from base64 import b64decode, b64encode
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Sequence
from contextlib import suppress
from typing import Literal, NamedTuple
from weakref import WeakValueDictionary

from sidecar.auth.encryption import Cipher
from sidecar.resources import pacing
from sidecar.store.interface import Store, StoreDown
from sidecar.store.records import Records
from sidecar.store.records.record import Value

MAX_OPEN = 2000  # Places in the fleet, for requests that are pending or approved.
PLACE_BYTES = 128 * 1024  # A request takes a place, which is one record, for each so many bytes of arguments.
MAX_ENDED_PER_USER = 20
MAX_USERS = 10_000
_MAX_ATTEMPTS = 50
_KEY_LENGTH = 16
_FORMAT = 1

State = Literal["pending", "approved", "denied", "used"]


class Approval(NamedTuple):
    """A request for approval. Times are Unix seconds by the store's clock."""

    id: str
    user_id: str
    user: str
    server: str
    tool: str
    rule: str
    approvers: tuple[str, ...]
    digest: str  # Equal for the same call under a rule with the same approvers.
    size: int  # Of the arguments.
    generation: str  # The store's, when this was last changed.
    created_at: float
    expires_at: float
    state: State = "pending"
    decided_by: str = ""
    decided_at: float = 0.0
    comment: str = ""
    claimed_until: float = 0.0  # Until then, one call is taking it past the breaker and the limits.
    key_id: str = ""  # Of the key or token that made the request.
    round: int = 0  # How often it has been spent and reopened: for more input, or because nothing was sent.
    next_round: str = ""  # A digest of the `requestState` with which a used approval may go on, once.

    @property
    def is_open(self) -> bool:
        return self.state in ("pending", "approved")


Entries = dict[str, Approval]  # By id, with the one that ended last at the end.
Edit = Callable[[Entries, str], Awaitable[None]]  # Changes the entries in place. Also takes the generation.


def key_of_user(user_id: str) -> str:
    return hashlib.sha256(user_id.encode(errors="backslashreplace")).hexdigest()[:_KEY_LENGTH]


def key_of_id(id: str) -> str:
    return id[:_KEY_LENGTH]


def new_id(user_id: str) -> str:
    return key_of_user(user_id) + secrets.token_hex(8)


def places_for(size: int) -> int:
    return math.ceil(size / PLACE_BYTES)


def _argument_ids(approval: Approval) -> list[str]:
    return [f"{approval.id}-{n}" if n else approval.id for n in range(places_for(approval.size))]


class ApprovalLists:
    """Shows only what has not expired, and what the store cannot have brought back. Raises StoreDown."""

    def __init__(self, records: Records, store: Store, cipher: Cipher) -> None:
        self._lists = records.lookup("approvals", max_size=MAX_USERS)
        self._arguments = records.lookup("approval-arguments", max_size=MAX_OPEN)
        self._is_shared = records.storage.is_shared
        self._store = store
        self._cipher = cipher
        self._locks: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()

    async def edit(self, key: str, edit: Edit) -> None:
        """`edit` runs again whenever another replica has changed the list first."""
        async with self._locks.setdefault(key, asyncio.Lock()):
            for _ in range(_MAX_ATTEMPTS):
                if await self._try_edit(key, edit):
                    return
        raise StoreDown("a user's approvals keep changing")

    async def of_user(self, key: str) -> Entries:
        """Also deletes what has expired or is void."""
        found: Entries = {}

        async def read(entries: Entries, generation: str) -> None:
            nonlocal found
            found = entries

        await self.edit(key, read)
        return found

    async def of_everyone(self) -> AsyncIterator[Approval]:
        generation = await self._store.generation()
        async for value in self._lists.values():
            stored = self._decode(value)
            valid = self._valid(stored, generation)
            if any(each.is_open and each.id not in valid for each in stored.values()):
                valid = await self.of_user(value["key"])
            for each in valid.values():
                yield each
            await pacing.checkpoint()

    async def put_arguments(self, approval: Approval, text: bytes) -> None:
        """Raises CollectionFull. Base64 keeps every number exact, and the record's size predictable."""
        ttl = max(approval.expires_at - self._store.now(), 0.001)
        for number, id in enumerate(_argument_ids(approval)):
            part = text[number * PLACE_BYTES : (number + 1) * PLACE_BYTES]
            data = self._cipher.encrypt(b64encode(part).decode(), "approval arguments", id)
            await self._arguments.put(id, {"v": _FORMAT, "data": data}, ttl)

    async def get_arguments(self, approvals: Sequence[Approval]) -> dict[str, str]:
        """By each request's id, those that are stored whole."""
        values = await self._arguments.get_many(id for each in approvals for id in _argument_ids(each))
        found = {}
        for each in approvals:
            parts = [
                self._cipher.decrypt(values[id].get("data"), "approval arguments", id)
                for id in _argument_ids(each)
                if id in values
            ]
            if len(text := b"".join(b64decode(part or "") for part in parts)) == each.size:
                found[each.id] = text.decode()
            await pacing.checkpoint()
        return found

    async def delete_arguments(self, approvals: Iterable[Approval]) -> None:
        with suppress(StoreDown):  # They also expire.
            for each in approvals:
                for id in _argument_ids(each):
                    await self._arguments.delete(id)

    async def _try_edit(self, key: str, edit: Edit) -> bool:
        generation, old = await self._store.generation(), await self._lists.get(key)
        stored = self._decode(old)
        entries = self._valid(stored, generation)
        await edit(entries, generation)
        for id in [each.id for each in entries.values() if not each.is_open][:-MAX_ENDED_PER_USER]:
            del entries[id]
        if entries == stored:
            return True
        now = self._store.now()
        ttl = max([1.0, *(each.expires_at - now for each in entries.values())])
        if await self._lists.compare_and_set(key, old, self._encode(key, entries), ttl) != old:
            return False
        if await self._store.generation(checkpoint=True) != generation:
            raise StoreDown("it was replaced during the change")
        still_open = {each.id for each in entries.values() if each.is_open}
        await self.delete_arguments(
            each for each in stored.values() if each.is_open and each.id not in still_open
        )
        return True

    def _valid(self, stored: Entries, generation: str) -> Entries:
        """The embedded store's generation changes at each restart, which what is undecided may outlast."""
        now = self._store.now()
        return {
            id: each
            for id, each in stored.items()
            if each.expires_at > now
            and (each.generation == generation or (each.state == "pending" and not self._is_shared))
        }

    def _encode(self, key: str, entries: Entries) -> Value | None:
        data = self._cipher.encrypt([each._asdict() for each in entries.values()], "approvals", key)
        return {"v": _FORMAT, "key": key, "data": data} if entries else None

    def _decode(self, value: Value | None) -> Entries:
        if value is None or value.get("v") != _FORMAT:
            return {}
        rows = self._cipher.decrypt(value["data"], "approvals", value["key"]) or ()
        return {row["id"]: Approval(**row | {"approvers": tuple(row["approvers"])}) for row in rows}
