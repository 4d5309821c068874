"""Telling a client where to get a token: OAuth protected resource metadata (RFC 9728)."""

import re
from urllib.parse import quote

from sidecar.auth import access_tokens
from sidecar.auth.authenticator import presented_key
from sidecar.config import Config
from sidecar.frontends.mcp_sse import POST_PREFIX
from sidecar.pipeline.exchange import Exchange

PATH = "/.well-known/oauth-protected-resource"
_is_route = re.compile(r"/(mcp|a2a|v1|admin)(/|$)").match


def challenge(exchange: Exchange) -> str:
    """The `WWW-Authenticate` of a 401."""
    servers = _authorization_servers(exchange.snapshot.config)
    if not servers:
        return "Bearer"
    # A client knows its server by the URL that it was given, not by an HTTP+SSE endpoint.
    resource = exchange.request.path.partition(f"/{POST_PREFIX}")[0]
    url = f"{exchange.public_url}{PATH}{resource}"
    # Clients sign in at the first issuer, which might refuse the scopes of another.
    scopes = next(iter(servers.values()))
    scope = f', scope="{" ".join(scopes)}"' if scopes else ""
    is_own_token = (presented_key(exchange.request.headers) or "").startswith(access_tokens.PREFIX)
    error = ', error="invalid_token"' if is_own_token else ""
    return f'Bearer resource_metadata="{quote(url, safe="%/:@[]", errors="replace")}"{scope}{error}'


async def serve(exchange: Exchange, resource: str) -> None:
    public_path = exchange.snapshot.public_path
    # A client that builds this address itself includes publicUrl's path, which may itself be /mcp.
    inner = resource.removeprefix(public_path)
    if f"{resource}/".startswith(f"{public_path}/") and (_is_route(inner) or not _is_route(resource)):
        resource = inner
    servers = _authorization_servers(exchange.snapshot.config)
    scopes = list(dict.fromkeys(scope for own in servers.values() for scope in own))
    exchange.response.send_json(
        {
            "resource": exchange.public_url + resource,
            "authorization_servers": list(servers),
            "bearer_methods_supported": ["header"],
            **({"scopes_supported": scopes} if scopes else {}),
        }
    )


def _authorization_servers(config: Config) -> dict[str, tuple[str, ...]]:
    """Each with its scopes. With `login` the gateway is the first, and needs none."""
    own: dict[str, tuple[str, ...]] = {str(config.public_url): ()} if config.login else {}
    return own | {issuer.issuer: issuer.scopes for issuer in config.issuers}
