"""Verifying a JWT against the configured issuers. The cheap checks come first."""

import asyncio
import math
import time
from collections.abc import Collection, Mapping
from typing import Any, NamedTuple, TypeVar

from sidecar.auth import fingerprints
from sidecar.auth.callers import Caller, Group
from sidecar.auth.issuers import JwtIssuer, TrustedIssuer, required, route_of
from sidecar.auth.jws import Claims, SignedToken, invalid
from sidecar.auth.key_set import REFETCH_GAP_SECONDS, KeySet, KeySource
from sidecar.config import ClaimsConfig, Config
from sidecar.config.login import LoginConfig
from sidecar.protocol.refusal import Refusal
from sidecar.store.interface import Clock

MAX_CACHED_TOKENS = 10_000
MAX_CACHED_BYTES = 16 * 2**20  # Counted by the tokens' lengths.
CLOCK_SKEW_SECONDS = 30
_SWEEP_SECONDS = 30
_EXPIRED = "it has expired (exp)"

_Entry = TypeVar("_Entry")


class _Verified(NamedTuple):
    caller: Caller
    issuer: JwtIssuer
    keys: object  # Those that the issuer published at the time.
    routes: frozenset[str]
    expiry: int


class TokenCache(dict[bytes, _Entry]):
    """What is known of tokens, by their digests. New ones push out expired ones, or all when it is full."""

    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._expiry_and_length: dict[bytes, tuple[float, int]] = {}
        self._bytes = 0
        self._swept_at = -math.inf

    def add(self, digest: bytes, entry: _Entry, expiry: float, token_length: int) -> None:
        if (now := self._clock()) - self._swept_at >= _SWEEP_SECONDS:
            self._swept_at = now
            self._drop([each for each, (until, _) in self._expiry_and_length.items() if until <= now])
        if len(self) >= MAX_CACHED_TOKENS or self._bytes >= MAX_CACHED_BYTES:
            self._drop(list(self))
        if digest not in self:
            self._bytes += token_length
        self[digest], self._expiry_and_length[digest] = entry, (expiry, token_length)

    def _drop(self, digests: list[bytes]) -> None:
        for digest in digests:
            del self[digest]
            self._bytes -= self._expiry_and_length.pop(digest)[1]


