"""Work that belongs to the replica, so that no request can cancel it."""

import asyncio
import logging
from collections.abc import Coroutine
from typing import Any, TypeVar

log = logging.getLogger(__name__)

T = TypeVar("T")


class DetachedTasks:
    """Tasks whose results nobody reads. An error that is not one of `expected` is a bug, and is logged."""

    def __init__(self, *expected: type[Exception]) -> None:
        self._expected = expected
        self._running: set[asyncio.Task[object]] = set()

    def __len__(self) -> int:
        return len(self._running)

    def start(self, job: Coroutine[Any, Any, object]) -> asyncio.Task[object]:
        task = asyncio.create_task(job)
        self._running.add(task)
        task.add_done_callback(self._forget)
        return task

    async def close(self, seconds: float = 0) -> None:
        """Cancel what still runs after `seconds`, in which the tasks may start others."""
        deadline = asyncio.get_running_loop().time() + seconds
        while self._running and (left := deadline - asyncio.get_running_loop().time()) > 0:
            await asyncio.wait(self._running, timeout=left)
        for task in self._running:
            task.cancel()
        await asyncio.gather(*self._running, return_exceptions=True)

    def _forget(self, task: asyncio.Task[object]) -> None:
        self._running.discard(task)
        if not task.cancelled() and (error := task.exception()) and not isinstance(error, self._expected):
            log.error("A background task failed", exc_info=error)


class ReplicaTasks:
    """Tasks whose results requests may wait for. It holds each until it ends, or until `close`."""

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
