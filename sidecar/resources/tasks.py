"""Work that belongs to the replica, so that no request can cancel it."""

import asyncio
from collections.abc import Coroutine
from typing import Any, TypeVar

T = TypeVar("T")


class ReplicaTasks:
    """Holds each task until it ends, or until `close`."""

    def __init__(self) -> None:
        self._running: set[asyncio.Task[Any]] = set()
        self._finishing: set[asyncio.Task[Any]] = set()
        self._is_closed = False

    def start(self, work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        task = asyncio.create_task(work)
        self._running.add(task)
        task.add_done_callback(self._forget)
        if self._is_closed:  # A message from the bus can still ask for work.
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

    async def close(self, seconds: float = 0) -> None:
        """Cancel every task. Those that must not stop half way get `seconds` first."""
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
