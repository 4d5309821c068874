"""One MCP server or A2A agent, worked out once from the configuration."""

from urllib.parse import quote

from sidecar.access import globs
from sidecar.access.callers import Caller
from sidecar.config import AgentConfig, Config, ServerConfig, TargetConfig
from sidecar.protocol import a2a
from sidecar.protocol.address import TargetUrl
from sidecar.protocol.headers import Headers
from sidecar.state.limits import Scope
from sidecar.upstream.http import HttpUpstream
from sidecar.upstream.interface import Upstream
from sidecar.upstream.pool import Pools

ROUTES = {"mcp": "/mcp", "agent": "/a2a"}
NOUNS = {"mcp": "MCP server", "agent": "agent"}


class Target:
    def __init__(self, kind: str, name: str, own: TargetConfig, config: Config, pools: Pools) -> None:
        self.kind = kind
        self.name = name
        self.config = own
        self.title = f"{NOUNS[kind]} {name}"
        self.route = f"{ROUTES[kind]}/{name}"
        self.scope = Scope(kind, name, own.limits)
        self.key = self.scope.key
        self.silence = own.request_timeout or config.request_timeout
        self.url = TargetUrl(own.url or "")
        self.upstream: Upstream = HttpUpstream(
            self.url, pools.for_url(self.url, own.ca_file), config.connect_timeout
        )

        server = own if isinstance(own, ServerConfig) else None
        self.per_user_auth = server.per_user_auth if server else None
        self.tool_scopes = [
            (globs.any_of([pattern]), Scope("tool", f"{name}/{pattern}", limits))
            for pattern, limits in (server.tool_limits if server else {}).items()
        ]
        self.card = own.card if isinstance(own, AgentConfig) else ""
        self.card_paths = (a2a.plain_path(self.card), *a2a.CARD_PATHS) if self.card else ()

        self._headers = Headers({header: value.get_secret_value() for header, value in own.headers.items()})
        if own.authorization_token:
            self._headers.setdefault("Authorization", f"Bearer {own.authorization_token.get_secret_value()}")
        if self.url.basic_authorization:
            self._headers.setdefault("Authorization", self.url.basic_authorization)

    def add_credentials(self, headers: Headers, caller: Caller | None) -> None:
        """The operator's headers, and whatever this target is to be told of the caller."""
        if self._headers:
            for name in [name for name in headers if "_" in name and name.replace("_", "-") in self._headers]:
                headers.popall(name, None)  # CGI-style servers would take it for the operator's.
            headers.update(self._headers)
        if caller is None:
            return
        if self.per_user_auth and self.name in caller.credentials:
            headers["Authorization"] = f"Bearer {caller.credentials[self.name]}"
        if self.config.forward_identity:
            headers["X-Sidecar-User"] = _header_safe(caller.name)
            headers["X-Sidecar-Groups"] = ",".join(_header_safe(group.name) for group in caller.groups)


def _header_safe(name: str) -> str:
    return quote(name, safe="@:|/+=")
