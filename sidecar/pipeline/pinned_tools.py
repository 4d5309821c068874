"""The tools that a server's `pin` file accepts."""

import logging
from contextlib import suppress
from hashlib import sha256
from pathlib import Path

from sidecar.config import ConfigError, ServerConfig
from sidecar.config.resolver import Resolver
from sidecar.protocol import json_skim, tool_pins
from sidecar.protocol.json_skim import TooManyValues
from sidecar.protocol.jsonrpc import Json
from sidecar.telemetry.redaction import Redactor
from sidecar.telemetry.throttled_log import ThrottledWarning

log = logging.getLogger(__name__)

_WARNING = "MCP server %s: the tool %r differs from the pin, and is hidden and refused. Run: sidecar check %s"


class PinnedTools:
    """Reads the file, so make it off the event loop."""

    def __init__(self, name: str, server: ServerConfig, path: Path) -> None:
        try:
            tools = tool_pins.parse(Resolver().read_text(path), path)
        except ValueError as error:  # It has changed since the configuration was checked.
            raise ConfigError([f"mcpServers.{name}.pin: {error}"], [path]) from None
        self.digests = frozenset(map(_digest, tools))
        self._hide = Redactor.of_server(server).hide  # As `sidecar check` did before it wrote the file.
        self.mismatches = 0  # How often a tool has been listed that is new or differs.
        self._server = name
        self._warn = ThrottledWarning(log, _WARNING)

    def accepts(self, tool: Json) -> bool:
        """Whether an entry of the server's list is in the file. One that is too large to compare is not."""
        with suppress(TooManyValues, ValueError, RecursionError):
            if _digest(tool_pins.canonical(self._hide(json_skim.load_all(tool)))) in self.digests:
                return True
        self.mismatches += 1
        self._warn(self._server, tool["name"][:80], self._server)
        return False


def _digest(tool: object) -> bytes:
    return sha256(tool_pins.as_text(tool).encode()).digest()
