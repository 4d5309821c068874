"""What a client asks a token for (RFC 8707)."""

import re

from sidecar.auth.access_tokens import is_for_clients
from sidecar.auth.issuers import route_of
from sidecar.server.login.errors import OAuthError

_URL = re.compile(r"(https?://[^/?#]+)((?:/[\w.~!$&'()*+,;=:@%/-]{0,500})?)(?:\?[^#]*)?", re.ASCII | re.I)


def route_for(resource: str, public_url: str) -> str:
    """The route that a `resource` names. The gateway's own URL is "", which stands for every target."""
    wanted, own = _canonical(resource), _canonical(public_url)
    if not wanted or not f"{wanted}/".startswith(f"{own}/"):
        raise OAuthError("invalid_target", f"The resource must be {public_url} or a URL under it.")
    route = route_of(wanted.removeprefix(own))
    if route and not is_for_clients(route):
        raise OAuthError("invalid_target", f"The resource must be {public_url}, or a server or agent there.")
    return route


def _canonical(url: str) -> str:
    match = _URL.fullmatch(url)
    if match is None:
        return ""
    origin = match[1].lower()
    return origin.removesuffix(":443" if origin.startswith("https:") else ":80") + match[2].rstrip("/")
