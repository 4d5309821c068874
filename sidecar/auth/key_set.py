"""One issuer's published keys: fetching them, and checking signatures against them."""

import asyncio
import logging
import time
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import jwt

from sidecar.auth import discovery
from sidecar.auth.jws import ALGORITHMS, SignedToken
from sidecar.config.network import ProxySetting
from sidecar.upstream.fetch import Fetcher
from sidecar.upstream.interface import UpstreamError

log = logging.getLogger(__name__)

REFRESH_SECONDS = 300.0  # The keys are fetched again once they are this old.
REFETCH_GAP_SECONDS = 5.0  # Anyone can send an unknown key id, so that may cause a fetch only this often.
MAX_KEYS = 256
MAX_CHECKED_TOKENS = 10_000
_FETCH_SECONDS = 5.0
_MAX_DOCUMENT_BYTES = 1024 * 1024
_VERIFY = {name: jwt.get_algorithm_by_name(name).verify for name in ALGORITHMS}
_ALGORITHMS_OF = {
    ("RSA", None): ("RS256", "RS384", "RS512", "PS256", "PS384", "PS512"),
    ("EC", "P-256"): ("ES256",),
    ("EC", "P-384"): ("ES384",),
    ("EC", "P-521"): ("ES512",),
    ("OKP", "Ed25519"): ("EdDSA",),
    ("OKP", "Ed448"): ("EdDSA",),
}


class KeySource(NamedTuple):
    """Where an issuer's keys come from. Without `jwks_url`, they are found by discovery."""

    issuer: str
    jwks_url: str | None
    ca_file: Path | None
    proxy: ProxySetting


class _Key(NamedTuple):
    id: str | None
    algorithms: tuple[str, ...]
    public: Any


class KeySet:
    """`keys` is replaced, never changed, so its identity tells whether an earlier check still holds."""

    def __init__(self, source: KeySource, previous: "KeySet | None" = None) -> None:
        self.source = source
        self.keys: list[_Key] = []
        if previous and previous.source.jwks_url == source.jwks_url:  # Only the way there has changed.
            self.keys = previous.keys
        self._checked: dict[bytes, bool] = {}
        self._unnamed_signer: str | None = None  # The id of the key that last signed a token with no kid.
        self._fetching: asyncio.Task[None] | None = None
        self._next_refresh = self._next_refetch = self._next_search = 0.0

    def has_signed(self, token: SignedToken) -> bool:
        """Whether one of the keys in hand signed the token."""
        if token.digest in self._checked:
            return self._checked[token.digest]
        keys = [
            key for key in self.keys if token.algorithm in key.algorithms and token.key_id in (None, key.id)
        ]
        # Leaving out kid would multiply the cost of a forged token, so a search that fails pauses searches.
        is_search = token.key_id is None and len(keys) > 1
        if is_search and time.monotonic() < self._next_search:
            return _signer(token, [key for key in keys if key.id in (None, self._unnamed_signer)]) is not None
        signer = _signer(token, keys)
        if signer and token.key_id is None:
            self._unnamed_signer = signer.id
        elif is_search:
            self._next_search = time.monotonic() + REFETCH_GAP_SECONDS
        if len(self._checked) >= MAX_CHECKED_TOKENS:
            self._checked.clear()
        self._checked[token.digest] = signer is not None
        return signer is not None

    def refresh_if_due(self) -> None:
        if self._fetching is None and time.monotonic() >= self._next_refresh:
            self._fetching = asyncio.create_task(self._fetch())

    def refetch(self) -> asyncio.Task[None] | None:
        """The fetch to wait for when no key signed a token, or None if it is too soon for another."""
        if self._fetching is None and time.monotonic() >= self._next_refetch:
            self._next_refetch = time.monotonic() + REFETCH_GAP_SECONDS
            self._fetching = asyncio.create_task(self._fetch())
        return self._fetching

    def close(self) -> None:
        self._next_refresh = self._next_refetch = float("inf")
        if self._fetching:
            self._fetching.cancel()

    async def _fetch(self) -> None:
        try:
            async with asyncio.timeout(_FETCH_SECONDS):
                keys = _usable_keys(await self._download())
        except (UpstreamError, discovery.MetadataError, TimeoutError, ValueError) as error:
            cause = str(error) or f"no answer within {_FETCH_SECONDS:g} s"
            log.warning(
                "Could not fetch jwt.jwksUrl of %s (%s); keeping the keys in hand", self.source.issuer, cause
            )
        else:
            self._next_refresh = time.monotonic() + REFRESH_SECONDS
            if keys != self.keys:
                self.keys, self._checked, self._next_search = keys, {}, 0.0
        finally:
            self._next_refresh = max(self._next_refresh, time.monotonic() + REFETCH_GAP_SECONDS)
            self._fetching = None

    async def _download(self) -> object:
        issuer, url, ca_file, proxy = self.source
        fetch = Fetcher(proxy, ca_file, _FETCH_SECONDS, _MAX_DOCUMENT_BYTES).get_json
        return await fetch(url or discovery.endpoint(await discovery.metadata(issuer, fetch), "jwks_uri"))


def _signer(token: SignedToken, keys: list[_Key]) -> _Key | None:
    verify = _VERIFY[token.algorithm]
    for key in keys:
        with suppress(ValueError):  # An RSA key that is too small for the algorithm's hash.
            if verify(token.signed_part, key.public, token.signature):
                return key
    return None


def _usable_keys(document: object) -> list[_Key]:
    """The public signing keys of a JWK set. Any other entry is skipped."""
    entries = document.get("keys") if isinstance(document, dict) else None
    if not isinstance(entries, list) or len(entries) > MAX_KEYS:
        raise ValueError(f"the answer is not a set of at most {MAX_KEYS} keys")
    keys = []
    for entry in entries:
        if isinstance(entry, dict) and entry.get("use") != "enc" and "d" not in entry:
            with suppress(jwt.PyJWTError, LookupError, TypeError, ValueError):
                algorithms = _ALGORITHMS_OF[entry["kty"], entry.get("crv") or None]
                keys.append(_Key(entry.get("kid"), algorithms, jwt.PyJWK(entry, algorithms[0]).key))
    if not keys:
        raise ValueError("the set has no public signing key")
    return keys
