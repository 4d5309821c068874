"""The MCP SDK's everything-server, which has every feature of the protocol. It serves at /mcp."""

import sys

from tests.support.processes import CHECKOUT, ServerProcess

_SOURCE = CHECKOUT / ".tools/everything-server/examples/servers/everything-server"


class EverythingServer(ServerProcess):
    """`make .tools/everything-server/.installed` fetches it."""

    def __init__(self):
        super().__init__({"PYTHONPATH": str(_SOURCE)})

    def command(self):
        return [sys.executable, "-m", "mcp_everything_server", "--port", self.port, "--log-level", "WARNING"]
