"""The tokens that a replica holds in memory, and the tasks that get new ones."""

import asyncio
import math
from collections.abc import Coroutine, Hashable
from typing import Any, Generic, TypeVar

from sidecar.credentials.oauth.token_endpoint import AccessToken

MAX_SLOTS = 20_000


class Slot:
    """One access token, and the state of its renewal. Times are monotonic."""

    def __init__(self) -> None:
        self.token: AccessToken | None = None
        self.renewal: asyncio.Task[None] | None = None
        self.renewal_began = 0.0
        self.waiters = 0
        self.failure: Exception | None = None  # Of the last renewal.
        self.failures = 0  # In a row.
        self.paused_until = -math.inf  # No renewal starts before this.
        self.futile_until = -math.inf  # The server has rejected a new token too, so a 401 gets no renewal.


S = TypeVar("S", bound=Slot)
T = TypeVar("T")


class Slots(Generic[S]):
    """At most `MAX_SLOTS`. The least recently used goes."""

    def __init__(self, kind: type[S]) -> None:
        self._kind = kind
        self._slots: dict[Hashable, S] = {}

    def __len__(self) -> int:
        return len(self._slots)

    def get(self, key: Hashable) -> S | None:
        return self._slots.get(key)

    def newest_first(self) -> list[Any]:
        """The keys, by their last use."""
        return list(reversed(self._slots))

    def use(self, key: Hashable) -> S:
        slot = self._slots[key] = self._slots.pop(key, None) or self._kind()
        if len(self._slots) > MAX_SLOTS:
            del self._slots[next(iter(self._slots))]
        return slot

    def drop(self, key: Hashable) -> None:
        self._slots.pop(key, None)


class Tasks:
    """Work that belongs to the replica, so that no request can cancel it."""

    def __init__(self) -> None:
        self._running: set[asyncio.Task[Any]] = set()
        self._finishing: set[asyncio.Task[Any]] = set()
        self._is_closed = False

    def start(self, work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        task = asyncio.create_task(work)
        self._running.add(task)
        task.add_done_callback(self._forget)
        if self._is_closed:  # A notice can still arrive.
            task.cancel()
        return task

    async def complete(self, work: Coroutine[Any, Any, T]) -> T:
        """Wait for work that must not stop half way, even if the request that waits is cancelled."""
        task = self.start(work)
        self._finishing.add(task)
        return await asyncio.shield(task)

    def let_finish(self) -> None:
        """Make `close` wait for the current task, which is about to do what cannot be repeated."""
        if (task := asyncio.current_task()) in self._running:
            self._finishing.add(task)

    async def close(self, seconds: float) -> None:
        for task in self._running - self._finishing:
            task.cancel()
        if self._finishing:
            await asyncio.wait(self._finishing, timeout=seconds)
        self._is_closed = True
        for task in self._running:
            task.cancel()
        await asyncio.gather(*self._running, return_exceptions=True)

    def _forget(self, task: asyncio.Task[Any]) -> None:
        self._running.discard(task)
        self._finishing.discard(task)
