"""Connections kept for reuse. There is no cap, so open streams never make a request wait."""

import asyncio
import threading
from collections import deque
from weakref import WeakValueDictionary

from sidecar.upstream.connection import UpstreamConnection
from sidecar.upstream.origin import Origin

IDLE_SECONDS = 4.0  # Below the 5 s after which uvicorn and Node close theirs, so that the two never race.


class Pool:
    """It can be made on any thread, and is then used from the event loop alone."""

    def __init__(self, origin: Origin) -> None:
        self.origin = origin
        self._idle: deque[UpstreamConnection] = deque()
        self._sweep: asyncio.TimerHandle | None = None

    def take_idle(self) -> UpstreamConnection | None:
        while self._idle:
            connection = self._idle.pop()
            if connection.loop.time() - connection.idle_since < IDLE_SECONDS and connection.is_open:
                return connection
            connection.close()
        return None

    async def connect(self, timeout: float) -> UpstreamConnection:
        return await self.origin.connect(self._keep, timeout)

    def close(self) -> None:
        if self._sweep:
            self._sweep.cancel()
        while self._idle:
            self._idle.pop().close()

    def _keep(self, connection: UpstreamConnection) -> None:
        connection.idle_since = connection.loop.time()
        self._idle.append(connection)
        if self._sweep is None:
            self._sweep = connection.loop.call_later(IDLE_SECONDS, self._drop_stale)

    def _drop_stale(self) -> None:
        self._sweep, loop = None, asyncio.get_running_loop()
        while self._idle:
            left = self._idle[0].idle_since + IDLE_SECONDS - loop.time()
            if left > 0:
                self._sweep = loop.call_later(left, self._drop_stale)
                return
            self._idle.popleft().close()


class Pools:
    """Targets on one host share a pool, and a reload keeps those that are still in use."""

    def __init__(self) -> None:
        self._pools: WeakValueDictionary[Origin, Pool] = WeakValueDictionary()
        self._lock = threading.Lock()  # A reload builds its targets on a thread.

    def for_origin(self, origin: Origin) -> Pool:
        with self._lock:
            return self._pools.setdefault(origin, Pool(origin))

    def close(self) -> None:
        with self._lock:
            pools = list(self._pools.values())
        for pool in pools:
            pool.close()
