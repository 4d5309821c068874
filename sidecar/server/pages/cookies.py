"""The gateway's own cookies. No script can read them, and no other site's form sends them."""

from typing import NamedTuple
from zlib import crc32

from sidecar.pipeline.exchange import Exchange

SESSION = "session"
MAX_VALUE_BYTES = 4000  # Browsers drop a cookie whose name and value are over 4,096 bytes.


class Cookie(NamedTuple):
    """`value` must be URL-safe text. With no `seconds` it lasts until the browser closes, and 0 clears it."""

    name: str
    value: str = ""
    seconds: float | None = None

    def header(self, exchange: Exchange) -> str:
        # Strict would leave the cookie out when a provider redirects the browser back.
        parts = [
            f"{_full_name(exchange, self.name)}={self.value}",
            f"Path={_path(exchange)}",
            "HttpOnly",
            "SameSite=Lax",
        ]
        if _is_secure(exchange):
            parts.append("Secure")
        if self.seconds is not None:
            parts.append(f"Max-Age={int(self.seconds)}")
        return "; ".join(parts)


def read_cookie(exchange: Exchange, name: str) -> str:
    """Its value, or "". Of several with one name, browsers send first the one with the longest path."""
    start = f"; {_full_name(exchange, name)}="
    sent = "; ".join(["", *exchange.request.headers.getall("Cookie", ())])
    value = sent.partition(start)[2].partition(";")[0]
    return value if value.isascii() else ""


def _path(exchange: Exchange) -> str:
    """__Host- requires /."""
    return "/" if _is_secure(exchange) else exchange.snapshot.public_path or "/"


def _full_name(exchange: Exchange, name: str) -> str:
    """Only this host can set a name with __Host-, so a sibling domain cannot plant a session of its own."""
    if not _is_secure(exchange):
        return f"sidecar-{name}"
    prefix = exchange.snapshot.public_path  # Two gateways may share a host.
    return f"__Host-sidecar-{name}" + (f"-{crc32(prefix.encode()):x}" if prefix else "")


def _is_secure(exchange: Exchange) -> bool:
    return exchange.public_url.lower().startswith("https:")
