"""Translating between the gateway's addresses and a target's."""

import re
from base64 import b64encode
from ipaddress import ip_address
from urllib.parse import SplitResult, quote, unquote, unquote_plus, urljoin, urlsplit, urlunsplit

_DEFAULT_PORTS = {"http": 80, "https": 443}
_URL_CHARACTERS = "%/:@!$&'()*+,;=?[]~"
# Spellings that only some servers decode: overlong UTF-8, and IIS's %u.
_NONSTANDARD_DOT = re.compile(r"%c0%ae|%e0%80%ae|%u002e", re.IGNORECASE)
_NONSTANDARD_SLASH = re.compile(r"\\|%c0%af|%c1%9c|%u002f|%u005c", re.IGNORECASE)
_PARENT_SEGMENT = re.compile(r"(?:^|/)\.\.[\x00- ]*(?:$|[/;?#])")
_DOT_SEGMENT = re.compile(r"/(?:\.|%2e){1,2}(?:/|$)", re.IGNORECASE)
_MAX_DECODINGS = 8
# Parsers disagree about the host of a URL that has a backslash, a space or a user name.
_is_plain_url = re.compile(r'(?=.{,2048}\Z)https?://[\w.:\[\]-]+([/?][!"$-\[\]-~]*)?', re.ASCII).fullmatch


def has_dot_segment(path: str) -> bool:
    """Whether a browser would take it for a shorter path."""
    return bool(_DOT_SEGMENT.search(path))


def escapes_root(subpath: str) -> bool:
    """Whether any server could read a `..` segment in this path."""
    for _ in range(_MAX_DECODINGS):
        subpath = _NONSTANDARD_SLASH.sub("/", _NONSTANDARD_DOT.sub(".", subpath))
        if _PARENT_SEGMENT.search(subpath):
            return True
        decoded = unquote(subpath)
        if decoded == subpath:
            return False
        subpath = decoded
    return True


def _parameter_names(pair: str) -> set[str]:
    """Every name that some server might parse out of this part of a query."""
    return {unquote_plus(part.partition("=")[0]).partition("[")[0].lower() for part in pair.split(";")}


class TargetUrl:
    """A target's configured URL. A `path_qs` is a path with its query, as in a request line."""

    def __init__(self, url: str, host_header: str = "") -> None:
        parts = urlsplit(url)
        self.scheme = parts.scheme
        self.host = (parts.hostname or "").encode("idna").decode()
        self.port = parts.port or _DEFAULT_PORTS[parts.scheme]
        self.authority = f"[{self.host}]" if ":" in self.host else self.host
        if parts.port:
            self.authority += f":{parts.port}"
        self.path = quote(parts.path, safe=_URL_CHARACTERS) or "/"
        self.basic_authorization = None
        if parts.username is not None:
            login = f"{unquote(parts.username)}:{unquote(parts.password or '')}"
            self.basic_authorization = f"Basic {b64encode(login.encode()).decode()}"
        self.display_url = f"{self.scheme}://{self.authority}{parts.path}"
        self._query = quote(parts.query, safe=_URL_CHARACTERS)
        self._configured_names = {
            name for pair in self._query.split("&") if pair for name in _parameter_names(pair)
        }
        self._host_header = host_header.lower()
        self._base_path = self.path.rstrip("/")

    def path_qs(self, subpath: str = "", query: str = "") -> str:
        return self.with_query(f"{self._base_path}/{subpath}" if subpath else self.path, query)

    def with_query(self, path: str, query: str) -> str:
        """`path` with the configured parameters, which the caller's cannot override."""
        if self._query:
            query = "&".join(filter(None, (self._query, self.without_configured_params(query))))
        return f"{path}?{query}" if query else path

    def without_configured_params(self, query: str) -> str:
        """Remove the configured URL's parameters, which may be secret, from `query`."""
        return "&".join(
            pair for pair in query.split("&") if not _parameter_names(pair) & self._configured_names
        )

    def subpath_of(self, path: str) -> str | None:
        """The part of `path` after the target's own path, or None if it is not under that path."""
        return path[len(self._base_path) :] if f"{path}/".startswith(f"{self._base_path}/") else None

    def _resolve(self, link: str, requested: str) -> SplitResult | None:
        """Resolve a link in the target's response against `requested`. None if it is not a valid URL."""
        try:
            return urlsplit(urljoin(f"{self.scheme}://{self.authority}{requested}", link))
        except ValueError:
            return None

    def sse_endpoint(self, announced: bytes, requested: str) -> tuple[str, str] | None:
        """The path and query of an HTTP+SSE `endpoint` event. Any host in it is ignored."""
        link = self._resolve(announced.decode(errors="replace").strip(), requested)
        if link is None or not link.path.startswith("/"):
            return None
        return quote(link.path, safe=_URL_CHARACTERS), quote(
            self.without_configured_params(link.query), safe=_URL_CHARACTERS
        )

    def slash_redirect(self, location: str, requested: str) -> str | None:
        """The path and query to retry, if the redirect only adds or drops the trailing slash."""
        link = self._resolve_same_host(location, requested)
        path, mark, query = requested.partition("?")
        toggled = path[:-1] if path.endswith("/") else f"{path}/"
        if link and link.path and unquote(link.path) == unquote(toggled) and link.query in ("", query):
            return f"{toggled}{mark}{query}"
        return None

    def public_location(self, location: str, requested: str, public_url: str) -> str:
        """Rewrite a `Location` under the target's URL to the gateway's URL. Any other is unchanged."""
        link = self._resolve_same_host(location, requested)
        if link is None or (subpath := self.subpath_of(link.path)) is None:
            return location
        return urlunsplit(
            ("", "", public_url + subpath, self.without_configured_params(link.query), link.fragment)
        )

    def _resolve_same_host(self, location: str, requested: str) -> SplitResult | None:
        link = self._resolve(location, requested)
        # The scheme is not compared: a target behind a TLS terminator often gets its own wrong.
        implied = f":{_DEFAULT_PORTS[self.scheme]}"
        names = (self.authority.removesuffix(implied), self._host_header.removesuffix(implied))
        return link if link and link.netloc and link.netloc.lower().removesuffix(implied) in names else None


def plain_url(link: str) -> TargetUrl | None:
    """A URL from another's document, if it is valid and every parser finds the same host in it."""
    try:
        url = TargetUrl(link) if _is_plain_url(link) else None
    except ValueError:
        return None
    return url if url and url.host else None


def is_loopback_name(name: str) -> bool:
    try:
        return name == "localhost" or ip_address(name).is_loopback
    except ValueError:
        return False


def is_secure_url(url: str) -> bool:
    """Whether a secret may be sent there: it is https, or http on loopback."""
    try:
        parts = urlsplit(url)
    except ValueError:
        return False
    host = parts.hostname or ""
    return bool(host) and (parts.scheme == "https" or (parts.scheme == "http" and is_loopback_name(host)))
