"""Which headers cross the gateway, in each direction."""

import re
from collections.abc import Callable
from functools import lru_cache

from multidict import CIMultiDict, MultiMapping, istr

Headers = CIMultiDict[str]

# Names that are set on every request. Headers would convert a plain string each time.
ACCEPT_ENCODING = istr("Accept-Encoding")
CONTENT_LENGTH = istr("Content-Length")
CONTENT_TYPE = istr("Content-Type")
HOST = istr("Host")
REQUEST_ID = istr("X-Request-Id")

# With these, a target may send less than the whole reply.
PARTIAL_OR_CACHED = ("Range", "If-Range", "If-None-Match", "If-Modified-Since")

_HOP_BY_HOP = frozenset(
    [
        "connection",
        "keep-alive",
        "proxy-authenticate",
        "proxy-authorization",
        "proxy-connection",
        "te",
        "trailer",
        "transfer-encoding",
        "upgrade",
        "http2-settings",
    ]
)
_CALLERS_OWN = frozenset(
    [
        "authorization",
        "x-api-key",
        "cookie",
        "origin",
        "forwarded",
        "x-real-ip",
        "x-remote-user",
        "x-remote-groups",
    ]
)
_CALLERS_OWN_PREFIXES = ("x-forwarded-", "x-auth-", "x-sidecar-")
# The body is sent on whole and decoded, to a host of another name.
_SET_BY_GATEWAY = frozenset(
    ["host", "content-length", "content-encoding", "expect", "accept-encoding", "x-request-id"]
)
# The gateway checks these under their real names. CGI-style servers also accept underscores.
_CHECKED = frozenset(["mcp-session-id", "mcp-method", "mcp-name"])
# A browser would apply most of these to the whole origin. NEL reports the URL of every page to a third party.
_TARGETS_OWN = frozenset(
    [
        "set-cookie",
        "clear-site-data",
        "strict-transport-security",
        "content-security-policy",
        "nel",
        "report-to",
        "x-request-id",
    ]
)
_USUAL_TYPES = frozenset(["application/json", "application/a2a+json", "text/event-stream"])
_INERT_TYPE = re.compile(
    r"[ \t]*(?:text/(?:plain|csv|markdown|event-stream)|(?:image(?!/svg)|audio|video|font)/[\w.-]+"
    r"|application/(?:(?:[\w.-]+\+)?json|x-ndjson|octet-stream|pdf|zip|gzip))[ \t]*(?:;[^,]*)?",
    re.ASCII | re.IGNORECASE,
)


@lru_cache(maxsize=1024)
def _reaches_target(name: str) -> bool:
    spelled = name.lower().replace("_", "-")
    if spelled in _CHECKED:
        return "_" not in name
    dropped = spelled in _HOP_BY_HOP or spelled in _CALLERS_OWN or spelled in _SET_BY_GATEWAY
    return not dropped and not spelled.startswith(_CALLERS_OWN_PREFIXES)


@lru_cache(maxsize=1024)
def _reaches_client(name: str) -> bool:
    spelled = name.lower()
    return not (spelled in _HOP_BY_HOP or spelled in _TARGETS_OWN or spelled.startswith("access-control-"))


def for_target(headers: MultiMapping[str]) -> Headers:
    return _passed(headers, _reaches_target)


def for_client(headers: MultiMapping[str]) -> Headers:
    passed = _passed(headers, _reaches_client)
    # Targets share their origin with the gateway's pages, so nothing of theirs may run a script there.
    if not _is_inert(",".join(passed.getall("content-type", ()))):
        passed["Content-Security-Policy"] = "sandbox"
    return passed


def _is_inert(content_type: str) -> bool:
    """Whether no browser would run a script in it. Of several types, a browser takes the last."""
    return content_type in _USUAL_TYPES or bool(_INERT_TYPE.fullmatch(content_type))


def _passed(headers: MultiMapping[str], passes: Callable[[str], bool]) -> Headers:
    passed = CIMultiDict(headers)
    for name in headers:
        if not passes(name):
            passed.popall(name, None)
    for options in headers.getall("connection", ()):
        for name in options.split(","):
            passed.popall(name.strip(), None)
    return passed


def encode_head(start_line: str, headers: Headers) -> bytes:
    lines = [start_line, *map(": ".join, headers.items()), "", ""]
    text = "".join(lines)
    if "\r" in text or "\n" in text or "\0" in text:
        raise ValueError("a CR, LF or NUL in a header would let its text pass for another header")
    return "\r\n".join(lines).encode("utf-8", "surrogateescape")
