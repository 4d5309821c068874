"""The in-memory store, for a single replica without Redis."""

import secrets
import time
from collections.abc import Collection, Mapping, Sequence

from sidecar.ratelimit.limits import Decision, LimitRequest, Scope
from sidecar.ratelimit.local_limiter import LocalLimiter
from sidecar.store.interface import Clock, HealthChanges, WaitingView

_SWEEP_SECONDS = 60


class MemoryStore:
    up = True
    recoveries = 0

    def __init__(self, clock: Clock | None = None) -> None:
        self.seal_keys = (secrets.token_bytes(32),)
        self._clock = clock or time.time
        self._limiter = LocalLimiter()
        self._values: dict[str, tuple[bytes, float]] = {}
        self._swept_at = 0.0
        self._records: dict[str, tuple[bytes, int]] = {}
        self._cursor = 0
        self._generation = secrets.token_hex(8)

    async def start(self) -> None:
        pass

    async def close(self) -> None:
        pass

    def now(self) -> float:
        return self._clock()

    async def admit(self, limit_request: LimitRequest) -> Decision:
        return self._limiter.admit(limit_request, int(self.now()))

    def release(self, limit_request: LimitRequest) -> None:
        self._limiter.release(limit_request)

    async def usage(self, scopes: Sequence[Scope]) -> list[Sequence[int]]:
        return self.last_known_usage(scopes)

    def last_known_usage(self, scopes: Sequence[Scope]) -> list[Sequence[int]]:
        second = int(self.now())
        return [self._limiter.usage(scope.key, second) for scope in scopes]

    async def reset_usage(self, scope: Scope) -> int:
        self._limiter.counts_by_scope.pop(scope.key, None)
        return int(self.now() * 1000)

    def remember_resets(self, resets: Mapping[str, int]) -> None:
        pass  # Nothing restores counts here.

    async def sync_waiting(
        self, report: bytes, awaited: Collection[str], scopes: Sequence[Scope]
    ) -> WaitingView:
        second = int(self.now())
        return WaitingView(second, [self._limiter.usage(scope.key, second) for scope in scopes], [])

    async def get(self, key: str) -> bytes:
        value, expiry = self._values.get(key, (b"", 0))
        return value if expiry > self.now() else b""

    async def compare_and_set(self, key: str, old: bytes, new: bytes, seconds: float) -> bytes:
        found, now = await self.get(key), self.now()
        if found == old:
            self._values[key] = (new, now + seconds)
        if now - self._swept_at > _SWEEP_SECONDS:
            self._swept_at = now
            self._values = {key: entry for key, entry in self._values.items() if entry[1] > now}
        return found

    async def generation(self, *, checkpoint: bool = False) -> str:
        return self._generation

    async def sync_health(self, writes: Mapping[str, tuple[bytes, bytes]], cursor: int) -> HealthChanges:
        rejected = set()
        for key, (old, new) in writes.items():
            if self._records.get(key, (old, 0))[0] != old:
                rejected.add(key)
            elif new:
                self._cursor += 1
                self._records[key] = (new, self._cursor)
            else:
                self._records.pop(key, None)
        changed = {key: text for key, (text, at) in self._records.items() if at > cursor or key in rejected}
        return HealthChanges(changed, rejected, self._cursor)
