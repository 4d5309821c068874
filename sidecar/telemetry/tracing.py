"""A span for each request, when the standard OTEL_* variables ask for one."""

import logging
import os
import threading
from collections.abc import Callable

from multidict import MultiMapping

from sidecar.telemetry.summary import Summary

log = logging.getLogger(__name__)

_ASKING = ("OTEL_TRACES_EXPORTER", "OTEL_EXPORTER_OTLP_ENDPOINT", "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT")

EndSpan = Callable[[Summary], None]


class Tracing:
    """The SDK is an optional extra, and slow to import, so it is imported only here."""

    def __init__(self, exporter: str) -> None:
        from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
        from opentelemetry.sdk.resources import OTELResourceDetector, Resource
        from opentelemetry.sdk.trace import TracerProvider
        from opentelemetry.sdk.trace.export import BatchSpanProcessor, ConsoleSpanExporter

        resource = Resource.create({"service.name": "sidecar"}).merge(OTELResourceDetector().detect())
        self._provider = TracerProvider(resource=resource, shutdown_on_exit=False)
        sink = ConsoleSpanExporter() if exporter == "console" else OTLPSpanExporter()
        self._provider.add_span_processor(BatchSpanProcessor(sink))
        self._tracer = self._provider.get_tracer("sidecar")

    def begin(self, headers: MultiMapping[str]) -> tuple[dict[str, str], EndSpan]:
        """Returns the headers that make the target's span a child of this one, and how to end it."""
        from opentelemetry import propagate, trace

        parent = propagate.extract(headers)
        span = self._tracer.start_span("request", parent, trace.SpanKind.SERVER)
        onward: dict[str, str] = {}
        propagate.inject(onward, trace.set_span_in_context(span, parent))

        def end(summary: Summary) -> None:
            span.update_name(f"{summary.method} {summary.target}".strip())
            attributes: dict[str, str | int] = {
                "http.response.status_code": summary.status,
                "enduser.id": summary.user,
                "gen_ai.tool.name": summary.tool,
                "sidecar.request_id": summary.request_id,
                "sidecar.kind": summary.kind,
                "sidecar.target": summary.target,
                "sidecar.method": summary.method,
                "sidecar.outcome": summary.outcome,
                "sidecar.reason": summary.reason,
            }
            span.set_attributes({name: value for name, value in attributes.items() if value})
            if summary.status >= 500 or summary.outcome == "upstream_error":
                span.set_status(trace.StatusCode.ERROR, summary.reason)
            span.end()

        return onward, end

    def close(self, seconds: float) -> None:
        """Send the last spans, but do not let a dead collector hold up the exit."""
        flushing = threading.Thread(target=self._provider.shutdown, daemon=True)
        flushing.start()
        flushing.join(seconds)


def from_environment() -> Tracing | None:
    exporter = os.environ.get("OTEL_TRACES_EXPORTER") or "otlp"
    is_off = exporter == "none" or os.environ.get("OTEL_SDK_DISABLED", "").lower() == "true"
    if is_off or not any(map(os.environ.get, _ASKING)):
        return None
    if exporter not in ("otlp", "console") or os.environ.get("OTEL_EXPORTER_OTLP_PROTOCOL") == "grpc":
        log.warning("Tracing is off: spans can be exported only by OTLP over HTTP, or to the console")
        return None
    try:
        return Tracing(exporter)
    except ImportError:
        log.warning("Tracing is off: OTEL_* variables are set, but the package's otel extra is not installed")
        return None
