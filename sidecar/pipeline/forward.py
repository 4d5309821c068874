"""Sending an admitted call to its target over HTTP."""

from functools import partial

from sidecar.pipeline.attempt import Attempt
from sidecar.pipeline.call import Call
from sidecar.pipeline.errors import bad_gateway
from sidecar.pipeline.exchange import Exchange
from sidecar.pipeline.relay import relay
from sidecar.protocol import headers as header_rules
from sidecar.protocol import sse
from sidecar.protocol.address import TargetUrl
from sidecar.protocol.headers import Headers
from sidecar.telemetry.metrics import Metrics
from sidecar.upstream.interface import Reply, Request, UpstreamError


async def over_http(exchange: Exchange, call: Call, attempt: Attempt, metrics: Metrics) -> None:
    target = call.target
    try:
        reply = await attempt.send(partial(_request, exchange, call))
    except UpstreamError as error:
        raise bad_gateway(target, error, metrics) from None
    try:
        metrics.first_byte.observe(attempt.latency, target.kind, target.name)
        if reply.status in (401, 403):
            target.credentials.check_challenge(reply.status, reply.headers)
        if call.listens and sse.is_stream(reply.headers.get("Content-Type", "")):
            exchange.record.is_listening = True
            reply.stop_watchdog()
            attempt.report()
        exchange.release_body()
        await relay(exchange, call, reply, _reply_headers(exchange, call, attempt.endpoint.url, reply))
    except UpstreamError as error:
        # Load balancers cut idle listening streams, and a failing status has been reported already.
        if not exchange.record.is_listening and reply.status < 500:
            attempt.report_failure(error)
        raise bad_gateway(target, error, metrics) from None
    finally:
        reply.close()


def request_headers(exchange: Exchange, call: Call) -> Headers:
    """The headers to send to the target, to which the attempt adds the credentials."""
    headers = header_rules.for_target(call.headers)
    headers[header_rules.REQUEST_ID] = exchange.record.request_id
    if exchange.target_headers:
        headers.update(exchange.target_headers)
    if call.filters:  # They need the whole reply.
        for name in header_rules.PARTIAL_OR_CACHED:
            headers.popall(name, None)
    return headers


def _request(exchange: Exchange, call: Call, url: TargetUrl) -> Request:
    headers = request_headers(exchange, call)
    return Request(call.http_method, call.path_qs(url), headers, call.body.data, call.target.read_timeout)


def _reply_headers(exchange: Exchange, call: Call, url: TargetUrl, reply: Reply) -> Headers:
    headers = header_rules.for_client(reply.headers)
    if location := headers.get("location"):
        public_url = exchange.public_url + call.target.route
        headers["Location"] = url.public_location(location, call.path_qs(url), public_url)
    exchange.frontend.rewrite_reply_headers(exchange, call, headers)
    return headers
