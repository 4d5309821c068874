"""Users' grants: encrypted in the store, and cached on each replica that uses them.

Connecting and disconnecting also write a notice, which is a replicated record. So every replica hears of it
within a second with or without the bus, and a grant that has ended stays so if the store is rolled back.

If the store loses a grant or its latest tokens, the replicas that have them cached put them back. A
disconnect that comes before that finds no grant to name in a notice, so it leaves its time in the record.
"""

import asyncio
import math
import time
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from dataclasses import astuple, replace

from sidecar.auth.encryption import Cipher
from sidecar.credentials.oauth.grant import DISCONNECTED_AT, VERSION, Grant, Owner
from sidecar.credentials.oauth.open_streams import OpenStreams
from sidecar.credentials.oauth.slots import Slot, Slots
from sidecar.resources.tasks import ReplicaTasks
from sidecar.store.interface import Clock, StoreDown
from sidecar.store.records import CollectionFull, Record, Records, Value
from sidecar.store.records.encrypted import EncryptedCollection

MAX_GRANTS = 500_000
IDLE_SECONDS = 90 * 86400.0  # A grant that is not used for this long is forgotten.
REREAD_SECONDS = 60.0  # In the background, for what comes with no notice: an import or an edit.
RESTORE_SECONDS = 1.5  # After a loss, the time that other replicas get to put back later tokens.
_RESTORED_AT_ONCE = 32
_MARK_SECONDS = 86400.0
_MAX_NOTICES = 10_000
_NOTICE_SECONDS = 30 * 86400.0


class GrantSlot(Slot):
    def __init__(self) -> None:
        super().__init__()
        self.grant: Grant | None = None
        self.is_read = False
        self.reread_at = -math.inf
        self.extended_at = -math.inf  # When the stored grant's life was last extended, by the store's clock.
        self.reading: asyncio.Task[None] | None = None

    def hold(self, grant: Grant | None) -> None:
        """Take what the store has, unless that is older than this."""
        if not (grant and self.grant and self.grant.is_ahead_of(grant)):
            self.grant, self.token = grant, grant.access if grant else None
        self.is_read = True
        self.reread_at = time.monotonic() + REREAD_SECONDS


