"""The tools that a server's `pin` file accepts."""

from hashlib import sha256
from pathlib import Path

from sidecar.config import ConfigError, ServerConfig
from sidecar.config.resolver import Resolver
from sidecar.protocol import json_skim, tool_pins
from sidecar.protocol.json_skim import TooManyValues
from sidecar.telemetry.redaction import Redactor


class PinnedTools:
    """Reads the file, so make it off the event loop."""

    def __init__(self, name: str, server: ServerConfig, path: Path) -> None:
        try:
            tools = tool_pins.parse(Resolver().read_text(path), path)
        except ValueError as error:  # It has changed since the configuration was checked.
            raise ConfigError([f"mcpServers.{name}.pin: {error}"], [path]) from None
        self._digests = frozenset(map(_digest, tools))
        self._hide = Redactor.of_server(server).hide  # As `sidecar check` did before it wrote the file.

    def accepts(self, tool: object) -> bool:
        """Whether an entry of the server's list is in the file. One that is too large to compare is not."""
        try:
            return _digest(tool_pins.canonical(self._hide(json_skim.load_all(tool)))) in self._digests
        except (TooManyValues, ValueError, RecursionError):
            return False


def _digest(tool: object) -> bytes:
    return sha256(tool_pins.as_text(tool).encode()).digest()
