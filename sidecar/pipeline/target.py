"""Targets, compiled from the configuration. `mcp_server.py` has the kind that is an MCP server."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from sidecar.auth import globs
from sidecar.auth.callers import Caller
from sidecar.backends.interface import McpBackend
from sidecar.backends.registry import BackendRegistry
from sidecar.config import AgentConfig, Config, TargetConfig
from sidecar.credentials.oauth.state import OAuthState
from sidecar.credentials.static import Credentials
from sidecar.health.tracker import endpoint_key
from sidecar.network.tls import TlsFiles
from sidecar.pipeline.discovery import DiscoveredEndpoints, Unresolved, WatchedNames
from sidecar.pipeline.endpoints import Endpoint, Endpoints, endpoint_id, url_ids
from sidecar.protocol import a2a
from sidecar.protocol.address import TargetUrl
from sidecar.ratelimit.limits import Scope
from sidecar.upstream.http import HttpUpstream
from sidecar.upstream.origin import Origin
from sidecar.upstream.pool import Pools


@dataclass
class Connections:
    """A replica's connection pools, sessions, child processes and tokens. They outlive a reload."""

    pools: Pools = field(default_factory=Pools)
    names: WatchedNames = field(default_factory=WatchedNames)
    backends: BackendRegistry = field(default_factory=BackendRegistry)
    oauth: OAuthState = field(default_factory=OAuthState)
    # By target and user, the endpoint of the gateway's own session. The least recently used comes first.
    session_endpoints: dict[tuple[str, str], str] = field(default_factory=dict)
    # Gives a user's backend for a server with `isolation: user`. The replica sets it.
    isolated_backend: Callable[[Any, str], McpBackend] | None = None

    async def close(self) -> None:
        self.oauth.is_closing = True
        await self.backends.close()
        await self.oauth.close()
        self.names.close()
        self.pools.close()


class Target:
    kind: str
    noun: str
    route_root: str
    listing: str  # The route that lists the targets of this kind.

    def __init__(self, name: str, own: TargetConfig, config: Config, connections: Connections) -> None:
        self.name = name
        self.title = f"{self.noun} {name}"
        self.route = f"{self.route_root}/{name}"
        self.scope = Scope(self.kind, name, own.limits)
        self.tool_scopes: Sequence[tuple[globs.Matcher, Scope]] = ()
        self.key = self.scope.key
        self.read_timeout = own.request_timeout or config.request_timeout
        self.connect_timeout = config.connect_timeout
        self.failure_threshold = config.target_health.failure_threshold

        host = next((value for header, value in own.headers.items() if header.lower() == "host"), None)
        host_header = host.get_secret_value() if host else ""
        # The first endpoint's, to show and to test for. Send to an attempt's endpoint instead.
        self.url = TargetUrl((own.all_urls or ("http://localhost/",))[0], host_header)
        self.endpoints = _endpoints(self, own, config, connections, host_header)
        self.upstream = self.endpoints.current[0].upstream  # None for a command and for Python functions.
        if len(own.urls) > 1:
            self.url.basic_authorization = None  # Each endpoint is sent its own.
        self.credentials = Credentials(self.title, own, self.url)

    def is_open_to(self, caller: Caller) -> bool:
        return caller.may_reach(self.kind, self.name)


class Agent(Target):
    kind, noun, route_root, listing = "agent", "agent", "/a2a", "/v1/agents"

    def __init__(self, name: str, own: AgentConfig, config: Config, connections: Connections) -> None:
        super().__init__(name, own, config, connections)
        self.card = own.card
        self.card_paths = (a2a.normalize_path(own.card), *a2a.CARD_PATHS)


def _endpoints(
    target: Target, own: TargetConfig, config: Config, connections: Connections, host_header: str
) -> Endpoints:
    key, title, urls = target.key, target.title, own.all_urls
    if not urls:
        return Endpoints(title, [Endpoint(endpoint_id(""), key, target.url, None, None)])
    proxy = config.proxy if own.proxy is None else own.proxy
    files, timeout = TlsFiles(own.ca_file, own.cert_file, own.key_file), config.connect_timeout

    def endpoint(id: str, text: str, origin: Origin, address: str = "") -> Endpoint:
        url = TargetUrl(text, host_header)
        upstream = HttpUpstream(url, connections.pools.for_origin(origin), timeout)
        health_key = endpoint_key(key, id) if address or len(urls) > 1 else key
        return Endpoint(id, health_key, url, upstream, (text, origin), address)

    origins = [Origin.of(TargetUrl(text), proxy, files) for text in urls]
    if not own.discovery:
        return Endpoints(title, list(map(endpoint, url_ids(urls), urls, origins)))

    def at(address: str) -> Endpoint:
        return endpoint(endpoint_id(address), urls[0], origins[0]._replace(host=address), address)

    unresolved = Endpoint("unresolved", endpoint_key(key, "unresolved"), target.url, Unresolved(), None)
    return DiscoveredEndpoints(title, connections.names.for_host(target.url.host), at, unresolved)