class Grants:
    """Create it before the records are started. Async methods raise StoreDown."""

    def __init__(self, records: Records, cipher: Cipher, tasks: ReplicaTasks, clock: Clock) -> None:
        # Given the users and servers whose grants have come or gone, on any replica.
        self.on_change: list[Callable[[set[tuple[str, str]]], None]] = []
        self.slots = Slots(GrantSlot)
        self.streams = OpenStreams()
        self._records = records
        self._tasks = tasks
        self._clock = clock
        self._stored = EncryptedCollection(records.lookup("grants", max_size=MAX_GRANTS), cipher)
        self._notices = records.replicated(
            "grant-notices", max_size=_MAX_NOTICES, on_change=self._take_notices, drop_oldest=True
        )
        self._ended: Counter[str] = Counter()  # The ids of grants, by the number of notices that name them.
        self._lost_at = -math.inf
        self._restoring: asyncio.Task[None] | None = None
        records.on_loss(self._note_loss)

    @property
    def is_store_down(self) -> bool:
        return self._records.failure is not None

    def has_ended(self, grant: Grant) -> bool:
        return grant.id in self._ended

    def cached(self, owner: Owner) -> GrantSlot:
        """The slot as it is. A read of the store starts if one is due."""
        slot = self.slots.use(owner)
        if time.monotonic() >= slot.reread_at:
            self._start_reading(owner, slot)
        return slot

    async def current(self, owner: Owner) -> GrantSlot:
        """The slot after a read that began no earlier than now. While the store is away, as it was."""
        slot = self.slots.use(owner)
        if slot.reading:
            await asyncio.wait([slot.reading])
        while True:
            slot = self.slots.use(owner)
            await asyncio.wait([self._start_reading(owner, slot)])
            if self.slots.get(owner) is slot:  # Otherwise a notice came meanwhile.
                break
        if not slot.is_read:
            raise StoreDown("the grant cannot be read")
        return slot

    async def read(self, owner: Owner, extend: float | None = None) -> Grant | None:
        """The stored grant, after putting back what the store has lost of it."""
        value = await self._stored.get(owner.record_id, extend=extend)
        stored, slot = self._live(value), self.slots.get(owner)
        held = slot.grant if slot and self._clock() - slot.extended_at < IDLE_SECONDS else None
        if held and (stored is None or held.is_ahead_of(stored)):
            return await self.put_back(owner, held)
        if stored is None and Grant.from_value(value):  # It would work again once its notice has expired.
            await self._delete_ended(owner)
        return stored

    async def put_back(self, owner: Owner, grant: Grant) -> Grant | None:
        """Store a grant unless it has ended, or the store has a later one. Returns the stored one."""

        def choose(value: Value | None) -> Value | None:
            stored = self._live(value)
            has_ended = self.has_ended(grant) or _was_disconnected(grant, value)
            is_wanted = grant.is_ahead_of(stored) if stored else not has_ended
            return replace(grant, claim="").to_value() if is_wanted else value

        await self._records.refresh()  # A disconnect writes its notice before it deletes the grant.
        try:
            before, value = await self._stored.update(owner.record_id, choose, IDLE_SECONDS)
        except CollectionFull as error:
            raise StoreDown(str(error)) from None
        if value != before:
            self._note_loss()
        elif _was_disconnected(grant, value) and not self.has_ended(grant):
            await self.announce(owner, grant, has_ended=True)
        if (stored := self._live(value)) is None:
            await self._delete_ended(owner)
        return stored

    async def wait_for_restoring(self, owner: Owner) -> None:
        """Just after a loss, the store may lack a grant, or have one whose refresh token has been used."""
        await self._records.refresh()
        await self.read(owner)  # Either may find the loss.
        if (remaining := self._lost_at + RESTORE_SECONDS - time.monotonic()) > 0:
            await asyncio.sleep(remaining)

    async def update(self, owner: Owner, change: Callable[[Grant], Grant]) -> Grant | None:
        """Change the grant atomically, if there is one, and return it."""

        def apply(value: Value | None) -> Value | None:
            grant = self._live(value)
            return change(grant).to_value() if grant else value

        return self._live((await self._stored.update(owner.record_id, apply, IDLE_SECONDS))[1])

    async def replace(self, owner: Owner, make: Callable[[Grant | None], Grant]) -> None:
        """Store the grant that is made from the one before. Also raises CollectionFull."""
        before, _ = await self._stored.update(
            owner.record_id, lambda value: make(self._live(value)).to_value(), IDLE_SECONDS
        )
        await self.announce(owner, self._live(before), has_ended=True)

    async def remove(self, owner: Owner) -> Grant | None:
        """End the grant, and return it with its newest tokens."""
        await self.wait_for_restoring(owner)
        slot = self.slots.get(owner)  # After a flush, only replicas have it.
        grant = await self._stored_or_marked(owner) or (slot and slot.grant)
        if not grant:
            return None
        await self.announce(owner, grant, has_ended=True)  # First, because this alone stops its use.
        known = [grant, slot and slot.grant, await self._delete_ended(owner)]
        return max((each for each in known if each and each.id == grant.id), key=lambda each: each.generation)

    async def announce(self, owner: Owner, grant: Grant | None, *, has_ended: bool) -> None:
        """Make every replica read the owner's record again, and close the streams opened with `grant`."""
        id = grant.id if grant else ""
        value = {"v": VERSION, "owner": list(astuple(owner)), "grant": id, "hasEnded": has_ended}
        await self._records.write(add=[self._notices.new(value, expires_in=_NOTICE_SECONDS)])

    async def _stored_or_marked(self, owner: Owner) -> Grant | None:
        """If the store has no grant, mark the record, so that none from before now is put back."""
        mark = {"v": VERSION, DISCONNECTED_AT: self._clock()}
        try:
            _, value = await self._stored.update(
                owner.record_id, lambda value: value if self._live(value) else mark, _MARK_SECONDS
            )
        except CollectionFull:  # Then no grant can be put back either.
            return None
        return Grant.from_value(value)

    async def _delete_ended(self, owner: Owner) -> Grant | None:
        """Returns what it has deleted."""

        def keep_live(value: Value | None) -> Value | None:
            return None if (grant := Grant.from_value(value)) and self.has_ended(grant) else value

        before, after = await self._stored.update(owner.record_id, keep_live, IDLE_SECONDS)
        return None if after else Grant.from_value(before)

    def _note_loss(self) -> None:
        self._lost_at = time.monotonic()
        if self.slots and not self._restoring:
            self._restoring = self._tasks.start(self._restore())

    async def _restore(self) -> None:
        """Read every cached grant, and start again if the store fails or loses more meanwhile."""
        restored = None
        while restored != (loss := self._lost_at):
            owners = [
                each for each in self.slots.newest_first() if (slot := self.slots.get(each)) and slot.grant
            ]
            try:
                for start in range(0, len(owners), _RESTORED_AT_ONCE):
                    await asyncio.gather(*map(self.read, owners[start : start + _RESTORED_AT_ONCE]))
                restored = loss
            except StoreDown:
                await asyncio.sleep(RESTORE_SECONDS)
        self._restoring = None

    def _live(self, value: Value | None) -> Grant | None:
        grant = Grant.from_value(value)
        return None if grant is None or self.has_ended(grant) else grant

    def _start_reading(self, owner: Owner, slot: GrantSlot) -> asyncio.Task[None]:
        slot.reading = slot.reading or self._tasks.start(self._fill(owner, slot))
        return slot.reading

    async def _fill(self, owner: Owner, slot: GrantSlot) -> None:
        was_read, had_token = slot.is_read, bool(slot.token)
        try:
            with suppress(StoreDown):  # What the replica has stays in use.
                slot.hold(await self.read(owner, extend=IDLE_SECONDS))
                slot.extended_at = self._clock()
        finally:
            slot.reading = None
        if was_read and had_token != bool(slot.token):
            self._report({(owner.caller_id, owner.server)})

    def _take_notices(self, added: list[Record], removed: list[Record]) -> None:
        accounts = set()
        for notice in (each.value for each in added if each.value.get("v") == VERSION):
            self.slots.drop(owner := Owner(*notice["owner"]))
            # So that a new grant works here if the store is away by its first use.
            if self._records.is_loaded:
                self.cached(owner)
            self.streams.end(notice["grant"])
            accounts.add((owner.caller_id, owner.server))
        self._ended.update(_ended_grants(added))
        for id in _ended_grants(removed):
            self._ended[id] -= 1
            if self._ended[id] <= 0:
                del self._ended[id]
        if accounts:
            self._report(accounts)

    def _report(self, accounts: set[tuple[str, str]]) -> None:
        for listener in self.on_change:
            listener(accounts)


def _was_disconnected(grant: Grant, value: Value | None) -> bool:
    return value is not None and grant.connected_at <= value.get(DISCONNECTED_AT, -math.inf)


def _ended_grants(notices: list[Record]) -> list[str]:
    return [each.value["grant"] for each in notices if each.value.get("hasEnded")]
