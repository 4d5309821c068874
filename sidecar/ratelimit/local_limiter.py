"""Checks limits against counts in memory. `store/redis/lua/admit.lua` applies the same rule in Redis."""

import math
from collections import Counter
from collections.abc import Container, Iterable

from sidecar.ratelimit import window_counters, windows
from sidecar.ratelimit.limits import SLOT_RETRY_SECONDS, SLOTS, Decision, LimitRequest, LimitStatus
from sidecar.ratelimit.window_counters import UPDATED_AT, WindowCounters


class LocalLimiter:
    def __init__(self) -> None:
        self.counts_by_scope: dict[str, WindowCounters] = {}
        self.slots: dict[str, int] = {}
        self.leases: dict[str, LimitRequest] = {}
        self._month_ends = 0

    def window_counts(self, key: str, second: int) -> WindowCounters:
        row = self.counts_by_scope.get(key)
        if row is None:
            row = window_counters.empty()
            self.replace_counts([(key, row)], second)
        if row[UPDATED_AT] < second:
            window_counters.roll_over(row, second)
        return row

    def replace_counts(self, rows: Iterable[tuple[str, WindowCounters]], second: int) -> None:
        """Set these scopes' rows. Rows are added only here, so this also drops those of past months."""
        if second >= self._month_ends:
            self._drop_past_months(second)
        self.counts_by_scope.update(rows)

    def usage(self, key: str, second: int) -> tuple[int, ...]:
        """A scope's counts, in the order of MEASURES."""
        return (*window_counters.counts(self.window_counts(key, second)), self.slots.get(key, 0))

    def admit(self, limit_request: LimitRequest, second: int, awaited: Container[str] = ()) -> Decision:
        """Count the request in every scope if all their limits allow it, and otherwise in none.

        `awaited` has the keys of the scopes in which calls wait for room.
        """
        resets = windows.seconds_left(second)
        increments, capped = [], []
        exhausted = tightest = None
        min_remaining, tightest_reset = math.inf, 0
        for scope, cost in limit_request.costs:
            row = self.counts_by_scope.get(scope.key)
            if row is None or row[UPDATED_AT] < second:
                row = self.window_counts(scope.key, second)
            increments.append((row, cost))
            for measure, limit in scope.bounds:
                if measure == SLOTS:
                    capped.append(scope.key)
                    if exhausted is None and self.slots.get(scope.key, 0) >= limit:
                        exhausted = LimitStatus(scope, SLOTS, 0, SLOT_RETRY_SECONDS)
                    continue
                after, reset = limit - row[measure] - cost, resets[measure]
                if after < 0 and (exhausted is None or reset > exhausted.reset):
                    exhausted = LimitStatus(scope, measure, max(after + cost, 0), reset)
                if after < min_remaining or (after == min_remaining and reset > tightest_reset):
                    tightest, min_remaining, tightest_reset = (scope, measure, after, reset), after, reset
        if exhausted is not None:
            if exhausted.measure != SLOTS:
                return Decision(exhausted, exhausted)
            return Decision(
                exhausted, tightest and self._status_before_request(LimitStatus(*tightest), second)
            )
        for scope in limit_request.yields_to:
            if scope.key in awaited:
                return Decision(LimitStatus.reserved(scope), None)

        for row, cost in increments:
            window_counters.add(row, cost)
        for key in capped:
            self.slots[key] = self.slots.get(key, 0) + 1
            self.leases[limit_request.lease] = limit_request
        return Decision(None, tightest and LimitStatus(*tightest))

    def release(self, limit_request: LimitRequest) -> None:
        if self.leases.pop(limit_request.lease, None) is not None:
            for scope in limit_request.capped:
                self.slots[scope.key] = max(self.slots.get(scope.key, 0) - 1, 0)

    def drop_remote_slots(self) -> None:
        """Count only this replica's slots. Without Redis it cannot see other replicas free theirs."""
        self.slots = dict(
            Counter(scope.key for limit_request in self.leases.values() for scope in limit_request.capped)
        )

    def _status_before_request(self, status: LimitStatus, second: int) -> LimitStatus:
        used = self.window_counts(status.scope.key, second)[status.measure]
        return status._replace(remaining=max(status.limit - used, 0))

    def _drop_past_months(self, second: int) -> None:
        month = windows.starts(second)[-1]
        self._month_ends = second + windows.seconds_left(second)[-1]
        self.counts_by_scope = {
            key: row for key, row in self.counts_by_scope.items() if row[UPDATED_AT] >= month
        }
        self.slots = {key: taken for key, taken in self.slots.items() if taken}
