"""The official SDKs' servers and clients, of either generation, as a test sees them.

The two generations cannot share an environment, so each runs in a process of its own:

    with SdkServer("mcp", CURRENT) as server, SdkClients(LEGACY) as clients:
        async with clients.connect("mcp", url=f"{server.url}/json-stateful/mcp") as client:
            assert await client.call_tool(name="add", arguments={"a": 1, "b": 2}) == "3"
"""

import asyncio
import contextlib
import functools
import json
import sys
import urllib.request
from dataclasses import dataclass
from pathlib import Path

import pytest

from tests.support.processes import CHECKOUT, PATIENCE, ServerProcess


@dataclass(frozen=True)
class Generation:
    python: Path
    servers: dict[str, str]
    clients: dict[str, str]

    def command(self, module, *arguments):
        if not self.python.exists():
            pytest.skip("needs the environment with the older SDKs: run `make setup`")
        return [self.python, "-m", f"tests.support.{module}", *arguments]


# mcp 2.x and a2a-sdk 1.x
CURRENT = Generation(
    python=Path(sys.executable),
    servers={
        "mcp": "sdk_mcp_server",
        "mcp-variety": "sdk_mcp_variety",
        "a2a": "sdk_a2a_agent",
        "talking": "sdk_mcp_talking_server",
    },
    clients={"mcp": "sdk_mcp_client", "a2a": "sdk_a2a_client", "talking": "sdk_mcp_talking_client"},
)
# mcp 1.x and a2a-sdk 0.3
LEGACY = Generation(
    python=CHECKOUT / ".venv-legacy/bin/python",
    servers={"mcp": "sdk_mcp_server", "mcp-variety": "sdk_mcp_variety", "a2a": "sdk_a2a_agent_legacy"},
    clients={
        "mcp": "sdk_mcp_client_legacy",
        "a2a": "sdk_a2a_client_legacy",
        "talking": "sdk_mcp_talking_client",
    },
)


class _SdkProcess(ServerProcess):
    def __init__(self, command):
        super().__init__({"PYTHONPATH": str(CHECKOUT)})
        self._command = command

    def command(self):
        return [*self._command, self.port]


class SdkServer(_SdkProcess):
    """The MCP servers or the A2A agents of one generation. Their modules say what is served where."""

    def __init__(self, protocol, generation=CURRENT):
        super().__init__(generation.command(generation.servers[protocol]))

    def take_requests(self):
        """The `method`, `path` and `headers` of each request that arrived since the last look."""
        with urllib.request.urlopen(f"{self.url}/_requests") as reply:
            return json.load(reply)


class SdkClients(_SdkProcess):
    """Runs any number of one generation's clients."""

    def __init__(self, generation=CURRENT):
        super().__init__(generation.command("sdk_driver"))
        self._modules = generation.clients

    @contextlib.asynccontextmanager
    async def connect(self, protocol, **options):
        """The options are those of `connect` in the client's module."""
        reader, writer = await asyncio.open_connection("127.0.0.1", self.port, limit=2**26)
        with contextlib.closing(writer):
            client = RemoteClient(reader, writer)
            await client.ask(self._modules[protocol], **options)
            yield client
            await client.ask("close")


class SdkError(Exception):
    """What the SDK raised, as its user would read it."""


class RemoteClient:
    """Has the methods of `Session` in the client's module, with keyword arguments only.

    `events` gets what the client hears while a call is under way.
    """

    def __init__(self, reader, writer):
        self._reader = reader
        self._writer = writer
        self.events = []

    def __getattr__(self, method):
        return functools.partial(self.ask, method)

    async def ask(self, method, /, **arguments):
        self._writer.write(json.dumps([method, arguments]).encode() + b"\n")
        while True:
            match json.loads(await asyncio.wait_for(self._reader.readline(), PATIENCE)):
                case {"event": event}:
                    self.events.append(event)
                case {"result": result}:
                    return result
                case {"error": message}:
                    raise SdkError(message)
                case {"lost": message}:
                    raise ConnectionError(f"the SDK gave up its whole session: {message}")
