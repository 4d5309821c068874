"""Finding a server's authorization server, from the server's metadata (RFC 9728) and the issuer's (RFC 8414).

The server chooses every URL here but a configured `issuer`. So requests are bounded, carry no credential
to another origin, and reach private addresses only if the server is on one itself.
"""

import asyncio
import importlib
import math
import re
import time
from collections.abc import Awaitable, Callable, Iterable
from typing import Any, Generic, NamedTuple, TypeVar
from urllib.parse import urlsplit

from sidecar.auth.discovery import well_known_urls
from sidecar.config import Config, ServerConfig
from sidecar.credentials.static import challenge_parameters
from sidecar.network import tcp
from sidecar.protocol import jsonrpc, mcp
from sidecar.protocol.address import TargetUrl, is_loopback_name, plain_url
from sidecar.protocol.jsonrpc import Json
from sidecar.resources.bounded_dict import BoundedDict
from sidecar.upstream.fetch import Fetched, Fetcher
from sidecar.upstream.interface import UpstreamError

FRESH_SECONDS = 300.0
REQUEST_SECONDS = 10.0
MAX_SCOPES = 64
_DISCOVERY_SECONDS = 20.0
_MAX_BYTES = 128 * 1024
_MAX_ISSUERS = 8  # Of one server. A grant may be from one that the server no longer names.
_RESOURCE_METADATA = "/.well-known/oauth-protected-resource"
_is_scope = re.compile(r"[!#-\[\]-~]{1,256}").fullmatch
# Some servers take a handshake from anyone, and ask for a token only after it.
_PROBE = jsonrpc.dump({"jsonrpc": "2.0", "id": 0, "method": "tools/list", "params": {}})

T = TypeVar("T")


class DiscoveryError(Exception):
    """The message is for the operator. It may hold an inner address, but no credential."""


class Issuer(NamedTuple):
    """An authorization server. Send every request to it with `fetcher`."""

    url: str
    fetcher: Fetcher
    token_endpoint: str
    authorization_endpoint: str | None = None
    revocation_endpoint: str | None = None
    registration_endpoint: str | None = None
    auth_methods: tuple[str, ...] = ()
    scopes: tuple[str, ...] = ()
    has_pkce: bool = False
    sends_iss: bool = False
    takes_client_documents: bool = False


class Protection(NamedTuple):
    """Where a server's tokens come from, and the `resource` and `scopes` to ask for."""

    issuer: Issuer
    resource: str
    scopes: tuple[str, ...]


