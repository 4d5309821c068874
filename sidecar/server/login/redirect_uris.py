"""Where a client may have the browser sent with a code."""

import re
from urllib.parse import SplitResult, unquote, urlsplit

from sidecar.auth import globs
from sidecar.auth.origins import host_name
from sidecar.config import Config
from sidecar.protocol.address import has_dot_segment, is_loopback_name
from sidecar.server.login.errors import OAuthError

# Only what RFC 3986 allows, less the fragment. A browser could read anything else differently.
_URI = re.compile(r"[A-Za-z][\w+.-]*:/[\w.~:/?\[\]@!$&'()*+,;=%-]{1,1000}", re.ASCII)
_HOST = re.compile(r"[\w.:-]+", re.ASCII)
_NOT_APPLICATIONS = frozenset(
    ("about", "blob", "data", "file", "filesystem", "ftp", "intent", "javascript", "vbscript", "ws", "wss")
)
_WEB_PORTS = {"http": 80, "https": 443}


def is_valid(uri: object) -> bool:
    if not isinstance(uri, str) or not _URI.fullmatch(uri):
        return False
    try:
        parts = urlsplit(uri)
        host, _ = parts.hostname or "", parts.port
    except ValueError:
        return False
    if "@" in parts.netloc or parts.scheme in _NOT_APPLICATIONS or has_dot_segment(parts.path):
        return False
    if parts.scheme == "http":
        return is_loopback_name(host)
    return parts.scheme != "https" or bool(_HOST.fullmatch(host))


def comparable(uri: str) -> str:
    """Without the port if it is on loopback, where a desktop client takes any free one (RFC 8252)."""
    return re.sub(r"^(http://[^/?]+?):\d+(?=[/?]|$)", r"\1", uri)


def check_allowed(uri: str, config: Config) -> None:
    """Refuses a valid URI of which the consent page could not say truly who gets the code."""
    assert config.login and config.public_url
    parts, own = urlsplit(uri), urlsplit(config.public_url)
    if parts.scheme not in _WEB_PORTS:
        # Browsers have schemes of their own, which open any site.
        if not globs.any_of(map(str.lower, config.login.redirect_schemes))(parts.scheme):
            message = (
                f"This client redirects to the scheme {parts.scheme}. "
                "The gateway's operator can allow that in login.redirectSchemes."
            )
            raise OAuthError("invalid_request", message)
    elif _address(parts) == _address(own):
        path = re.sub("/+", "/", unquote(parts.path))
        if re.match(f"(?:{re.escape(unquote(own.path))})?/(?:mcp|a2a)/", path):
            raise OAuthError("invalid_request", "The redirect_uri leads to one of the gateway's targets.")


def is_loopback(uri: str) -> bool:
    parts = urlsplit(uri)
    return parts.scheme in _WEB_PORTS and is_loopback_name(parts.hostname or "")


def is_site(uri: str) -> bool:
    return urlsplit(uri).scheme == "https" and not is_loopback(uri)


def destination(uri: str) -> str:
    """The part of it that says who gets the code."""
    parts = urlsplit(uri)
    return parts.netloc if parts.scheme in _WEB_PORTS else f"{parts.scheme}://{parts.netloc}"


def _address(parts: SplitResult) -> tuple[str, int]:
    return host_name(parts.netloc), parts.port or _WEB_PORTS[parts.scheme]
