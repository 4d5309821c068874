"""A looked-up collection whose values are secret. Each is encrypted, and bound to its collection and id."""

from collections.abc import Callable
from typing import Any, Protocol

from sidecar.store.interface import StoreDown
from sidecar.store.records.lookup import LookupCollection
from sidecar.store.records.record import Value

FIELD = "encrypted"  # The only field of a stored value. `reencryption.py` knows such values by it.
_MAX_ATTEMPTS = 8


class Cipher(Protocol):
    def encrypt(self, value: Any, *context: str) -> str: ...

    def decrypt(self, text: object, *context: str) -> Any: ...

    def is_current(self, text: str) -> bool: ...


class EncryptedCollection:
    """As `LookupCollection`. A value that does not decrypt counts as absent, and a write replaces it."""

    def __init__(self, stored: LookupCollection, cipher: Cipher) -> None:
        self._stored = stored
        self._cipher = cipher

    async def get(self, id: str, *, extend: float | None = None) -> Value | None:
        return self._decrypt(id, await self._stored.get(id, extend=extend))

    async def put(self, id: str, value: Value, ttl: float) -> None:
        await self._stored.put(id, encrypt(self._cipher, self._stored.name, id, value), ttl)

    async def update(
        self, id: str, change: Callable[[Value | None], Value | None], ttl: float
    ) -> tuple[Value | None, Value | None]:
        """Replace the value atomically with what `change` makes of it. Returns it from before and after.

        None means no record. `change` may be called again, and must not modify its argument. If it
        returns an equal value, nothing is written.
        """
        stored = await self._stored.get(id)
        for _ in range(_MAX_ATTEMPTS):
            old = self._decrypt(id, stored)
            if (new := change(old)) == old:
                return old, new
            encrypted = None if new is None else encrypt(self._cipher, self._stored.name, id, new)
            expected, stored = stored, await self._stored.compare_and_set(id, stored, encrypted, ttl)
            if stored == expected:
                return old, new
        raise StoreDown(f"a record of {self._stored.name} keeps changing")

    async def delete(self, id: str) -> bool:
        return await self._stored.delete(id)

    def _decrypt(self, id: str, stored: Value | None) -> Value | None:
        return None if stored is None else decrypt(self._cipher, self._stored.name, id, stored)


def encrypt(cipher: Cipher, collection: str, id: str, value: Value) -> Value:
    return {FIELD: cipher.encrypt(value, "record", collection, id)}


def decrypt(cipher: Cipher, collection: str, id: str, stored: Value) -> Value | None:
    value: Value | None = cipher.decrypt(stored.get(FIELD), "record", collection, id)
    return value
