"""Finding an issuer's metadata, by OpenID Connect Discovery or RFC 8414."""

from collections.abc import Awaitable, Callable
from typing import Any
from urllib.parse import urlsplit

from sidecar.upstream.interface import UpstreamError

Fetch = Callable[[str], Awaitable[Any]]


class MetadataError(Exception):
    """Its message says what is wrong with the issuer's metadata."""


async def metadata(issuer: str, fetch: Fetch) -> dict[str, Any]:
    """The first document at a well-known address that names `issuer`. One that names another is not used."""
    failures = []
    *others, openid = well_known_urls(issuer)
    for url in (openid, *others):
        try:
            document = await fetch(url)
        except UpstreamError as error:
            failures.append(f"{url} {error}")
            continue
        named = document.get("issuer") if isinstance(document, dict) else None
        if named == issuer:
            return dict(document)
        failures.append(f"{url} names the issuer {named!r:.200}, which is not the configured one")
    raise MetadataError("; ".join(failures))


def endpoint(document: dict[str, Any], name: str) -> str:
    """A URL from the metadata. An HTTPS issuer may not send the gateway to plain HTTP."""
    url = document.get(name)
    if not isinstance(url, str) or urlsplit(url).scheme not in ("https", urlsplit(document["issuer"]).scheme):
        raise MetadataError(f"its metadata has no {name}, or one that is not HTTPS")
    return url


def well_known_urls(issuer: str) -> list[str]:
    """In the order that MCP prescribes. The last is OpenID's own, which follows the issuer's path."""
    parts = urlsplit(issuer)
    origin, path = f"{parts.scheme}://{parts.netloc}", parts.path.rstrip("/")
    urls = (
        f"{origin}/.well-known/oauth-authorization-server{path}",
        f"{origin}/.well-known/openid-configuration{path}",
        f"{origin}{path}/.well-known/openid-configuration",
    )
    return list(dict.fromkeys(urls))
