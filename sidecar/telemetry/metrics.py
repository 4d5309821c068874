"""What this replica counts of its own traffic. No label takes a value that a caller can invent freely."""

from collections import defaultdict

from prometheus_client import CollectorRegistry, GCCollector, PlatformCollector, ProcessCollector

from sidecar.telemetry.guard_metrics import GuardMetrics
from sidecar.telemetry.request_record import RequestRecord
from sidecar.telemetry.series import Counter, Family, Gauge, Histogram
from sidecar.version import VERSION

MAX_TOOLS = 200
_TARGET = ("kind", "target")
_CALL_BUCKETS = (0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 120, 300)
_LAG_BUCKETS = (0.002, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 5)
_STORE_BUCKETS = (0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1)


class Metrics:
    def __init__(self) -> None:
        self.guards = GuardMetrics()
        self.families: list[Family] = [*self.guards.families]
        self.of_process = CollectorRegistry()
        for collector in (ProcessCollector, PlatformCollector, GCCollector):
            collector(registry=self.of_process)
        self._tools: defaultdict[str, set[str]] = defaultdict(set)

        self.requests = self._counter(
            "requests", "Requests finished.", *_TARGET, "method", "status", "outcome"
        )
        self.tool_calls = self._counter("tool_calls", "Tool calls finished.", "target", "tool", "outcome")
        self.refusals = self._counter("refusals", "Requests that the gateway refused.", *_TARGET, "reason")
        self.rejections = self._counter(
            "rate_limit_rejections", "Requests refused by a limit.", "scope", "window"
        )
        self.watchdog_timeouts = self._counter(
            "watchdog_timeouts", "Replies cut because the target fell silent.", *_TARGET
        )
        self.breaker_opened = self._counter(
            "breaker_opened", "Times that this replica opened the breaker.", *_TARGET
        )
        self.loop_breaks = self._counter("loop_breaks", "Calls answered with circuit_open.", "target")
        self.reloads = self._counter("config_reloads", "Configuration reloads.", "result")
        self.shed = self._counter("shed_requests", "Requests refused to protect the replica.", "cause")
        self.duration = self._histogram(
            "request_duration", "Time to the end of the reply.", _CALL_BUCKETS, *_TARGET
        )
        self.first_byte = self._histogram(
            "upstream_first_byte", "Time to a target's headers.", _CALL_BUCKETS, *_TARGET
        )
        self.store_duration = self._histogram("store_duration", "Time of one call to Redis.", _STORE_BUCKETS)
        self.loop_lag = self._histogram("event_loop_lag", "How late a timer fires.", _LAG_BUCKETS)

        self.last_reload_successful = self._gauge(
            "config_last_reload_successful", "0 while the last reload failed."
        )
        self.last_reload_successful.set(1)
        self._gauge("build_info", "The running version.", "version").set(1, VERSION)
        for result in ("success", "failure"):
            self.reloads.add(result, amount=0)
        for cause in ("load", "connections"):
            self.shed.add(cause, amount=0)

    def expect_target(self, kind: str, target: str) -> None:
        """Start rare counters at zero, or PromQL's `increase` would miss their first step."""
        self.watchdog_timeouts.add(kind, target, amount=0)
        self.breaker_opened.add(kind, target, amount=0)

    def expect_server(self, server: str) -> None:
        self.loop_breaks.add(server, amount=0)

    def count(self, request: RequestRecord) -> None:
        kind, target, outcome = request.kind, request.target, request.outcome
        self.requests.add(kind, target, request.method, request.status, outcome)
        if not request.is_listening:
            self.duration.observe(request.duration - request.held, kind, target)
        if outcome == "refused":
            self.refusals.add(kind, target, request.reason)
        if request.batch:
            for request_id, tool in request.batch.calls:
                self._count_tool(request, tool, request.batch.outcomes.get(request_id, outcome))
        elif request.tool:
            self._count_tool(request, request.tool, outcome)

    def _count_tool(self, request: RequestRecord, tool: str, outcome: str) -> None:
        known = self._tools[request.target]
        # Only a name that worked becomes a label. An invented one can still get a 202 or a redirect.
        if outcome == "ok" and request.status == 200 and len(known) < MAX_TOOLS:
            known.add(tool)
        self.tool_calls.add(request.target, tool if tool in known else "other", outcome)

    def _counter(self, name: str, meaning: str, *labels: str) -> Counter:
        counter = Counter(f"sidecar_{name}_total", meaning, labels)
        self.families.append(counter)
        return counter

    def _gauge(self, name: str, meaning: str, *labels: str) -> Gauge:
        gauge = Gauge(f"sidecar_{name}", meaning, labels)
        self.families.append(gauge)
        return gauge

    def _histogram(self, name: str, meaning: str, buckets: tuple[float, ...], *labels: str) -> Histogram:
        histogram = Histogram(f"sidecar_{name}_seconds", meaning, labels, buckets)
        self.families.append(histogram)
        return histogram
