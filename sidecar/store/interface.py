"""The interface that the in-memory store and the Redis store implement."""

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import NamedTuple, Protocol

from sidecar.ratelimit.limits import Decision, LimitRequest, Scope

Clock = Callable[[], float]


class StoreDown(Exception):
    """The shared store is unavailable. The message gives the cause, and holds no credential."""


class HealthChanges(NamedTuple):
    """The result of `Store.sync_health`.

    `records` holds each record that changed since the cursor, and the current value for each `rejected`
    write.
    """

    records: dict[str, bytes]
    rejected: set[str]
    cursor: int


class WaitingView(NamedTuple):
    """The result of `Store.sync_waiting`: the counts at `second`, and the other replicas' reports."""

    second: int
    usage: list[Sequence[int]]
    reports: list[bytes]


class Store(Protocol):
    @property
    def up(self) -> bool: ...

    @property
    def recoveries(self) -> int:
        """How many times the store has come up. After each, it may have lost data."""

    @property
    def seal_keys(self) -> tuple[bytes, ...]:
        """The sealing keys that all replicas share, oldest first. Empty until first fetched."""

    async def start(self) -> None: ...

    async def close(self) -> None: ...

    def now(self) -> float:
        """The store's time, on which every replica agrees."""

    async def admit(self, limit_request: LimitRequest) -> Decision:
        """Check and count a request against all its scopes atomically.

        Raises StoreDown only if `redis.failOpen` is off.
        """

    def release(self, limit_request: LimitRequest) -> None:
        """Free the request's concurrency slots. Safe to repeat, and safe even if `admit` never returned."""

    async def usage(self, scopes: Sequence[Scope]) -> list[Sequence[int]]:
        """Each scope's counts, in the order of MEASURES. While the store is down, the last known ones."""

    def last_known_usage(self, scopes: Sequence[Scope]) -> list[Sequence[int]]:
        """The same as this replica last saw them, with no round trip."""

    async def reset_usage(self, scope: Scope) -> int:
        """Set a scope's counts to zero, but not its slots. Returns the time for `remember_resets`."""

    def remember_resets(self, resets: Mapping[str, int]) -> None:
        """Take each scope key's latest reset on any replica, so that no count from before it is restored."""

    async def sync_waiting(
        self, report: bytes, awaited: Collection[str], scopes: Sequence[Scope]
    ) -> WaitingView:
        """Replace this replica's report of its waiting calls, and read the counts of `scopes` with it.

        Until the next report, or for 2 s, `admit` on other replicas refuses a request that yields to a scope
        whose key is in `awaited`. Raises StoreDown only if `redis.failOpen` is off.
        """

    async def get(self, key: str) -> bytes:
        """A short-lived value, or b"" if there is none."""

    async def compare_and_set(self, key: str, old: bytes, new: bytes, seconds: float) -> bytes:
        """Set `key` to `new` for `seconds` if it holds `old`, and return the previous value.

        Values are UTF-8, and b"" means no value.
        """

    async def generation(self, *, checkpoint: bool = False) -> str:
        """A text that changes whenever the store may have lost a write: at a flush, restart or failover.

        After a `checkpoint`, running replicas also notice if the data is put back as it was before it.
        """

    async def sync_health(self, writes: Mapping[str, tuple[bytes, bytes]], cursor: int) -> HealthChanges:
        """Write health records, and fetch those that changed since `cursor`.

        Each write is (old, new). It applies only if the record is still `old`, or is missing.
        An empty `new` deletes the record.
        """
