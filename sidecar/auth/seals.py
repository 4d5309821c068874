"""Seals: encrypted values, such as session ids, that a client holds for the gateway.

A seal is bound to one caller and target, and any replica can open it without a lookup.

Signing would not be enough: a client that could read the target's own session id could present it to the
target in some other way. AES-SIV is deterministic, so one session id always gives the same seal.
"""

import hmac
from base64 import urlsafe_b64decode, urlsafe_b64encode
from collections.abc import Sequence
from contextlib import suppress
from functools import lru_cache

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESSIV

from sidecar.store.refusals import StoreUnavailable

_PLAIN = b"1"
_WITH_ENDPOINT = b"2"
_ENDPOINT_PREFIX = "2."  # Base64 has no dot, so the two formats cannot be confused.


def seal(keys: Sequence[bytes], value: str, *owner: str) -> str:
    return _seal(_PLAIN, keys, value, owner)


def unseal(keys: Sequence[bytes], sealed: str, *owner: str) -> str | None:
    """The value, or None if it was sealed for another owner or not by this fleet."""
    return _unseal(_PLAIN, keys, sealed, owner)


def seal_with_endpoint(keys: Sequence[bytes], value: str, endpoint: str, *owner: str) -> str:
    """With no `endpoint` this is `seal`, whose format every release can open."""
    if not endpoint:
        return seal(keys, value, *owner)
    return _ENDPOINT_PREFIX + _seal(_WITH_ENDPOINT, keys, f"{endpoint} {value}", owner)


def unseal_with_endpoint(keys: Sequence[bytes], sealed: str, *owner: str) -> tuple[str, str] | None:
    """The value and the endpoint's id, which is empty in a plain seal."""
    if not sealed.startswith(_ENDPOINT_PREFIX):
        value = unseal(keys, sealed, *owner)
        return None if value is None else (value, "")
    opened = _unseal(_WITH_ENDPOINT, keys, sealed.removeprefix(_ENDPOINT_PREFIX), owner)
    if opened is None:
        return None
    endpoint, _, value = opened.partition(" ")
    return value, endpoint


def require(keys: Sequence[bytes]) -> Sequence[bytes]:
    if not keys:  # Not 404, which would make the client throw away a session that is still good.
        message = "This replica has not yet fetched the session key from Redis. Try again shortly."
        raise StoreUnavailable(message)
    return keys


def _seal(version: bytes, keys: Sequence[bytes], value: str, owner: Sequence[str]) -> str:
    plaintext = version + value.encode("utf-8", "surrogateescape")
    return _encode(_cipher(require(keys)[0]).encrypt(plaintext, _associated_data(version, owner)))


def _unseal(version: bytes, keys: Sequence[bytes], sealed: str, owner: Sequence[str]) -> str | None:
    for key in require(keys):
        with suppress(ValueError, InvalidTag):
            encrypted = urlsafe_b64decode(sealed + "==")
            if _encode(encrypted) == sealed:  # The decoder also accepts non-canonical Base64.
                plaintext = _cipher(key).decrypt(encrypted, _associated_data(version, owner))
                return plaintext.removeprefix(version).decode("utf-8", "surrogateescape")
    return None


@lru_cache(maxsize=16)
def _cipher(key: bytes) -> AESSIV:
    return AESSIV(hmac.digest(key, b"sidecar seal", "sha512"))


def _associated_data(version: bytes, owner: Sequence[str]) -> list[bytes]:
    # Each part is prefixed with its length, so ("ab", "c") and ("a", "bc") differ.
    return [version + "".join([f"{len(part)}:{part}" for part in owner]).encode("utf-8", "surrogatepass")]


def _encode(encrypted: bytes) -> str:
    return urlsafe_b64encode(encrypted).rstrip(b"=").decode()
