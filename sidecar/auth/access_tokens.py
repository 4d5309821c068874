"""The access tokens that the gateway issues to a client that has signed in.

One is its own content, encrypted under `encryptionKey`, so any replica checks it with no lookup.
"""

import re
from functools import partial
from typing import NamedTuple

import orjson

from sidecar.auth import fingerprints
from sidecar.auth.callers import Caller
from sidecar.auth.controls import Controls
from sidecar.auth.issuers import TrustedIssuer, route_of
from sidecar.auth.jws import Claims, invalid
from sidecar.auth.tokens import TokenCache
from sidecar.protocol.refusal import Refusal

PREFIX = "sca_"
MAX_SECONDS = 15 * 60
MAX_CLAIMS_BYTES = 3072  # Common proxies refuse a header of more than 8 KiB.

# A user lets a client call targets for them. It must not also administer the gateway, or decide approvals.
is_for_clients = re.compile(r"/(?:mcp|a2a|connect|v1/mcp|v1/agents)(?:/|$)").match


class _Opened(NamedTuple):
    caller: Caller
    route: str
    expires_at: float


class AccessTokens:
    def __init__(self, issuer: TrustedIssuer, public_url: str, controls: Controls) -> None:
        self._issuer = issuer
        self._cipher = controls.cipher
        self._sign_ins = controls.sign_ins
        self._context = ("access token 1", public_url, issuer.name)
        self._opened = TokenCache[_Opened](self._sign_ins.now)

    def issue(self, sign_in: str, claims: Claims, route: str, seconds: float) -> str:
        """Raises a Refusal if the claims stand for no caller."""
        kept = _within_limit(claims)
        essentials = {} if len(kept) == len(claims) else self._issuer.essentials(claims)
        content = [sign_in, route, self._sign_ins.now() + seconds, kept, essentials]
        return PREFIX + self._cipher.encrypt(content, *self._context)

    def verify(self, text: str, digest: bytes, path: str) -> Caller:
        """Return the token's caller, or raise a Refusal if it is not valid for a request to `path`."""
        token = self._opened.get(digest)
        if token is None:
            token = self._open(text)
            self._opened.add(digest, token, token.expires_at, len(text))
        if token.expires_at <= self._sign_ins.now():
            raise invalid("it has expired")
        if self._sign_ins.has_ended(token.caller.sign_in):
            raise invalid("its sign-in has ended")
        if not is_for_clients(path):
            message = (
                "A client's access token opens only servers and agents. In a browser, sign in at /console. "
                "From a script, send an API key, or the provider's own token if the gateway's jwt lists it. "
                "To decide approvals, the key must be one from the configuration."
            )
            raise Refusal(403, "forbidden", message)
        if token.route and token.route != route_of(path):
            raise invalid("it is meant for another resource")
        return token.caller

    def reread(self, text: str) -> Caller | None:
        """Who a token that was verified before a reload stands for now, if anyone."""
        try:
            token = self._open(text)
        except Refusal:
            return None
        return None if self._sign_ins.has_ended(token.caller.sign_in) else token.caller

    def sign_in_of(self, text: str) -> str | None:
        content = self._cipher.decrypt(text.removeprefix(PREFIX), *self._context)
        return str(content[0]) if content else None

    def _open(self, text: str) -> _Opened:
        content = self._cipher.decrypt(text.removeprefix(PREFIX), *self._context)
        if content is None:
            raise invalid("this gateway did not issue it")
        sign_in, route, expires_at, claims, essentials = content
        key_id = fingerprints.key_id(sign_in)  # Not the token's, or a refresh would escape a block on it.
        caller = self._issuer.caller(claims | essentials).with_token(
            key_id, claims, partial(self._sign_ins.provider_token, sign_in)
        )
        caller.sign_in = sign_in
        return _Opened(caller, route, expires_at)


def _within_limit(claims: Claims) -> Claims:
    """Without the largest claims. None is cut short, since a rule would take the rest of a list for all."""
    sizes = {name: len(orjson.dumps({name: value})) for name, value in claims.items()}
    kept, room = {}, MAX_CLAIMS_BYTES
    for name in sorted(sizes, key=sizes.__getitem__):
        if (room := room - sizes[name]) >= 0:
            kept[name] = claims[name]
    return kept