class Discovery:
    """One server's. Each method raises DiscoveryError."""

    def __init__(self, own: ServerConfig, config: Config) -> None:
        assert own.oauth
        importlib.import_module("authlib.oauth2.rfc7636")  # Now, or the first request would wait for it.
        self.settings = own.oauth
        self._link = own.all_urls[0]
        self._url = url = TargetUrl(self._link)
        self._origin = f"{url.scheme}://{url.authority}"
        self.server_url = (self._origin + url.path).removesuffix("/" if url.path == "/" else "")
        self._headers = {
            name.title(): value.get_secret_value()
            for name, value in own.headers.items()
            if name.lower() != "authorization"
        }
        host = self._headers.get("Host")
        hosts = [f"{scheme}://{host}{url.path}" for scheme in ("http", "https") if host]
        self._aliases = [TargetUrl(each) for each in (*own.all_urls, *filter(plain_url, hosts))]
        proxy = config.proxy if own.proxy is None else own.proxy
        self._unrestricted = Fetcher(proxy, own.ca_file, REQUEST_SECONDS, _MAX_BYTES)
        self._own_origin = self._unrestricted._replace(cert_file=own.cert_file, key_file=own.key_file)
        self._was_public = False
        self._protection = _Cached[Protection]()
        self._issuers = BoundedDict[str, _Cached[Issuer]](_MAX_ISSUERS)

    async def protection(self, fresh: bool = False) -> Protection:
        """With `fresh` the server is asked again, as it may have moved to another issuer."""
        return await self._protection.get(lambda: self._find_protection(fresh), fresh)

    async def issuer(self, url: str, fresh: bool = False) -> Issuer:
        if url not in self._issuers:
            self._issuers.put(url, _Cached())
        return await self._issuers[url].get(lambda: self._find_issuer(url), fresh)

    async def _find_protection(self, fresh: bool) -> Protection:
        challenge: dict[str, str] = {}
        try:
            challenge = await self._challenge()
            metadata = await self._resource_metadata(challenge.get("resource_metadata"))
        except UpstreamError as error:
            if not self.settings.issuer:
                raise DiscoveryError(f"its metadata cannot be read: the server {error}") from None
            metadata = {}
        resource = metadata.get("resource", self.server_url)
        is_used = self.settings.send_resource or not self.settings.issuer
        if is_used and not self._is_own_resource(resource):  # It would get tokens for another server.
            raise DiscoveryError(f"its metadata is for the resource {resource!r:.200}, and not for its url")
        # A server of 2025-03-26 has no metadata, and is its own issuer.
        named = _texts(metadata.get("authorization_servers")) or (self._origin,)
        issuer = await self.issuer(self.settings.issuer or named[0], fresh)
        scopes = (
            tuple(self.settings.scopes)
            or valid_scopes(challenge.get("scope", "").split())
            or valid_scopes(_texts(metadata.get("scopes_supported")))
        )
        return Protection(issuer, resource if is_used else self.server_url, scopes)

    async def _challenge(self) -> dict[str, str]:
        """The parameters of the server's answer to a request with no token."""
        fetcher = self._own_origin._replace(max_bytes=0)  # Some list their tools for anyone, at any length.
        reply = await fetcher.request("POST", self._link, self._headers | mcp.CONTENT_HEADERS, _PROBE)
        if reply.status == 405:  # HTTP+SSE takes only GET here.
            headers = self._headers | {"Accept": "text/event-stream"}
            reply = await fetcher.request("GET", self._link, headers)
        return challenge_parameters(reply.headers)

    async def _resource_metadata(self, announced: str | None) -> Json:
        """Empty if the server has none."""
        root = self._origin + _RESOURCE_METADATA
        well_known = dict.fromkeys([root + self._url.path.rstrip("/"), root])
        for link in [announced] if announced else well_known:
            reply = await self._get_resource_metadata(link)
            if reply.status == 200 and isinstance(document := reply.json(), dict) and "resource" in document:
                return document
            if announced or reply.status >= 500:
                raise UpstreamError(f"answered {link:.200} with HTTP {reply.status} and no metadata")
        return {}

    async def _get_resource_metadata(self, link: str) -> Fetched:
        if link.startswith(f"{self._origin}/"):
            reply = await self._own_origin.request("GET", link, self._headers)
            if not 300 <= reply.status < 400:
                return reply
        else:
            _require_secure(link, "the URL of its metadata", is_loopback_name(self._url.host))
        return await (await self._restricted_fetcher()).get(link)

    def _is_own_resource(self, resource: object) -> bool:
        """Whether it is one of the server's URLs, or above one at the same origin."""
        if not isinstance(resource, str) or (named := plain_url(resource)) is None:
            return False
        return any(
            (named.scheme, named.host, named.port) == (own.scheme, own.host, own.port)
            and named.subpath_of(own.path) is not None
            for own in self._aliases
        )

    async def _find_issuer(self, url: str) -> Issuer:
        if self.settings.issuer and is_same_issuer(url, self.settings.issuer):
            fetcher = self._unrestricted
        else:
            _require_secure(url, "its issuer", is_loopback_name(self._url.host))
            fetcher = await self._restricted_fetcher()
        failures = []
        for link in well_known_urls(url):
            try:
                document = await fetcher.get_json(link)
            except UpstreamError as error:
                failures.append(f"{link} {error}")
                continue
            named = document.get("issuer") if isinstance(document, dict) else None
            if isinstance(named, str) and is_same_issuer(named, url):
                return _issuer_of(document, fetcher)
            failures.append(f"{link} names another issuer, {named!r:.200}")
        raise DiscoveryError(f"the metadata of its issuer cannot be read: {'; '.join(failures)}")

    async def _restricted_fetcher(self) -> Fetcher:
        """For a URL that the server chose. A server whose name only a proxy can resolve counts as public."""
        try:
            addresses = await tcp.resolve(self._url.host, self._url.port)
        except OSError:
            addresses = []
        # Remembered, because whoever runs the server may also choose the next answer.
        self._was_public |= any(tcp.is_public(peer[0]) for *_, peer in addresses)
        return self._unrestricted._replace(public_only=self._was_public or not addresses)


