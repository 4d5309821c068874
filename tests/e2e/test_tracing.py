"""Spans from a real process, as an OTLP/HTTP collector receives them."""

from opentelemetry.proto.trace.v1.trace_pb2 import Span, Status

from tests.support import rpc
from tests.support.collector import Collector, attributes
from tests.support.gateway import SERVER, configuration
from tests.support.served import served
from tests.support.waiting import wait_until

TRACE, CALLERS_SPAN = "4bf92f3577b34da6a3ce929d0e0e4736", "00f067aa0ba902b7"


async def test_a_request_is_a_span_between_the_callers_and_the_targets(target, start_target):
    collector = await start_target(Collector)
    variables = collector.variables | {"OTEL_EXPORTER_OTLP_HEADERS": "x-token=for-the-collector"}
    passing = {"tracestate": "a=1, b=2", "baggage": "team=a%20b;kept"}
    async with served(configuration(target.url), env=variables) as gateway:
        reply = await gateway.call(headers={"traceparent": f"00-{TRACE}-{CALLERS_SPAN}-01", **passing})
        [joined] = await wait_until(lambda: collector.spans)
        assert target.last.headers.getall("traceparent") == [f"00-{TRACE}-{joined.span_id.hex()}-01"]
        assert {name: target.last.headers[name] for name in passing} == passing

        target.streams(rpc.progress())
        await gateway.post(SERVER, rpc.call(), headers={"traceparent": "not one"})
        await gateway.call(key="wrong")
        await wait_until(lambda: len(collector.spans) == 3)

    assert (joined.trace_id.hex(), joined.parent_span_id.hex()) == (TRACE, CALLERS_SPAN)
    assert (joined.name, joined.kind) == ("tools/call search", Span.SPAN_KIND_SERVER)
    assert attributes(joined) == {
        "http.response.status_code": 200,
        "enduser.id": "alice",
        "gen_ai.tool.name": "echo",
        "sidecar.request_id": reply.headers["X-Request-Id"],
        "sidecar.kind": "mcp",
        "sidecar.target": "search",
        "sidecar.method": "tools/call",
        "sidecar.outcome": "ok",
    }
    assert attributes(collector.batches[0].resource)["service.name"] == "sidecar"
    assert (collector.last.path, collector.last.headers["x-token"]) == ("/v1/traces", "for-the-collector")

    _, broken, refused = collector.spans
    assert broken.parent_span_id == b""
    assert broken.trace_id.hex() in target.last.headers["traceparent"]
    assert (broken.status.code, broken.status.message) == (Status.STATUS_CODE_ERROR, "no_answer")
    assert refused.status.code == joined.status.code == Status.STATUS_CODE_UNSET
    assert attributes(refused)["sidecar.reason"] == "unauthenticated"


async def test_probes_and_scrapes_make_no_span_and_the_last_spans_leave_at_exit(target, start_target):
    collector = await start_target(Collector)
    variables = collector.variables | {"OTEL_BSP_SCHEDULE_DELAY": "600000", "OTEL_SERVICE_NAME": "edge"}
    async with served(configuration(target.url), env=variables) as gateway:
        for path in ("/healthz", "/readyz", "/metrics"):
            await gateway.get(path)
        await gateway.call()
        assert await gateway.stop() == 0
    assert [span.name for span in collector.spans] == ["tools/call search"]
    assert attributes(collector.batches[0].resource)["service.name"] == "edge"


async def test_a_stuck_collector_holds_up_neither_calls_nor_the_exit(target, start_target):
    collector = await start_target(Collector)
    collector.hangs()
    variables = collector.variables | {"OTEL_EXPORTER_OTLP_TIMEOUT": "600"}
    async with served(configuration(target.url), env=variables) as gateway:
        await gateway.call()
        await wait_until(lambda: collector.arrivals)
        assert await gateway.statuses(3) == [200] * 3
        assert await gateway.stop() == 0
