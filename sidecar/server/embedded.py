"""The gateway as a library."""

import asyncio
import secrets
from collections.abc import Callable, Iterable, Mapping
from typing import Any, Self

from sidecar.backends.functions import Functions
from sidecar.config import Address, Config, ConfigError, GroupConfig, from_mapping
from sidecar.server.replica import Replica

_REACHED_AT = {"": "127.0.0.1", "0.0.0.0": "127.0.0.1", "::": "::1"}
_EVERYTHING = "(embedded)"
# Shares of close_timeout: to end in good order, and then to see killed commands go. The rest is margin.
_SHARE_TO_WAIT, _SHARE_TO_REAP = 0.75, 0.15


class Gateway:
    """Serves Python functions, and any configured MCP servers, to an agent behind one private URL.

        async with Gateway(tools=[add]) as gateway:
            run_agent(mcp_url=gateway.url)

    `tools` are sync or async functions: annotations give the schemas, docstrings the descriptions.
    `config` has the keys of a configuration file. It raises ValueError with every problem in it.
    `host` and `port` say where to listen; by default on loopback, on a free port.
    `close_timeout` is the most seconds that `close` takes. Calls in flight get half of them to finish.
    """

    def __init__(
        self,
        tools: Iterable[Callable[..., object]] | None = None,
        config: Mapping[str, Any] | None = None,
        *,
        host: str = "127.0.0.1",
        port: int = 0,
        close_timeout: float = 5.0,
    ) -> None:
        if not 0 <= port <= 65535:
            raise ValueError(f"The port must be from 0 to 65535, not {port}.")
        if not close_timeout > 0:
            raise ValueError(f"close_timeout must be above zero, not {close_timeout}.")
        functions = list(tools or ())
        self._functions = Functions(functions) if functions else None
        self._config = _private_config(config or {}, Address(host.strip("[]"), port))
        self._close_timeout = close_timeout
        self._url: str | None = None
        self._replica: Replica | None = None
        self._starting = asyncio.Lock()
        self._closing: asyncio.Task[None] | None = None
        self._replica_closing: asyncio.Task[None] | None = None

    @property
    def url(self) -> str | None:
        """The MCP endpoint, or None while not running. Its path is the credential, so keep it private."""
        return self._url

    async def start(self) -> None:
        """Begin to listen. Raises OSError if the address is taken, and RuntimeError if already running."""
        async with self._starting:
            if self._replica:
                raise RuntimeError("The gateway is already running.")
            path = f"/mcp/{secrets.token_urlsafe(32)}"
            replica = Replica(self._config, functions=self._functions, secret_path=path)
            await replica.start()
            host, port = replica.address
            self._replica, self._url = replica, f"http://{Address(_REACHED_AT.get(host, host), port)}{path}"

    async def close(self) -> None:
        """Free the port and end every call and server. Safe to repeat, and it finishes even if cancelled."""
        async with self._starting:
            replica, self._replica, self._url = self._replica, None, None
        if replica:
            self._closing = asyncio.create_task(self._shut_down(replica))
        if self._closing and not self._closing.done():
            await asyncio.shield(self._closing)

    async def __aenter__(self) -> Self:
        await self.start()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def _shut_down(self, replica: Replica) -> None:
        # What is left when the time is up finishes by itself, if the event loop lives that long.
        self._replica_closing = asyncio.create_task(replica.close(self._close_timeout / 2))
        try:
            await asyncio.wait([self._replica_closing], timeout=self._close_timeout * _SHARE_TO_WAIT)
        finally:
            replica.kill_commands()
        await asyncio.wait([self._replica_closing], timeout=self._close_timeout * _SHARE_TO_REAP)


def _private_config(given: Mapping[str, Any], address: Address) -> Config:
    """Whoever knows the URL is the anonymous caller, who may reach everything unless told otherwise."""
    try:
        config = from_mapping(given).config
    except ConfigError as error:
        raise ValueError(f"The configuration is not valid:\n{error}") from None
    for index, rule in enumerate(config.rules):
        if rule.action == "approve" and not config.redis:
            raise ValueError(
                f"The configuration is not valid:\nrules[{index}].action: nobody could approve, because an "
                "embedded gateway has no API. Use confirm, or share redis with a gateway that has one"
            )
    group = config.users.anonymous_group or _EVERYTHING
    changes = {
        "listen": address,
        "public_url": None,
        "tls": None,
        "allowed_hosts": ("*",),  # The one route has a stricter check of its own.
        "groups": {_EVERYTHING: GroupConfig()} | config.groups,
        "users": config.users.model_copy(update={"anonymous_group": group}),
        "metrics": config.metrics.model_copy(update={"listen": None}),
    }
    return config.model_copy(update=changes)
