"""What a client can learn from the gateway itself: its targets, and where to get a token (RFC 9728)."""

import re
from urllib.parse import quote

from sidecar.config import JwtConfig
from sidecar.protocol.jsonrpc import Json
from sidecar.proxy.exchange import Exchange
from sidecar.proxy.sessions import ENDPOINT
from sidecar.proxy.target import Target

RESOURCE_METADATA = "/.well-known/oauth-protected-resource"
_is_route = re.compile(r"/(mcp|a2a|v1|admin)(/|$)").match


def _reachable(exchange: Exchange, kind: str) -> list[Target]:
    targets = exchange.snapshot.targets[kind].values()
    return [target for target in targets if exchange.caller.may_reach(kind, target.name)]


def _servers(exchange: Exchange) -> Json:
    return {"servers": [{"name": each.name, "url": each.route} for each in _reachable(exchange, "mcp")]}


def _agents(exchange: Exchange) -> Json:
    agents = _reachable(exchange, "agent")
    return {
        "agents": [{"name": each.name, "url": each.route, "card": each.route + each.card} for each in agents]
    }


LISTINGS = {"/v1/mcp/servers": _servers, "/v1/agents": _agents}


def challenge(exchange: Exchange, path: str) -> str:
    if exchange.snapshot.config.jwt is None:
        return "Bearer"
    resource = path.partition(f"/{ENDPOINT}")[0]  # A client knows its server by the URL that it was given.
    url = f"{exchange.public_url}{RESOURCE_METADATA}{resource}"
    return f'Bearer resource_metadata="{quote(url, safe="%/:@[]", errors="replace")}"'


def resource_metadata(exchange: Exchange, jwt: JwtConfig, path: str) -> Json:
    resource, public_path = path.removeprefix(RESOURCE_METADATA), exchange.snapshot.public_path
    # A client that builds this address itself includes publicUrl's path, which may itself be /mcp.
    inner = resource.removeprefix(public_path)
    if f"{resource}/".startswith(f"{public_path}/") and (_is_route(inner) or not _is_route(resource)):
        resource = inner
    return {
        "resource": exchange.public_url + resource,
        "authorization_servers": [jwt.issuer],
        "bearer_methods_supported": ["header"],
    }