class _Cached(Generic[T]):
    """Callers that arrive during a lookup share its result. After a failure, the last value holds."""

    def __init__(self) -> None:
        self._lock = asyncio.Lock()
        self._value: T | None = None
        self._failure = ""
        self._ended_at = -math.inf

    async def get(self, look_up: Callable[[], Awaitable[T]], fresh: bool) -> T:
        arrived_at = time.monotonic()
        if self._value and not fresh and arrived_at - self._ended_at < FRESH_SECONDS:
            return self._value
        async with self._lock:
            if self._ended_at < arrived_at:
                try:
                    async with asyncio.timeout(_DISCOVERY_SECONDS):
                        self._value, self._failure = await look_up(), ""
                except TimeoutError:
                    self._failure = f"its metadata did not arrive within {_DISCOVERY_SECONDS:g} s"
                except DiscoveryError as error:
                    self._failure = str(error)
                self._ended_at = time.monotonic()
            if self._value is None or (fresh and self._failure):
                raise DiscoveryError(self._failure)
            return self._value


def valid_scopes(names: Iterable[str]) -> tuple[str, ...]:
    """The first `MAX_SCOPES` different ones that OAuth allows."""
    return tuple(dict.fromkeys(filter(_is_scope, names)))[:MAX_SCOPES]


def is_secure(link: object, allows_loopback: bool) -> bool:
    url = plain_url(link) if isinstance(link, str) else None
    return url is not None and (allows_loopback if is_loopback_name(url.host) else url.scheme == "https")


def _require_secure(link: object, what: str, allows_loopback: bool) -> None:
    if not is_secure(link, allows_loopback):
        rule = "an HTTPS or loopback URL" if allows_loopback else "an HTTPS URL of another host than loopback"
        raise DiscoveryError(f"{what} is {link!r:.200}, which is not {rule}")


def _issuer_of(document: Json, fetcher: Fetcher) -> Issuer:
    url = document["issuer"]

    def endpoint(name: str, is_required: bool = False) -> Any:
        if (link := document.get(name)) is not None or is_required:
            _require_secure(link, f"the {name} of {url}", is_loopback_name(TargetUrl(url).host))
        return link

    return Issuer(
        url,
        fetcher,
        endpoint("token_endpoint", is_required=True),
        endpoint("authorization_endpoint"),
        endpoint("revocation_endpoint"),
        endpoint("registration_endpoint"),
        auth_methods=_texts(document.get("token_endpoint_auth_methods_supported")),
        scopes=_texts(document.get("scopes_supported")),
        has_pkce="S256" in _texts(document.get("code_challenge_methods_supported")),
        sends_iss=document.get("authorization_response_iss_parameter_supported") is True,
        takes_client_documents=document.get("client_id_metadata_document_supported") is True,
    )


def is_same_issuer(named: str, asked: str) -> bool:
    """Servers on the Python SDK add a slash to an issuer that has no path. Both have the same metadata."""
    origin = asked.removesuffix("/")
    return named == asked or (not urlsplit(origin).path and named.removesuffix("/") == origin)


def _texts(value: object) -> tuple[str, ...]:
    return tuple(each for each in value if isinstance(each, str)) if isinstance(value, list) else ()
