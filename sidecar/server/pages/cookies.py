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
            f"Path={_path(exchange, self.name)}",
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


def _path(exchange: Exchange, name: str) -> str:
    """The session is kept from other applications on the host.

    The other cookies open nothing by themselves, but must not be planted. So they take / for __Host-.
    """
    is_narrow = name == SESSION or not _is_secure(exchange)
    return (exchange.snapshot.public_path if is_narrow else "") or "/"


def _full_name(exchange: Exchange, name: str) -> str:
    """Browsers let only an HTTPS page set a name with either prefix, and only this host one with __Host-."""
    if not _is_secure(exchange):
        return f"sidecar-{name}"
    if _path(exchange, name) != "/":
        return f"__Secure-sidecar-{name}"
    prefix = exchange.snapshot.public_path  # Two gateways may share a host.
    return f"__Host-sidecar-{name}" + (f"-{crc32(prefix.encode()):x}" if prefix else "")


def _is_secure(exchange: Exchange) -> bool:
    return exchange.public_url.lower().startswith("https:")