class Verifier:
    """It takes over the keys that `previous` has fetched. Building one changes nothing in `previous`.

    `issuers` includes that of `login`, whose own tokens are accepted only if `jwt` lists it too.
    """

    def __init__(self, config: Config, groups: Mapping[str, Group], previous: "Verifier | None") -> None:
        self._verified = TokenCache[_Verified](time.time)
        self._keeps_tokens = any(
            server.oauth and server.oauth.grant == "token_exchange" for server in config.mcp_servers.values()
        )
        self._key_sets: dict[str, KeySet] = {}
        self._dropped: dict[str, KeySet] = dict(previous._key_sets) if previous else {}
        self._jwt_issuers: dict[str, JwtIssuer] = {}
        for settings in config.issuers:
            name = settings.issuer
            source = KeySource(name, settings.jwks_url, settings.ca_file, config.proxy)
            keys = self._take_over(f"jwt {name}", source)
            self._jwt_issuers[name] = JwtIssuer(name, settings, keys, config, groups)
        self.takes_jwts = bool(self._jwt_issuers)
        self.issuers: dict[str, TrustedIssuer] = dict(self._jwt_issuers)
        self.login = self._add_login(config.login, config, groups) if config.login else None

    async def verify(self, text: str, digest: bytes, path: str) -> Caller:
        """Return the token's caller, or raise a Refusal if it is not valid for a request to `path`."""
        token = self._verified.get(digest)
        if token is None or token.keys is not token.issuer.keys.keys:
            token = await self._verify(text, digest)
            self._verified.add(digest, token, token.expiry, len(text))
        token.issuer.keys.refresh_if_due()
        if token.expiry <= time.time():
            raise invalid(_EXPIRED)
        if "" not in token.routes and route_of(path) not in token.routes:
            raise _another_audience(token.issuer)
        return token.caller

    def reread(self, text: str) -> Caller | None:
        """Who a token that was verified before a reload stands for now, if anyone."""
        try:
            claims = SignedToken(text, b"").claims()
            return self._caller(self._issuer_of(claims), claims, text)
        except Refusal:
            return None

    def close_dropped(self) -> None:
        """Stop the key sets of the previous verifier that this one did not take over."""
        while self._dropped:
            self._dropped.popitem()[1].close()

    def close(self) -> None:
        self.close_dropped()
        for keys in self._key_sets.values():
            keys.close()

    def _take_over(self, owner: str, source: KeySource) -> KeySet:
        old = self._dropped.get(owner)
        keys = self._dropped.pop(owner) if old and old.source == source else KeySet(source, old)
        self._key_sets[owner] = keys
        return keys

    def _add_login(self, login: LoginConfig, config: Config, groups: Mapping[str, Group]) -> TrustedIssuer:
        """Where `jwt` lists the same issuer, its settings hold for those that `login` leaves out."""
        name = login.issuer
        settings: ClaimsConfig = login
        if name in self._jwt_issuers:
            unset = ClaimsConfig.model_fields.keys() - login.model_fields_set
            inherited = {field: getattr(self._jwt_issuers[name].settings, field) for field in unset}
            settings = login.model_copy(update=inherited)
        keys = self._take_over(f"login {name}", KeySource(name, None, settings.ca_file, config.proxy))
        issuer = TrustedIssuer(name, settings, keys, config, groups)
        self.issuers.setdefault(name, issuer)
        return issuer

    async def _verify(self, text: str, digest: bytes) -> _Verified:
        token = SignedToken(text, digest)
        claims = token.claims_if_small() or {}
        if "iss" not in claims:  # As far as is known, any of the issuers may have signed it.
            await require_signature(token, self._jwt_issuers.values())
            claims = token.claims()
        issuer, expiry = self._issuer_of(claims), _timestamp(claims, "exp")
        if expiry <= time.time():
            raise invalid(_EXPIRED)
        if "nbf" in claims and _timestamp(claims, "nbf") > time.time() + CLOCK_SKEW_SECONDS:
            raise invalid("it is not valid yet (nbf)")
        await require_signature(token, [issuer])
        routes = issuer.routes(claims)
        if not routes:
            raise _another_audience(issuer)
        return _Verified(self._caller(issuer, claims, text), issuer, issuer.keys.keys, routes, expiry)

    def _caller(self, issuer: TrustedIssuer, claims: Claims, text: str) -> Caller:
        kept = text if self._keeps_tokens else None
        return issuer.caller(claims).with_token(fingerprints.key_id(text), claims, kept)

    def _issuer_of(self, claims: Claims) -> JwtIssuer:
        name = required(claims, "iss")
        if not isinstance(name, str) or name not in self._jwt_issuers:
            raise invalid("it comes from another issuer (iss)")
        return self._jwt_issuers[name]


async def require_signature(token: SignedToken, issuers: Collection[TrustedIssuer]) -> None:
    """Raise a Refusal unless one of these issuers signed the token."""
    key_sets = [issuer.keys for issuer in issuers]
    for keys in key_sets:
        keys.refresh_if_due()
    if any(keys.has_signed(token) for keys in key_sets):
        return
    # An issuer may have a new key, with a new id, the same id or none.
    fetches = {fetch for keys in key_sets if (fetch := keys.refetch())}
    while fetches:
        _, fetches = await asyncio.wait(fetches, return_when=asyncio.FIRST_COMPLETED)
        if any(keys.has_signed(token) for keys in key_sets):
            return
    if not all(keys.keys for keys in key_sets):
        message = "The gateway cannot fetch the keys that it needs to check tokens. Try again shortly."
        raise Refusal(503, "keys_unavailable", message, retry_after=int(REFETCH_GAP_SECONDS))
    raise invalid("its signature matches no key that a configured issuer (iss) publishes")


def _timestamp(claims: Claims, name: str) -> int:
    value: Any = required(claims, name)
    try:
        return int(value)
    except (TypeError, ValueError, OverflowError):
        raise invalid(f"its {name} is malformed") from None


def _another_audience(issuer: JwtIssuer) -> Refusal:
    return invalid(f"it is meant for another audience ({issuer.settings.audience_claim})")
