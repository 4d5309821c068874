"""The connections of one listener: how many there may be, and which are closed to make room.

`limit` counts places. A connection takes one with its first authenticated request. Until then it is a
visitor, of which a few more may be open, so that health checks and refusals can be answered at the limit.
"""

import logging
import resource
import time
from collections import OrderedDict
from collections.abc import Callable
from contextlib import suppress
from itertools import islice
from typing import Protocol

from sidecar.protocol.refusal import Refusal
from sidecar.telemetry.throttled_log import ThrottledWarning

log = logging.getLogger(__name__)

MAX_IDLE_VISITORS = 10_000  # Whatever the limit is, because each takes memory.
GRACE_SECONDS = 0.1  # A visitor has this long to send its request before it can be closed as idle.
_NEAR_THE_LIMIT = 0.9
_MAX_EVICTED_AT_ONCE = 256
_MAX_DESCRIPTORS = 2**20
_MACOS_MAX_DESCRIPTORS = 10_240  # It reports no hard limit, yet may refuse more.
_RESERVED_DESCRIPTORS = 64  # For Redis, files, command servers and the metrics port.


def raise_descriptor_limit() -> None:
    """Each call in flight takes two descriptors, and the usual soft limit is 1024."""
    hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    for wanted in (min(_finite(hard), _MAX_DESCRIPTORS), _MACOS_MAX_DESCRIPTORS):
        with suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (max(descriptor_limit(), wanted), hard))
            return


def descriptor_limit() -> int:
    return _finite(resource.getrlimit(resource.RLIMIT_NOFILE)[0])


def connections_within(descriptors: int) -> int:
    """The limit that leaves each place a descriptor for its target, and room for visitors and the rest."""
    return max((descriptors - _RESERVED_DESCRIPTORS) * 2 // 5, 8)


def too_many_connections() -> Refusal:
    message = "The gateway has as many connections as it can hold. Try again shortly."
    return Refusal(503, "overloaded", message, retry_after=1, headers={"Connection": "close"})


class Connection(Protocol):
    @property
    def has_bytes_in_transit(self) -> bool:
        """Whether a request has arrived and is not yet read, or a reply is not yet sent."""

    def evict(self) -> None: ...


class ConnectionTable:
    def __init__(self, limit: int, clock: Callable[[], float] = time.monotonic) -> None:
        self.limit = limit
        self._clock = clock
        self._open: set[Connection] = set()
        self._places: dict[Connection, bool] = {}  # Whether the place is kept between requests.
        # In both, the longest idle comes first.
        self._idle_visitors: OrderedDict[Connection, float] = OrderedDict()
        self._idle_with_place: OrderedDict[Connection, None] = OrderedDict()
        self._warn = ThrottledWarning(
            log, "The limit of %d connections is reached. Add replicas, or raise maxConnections"
        )

    def __len__(self) -> int:
        return len(self._open)

    @property
    def is_crowded(self) -> bool:
        return len(self._open) > self.limit

    @property
    def is_full(self) -> bool:
        """Whether every place has a request running."""
        return len(self._places) >= self.limit and not self._idle_with_place

    @property
    def can_accept(self) -> bool:
        return len(self._open) < self.limit + max(self.limit // 4, 16)

    def add(self, connection: Connection, idle_seconds: float = 0.0) -> None:
        self._open.add(connection)
        self._idle_visitors[connection] = self._clock() - idle_seconds

    def remove(self, connection: Connection) -> None:
        self._open.discard(connection)
        self._forget(connection)

    def begin_request(self, connection: Connection) -> None:
        self._idle_visitors.pop(connection, None)
        self._idle_with_place.pop(connection, None)

    def end_request(self, connection: Connection) -> None:
        if self._places.get(connection):
            self._idle_with_place[connection] = None
        elif connection in self._open:
            self._places.pop(connection, None)
            self._idle_visitors[connection] = self._clock()

    def give_place(self, connection: Connection, *, keeps_it: bool) -> bool:
        """False if there is none. Without `keeps_it`, the place is given back when the request ends."""
        if connection in self._places or connection not in self._open:
            return True
        if len(self._places) >= self.limit and not self.evict_idle_with_place(1):
            return False
        self._places[connection] = keeps_it
        return True

    def evict_surplus_visitors(self) -> None:
        near_the_limit = len(self._open) - int(self.limit * _NEAR_THE_LIMIT)
        if self.evict_visitors(max(near_the_limit, len(self._idle_visitors) - MAX_IDLE_VISITORS)):
            self.warn_of_limit()

    def evict_visitors(self, count: int) -> int:
        """Close up to `count` idle visitors. Returns how many."""
        if count <= 0:
            return 0
        latest = self._clock() - GRACE_SECONDS
        oldest = islice(self._idle_visitors.items(), _MAX_EVICTED_AT_ONCE)
        return self._evict([connection for connection, since in oldest if since <= latest], count)

    def evict_idle_with_place(self, count: int) -> int:
        return self._evict(list(islice(self._idle_with_place, _MAX_EVICTED_AT_ONCE)), count)

    def warn_of_limit(self) -> None:
        self._warn(self.limit)

    def _evict(self, candidates: list[Connection], count: int) -> int:
        chosen = list(islice((each for each in candidates if not each.has_bytes_in_transit), count))
        for connection in chosen:
            self._forget(connection)  # It counts as open until its descriptor is closed.
            connection.evict()
        return len(chosen)

    def _forget(self, connection: Connection) -> None:
        self.begin_request(connection)
        self._places.pop(connection, None)


def _finite(limit: int) -> int:
    return _MAX_DESCRIPTORS if limit == resource.RLIM_INFINITY else limit
