"""Time limits that a stalled event loop does not use up, since a busy replica is no slow Redis."""

import asyncio
import time

from sidecar.state.store import StoreDown

_CHECKS = 5  # However long the loop stalls, it costs a deadline no more than this share of its time.


class Deadlines:
    """Deadlines of one length. They share a timer, since one each would cost a tenth of a call."""

    def __init__(self, seconds: float) -> None:
        self.seconds = seconds
        self.step = seconds / _CHECKS
        self._running: set[Deadline] = set()
        self._is_checking = False

    def begin(self, deadline: "Deadline") -> None:
        self._running.add(deadline)
        if not self._is_checking:
            self._is_checking = True
            asyncio.get_running_loop().call_later(self.step, self._check)

    def end(self, deadline: "Deadline") -> None:
        self._running.discard(deadline)

    def _check(self) -> None:
        self._running = {deadline for deadline in self._running if deadline.count_down()}
        self._is_checking = bool(self._running)
        if self._running:
            soonest = min(deadline.remaining for deadline in self._running)
            asyncio.get_running_loop().call_later(min(self.step, soonest), self._check)


class Deadline:
    """Like `asyncio.timeout`, but it raises StoreDown."""

    __slots__ = ("_cancels", "_counted_at", "_deadlines", "_left", "_task")

    def __init__(self, deadlines: Deadlines) -> None:
        task = asyncio.current_task()
        assert task is not None
        self._task = task
        self._cancels = task.cancelling()
        self._deadlines = deadlines
        self._left = deadlines.seconds
        self._counted_at = time.monotonic()

    @property
    def remaining(self) -> float:
        """The least time that is left."""
        return self._left - min(time.monotonic() - self._counted_at, self._deadlines.step)

    def count_down(self) -> bool:
        """False once the time is up."""
        self._left, self._counted_at = self.remaining, time.monotonic()
        if self._left <= 0:
            self._task.cancel()
        return self._left > 0

    def __enter__(self) -> "Deadline":
        self._deadlines.begin(self)
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        self._deadlines.end(self)
        if self._left <= 0 and self._task.uncancel() <= self._cancels and kind is asyncio.CancelledError:
            raise StoreDown(f"no answer within {self._deadlines.seconds * 1000:.0f} ms") from None
