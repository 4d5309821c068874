"""Bringing every looked-up record under the first `encryptionKey`, so that the others can be removed."""

import asyncio
import logging
from contextlib import suppress

from sidecar.store.interface import StoreDown
from sidecar.store.records import encrypted
from sidecar.store.records.record import BadRecord, Codec, parse
from sidecar.store.records.storage import Storage, Stored, Update

log = logging.getLogger(__name__)

PASS_SECONDS = 60.0
_ANY_SIZE = 1  # It only replaces records, and a replacement needs no room.


class Reencryption:
    """Run it while there is more than one key. It goes on, since another replica may still use an old one."""

    def __init__(self, storage: Storage, codec: Codec, cipher: encrypted.Cipher) -> None:
        self.outdated: int | None = None  # How many records the last whole pass found under an old key.
        self._storage = storage
        self._codec = codec
        self._cipher = cipher

    async def reencrypt_forever(self) -> None:
        while True:
            with suppress(StoreDown):
                if await self.run_pass():
                    await self.run_pass()  # To confirm that none is left.
            await asyncio.sleep(PASS_SECONDS)

    async def run_pass(self) -> int:
        """Rewrite the records that are under an old key, keeping their expiry. Returns how many it found."""
        count = 0
        async for collection, ids in self._storage.scan():
            updates = []
            for stored in await self._storage.get(collection, ids):
                if entry := self._renewed(collection, stored):
                    updates.append(Update(stored.id, stored.entry, entry, stored.expires_at))
                await asyncio.sleep(0)
            if updates:  # One that was written meanwhile is left alone.
                await self._storage.update(collection, updates, _ANY_SIZE)
                count += len(updates)
        if count:
            log.info("Rewrote %d looked-up records under the first encryptionKey", count)
        elif self.outdated != 0:
            log.info("No looked-up record needs an old encryptionKey")
        self.outdated = count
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
