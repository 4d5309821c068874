"""What a client can learn from the gateway itself: its targets, and where to get a token (RFC 9728)."""

from urllib.parse import quote

from sidecar.config import JwtConfig
from sidecar.protocol.jsonrpc import Json
from sidecar.proxy.exchange import Exchange
from sidecar.proxy.target import Target

RESOURCE_METADATA = "/.well-known/oauth-protected-resource"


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
    url = f"{exchange.public_url}{RESOURCE_METADATA}{path}"
    return f'Bearer resource_metadata="{quote(url, safe="%/:@[]", errors="replace")}"'


def resource_metadata(exchange: Exchange, jwt: JwtConfig, path: str) -> Json:
    resource = path.removeprefix(RESOURCE_METADATA)
    # A client that builds this address itself puts all of the resource's path after it.
    if f"{resource}/".startswith(f"{exchange.snapshot.public_path}/"):
        resource = resource.removeprefix(exchange.snapshot.public_path)
    return {
        "resource": exchange.public_url + resource,
        "authorization_servers": [jwt.issuer],
        "bearer_methods_supported": ["header"],
    }
