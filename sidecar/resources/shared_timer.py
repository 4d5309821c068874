"""One timer for many callbacks, most of which are cancelled long before they are due."""

import asyncio
import math
import time
from collections.abc import Callable
from itertools import takewhile

_EARLY_SECONDS = 0.001  # uvloop keeps time in whole milliseconds.

Callback = Callable[[], object]


class SharedTimer:
    """Cheaper than a timer for each callback. They fall due in the order added, so give all one delay."""

    def __init__(self) -> None:
        self._due: dict[Callback, float] = {}
        self._timer: asyncio.TimerHandle | None = None
        self._wakes_at = math.inf

    def add(self, callback: Callback, seconds: float) -> None:
        """A callback that is waiting already keeps its time."""
        due = self._due.setdefault(callback, time.monotonic() + seconds)
        if due < self._wakes_at:
            self._sleep_until(due)

    def discard(self, callback: Callback) -> None:
        self._due.pop(callback, None)

    def _sleep_until(self, due: float) -> None:
        if self._timer:
            self._timer.cancel()
        self._wakes_at = due
        self._timer = asyncio.get_running_loop().call_later(due - time.monotonic(), self._wake)

    def _wake(self) -> None:
        self._timer, self._wakes_at, now = None, math.inf, time.monotonic() + _EARLY_SECONDS
        try:
            for callback in list(takewhile(lambda each: self._due[each] <= now, self._due)):
                if self._due.pop(callback, None) is not None:
                    callback()
        finally:
            if self._due:
                self._sleep_until(next(iter(self._due.values())))
