"""Serving /metrics: this replica's counters, and the gauges that are read at the moment of a scrape."""

from collections import Counter
from collections.abc import AsyncIterator
from itertools import chain

from prometheus_client import generate_latest

from sidecar.pipeline.endpoint_health import describe_endpoints
from sidecar.pipeline.exchange import Exchange
from sidecar.pipeline.pipeline import Pipeline
from sidecar.pipeline.snapshot import Snapshot
from sidecar.ratelimit.limits import MEASURES
from sidecar.server.account_metrics import AccountMetrics
from sidecar.server.connection_table import ConnectionTable
from sidecar.server.feature_metrics import FeatureMetrics
from sidecar.server.slices import in_slices, send_pieces
from sidecar.telemetry.series import Gauge, gauge_of

_CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"
_BREAKER_STATES = ("closed", "half_open", "open")
_COUNTED_WINDOWS = ("minute", "hour", "day", "month")
_TARGETS_AT_ONCE = 50  # Each may have many endpoints.


class Scrape:
    def __init__(
        self,
        pipeline: Pipeline,
        connections: ConnectionTable,
        features: FeatureMetrics,
        accounts: AccountMetrics,
    ) -> None:
        self._metrics = pipeline.metrics
        self._pipeline = pipeline
        self._health = pipeline.health
        self._store = pipeline.store
        self._connections = connections
        self._features = features
        self._accounts = accounts

    async def serve(self, exchange: Exchange) -> None:
        await self._health.sync()
        await send_pieces(exchange, _CONTENT_TYPE, self._text(exchange.snapshot))

    async def _text(self, snapshot: Snapshot) -> AsyncIterator[bytes]:
        families = [
            *await self._usage(snapshot),
            *await self._health_of(snapshot),
            *await self._requests(snapshot),
            *self._capacity(snapshot),
            *self._features.read(snapshot),
            *self._accounts.read(snapshot),
            *self._metrics.families,
        ]
        async for lines in in_slices(chain.from_iterable(family.lines() for family in families)):
            yield "".join(lines).encode()
        yield generate_latest(self._metrics.of_process)

    async def _usage(self, snapshot: Snapshot) -> list[Gauge]:
        requests = _gauge(
            "target_window_requests", "Requests in the window, fleet-wide.", "kind", "target", "window"
        )
        used = _gauge(
            "limit_used_ratio", "The share of a limit in use, fleet-wide.", "scope", "name", "window"
        )
        all_scopes = chain(
            (target.scope for target in snapshot.targets.values()),
            (scope for target in snapshot.targets.values() for _, scope in target.tool_scopes),
            (group.scope for group in snapshot.authenticator.groups.values() if group.scope.bounds),
        )
        async for scopes in in_slices(all_scopes):
            for scope, counts in zip(scopes, await self._store.usage(scopes), strict=True):
                for window in _COUNTED_WINDOWS if scope.key in snapshot.targets else ():
                    requests.set(counts[MEASURES.index(window)], scope.kind, scope.name, window)
                for measure, limit in scope.bounds:
                    used.set(counts[measure] / limit, scope.kind, scope.name, MEASURES[measure])
        meaning = "Whether this replica is sharing state through its store."
        return [requests, used, gauge_of("store_up", meaning, self._store.up)]

    async def _health_of(self, snapshot: Snapshot) -> list[Gauge]:
        healthy = _gauge("target_healthy", "1 healthy, 0 unhealthy, fleet-wide.", "kind", "target")
        breaker = _gauge("breaker_state", "0 closed, 1 half open, 2 open, fleet-wide.", "kind", "target")
        endpoints = _gauge("target_endpoints", "Endpoints by state, fleet-wide.", "kind", "target", "state")
        threshold = snapshot.config.target_health.failure_threshold
        async for targets in in_slices(snapshot.targets.values(), _TARGETS_AT_ONCE):
            for target in targets:
                health = self._health.state(target.key).health(threshold)
                if health != "unknown":
                    healthy.set(health == "healthy", target.kind, target.name)
                state = _BREAKER_STATES.index(self._health.breaker_state(target.key))
                breaker.set(state, target.kind, target.name)
                if target.upstream:
                    for name, count in describe_endpoints(target, self._health).counts.items():
                        endpoints.set(count, target.kind, target.name, name)
        return [healthy, breaker, endpoints]

    async def _requests(self, snapshot: Snapshot) -> list[Gauge]:
        in_flight = _gauge("in_flight_requests", "Requests that a target is working on.", "kind", "target")
        streams = _gauge("open_streams", "Event streams being relayed.", "kind", "target")
        working, streaming, waiting = Counter[str](), Counter[str](), 0
        async for exchanges in in_slices(list(self._pipeline.active)):
            for each in exchanges:
                waiting += each.record.is_waiting
                if each.attempt and each.attempt.has_sent:
                    working[each.attempt.target.key] += not each.record.is_listening
                    streaming[each.attempt.target.key] += each.response.is_event_stream
        for target in snapshot.targets.values():
            in_flight.set(working[target.key], target.kind, target.name)
            streams.set(streaming[target.key], target.kind, target.name)
        return [
            in_flight,
            streams,
            gauge_of("waiting_calls", "Calls that wait for room in a limit.", waiting),
        ]

    def _capacity(self, snapshot: Snapshot) -> list[Gauge]:
        return [
            gauge_of("open_connections", "Connections from clients.", len(self._connections)),
            gauge_of("max_connections", "The value of maxConnections in use.", self._connections.limit),
            gauge_of("buffered_bytes", "Bytes of bodies held in memory.", self._pipeline.budget.total),
            gauge_of(
                "max_buffered_bytes", "The value of maxBufferedBytes.", snapshot.config.max_buffered_bytes
            ),
        ]


def _gauge(name: str, meaning: str, *labels: str) -> Gauge:
    return Gauge(f"sidecar_{name}", meaning, labels)
