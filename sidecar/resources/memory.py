"""Counting the bytes of bodies, events and lists that the replica holds, against `maxBufferedBytes`."""

import sys

from sidecar.protocol.refusal import Refusal

_SHARES = 4  # One owner may hold a quarter.


class OutOfMemory(Refusal):
    def __init__(self) -> None:
        message = "The gateway is holding too many large messages at once. Try again shortly."
        super().__init__(503, "overloaded", message, retry_after=1)


class MemoryBudget:
    """An owner is a user, a server's shared process or session, or the cache of lists."""

    def __init__(self, capacity: int = sys.maxsize) -> None:
        self.capacity = capacity
        self.total = 0
        self._by_owner: dict[str, int] = {}

    def held_by(self, owner: str) -> int:
        return self._by_owner.get(owner, 0)

    def change(self, owner: str, growth: int, *, force: bool = False) -> None:
        """Raises OutOfMemory, and changes nothing, if the growth does not fit."""
        own = self._by_owner.get(owner, 0) + growth
        if (
            growth > 0
            and not force
            and (self.total + growth > self.capacity or own > self.capacity // _SHARES)
        ):
            raise OutOfMemory
        self.total += growth
        if own:
            self._by_owner[owner] = own
        else:
            self._by_owner.pop(owner, None)


class Reservation:
    """The size of one buffer. Resize it to 0 when the buffer is gone."""

    __slots__ = ("_budget", "_owner", "size")

    def __init__(self, budget: MemoryBudget, owner: str) -> None:
        self.size = 0
        self._budget = budget
        self._owner = owner

    def resize(self, size: int) -> None:
        if size != self.size:
            self._budget.change(self._owner, size - self.size)
            self.size = size
