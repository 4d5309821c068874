"""Bringing records under the first `encryptionKey`, and telling when the others can be removed.

Replicated records are only counted. An import signs them again, once every replica has the same first key:
until then, the other replicas would put back each one that is replaced.
"""

import asyncio
import logging
from contextlib import suppress

from sidecar.store.interface import StoreDown
from sidecar.store.records import encrypted
from sidecar.store.records.record import BadRecord, Codec, parse
from sidecar.store.records.storage import Storage, Stored, Update
from sidecar.store.records.transfer import TransferError, replicated_entries

log = logging.getLogger(__name__)

PASS_SECONDS = 60.0
_MAX_SIZE = 1  # Any will do: it only replaces records, and a replacement needs no room.


class Reencryption:
    """Run it while there is more than one key. It goes on, since another replica may still use an old one."""

    def __init__(self, storage: Storage, codec: Codec, cipher: encrypted.Cipher) -> None:
        # How many records the last pass found under an old key. None until a pass has ended.
        self.outdated: int | None = None
        self._storage = storage
        self._codec = codec
        self._cipher = cipher

    async def reencrypt_forever(self) -> None:
        while True:
            with suppress(StoreDown, TransferError):
                await self.run_pass()
            await asyncio.sleep(PASS_SECONDS)

    async def run_pass(self) -> None:
        if looked_up := await self._rewrite_looked_up():
            log.info("Rewrote %d records under the first encryptionKey", looked_up)
            looked_up = await self._rewrite_looked_up()  # Those that other replicas wrote meanwhile.
        replicated = await self._count_replicated()
        before, self.outdated = self.outdated, looked_up + replicated
        if self.outdated == before:
            return
        if replicated:
            text = "%d records, such as keys and blocks, need an old encryptionKey. Export and import them"
            log.warning(text, replicated)
        elif not looked_up:
            log.info("No record needs an old encryptionKey")

    async def _count_replicated(self) -> int:
        count = 0
        async for entry in replicated_entries(self._storage):
            with suppress(BadRecord):
                count += not self._codec.verify(parse(entry, "replicated"))
            await asyncio.sleep(0)
        return count

    async def _rewrite_looked_up(self) -> int:
        """Each keeps its expiry. Returns how many were under an old key."""
        count = 0
        async for collection, ids in self._storage.scan():
            updates = []
            for stored in await self._storage.get(collection, ids):
                if entry := self._renewed(collection, stored):
                    updates.append(Update(stored.id, stored.entry, entry, stored.expires_at))
                await asyncio.sleep(0)
            if updates:  # One that was written meanwhile is left alone.
                await self._storage.update(collection, updates, _MAX_SIZE)
                count += len(updates)
        return count

    def _renewed(self, collection: str, stored: Stored) -> bytes | None:
        """None for an entry that is current, or that no key vouches for."""
        try:
            fields = parse(stored.entry, "lookup")
            has_current_signature = self._codec.verify(fields)
        except BadRecord:
            return None
        text = fields["value"].get(encrypted.FIELD)
        if isinstance(text, str) and not self._cipher.is_current(text):
            value = encrypted.decrypt(self._cipher, collection, stored.id, fields["value"])
            if value is not None:
                fields["value"] = encrypted.encrypt(self._cipher, collection, stored.id, value)
                return self._codec.sign(fields)
        return None if has_current_signature else self._codec.sign(fields)
