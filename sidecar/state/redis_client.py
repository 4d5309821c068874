"""Building a client for a single Redis, a Sentinel group or a Cluster."""

from typing import Any

from pydantic import SecretStr
from redis.asyncio import BlockingConnectionPool, Redis, RedisCluster, Sentinel
from redis.asyncio.connection import SSLConnection, parse_url
from redis.asyncio.retry import Retry
from redis.backoff import NoBackoff

from sidecar.config import RedisConfig

Client = Redis | RedisCluster

_DEFAULT_POOL_SIZE = 8
_SENTINEL_TIMEOUT_SECONDS = 0.5  # Short, so that a dead sentinel leaves time to ask the next.


def connect(config: RedisConfig) -> Client:
    """A client that dials on first use."""
    options = _server_options(config)
    uses_tls = options.pop("connection_class", None) is SSLConnection or config.tls
    tls = {"ssl_ca_certs": str(config.ca_file)} if uses_tls and config.ca_file else {}
    # A script that may have run must not run again, and the link keeps its own deadlines.
    common: dict[str, Any] = {"retry": Retry(NoBackoff(), 0), "protocol": 2, "socket_timeout": None, **tls}

    if config.sentinel:
        asking = common | {
            "ssl": uses_tls,
            "username": config.sentinel.username,
            "password": _reveal(config.sentinel.password),
            "socket_timeout": _SENTINEL_TIMEOUT_SECONDS,
            "socket_connect_timeout": _SENTINEL_TIMEOUT_SECONDS,
        }
        sentinels = Sentinel(config.sentinel.addresses, sentinel_kwargs=asking)
        master: Redis = sentinels.master_for(config.sentinel.master, ssl=uses_tls, **common, **options)
        return master
    if config.cluster:
        options.pop("db", None)
        return RedisCluster(ssl=uses_tls, require_full_coverage=False, **common, **options)
    if uses_tls:
        options["connection_class"] = SSLConnection
    size = config.pool_size or _DEFAULT_POOL_SIZE
    return Redis.from_pool(BlockingConnectionPool(max_connections=size, timeout=None, **common | options))


async def disconnect(client: Client) -> None:
    await client.aclose()
    group = getattr(getattr(client, "connection_pool", None), "sentinel_manager", None)
    for sentinel in group.sentinels if group else ():
        await sentinel.aclose()


def _server_options(config: RedisConfig) -> dict[str, Any]:
    options: dict[str, Any] = dict(parse_url(config.url.get_secret_value())) if config.url else {}
    if config.address:
        options |= {"host": config.address.host or "localhost", "port": config.address.port}
    explicit = {"username": config.username, "password": _reveal(config.password), "db": config.db}
    return options | {name: value for name, value in explicit.items() if value}


def _reveal(secret: SecretStr | None) -> str | None:
    return secret.get_secret_value() if secret else None
