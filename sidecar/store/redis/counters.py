"""Request counts and concurrency slots in Redis, with a local copy to fall back on while Redis is down."""

import secrets
from collections import deque
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import NamedTuple, TypeVar

import orjson

from sidecar.ratelimit import window_counters
from sidecar.ratelimit.limits import Decision, LimitRequest, Scope
from sidecar.ratelimit.local_limiter import LocalLimiter
from sidecar.ratelimit.window_counters import CREATED_MS, UPDATED_AT, WindowCounters
from sidecar.store.interface import WaitingView
from sidecar.store.redis.deadlines import Deadline
from sidecar.store.redis.scripts import Script, ScriptRunner

_ADMIT = Script("windows", "admit")
_USAGE = Script("windows", "usage")
_WAITING = Script("windows", "waiting")
_RENEW = Script("windows", "renew")
_RESET = Script("windows", "reset")
_RESTORE = Script("windows", "restore")

_SCOPES_PER_CALL = 200  # Keeps any one script short.
_MAX_RELEASES = 10_000  # A release that is dropped in a long outage has expired by its end.

_T = TypeVar("_T")


class _RestoreCall(NamedTuple):
    scope_keys: Sequence[str]
    request: object
    receipt: str


class Counters:
    """Runs the limit scripts, and keeps the local copy up to date.

    Callers must not overlap calls that write: a release could overtake its own admission or a renewal.
    """

    def __init__(self, scripts: ScriptRunner) -> None:
        self._scripts = scripts
        self._limiter = LocalLimiter()
        self._local_counts: dict[str, WindowCounters] = {}  # Admitted locally, and not yet in Redis.
        self._resets: Mapping[str, int] = {}
        self._pending_restore: _RestoreCall | None = None
        self._releases: deque[LimitRequest] = deque(maxlen=_MAX_RELEASES)
        self._counts_key = scripts.key("counts")
        self._slots_prefix = scripts.key("slots:")
        self._awaited_prefix = scripts.key("awaited:")
        self._replica = secrets.token_hex(6)
        self._awaited: Collection[str] = ()  # As last reported.

    async def admit(self, limit_requests: Sequence[LimitRequest], deadline: Deadline) -> list[Decision]:
        """Decide all of `limit_requests`, and send the queued releases, in one round trip."""
        # Each distinct scope and set of limits is sent once, and referred to by its 1-based Lua index.
        scopes: dict[str, int] = {}
        limits: dict[tuple[int, ...], int] = {}
        capped: dict[str, int] = {}  # The scopes with a concurrency limit, in the order of `keys`.
        # For each scope, the requests that let its waiting calls go first.
        yielding: dict[str, list[int]] = {}
        encoded = []
        for limit_request in limit_requests:
            row: list[object] = [limit_request.lease]
            for scope, cost in limit_request.costs:
                number = scopes.setdefault(scope.key, len(scopes) + 1)
                row += (number, limits.setdefault(scope.limits, len(limits) + 1), cost)
                if scope.is_capped:
                    capped[scope.key] = number
            encoded.append(row)
            for scope in limit_request.yields_to:
                yielding.setdefault(scope.key, []).append(len(encoded))
        keys = [self._counts_key]
        for key in capped:
            keys.append(self._slots_prefix + key)

        released = list(self._releases)
        self._releases.clear()
        releases = []
        for limit_request in released:
            for scope in limit_request.capped:
                keys.append(self._slots_prefix + scope.key)
                releases.append((len(keys), limit_request.lease))
        yields = []
        for key, entries in yielding.items():
            keys.append(self._awaited_prefix + key)
            yields.append((len(keys), key, entries))
        request = (releases, list(scopes), list(capped.values()), list(limits), encoded, yields)
        try:
            second, (stored, slots, awaited) = await self._scripts.run(_ADMIT, keys, request, deadline)
        except BaseException:
            self._releases.extend(released)
            raise
        self._cache_counts(scopes, stored, second)
        if capped:
            self._limiter.slots.update(zip(capped, slots, strict=True))
        awaited = set(map(bytes.decode, awaited))
        return [self._limiter.admit(limit_request, second, awaited) for limit_request in limit_requests]

    def admit_locally(self, limit_request: LimitRequest) -> Decision:
        """Decide from the local copy, and remember the cost so that it can be added to Redis later."""
        second = int(self._scripts.now())
        decision = self._limiter.admit(limit_request, second)
        if decision.exhausted is None:
            for scope, cost in limit_request.costs:
                local = self._local_counts.setdefault(scope.key, window_counters.empty())
                window_counters.roll_over(local, second)
                window_counters.add(local, cost)
        return decision

    def drop_remote_slots(self) -> None:
        self._limiter.drop_remote_slots()

    def release(self, limit_request: LimitRequest) -> None:
        self._limiter.release(limit_request)
        self._releases.append(limit_request)

    async def renew(self) -> None:
        """Extend the leases of running calls. This also adds those that Redis lost or never had."""
        leases: dict[str, list[str]] = {}
        for limit_request in self._limiter.leases.values():
            for scope in limit_request.capped:
                leases.setdefault(self._slots_prefix + scope.key, []).append(limit_request.lease)
        for keys in _in_batches(list(leases)):
            with self._scripts.deadline() as deadline:
                await self._scripts.run(_RENEW, keys, [leases[key] for key in keys], deadline)

    async def usage(self, scopes: Sequence[Scope]) -> list[Sequence[int]]:
        counts: list[Sequence[int]] = []
        for batch in _in_batches(scopes):
            names = [scope.key for scope in batch]
            keys = [self._counts_key, *(self._slots_prefix + name for name in names)]
            with self._scripts.deadline() as deadline:
                second, (stored, slots) = await self._scripts.run(_USAGE, keys, names, deadline)
            self._cache_counts(names, stored, second)
            self._limiter.slots.update(zip(names, slots, strict=True))
            counts += (self._limiter.usage(name, second) for name in names)
        return counts

    async def sync_waiting(
        self, report: bytes, awaited: Collection[str], scopes: Sequence[Scope]
    ) -> WaitingView:
        names = [scope.key for scope in scopes]
        capped = [scope.key for scope in scopes if scope.is_capped]
        no_longer = [key for key in self._awaited if key not in awaited]
        self._awaited = awaited
        keys = [self._counts_key, self._scripts.key("waiting")]
        keys += (self._slots_prefix + key for key in capped)
        keys += (self._awaited_prefix + key for key in (*awaited, *no_longer))
        request = (self._replica, report.decode(), names, len(capped), len(awaited))
        with self._scripts.deadline() as deadline:
            second, (stored, slots, others) = await self._scripts.run(_WAITING, keys, request, deadline)
        self._cache_counts(names, stored, second)
        self._limiter.slots.update(zip(capped, slots, strict=True))
        reports = [member[len(self._replica) :] for member in others]
        return WaitingView(second, self.last_known(scopes, second), reports)

    def last_known(self, scopes: Sequence[Scope], second: int) -> list[Sequence[int]]:
        return [self._limiter.usage(scope.key, second) for scope in scopes]

    async def reset(self, key: str) -> int:
        """Zero a scope's counts, and return the time of the reset. See `lua/reset.lua`."""
        at = await self._send_resets([key], [0])
        self._limiter.counts_by_scope.pop(key, None)
        return at

    def remember_resets(self, resets: Mapping[str, int]) -> None:
        """Also drop the local copies from before them, which would otherwise count while Redis is down."""
        self._resets = resets
        rows = self._limiter.counts_by_scope
        for key in rows.keys() & resets.keys():
            if rows[key][CREATED_MS] < resets[key]:
                del rows[key]
                self._local_counts.pop(key, None)

    async def _send_resets(self, scope_keys: Sequence[str], times: Sequence[int]) -> int:
        with self._scripts.deadline() as deadline:
            _, at = await self._scripts.run(_RESET, [self._counts_key], (scope_keys, times), deadline)
        return int(at)

    async def restore_all(self) -> None:
        """Write every known count back to Redis, which may have lost data. See `lua/restore.lua`."""
        resets = self._resets
        for batch in _in_batches(list(resets)):
            await self._send_resets(batch, [resets[key] for key in batch])
        await self._send_pending_restore()
        counted = [
            key for key, row in self._limiter.counts_by_scope.items() if any(window_counters.counts(row))
        ]
        await self._restore(counted, may_be_behind=True)

    async def upload_local_counts(self) -> None:
        """Add to Redis what was admitted locally since `restore_all`."""
        await self._restore(list(self._local_counts), may_be_behind=False)

    async def _restore(self, scope_keys: list[str], *, may_be_behind: bool) -> None:
        for batch in _in_batches(scope_keys):
            second = int(self._scripts.now())
            scopes = []
            for key in batch:
                known = self._limiter.window_counts(key, second)
                local = self._local_counts.pop(key, window_counters.empty())
                window_counters.roll_over(local, known[UPDATED_AT])
                seen = [known[window] - own for window, own in enumerate(window_counters.counts(local))]
                scopes.append((known[CREATED_MS], known[UPDATED_AT], seen, window_counters.counts(local)))
            receipt = self._scripts.key(f"receipt:{secrets.token_hex(8)}")
            self._pending_restore = _RestoreCall(batch, (may_be_behind, batch, scopes), receipt)
            await self._send_pending_restore()

    async def _send_pending_restore(self) -> None:
        """Send the restore call that Redis has not confirmed yet, if there is one.

        A call whose reply was lost may have run. Its receipt key keeps it from running twice.
        """
        if self._pending_restore:
            scope_keys, request, receipt = self._pending_restore
            keys = [self._counts_key, receipt]
            with self._scripts.deadline() as deadline:
                second, stored = await self._scripts.run(_RESTORE, keys, request, deadline)
            self._pending_restore = None
            self._cache_counts(scope_keys, stored, second)
            self._limiter.drop_remote_slots()

    def _cache_counts(self, scope_keys: Collection[str], stored: bytes, second: int) -> None:
        fetched: list[WindowCounters] = orjson.loads(stored)
        for row in fetched:
            # Redis's clock went back. Requests admitted locally must still fall in the row's windows.
            if row[UPDATED_AT] > second:
                row[UPDATED_AT] = second
        self._limiter.replace_counts(zip(scope_keys, fetched, strict=True), second)
        if self._local_counts:
            for key in self._local_counts.keys() & scope_keys:
                window_counters.merge(self._limiter.window_counts(key, second), self._local_counts[key])


def _in_batches(items: Sequence[_T]) -> Iterator[Sequence[_T]]:
    for start in range(0, len(items), _SCOPES_PER_CALL):
        yield items[start : start + _SCOPES_PER_CALL]
