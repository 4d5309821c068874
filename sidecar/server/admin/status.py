"""The health of targets, and the counts of everything with limits. They are the fleet's, on any replica."""

from collections.abc import AsyncIterator, Iterable, Sequence
from enum import IntEnum
from operator import itemgetter
from typing import NamedTuple

from pydantic.alias_generators import to_camel

from sidecar.auth.callers import Caller, Group
from sidecar.health.tracker import HealthTracker
from sidecar.pipeline.endpoint_health import describe_endpoints
from sidecar.pipeline.snapshot import Snapshot
from sidecar.pipeline.target import Target
from sidecar.protocol.jsonrpc import Json
from sidecar.ratelimit.limits import LIMIT_FIELDS, MEASURES, TOTAL, Scope
from sidecar.resources import pacing
from sidecar.server.admin.changes import timestamp
from sidecar.server.slices import SLICE_ITEMS, in_slices
from sidecar.store.interface import Store

_KEYS = tuple(map(to_camel, LIMIT_FIELDS))
_NEARLY_FULL = 0.9
_ACCESS_CHECKS_AT_ONCE = 10_000  # Each target is checked against each group.
_MINUTE_AND_DAY = itemgetter(MEASURES.index("minute"), MEASURES.index("day"))

Usage = tuple[Caller | Group, Sequence[int]]  # The counts are in the order of MEASURES.


class TargetCondition(IntEnum):
    """How much a target needs attention, most first."""

    DOWN = 0  # It is unhealthy, or its breaker is not closed.
    DEGRADED = 1  # Its last check failed, or one of its endpoints is down.
    FINE = 2


class StoreState(NamedTuple):
    name: str
    is_up: bool
    failure: str | None  # Why the records cannot be read.
    has_records: bool  # False until this replica has read them.
    is_durable: bool
    nearly_full: list[str]  # Collections.


class Status:
    def __init__(self, store: Store, health_tracker: HealthTracker) -> None:
        self._store = store
        self._health = health_tracker

    async def catch_up(self) -> None:
        """Call it before `targets`, to see what other replicas have just seen."""
        await self._health.sync()

    def store(self, snapshot: Snapshot) -> StoreState:
        records = snapshot.controls.records
        return StoreState(
            "Redis" if snapshot.config.redis else "SQLite" if records.is_durable else "Memory",
            self._store.up,
            records.failure,
            records.is_loaded,
            records.is_durable,
            [name for name, used in records.used.items() if used >= _NEARLY_FULL],
        )

    def condition(self, target: Target) -> TargetCondition:
        def of(key: str) -> TargetCondition:
            failures = self._health.state(key).failures.length
            if failures >= target.failure_threshold or self._health.breaker_state(key) != "closed":
                return TargetCondition.DOWN
            return TargetCondition.DEGRADED if failures else TargetCondition.FINE

        endpoints = (max(of(each.health_key), TargetCondition.DEGRADED) for each in target.endpoints)
        return min([of(target.key), *endpoints])

    async def total(self) -> Json:
        [counts] = await self._store.usage([TOTAL])
        return _usage_entry(TOTAL, counts)

    async def usage(self, all_holders: Iterable[Caller | Group]) -> AsyncIterator[list[Json]]:
        async for holders in in_slices(all_holders):
            usage = await self._store.usage([holder.scope for holder in holders])
            yield list(map(describe_usage, zip(holders, usage, strict=True)))

    async def busiest_first(self, all_holders: Sequence[Caller | Group]) -> list[Usage]:
        """The order needs everyone's counts. Only those that are shown need `describe_usage`."""
        usage: list[Usage] = []
        async for holders in in_slices(all_holders):
            usage += zip(holders, await self._store.usage([holder.scope for holder in holders]), strict=True)
        return sorted(usage, key=lambda each: _MINUTE_AND_DAY(each[1]), reverse=True)

    async def targets(self, all_targets: Iterable[Target], snapshot: Snapshot) -> AsyncIterator[list[Json]]:
        groups = snapshot.authenticator.groups.values()
        size = max(min(_ACCESS_CHECKS_AT_ONCE // (len(groups) + 1), SLICE_ITEMS), 1)
        async for targets in in_slices(all_targets, size):
            usage, entries = await self._store.usage([target.scope for target in targets]), []
            for target, counts in zip(targets, usage, strict=True):
                access = sorted(group.name for group in groups if group.may_reach(target.kind, target.name))
                entry = {
                    "name": target.name,
                    "url": target.url.display_url if target.upstream else "",
                    "access": None if len(access) == len(groups) else access,
                    "counters": _counters(counts, "minute", "hour", "day", "month"),
                    "endpoints": describe_endpoints(target, self._health).endpoints,
                }
                entries.append(entry | self._health_of(target, snapshot))
                await pacing.checkpoint()  # A target may have hundreds of endpoints.
            yield entries

    def _health_of(self, target: Target, snapshot: Snapshot) -> Json:
        record = self._health.state(target.key)
        health = {
            "state": record.health(snapshot.config.target_health.failure_threshold),
            "consecutiveFailures": record.failures.length,
            "lastCheck": timestamp(record.checked_at),
            "lastError": record.last_error,
            "latencyMs": round(record.latency * 1000),
            "source": record.source,
        }
        return {"health": health, "breaker": {"state": self._health.breaker_state(target.key)}}


def describe_usage(usage: Usage) -> Json:
    holder, counts = usage
    return _usage_entry(holder.scope, counts) | _token_identity(holder)


def _usage_entry(scope: Scope, counts: Sequence[int]) -> Json:
    limits = {_KEYS[measure]: limit for measure, limit in scope.bounds}
    return {"id": scope.name, **_counters(counts, "minute", "day"), "limits": limits}


def _counters(counts: Sequence[int], *windows: str) -> Json:
    return {_KEYS[measure]: counts[measure] for measure in map(MEASURES.index, windows)}


def _token_identity(holder: Caller | Group) -> Json:
    return (
        {"issuer": holder.issuer, "subject": holder.subject}
        if isinstance(holder, Caller) and holder.issuer
        else {}
    )
