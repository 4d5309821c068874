"""Checks the `Host` and `Origin` headers, for DNS rebinding protection and CORS."""

from functools import lru_cache
from ipaddress import ip_address
from urllib.parse import urlsplit

from multidict import MultiMapping

from sidecar.config import Config
from sidecar.protocol.address import is_loopback_name
from sidecar.protocol.refusal import Refusal

EVERY_INTERFACE = ("", "0.0.0.0", "::")
_EXPOSED = (
    "Mcp-Session-Id, MCP-Protocol-Version, Retry-After, WWW-Authenticate, X-Request-Id, A2A-Extensions, "
    "X-A2A-Extensions, X-RateLimit-Limit, X-RateLimit-Remaining, X-RateLimit-Reset"
)


class Origins:
    def __init__(self, config: Config) -> None:
        self._hosts = {"localhost", *(host_name(host) for host in config.allowed_hosts)}
        self._own_host = None if config.listen.host in EVERY_INTERFACE else host_name(config.listen.host)
        self._origins = set(config.allowed_origins)
        if config.listen.host in EVERY_INTERFACE and not config.allowed_hosts:
            self._hosts.add("*")
        if config.public_url:
            public = urlsplit(config.public_url.lower())
            self._hosts.add(host_name(public.netloc))
            implied_port = ":443" if public.scheme == "https" else ":80"
            self._origins.add(f"{public.scheme}://{public.netloc.removesuffix(implied_port)}")

    def check_host(self, host: str) -> None:
        name = host_name(host)
        if name not in self._hosts and "*" not in self._hosts and not _is_ip(name):
            message = "The gateway does not answer to this Host. Its operator can add it to allowedHosts."
            raise Refusal(421, "host_not_allowed", message)

    def check_own_host(self, host: str) -> None:
        """The stricter check for an embedded gateway: only its listen host and loopback pass."""
        name = host_name(host)
        if name != self._own_host and not is_loopback_name(name):
            raise Refusal(421, "host_not_allowed", "The gateway answers only to the host in its own URL.")

    def cors_headers(self, origin: str) -> dict[str, str]:
        if origin.lower() not in self._origins and "*" not in self._origins and not _is_loopback(origin):
            message = "This Origin may not call the gateway. Its operator can add it to allowedOrigins."
            raise Refusal(403, "origin_not_allowed", message)
        return {"Access-Control-Allow-Origin": origin, "Access-Control-Expose-Headers": _EXPOSED}


def preflight_headers(headers: MultiMapping[str]) -> dict[str, str]:
    return {
        "Access-Control-Allow-Methods": headers["Access-Control-Request-Method"],
        "Access-Control-Allow-Headers": headers.get("Access-Control-Request-Headers", "Authorization"),
        "Access-Control-Max-Age": "600",
    }


@lru_cache(maxsize=256)
def host_name(authority: str) -> str:
    """`Example.com.:8080` as `example.com`, and `[::1]:8080` as `::1`."""
    name, colon, port = authority.rpartition(":")
    has_port = colon and port.isdigit() and (name.endswith("]") or ":" not in name)
    return (name if has_port else authority).removeprefix("[").removesuffix("]").removesuffix(".").lower()


@lru_cache(maxsize=256)
def _is_ip(name: str) -> bool:
    try:
        ip_address(name)
    except ValueError:
        return False
    return True


def _is_loopback(origin: str) -> bool:
    scheme, _, authority = origin.partition("://")
    return scheme in ("http", "https") and is_loopback_name(host_name(authority))
