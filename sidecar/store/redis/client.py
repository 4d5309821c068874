"""Connects to a single Redis, a Sentinel group or a Cluster."""

import asyncio
import itertools
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

import hiredis
from pydantic import SecretStr
from redis.asyncio import ConnectionPool, Redis, RedisCluster, Sentinel
from redis.asyncio.connection import AbstractConnection, SSLConnection, parse_url
from redis.asyncio.retry import Retry
from redis.asyncio.sentinel import SentinelConnectionPool
from redis.backoff import NoBackoff

from sidecar.config import Address, RedisConfig
from sidecar.network import tls
from sidecar.store.redis.connections import ClusterName, TcpConnection, TlsConnection, TlsNodeConnection

Client = Redis | RedisCluster

_DEFAULT_POOL_SIZE = 8
_SENTINEL_TIMEOUT_SECONDS = 0.5  # Short, so that a dead sentinel leaves time to ask the next.
_DISCONNECT_SECONDS = 1.0


class RedisConnector:
    """Owns the Redis client, and replaces it after a failure to drop stale connections and routes."""

    def __init__(self, config: RedisConfig) -> None:
        self._config = config
        self._client: Client | None = None
        # The Sentinel and Cluster clients fail a call, rather than queue it, when their pool is busy.
        self._connections = asyncio.Semaphore(_pool_size(config))
        self._idle_connection: AbstractConnection | None = None
        self._has_replied = False
        self._seed_configs = [config]
        self._connect_attempts = itertools.count()
        self._cluster_name = ClusterName(_server_options(config).get("host", ""))

    def connect(self, config: RedisConfig) -> Client:
        return _client_for(config, self._cluster_name)

    async def execute(self, *command: object) -> Any:
        async with self._connections:
            if self._client is None:
                self._client = self.connect(
                    self._seed_configs[next(self._connect_attempts) % len(self._seed_configs)]
                )
            if isinstance(self._client, Redis):
                reply = await self._execute_directly(self._client, command)
            else:
                execute: Callable[..., Any] = self._client.execute_command
                reply = await execute(*command)
            self._has_replied = True
            return reply

    async def _execute_directly(self, client: Redis, command: tuple[Any, ...]) -> Any:
        """Run a command on a connection that is kept out of the pool between calls.

        Going through the client and its pool would cost more than the command itself.
        """
        pool = client.connection_pool
        connection, self._idle_connection = self._idle_connection, None
        connection = connection or await pool.get_connection()  # type: ignore[no-untyped-call]
        try:
            await connection.send_packed_command(hiredis.pack_command(command), check_health=False)
            return await connection.read_response()  # If interrupted, it drops the connection.
        finally:
            if self._idle_connection is None and self._client is client and connection.is_connected:
                self._idle_connection = connection
            else:
                await pool.release(connection)

    async def reconnect(self) -> None:
        """Drop the client, so that the next command connects again.

        A Cluster client that has had a reply since the last call is kept for one more try, because
        discovering the route again depends on other nodes too.
        """
        has_replied, self._has_replied = self._has_replied, False
        if isinstance(self._client, RedisCluster):
            if has_replied:
                return
            if len(seeds := seed_configs(self._config, self._client)) > 1:
                self._seed_configs = seeds
        await self.disconnect()

    async def master_moved(self) -> bool:
        """Whether Sentinel now names another master.

        After a planned failover the old master accepts writes for a few more seconds, and then discards them.
        """
        pool = _sentinel_pool(self._client)
        if pool is not None:
            connected_to = pool.master_address
            with suppress(Exception):  # Keep using a working master while no sentinel answers.
                return bool(await pool.get_master_address() != connected_to)  # type: ignore[no-untyped-call]
        return False

    async def disconnect(self) -> None:
        client, self._client, self._idle_connection = self._client, None, None
        if client is not None:
            await close_client(client)


def seed_configs(config: RedisConfig, cluster: RedisCluster) -> list[RedisConfig]:
    """`config`, and then a copy for each other known node, because the configured one may fail."""
    others = {Address(node.host, int(node.port)) for node in cluster.get_nodes()} - {config.address}
    return [config, *(config.model_copy(update={"address": node}) for node in sorted(others))]


async def close_client(client: Client) -> None:
    """Also closes its connections to the sentinels. It never raises."""
    pool = _sentinel_pool(client)
    with suppress(Exception):
        async with asyncio.timeout(_DISCONNECT_SECONDS):
            for each in (client, *(pool.sentinel_manager.sentinels if pool else ())):
                await each.aclose()


def _client_for(config: RedisConfig, cluster_name: ClusterName) -> Client:
    """Build a client that connects on first use."""
    options = _server_options(config)
    from_scheme = options.pop("connection_class", None)
    uses_tls = config.tls or from_scheme is SSLConnection
    transport = TlsConnection if uses_tls else from_scheme or TcpConnection
    common: dict[str, Any] = (_tls_options(config) if uses_tls else {}) | {
        "retry": Retry(NoBackoff(), 0),  # A script that may have run must not run again.
        "socket_timeout": None,  # Timeouts come from deadlines.py.
        "protocol": 2,
        "driver_info": None,  # Saves each new connection a round trip.
    }
    options = common | options | {"max_connections": _pool_size(config)}

    if config.sentinel:
        sentinel_options = common | {
            "ssl": uses_tls,
            "username": config.sentinel.username,
            "password": _secret_value(config.sentinel.password),
            "socket_timeout": _SENTINEL_TIMEOUT_SECONDS,
            "socket_connect_timeout": _SENTINEL_TIMEOUT_SECONDS,
        }
        sentinels = Sentinel(config.sentinel.addresses, sentinel_kwargs=sentinel_options)
        for sentinel in sentinels.sentinels:
            sentinel.connection_pool.connection_class = transport
        master: Redis = sentinels.master_for(config.sentinel.master, ssl=uses_tls, **options)
        return master
    if config.cluster:
        options.pop("db", None)
        cluster = RedisCluster(ssl=uses_tls, require_full_coverage=False, **options)
        _connect_nodes_with(cluster, partial(TlsNodeConnection, cluster_name) if uses_tls else transport)
        return cluster
    return Redis.from_pool(ConnectionPool(transport, **options))


def _connect_nodes_with(cluster: RedisCluster, connection_class: Any) -> None:
    """RedisCluster, unlike a pool, has no argument for this."""
    cluster.get_connection_kwargs()["connection_class"] = connection_class
    for node in cluster.startup_nodes:
        node.connection_class = connection_class


def _tls_options(config: RedisConfig) -> dict[str, Any]:
    return {
        "ssl_ca_certs": str(config.ca_file) if config.ca_file else None,
        "ssl_include_verify_flags": [tls.ADDED_FLAGS],
        "ssl_exclude_verify_flags": [tls.REMOVED_FLAGS],
    }


def _pool_size(config: RedisConfig) -> int:
    return config.pool_size or _DEFAULT_POOL_SIZE


def _sentinel_pool(client: Client | None) -> SentinelConnectionPool | None:
    pool = getattr(client, "connection_pool", None)
    return pool if isinstance(pool, SentinelConnectionPool) else None


def _server_options(config: RedisConfig) -> dict[str, Any]:
    options: dict[str, Any] = dict(parse_url(config.url.get_secret_value())) if config.url else {}
    if config.address:
        options |= {"host": config.address.host or "localhost", "port": config.address.port}
    explicit = {"username": config.username, "password": _secret_value(config.password), "db": config.db}
    return options | {name: value for name, value in explicit.items() if value}


def _secret_value(secret: SecretStr | None) -> str | None:
    return secret.get_secret_value() if secret else None
