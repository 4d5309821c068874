"""What this replica counts of its own traffic. No label takes a value that a caller can invent freely."""

from collections import defaultdict
from functools import cache

from prometheus_client import (
    CollectorRegistry,
    Counter,
    Gauge,
    GCCollector,
    Histogram,
    PlatformCollector,
    ProcessCollector,
)

from sidecar.telemetry.summary import Summary
from sidecar.version import VERSION

MOST_TOOLS = 200
_TARGET = ("kind", "target")
_CALL_BUCKETS = (0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 120, 300)
_STORE_BUCKETS = (0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1)


class Metrics:
    """Each attribute takes label values and gives the series. `labels` is slow, so they are cached."""

    def __init__(self) -> None:
        self.registry = CollectorRegistry()
        for collector in (ProcessCollector, PlatformCollector, GCCollector):
            collector(registry=self.registry)
        self._tools: defaultdict[str, set[str]] = defaultdict(set)

        self.requests = cache(
            self._counter("requests", "Requests finished.", *_TARGET, "method", "status", "outcome").labels
        )
        self.tool_calls = cache(
            self._counter("tool_calls", "Tool calls finished.", "target", "tool", "outcome").labels
        )
        self.refusals = cache(
            self._counter("refusals", "Requests that the gateway refused.", *_TARGET, "reason").labels
        )
        self.rejections = cache(
            self._counter("rate_limit_rejections", "Requests refused by a limit.", "scope", "window").labels
        )
        self.watchdog_timeouts = cache(
            self._counter("watchdog_timeouts", "Replies cut because the target fell silent.", *_TARGET).labels
        )
        self.breaker_opened = cache(
            self._counter("breaker_opened", "Times that this replica opened the breaker.", *_TARGET).labels
        )
        self.loop_breaks = cache(
            self._counter("loop_breaks", "Calls answered with circuit_open.", "target").labels
        )
        self.reloads = cache(self._counter("config_reloads", "Configuration reloads.", "result").labels)
        self.duration = cache(
            self._histogram(
                "request_duration", "Time to the end of the reply.", _CALL_BUCKETS, *_TARGET
            ).labels
        )
        self.first_byte = cache(
            self._histogram(
                "upstream_first_byte", "Time to a target's headers.", _CALL_BUCKETS, *_TARGET
            ).labels
        )
        self.store_duration = self._histogram("store_duration", "Time of one call to Redis.", _STORE_BUCKETS)

        self.last_reload_successful = Gauge(
            "sidecar_config_last_reload_successful", "0 while the last reload failed.", registry=self.registry
        )
        self.last_reload_successful.set(1)
        build = Gauge("sidecar_build_info", "The running version.", ["version"], registry=self.registry)
        build.labels(VERSION).set(1)
        for result in ("success", "failure"):
            self.reloads(result)

    def expect_target(self, kind: str, target: str) -> None:
        """Start rare counters at zero, or `increase` would miss their first step."""
        self.watchdog_timeouts(kind, target)
        self.breaker_opened(kind, target)
        if kind == "mcp":
            self.loop_breaks(target)

    def count(self, request: Summary) -> None:
        kind, target, outcome = request.kind, request.target, request.outcome
        self.requests(kind, target, request.method, request.status, outcome).inc()
        if not request.is_listening:
            self.duration(kind, target).observe(request.duration)
        if outcome == "refused":
            self.refusals(kind, target, request.reason).inc()
        if request.tool:
            self.tool_calls(target, self._tool_label(request), outcome).inc()

    def _tool_label(self, request: Summary) -> str:
        known = self._tools[request.target]
        # An invented name never works, but it can be accepted with a 202 or redirected.
        if request.outcome == "ok" and request.status == 200 and len(known) < MOST_TOOLS:
            known.add(request.tool)
        return request.tool if request.tool in known else "other"

    def _counter(self, name: str, meaning: str, *labels: str) -> Counter:
        return Counter(f"sidecar_{name}_total", meaning, labels, registry=self.registry)

    def _histogram(self, name: str, meaning: str, buckets: tuple[float, ...], *labels: str) -> Histogram:
        return Histogram(f"sidecar_{name}_seconds", meaning, labels, registry=self.registry, buckets=buckets)
