"""Encrypting values under `encryptionKey`, each bound to what it is for and whose it is.

The text is `1.KEY.DATA`: the format's version, a fingerprint of the key, and in Base64 a random nonce
and then the AES-SIV ciphertext of the value's JSON. Unlike GCM, SIV survives a repeated nonce.
"""

import hmac
import os
from base64 import urlsafe_b64decode, urlsafe_b64encode
from collections.abc import Sequence
from typing import Any

import orjson
from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESSIV

_VERSION = "1"
_NONCE_BYTES = 16


class Cipher:
    """The first key encrypts, and any decrypts. With no keys it is false, and decrypts nothing.

    A value decrypts only with the same `context`. Begin that with the purpose, such as "grant".
    """

    def __init__(self, keys: Sequence[bytes]) -> None:
        self._by_prefix = {
            _prefix(key): AESSIV(hmac.digest(key, b"sidecar encryption", "sha512")) for key in keys
        }
        self._current = next(iter(self._by_prefix), "")

    def __bool__(self) -> bool:
        return bool(self._by_prefix)

    @property
    def has_old_keys(self) -> bool:
        return len(self._by_prefix) > 1

    def encrypt(self, value: Any, *context: str) -> str:
        nonce = os.urandom(_NONCE_BYTES)
        encrypted = self._by_prefix[self._current].encrypt(orjson.dumps(value), _associated(context, nonce))
        return f"{self._current}.{_encode(nonce + encrypted)}"

    def decrypt(self, text: object, *context: str) -> Any:
        """The value, or None if this is not what one of the keys encrypted for this context."""
        prefix, _, encoded = text.rpartition(".") if isinstance(text, str) else ("", "", "")
        if prefix not in self._by_prefix:
            return None
        try:
            data = urlsafe_b64decode(encoded + "==")
            if _encode(data) != encoded:  # The decoder also accepts non-canonical Base64.
                return None
            nonce, encrypted = data[:_NONCE_BYTES], data[_NONCE_BYTES:]
            return orjson.loads(self._by_prefix[prefix].decrypt(encrypted, _associated(context, nonce)))
        except (ValueError, InvalidTag):
            return None

    def is_current(self, text: str) -> bool:
        """Whether the first key encrypted it, so that it outlasts the removal of the others."""
        return text.rpartition(".")[0] == self._current


def _prefix(key: bytes) -> str:
    return f"{_VERSION}.{_encode(hmac.digest(key, b'sidecar key id', 'sha256')[:6])}"


def _associated(context: Sequence[str], nonce: bytes) -> list[bytes]:
    # Each part is prefixed with its length, so ("ab", "c") and ("a", "bc") differ.
    parts = "".join([f"{len(part)}:{part}" for part in context])
    return [(_VERSION + parts).encode("utf-8", "surrogatepass"), nonce]


def _encode(data: bytes) -> str:
    return urlsafe_b64encode(data).rstrip(b"=").decode()
