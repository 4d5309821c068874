"""The bus of a fleet, on Redis pub/sub.

Each replica listens on two channels: the fleet's and its own. A message is its topic, a space and its bytes.
"""

import asyncio
import logging
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from redis.asyncio import RedisCluster
from redis.asyncio.connection import AbstractConnection, parse_url
from redis.exceptions import NoPermissionError

from sidecar.config import RedisConfig
from sidecar.store.interface import StoreDown
from sidecar.store.pubsub.bus import Bus
from sidecar.store.redis.client import Client, RedisConnector, close_client, seed_configs
from sidecar.store.redis.deadlines import Deadline, Deadlines
from sidecar.store.redis.monitored import CONNECT_SECONDS, MonitoredConnection

log = logging.getLogger(__name__)

HEARTBEAT_SECONDS = 1.0
RETRY_SECONDS = 0.25
RETRY_DENIED_SECONDS = 30.0
MAX_PENDING_BYTES = 16 << 20

_MAX_MISSED_HEARTBEATS = 2
_PENDING_OVERHEAD_BYTES = 4096  # Roughly what a waiting sender holds, so that tiny messages are bounded too.
_EVERYONE = "all"


class RedisBus(Bus):
    def __init__(
        self, config: RedisConfig, *, connector: Callable[[RedisConfig], RedisConnector] = RedisConnector
    ) -> None:
        super().__init__()
        self._config = config
        self._connector = connector(config)
        self._sender = MonitoredConnection(self._connector, config.timeout, self._probe)
        # Unlike keys, channels are shared by all of a server's databases.
        self._channel_prefix = f"{config.key_prefix}:{{v1}}:bus:v1:{_database(config)}:"
        self._seed_configs = deque([config])
        self._listen_task: asyncio.Task[None] | None = None
        self._is_listening = False
        self._is_closed = False
        self._has_named_permission = False
        self._missed_heartbeats = 0
        self._pending_bytes = 0

    @property
    def is_listening(self) -> bool:
        return self._is_listening

    async def close(self) -> None:
        self._is_closed = True
        if self._listen_task:
            await _cancel(self._listen_task)
        await self._sender.close()

    async def _send(self, topic: str, message: bytes, to: str | None) -> bool:
        size = len(message) + _PENDING_OVERHEAD_BYTES
        if self._pending_bytes + size > MAX_PENDING_BYTES or to == _EVERYONE:
            return False
        channel = self._channel_prefix + (_EVERYONE if to is None else to)
        self._pending_bytes += size
        try:
            receivers = await self._sender.run(
                lambda _: self._execute("PUBLISH", channel, b"%s %s" % (topic.encode(), message))
            )
        except NoPermissionError:
            self._name_permission()
            return False
        except StoreDown:
            return False
        finally:
            self._pending_bytes -= size
        # A Cluster node counts only the receivers that are connected to it.
        return to is None or self._config.cluster or receivers > 0

    async def _probe(self, _: Deadline) -> None:
        with suppress(NoPermissionError):  # That is an answer too.
            await self._execute("GET", self._channel_prefix)

    async def _execute(self, *command: object) -> Any:
        try:
            return await self._connector.execute(*command)
        except NoPermissionError:
            raise
        except Exception as error:  # redis-py also raises other types than its own.
            raise StoreDown(str(error) or type(error).__name__) from None

    def _name_permission(self) -> None:
        if not self._has_named_permission:
            self._has_named_permission = True
            log.warning(
                "Redis does not let replicas push messages to each other. "
                "Add `+publish +subscribe &%s:*` to the ACL of the gateway's user",
                self._config.key_prefix,
            )

    def _listen(self) -> None:
        if self._listen_task is None and not self._is_closed:
            self._listen_task = asyncio.create_task(self._keep_listening())

    async def _keep_listening(self) -> None:
        while not self._is_closed:  # redis-py can swallow a cancellation.
            pause = RETRY_SECONDS
            try:
                await self._listen_until_failure()
            except NoPermissionError:
                self._name_permission()
                pause = RETRY_DENIED_SECONDS
            except Exception as error:  # The store already warns when Redis is down.
                log.debug("The bus is not listening: %s", error)
            if not self._is_closed:
                await asyncio.sleep(pause)

    async def _listen_until_failure(self) -> None:
        client = self._connector.connect(self._seed_configs[0])
        self._seed_configs.rotate()
        try:
            with Deadline(Deadlines(CONNECT_SECONDS)):
                connection = await self._subscribe(client)
            self._is_listening, self._missed_heartbeats = True, 0
            self._report_gap()
            receiving = asyncio.create_task(self._receive(connection))
            try:
                await self._send_heartbeats(receiving)
            finally:
                self._is_listening = False
                await _cancel(receiving)
        finally:
            await close_client(client)

    async def _subscribe(self, client: Client) -> AbstractConnection:
        connection: AbstractConnection
        if isinstance(client, RedisCluster):
            await client.initialize()
            self._seed_configs = deque(seed_configs(self._config, client))
            node = client.get_node_from_key(self._channel_prefix)
            assert node is not None
            connection = node.acquire_connection()
        else:
            connection = await client.connection_pool.get_connection()  # type: ignore[no-untyped-call]
        channels = [self._channel_prefix + name for name in (_EVERYONE, self.address)]
        await connection.send_command("SUBSCRIBE", *channels)
        for _ in channels:
            await connection.read_response()
        return connection

    async def _receive(self, connection: AbstractConnection) -> None:
        with suppress(Exception):  # Whatever the cause, the remedy is to subscribe again.
            while self._is_listening:
                _, _, data = await connection.read_response()
                topic, _, message = data.partition(b" ")
                if topic:
                    self._deliver(topic.decode(errors="replace"), message)
                else:
                    self._missed_heartbeats = 0
                await asyncio.sleep(0)  # Reading a buffered message does not yield to other tasks.

    async def _send_heartbeats(self, receiving: asyncio.Task[None]) -> None:
        """Send empty messages to this replica, and return once they stop arriving or the connection ends.

        That finds a dead connection, and also one to a server that is no longer the master.
        """
        while self._missed_heartbeats < _MAX_MISSED_HEARTBEATS and not self._is_closed:
            self._missed_heartbeats += 1
            await self._send("", b"", self.address)
            await asyncio.wait([receiving], timeout=HEARTBEAT_SECONDS)
            if receiving.done():
                return


def _database(config: RedisConfig) -> int:
    in_url = parse_url(config.url.get_secret_value()).get("db", 0) if config.url else 0
    return config.db or in_url


async def _cancel(task: asyncio.Task[None]) -> None:
    task.cancel()
    await asyncio.wait([task])
