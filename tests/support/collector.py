"""An OTLP/HTTP collector that keeps the spans it is sent."""

from aiohttp import web
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from tests.support.fake_target import FakeTarget


class Collector(FakeTarget):
    def __init__(self):
        super().__init__()
        self.handler = self._accept

    @property
    def variables(self):
        return {"OTEL_EXPORTER_OTLP_ENDPOINT": self.url, "OTEL_BSP_SCHEDULE_DELAY": "50"}

    @property
    def batches(self):
        exports = [ExportTraceServiceRequest.FromString(arrival.body) for arrival in self.arrivals]
        return [batch for export in exports for batch in export.resource_spans]

    @property
    def spans(self):
        return [span for batch in self.batches for scope in batch.scope_spans for span in scope.spans]

    async def _accept(self, arrival):
        return web.Response(content_type="application/x-protobuf")


def attributes(holder):
    """Those of a span or a resource, as a dict."""
    return {each.key: getattr(each.value, each.value.WhichOneof("value")) for each in holder.attributes}
