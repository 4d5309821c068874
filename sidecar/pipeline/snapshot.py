"""A configuration compiled for serving. A request keeps the one it began with, and a reload swaps it."""

from copy import copy
from urllib.parse import urlsplit

from sidecar.auth.authenticator import Authenticator
from sidecar.auth.callers import Caller
from sidecar.auth.controls import Controls
from sidecar.auth.origins import Origins
from sidecar.backends.interface import McpBackend
from sidecar.config import Config
from sidecar.credentials.oauth.user_accounts import AccountCredentials
from sidecar.pipeline.guard import GuardChain, GuardSource
from sidecar.pipeline.mcp_server import FunctionsServer, McpServer
from sidecar.pipeline.target import Agent, Connections, Target


class Snapshot:
    """Building one changes nothing that is serving, so a reload that fails half way does no harm."""

    def __init__(
        self,
        config: Config,
        connections: Connections,
        controls: Controls,
        guards: GuardSource,
        functions: McpBackend | None = None,
        previous: "Snapshot | None" = None,
    ) -> None:
        self.config: Config = config
        self.controls = controls
        self.origins = Origins(config)
        self.public_path = urlsplit(config.public_url or "").path
        secret = config.session_secret
        self._own_seal_keys = (secret.get_secret_value().encode(),) if secret else ()

        self.authenticator: Authenticator = Authenticator(
            config, controls, previous.authenticator if previous else None
        )

        self.servers = {
            name: McpServer(name, own, config, connections)
            for name, own in sorted(config.mcp_servers.items())
        }
        # Those at which each user connects their own account.
        self.account_servers = [
            each for each in self.servers.values() if isinstance(each.credentials, AccountCredentials)
        ]
        self.agents = {
            name: Agent(name, own, config, connections) for name, own in sorted(config.agents.items())
        }
        self.targets: dict[str, Target] = {
            target.key: target for target in (*self.servers.values(), *self.agents.values())
        }
        # The servers of /mcp. Of two with prefixes of one length, the earlier wins a name that both have.
        self.combined = sorted(self.servers.values(), key=lambda server: -len(server.name))
        if functions:
            self.combined.insert(0, FunctionsServer(functions, config, connections))
        self.guards: dict[Target, GuardChain] = {
            server: GuardChain(guards.for_server(server, config)) for server in self.combined
        }
        for agent in self.agents.values():
            self.guards[agent] = GuardChain(guards.for_agent(agent, config))

    @property
    def seal_keys(self) -> tuple[bytes, ...]:
        """`sessionSecret`, or else the store's keys. Empty until this replica has fetched those."""
        return self._own_seal_keys or self.controls.store.seal_keys

    def with_users(self, config: Config) -> "Snapshot":
        """A copy for a configuration in which only the users differ."""
        snapshot = copy(self)
        snapshot.config = config
        snapshot.authenticator = Authenticator(config, self.controls, self.authenticator)
        return snapshot

    def lists(self, target: Target, caller: Caller) -> bool:
        """Whether a target belongs in this caller's lists: they may reach it, and it is not blocked."""
        return target.is_open_to(caller) and not self.guards[target].hides(caller)
