"""Clients whose id is the URL of their metadata. Anyone can make the gateway fetch one, so all is bounded."""

import logging
import re
from contextlib import suppress
from typing import Any
from urllib.parse import urlsplit

from sidecar.network import tcp
from sidecar.pipeline.exchange import Exchange
from sidecar.resources.bounded_dict import BoundedDict
from sidecar.server.login import redirect_uris
from sidecar.server.login.clients import SignInClient
from sidecar.server.login.errors import OAuthError
from sidecar.server.login.outbound import OutboundLimit
from sidecar.store.interface import Clock
from sidecar.upstream.fetch import Fetched, Fetcher
from sidecar.upstream.interface import ConnectFailed, UpstreamError

log = logging.getLogger(__name__)

MAX_BYTES = 10 * 1024
MAX_CACHED = 500
FETCH_SECONDS = 5.0
_USUAL_CACHE_SECONDS = 300
_MAX_CACHE_SECONDS = 3600


class ClientDocuments:
    def __init__(self, fetcher: Fetcher, allow_private: bool, clock: Clock) -> None:
        """`fetcher` is the provider's. Its CAs are for the company's own hosts."""
        self._public = Fetcher(fetcher.proxy, None, FETCH_SECONDS, MAX_BYTES, public_only=not allow_private)
        self._own = self._public._replace(ca_file=fetcher.ca_file) if fetcher.ca_file else None
        self._clock = clock
        self._cached = BoundedDict[str, tuple[SignInClient, float]](MAX_CACHED)
        self._limit = OutboundLimit()

    async def client(self, exchange: Exchange, url: str) -> SignInClient:
        client, fresh_until = self._cached.get(url, (None, 0))
        if client and self._clock() < fresh_until:
            return client
        if not redirect_uris.is_valid(url) or urlsplit(url).path in ("", "/"):
            raise _unusable("must be at an https URL with a plain path, and no fragment or user name")
        with self._limit.slot(exchange), tcp.names_of_strangers():
            fetched = await self._fetch(url)
        client = _read(url, fetched.json())
        seconds = _cache_seconds(fetched.headers.get("Cache-Control", ""))
        self._cached.put(url, (client, self._clock() + seconds))
        return client

    async def _fetch(self, url: str) -> Fetched:
        try:
            fetched = await self._get(url)
            if fetched.status != 200:
                raise UpstreamError(f"answered HTTP {fetched.status}")
        except UpstreamError as error:
            # The cause would tell a stranger what the gateway's network holds.
            log.debug("The client metadata document at %s %s", url, error)
            raise _unusable(
                f"could not be fetched. It must be at a public address, within {MAX_BYTES} bytes, "
                "and not behind a redirect"
            ) from None
        return fetched

    async def _get(self, url: str) -> Fetched:
        if self._own:
            with suppress(ConnectFailed):
                return await self._own.request("GET", url, {})
        return await self._public.request("GET", url, {})


def _read(url: str, document: Any) -> SignInClient:
    if not isinstance(document, dict) or document.get("client_id") != url:
        raise _unusable("must be a JSON object whose client_id is its own URL")
    if not document.get("client_name"):
        raise _unusable("must have a client_name")
    if "client_secret" in document:
        raise _unusable("is public, so it must not hold a client_secret")
    others = document.get("token_endpoint_auth_methods_supported")
    methods = [document.get("token_endpoint_auth_method", "none"), *(others if type(others) is list else ())]
    if "none" not in methods:
        raise _unusable("must allow the token_endpoint_auth_method none")
    return SignInClient.described_by(url, document)


def _cache_seconds(cache_control: str) -> int:
    if re.search(r"no-store|no-cache", cache_control, re.IGNORECASE):
        return 0
    max_age = re.search(r"max-age=(\d{1,10})", cache_control, re.IGNORECASE)
    return min(int(max_age[1]), _MAX_CACHE_SECONDS) if max_age else _USUAL_CACHE_SECONDS


def _unusable(fault: str) -> OAuthError:
    return OAuthError("invalid_request", f"The client's metadata document {fault}.")
