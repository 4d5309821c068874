"""Which server to check: one given by its URL, or by its name in the configuration."""

import re
from pathlib import Path
from typing import NamedTuple

from sidecar import config
from sidecar.config import Config, ServerConfig
from sidecar.config.addresses import http_url
from sidecar.protocol.address import TargetUrl

# A person is waiting, so a bare URL gets a shorter timeout than the gateway's default.
_URL_TIMEOUT = "30s"
_URL_HINT = "a URL starts with http:// or https://"


class UnknownServer(Exception):
    pass


class CheckedServer(NamedTuple):
    name: str
    server: ServerConfig
    config: Config

    def with_timeout(self, seconds: float) -> "CheckedServer":
        return self._replace(server=self.server.model_copy(update={"request_timeout": seconds}))


def is_url(name_or_url: str) -> bool:
    return "://" in name_or_url


def find(name_or_url: str, config_file: Path | None) -> CheckedServer:
    return _at_url(name_or_url.strip()) if is_url(name_or_url) else _named(name_or_url, config_file)


def _at_url(url: str) -> CheckedServer:
    try:
        server = {"url": http_url(url), "requestTimeout": _URL_TIMEOUT}
    except ValueError as error:
        raise UnknownServer(f"The URL {error}.") from None
    settings = config.from_mapping({"proxy": "env", "mcpServers": {"server": server}}).config
    return CheckedServer(TargetUrl(url).display_url, settings.mcp_servers["server"], settings)


def _named(name: str, config_file: Path | None) -> CheckedServer:
    # The error does not quote the name, which may be a mistyped URL with a password.
    if not re.fullmatch(r"[\w.-]+", name):
        raise UnknownServer(f"That is neither a server's name nor a URL; {_URL_HINT}.")
    settings = config.load(config_file, pins=False).config
    if name in settings.mcp_servers:
        return CheckedServer(name, settings.mcp_servers[name], settings)
    if name in settings.agents:
        raise UnknownServer(f"{name} is an A2A agent, and only MCP servers can be checked.")
    if not settings.mcp_servers:
        raise UnknownServer(
            f"No MCP server is configured. Name a file with --config, or give a URL; {_URL_HINT}."
        )
    raise UnknownServer(
        f"No MCP server is named {name}. The configuration has: {', '.join(settings.mcp_servers)}."
    )
