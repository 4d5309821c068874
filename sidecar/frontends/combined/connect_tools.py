"""`NAME_connect`, the one tool that a server shows under `/mcp` until the caller has connected an account."""

from sidecar.credentials.oauth.user_accounts import AccountCredentials
from sidecar.credentials.per_user import ConsentNeeded
from sidecar.pipeline.catalog import ListResult
from sidecar.pipeline.list_entries import TOOLS, Entries
from sidecar.pipeline.mcp_server import McpServer
from sidecar.pipeline.snapshot import Snapshot
from sidecar.protocol.jsonrpc import Json
from sidecar.protocol.mcp_names import ServerNames

_OWN_NAME = "connect"


class ConnectTools:
    """Those of one configuration. They are the gateway's, so no tool rule or toolset pattern hides them."""

    def __init__(self, snapshot: Snapshot) -> None:
        self.lists = {server: _list_of_one(server) for server in snapshot.account_servers}
        self.by_name = {entries[_OWN_NAME].listed_name: server for server, entries in self.lists.items()}

    def in_place_of(self, fetched: dict[McpServer, ListResult]) -> dict[McpServer, Entries]:
        """A list for each server that has given none because it needs the caller's consent."""
        return {
            server: entries
            for server, entries in self.lists.items()
            if isinstance(fetched.get(server), ConsentNeeded)
        }


def result(server: McpServer, fetched: ListResult) -> Json:
    """`fetched` is the server's list of tools for the caller, or why there is none."""
    assert isinstance(server.credentials, AccountCredentials)
    name, url, is_connected = server.name, server.credentials.connect_url, isinstance(fetched, Entries)
    text = (
        f"Ask the user to open {url} in a browser, to connect their account at {name}. Its tools then appear."
    )
    if is_connected:
        text = f"The user's account at {name} is connected. List the tools again to see those of {name}."
    return {
        "content": [{"type": "text", "text": text}],
        "structuredContent": {"server": name, "connected": is_connected, "consent_url": url},
    }


def _list_of_one(server: McpServer) -> Entries:
    entries = Entries(ServerNames(server.name, server.prefix, max_length=server.names.max_length))
    tool = {
        "name": _OWN_NAME,
        "description": (
            f"Get the link at which the user connects their account at {server.name}. "
            f"The tools of {server.name} appear once they have."
        ),
        "inputSchema": {"type": "object", "properties": {}},
        "annotations": {"readOnlyHint": True, "openWorldHint": False},
    }
    entries.add(TOOLS, tool)
    return entries
