"""The tokens that a replica holds in memory."""

import asyncio
import math
from collections.abc import Hashable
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
