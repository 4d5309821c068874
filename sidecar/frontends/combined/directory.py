"""The servers, names and toolsets of one configuration, compiled once for `/mcp`."""

from collections.abc import Mapping
from typing import NamedTuple

from sidecar.auth import globs
from sidecar.config import ToolsetConfig
from sidecar.frontends.combined.connect_tools import ConnectTools
from sidecar.pipeline.mcp_server import McpServer
from sidecar.pipeline.snapshot import Snapshot
from sidecar.protocol.mcp_names import ServerNames, uri_label


class Reading(NamedTuple):
    """One way to read a name. `name` is the server's own, unless it `is_shortened`."""

    server: McpServer
    name: str
    prefix_length: int
    is_shortened: bool = False


class Toolset:
    """`/mcp` itself is the toolset with no name and no `config`.

    `servers` are in the order in which they win a name that several could own.
    """

    def __init__(
        self, name: str, config: ToolsetConfig | None, ranked: Mapping[McpServer, ServerNames]
    ) -> None:
        patterns = config.tools if config else ["*"]
        is_named = globs.servers_of(patterns)
        self.name = name
        self.search = bool(config and config.search)
        self.matcher = globs.any_of(config.tools) if config else None
        self.servers = [server for server in ranked if is_named(server.name)]
        self.readings: dict[tuple[str, str], list[Reading]] = {}  # Kept by `name_owners`, by field and name.
        self._by_prefix: dict[str, set[int]] = {}  # Positions in `servers`.
        for position, server in enumerate(self.servers):
            for prefix in (ranked[server].prefix, server.prefix):
                self._by_prefix.setdefault(prefix, set()).add(position)
        self._prefix_lengths = {len(prefix) for prefix in self._by_prefix}

    def has(self, server: McpServer, tool: str) -> bool:
        return self.matcher is None or bool(self.matcher(f"{server.name}/{tool}"))

    def with_prefix_of(self, name: str) -> list[McpServer]:
        """The servers whose prefix, or whose own name and an underscore, this name starts with."""
        found = {each for length in self._prefix_lengths for each in self._by_prefix.get(name[:length], ())}
        return [self.servers[position] for position in sorted(found)]


class Directory:
    def __init__(self, snapshot: Snapshot) -> None:
        config = snapshot.config
        self.by_label = {uri_label(name): server for name, server in snapshot.servers.items()}
        names = [(each, each.names) for each in snapshot.combined]
        # An application's own functions come first, and then the longer prefix.
        names.sort(key=lambda each: (each[0].name in snapshot.servers, -len(each[1].prefix)))
        self.names = dict(names)
        self.may_clash = set(self.names) if config.max_tool_name_length else _overlapping(self.names)
        self.connect_tools = ConnectTools(snapshot)
        self.toolsets = {
            name: Toolset(name, own, self.names) for name, own in {"": None, **config.toolsets}.items()
        }


def _overlapping(names: Mapping[McpServer, ServerNames]) -> set[McpServer]:
    """The servers whose prefix starts another's, or starts with another's."""
    found, first = set(), None
    # A prefix sorts just before its extensions.
    for server in sorted(names, key=lambda each: names[each].prefix):
        if first and names[server].prefix.startswith(names[first].prefix):
            found |= {first, server}
        else:
            first = server
    return found
