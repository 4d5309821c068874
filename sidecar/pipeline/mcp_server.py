"""An MCP server as a target: its tools' limits, its names under `/mcp`, and its backend."""

from sidecar.auth import globs
from sidecar.auth.callers import Caller
from sidecar.auth.policy import Policy
from sidecar.backends.http_transport import HttpTransport
from sidecar.backends.interface import McpBackend, McpRequest
from sidecar.backends.registry import MAX_SESSIONS, SessionKey, backend_key
from sidecar.backends.stdio import Launcher
from sidecar.config import Config, ServerConfig
from sidecar.credentials.oauth.direct_grants import ClientCredentials, ExchangeCredentials
from sidecar.credentials.oauth.user_accounts import AccountCredentials
from sidecar.credentials.per_user import PerUserCredentials
from sidecar.pipeline.endpoints import Endpoint
from sidecar.pipeline.pinned_tools import PinnedTools
from sidecar.pipeline.target import Connections, Target
from sidecar.protocol.mcp_names import ServerNames, uri_label
from sidecar.ratelimit.limits import Scope

_OAUTH_CREDENTIALS: dict[str, type[AccountCredentials | ClientCredentials | ExchangeCredentials]] = {
    "authorization_code": AccountCredentials,
    "client_credentials": ClientCredentials,
    "token_exchange": ExchangeCredentials,
}


class McpServer(Target):
    kind, noun, route_root, listing = "mcp", "MCP server", "/mcp", "/v1/mcp/servers"

    def __init__(self, name: str, own: ServerConfig, config: Config, connections: Connections) -> None:
        super().__init__(name, own, config, connections)
        self.config = own
        self.connections = connections
        self.pinned = PinnedTools(name, own, own.pin) if own.pin else None
        self.prefix = f"{name}_"  # Of its tools and prompts under /mcp, unless the configuration chooses one.
        self.names = _names(
            name, own, config, self.prefix if own.prefix is None else own.prefix and f"{own.prefix}_"
        )
        self.tool_scopes = [
            (globs.any_of([pattern]), Scope("tool", f"{name}/{pattern}", limits))
            for pattern, limits in own.tool_limits.items()
        ]
        if own.per_user_auth:
            self.credentials = PerUserCredentials(self.title, own, self.url, name, own.per_user_auth)
        elif own.oauth:
            credentials = _OAUTH_CREDENTIALS[own.oauth.grant]
            self.credentials = credentials(name, self.title, own, self.url, config, connections.oauth)
        self._backends = connections.backends
        self.backend_key = backend_key(name, own, config.max_body_bytes)
        self._session_endpoints = connections.session_endpoints
        self._isolated_backend = connections.isolated_backend
        self._max_bytes = config.max_body_bytes
        self.command = connections.backends.command(name, own, config.max_body_bytes) if own.command else None
        self._shared_backend: McpBackend | None = self.command

    @property
    def is_shared(self) -> bool:
        """Whether all users reach one process, which then cannot say whom a message is about."""
        return self._shared_backend is not None and not self.config.isolation

    def policy_for(self, caller: Caller) -> Policy | None:
        return caller.policy(self.name)

    def launch_private(self) -> Launcher:
        """Starts the command for one user."""
        return self._backends.launcher(self.name, self.config, self._max_bytes, is_private=True)

    def session_endpoint(self, caller: Caller | None) -> str:
        """The id of the endpoint that the caller stays on at this replica, if any."""
        return self._session_endpoints.get((self.key, caller.id if caller else ""), "")

    def backend(self, caller: Caller | None, endpoint: Endpoint, request: McpRequest) -> McpBackend:
        """The gateway's own MCP client for one endpoint. Reach it through `Attempt.mcp`."""
        if self.config.isolation and caller and self._isolated_backend:
            return self._isolated_backend(self, caller.id)
        if self.command:  # With `isolation`, this process serves only probes and `sidecar check`.
            return self.command.for_user(caller.id if caller else "")
        if self._shared_backend:
            return self._shared_backend
        assert endpoint.upstream
        # A server may tie its session to whoever it was told had opened it.
        user, identity = (caller.id, self.credentials.identity(caller)) if caller else ("", None)
        if self._backends.is_full and not self.endpoints.only:  # Each further endpoint needs a session.
            self.note_session(caller, endpoint)
        key = SessionKey(self.backend_key, f"{endpoint.id}:{user}", request.client, request.conversation)
        # A session keeps its connections, so a new proxy or certificate needs a new one.
        settings = identity, endpoint.settings
        if session := self._backends.session(key, settings):
            return session
        transport = HttpTransport(endpoint.url, endpoint.upstream, self._max_bytes)
        return self._backends.add_session(key, settings, transport, self.config.type == "sse")

    def note_session(self, caller: Caller | None, endpoint: Endpoint) -> None:
        known, user = self._session_endpoints, caller.id if caller else ""
        known.pop((self.key, user), None)
        known[self.key, user] = endpoint.id
        if len(known) > MAX_SESSIONS:
            del known[next(iter(known))]


class FunctionsServer(McpServer):
    """An embedding application's own tools. They keep their names, and no group's rules apply to them."""

    def __init__(self, functions: McpBackend, config: Config, connections: Connections) -> None:
        super().__init__("(functions)", ServerConfig(), config, connections)
        self.title, self.prefix, self._shared_backend = "application", "", functions
        self.names = _names(self.name, self.config, config, "")

    def is_open_to(self, caller: Caller) -> bool:
        return True

    def policy_for(self, caller: Caller) -> None:
        return None


def _names(name: str, own: ServerConfig, config: Config, prefix: str) -> ServerNames:
    labels = frozenset(() if prefix else map(uri_label, config.mcp_servers))
    return ServerNames(name, prefix, own.rename, config.max_tool_name_length, labels)
