"""The line itself. Any step may raise a Refusal, and every request leaves through `_settle`."""

import asyncio
import logging
import time
import traceback
from collections.abc import Awaitable, Callable

from sidecar.protocol import headers as header_rules
from sidecar.protocol import sse
from sidecar.protocol.refusal import BadGateway, Refusal
from sidecar.proxy import cards, consent, intake, tool_policy, upkeep
from sidecar.proxy.admission import Admission
from sidecar.proxy.catalog import Catalog
from sidecar.proxy.contact import Contact
from sidecar.proxy.exchange import Exchange
from sidecar.proxy.loop_breaker import LoopBreaker
from sidecar.proxy.refusing import refuse
from sidecar.proxy.relay import relay
from sidecar.proxy.sessions import Sessions
from sidecar.proxy.target import Target
from sidecar.state.board import Board
from sidecar.state.store import Store
from sidecar.telemetry.access_log import AccessLog
from sidecar.telemetry.metrics import Metrics
from sidecar.telemetry.tracing import Tracing
from sidecar.upstream.interface import Reply, Request, Upstream, UpstreamError, WentSilent

log = logging.getLogger(__name__)

_CLIENT_LEFT = 499  # As nginx logs it.
_PARTIAL_OR_CACHED = ("Range", "If-Range", "If-None-Match", "If-Modified-Since")


class Line:
    def __init__(
        self,
        store: Store,
        board: Board,
        metrics: Metrics,
        access_log: AccessLog | None,
        tracing: Tracing | None,
    ) -> None:
        self.active: set[Exchange] = set()
        self.admission = Admission(store, metrics)
        self.sessions = Sessions(store)
        self.catalog = Catalog(self.contact)
        self._loop_breaker = LoopBreaker(store, metrics)
        self._store = store
        self._board = board
        self._metrics = metrics
        self._access_log = access_log
        self._tracing = tracing

    async def run(self, exchange: Exchange, steps: Callable[[Exchange], Awaitable[None]]) -> None:
        end_span = None
        if self._tracing and exchange.is_logged:
            exchange.for_target, end_span = self._tracing.begin(exchange.headers)
        self.active.add(exchange)
        try:
            if refusal := await _attempt(exchange, steps):
                log.debug(
                    "Request %r got %d: %r", exchange.summary.request_id, refusal.status, refusal.message
                )
                await refuse(exchange, refusal, self.sessions)
        finally:
            self._settle(exchange)
            if end_span:
                end_span(exchange.summary)

    async def proxy(self, exchange: Exchange, name: str) -> None:
        intake.authorize(exchange, name)
        await intake.read(exchange)
        target = exchange.target
        exchange.reference = target.url.reference(exchange.rest, exchange.query)
        if target.kind == "mcp":
            self.sessions.open(exchange)
        else:
            cards.rewrite_if_card(exchange)
        await self.call(exchange, target.upstream)

    async def call(self, exchange: Exchange, upstream: Upstream) -> None:
        """The part of the line that follows once the target and the message are known."""
        target = exchange.target
        exchange.may_refuse_in_band = True
        await tool_policy.enforce(exchange, self.catalog)
        if needed := consent.lacking(target, exchange.caller):
            return consent.stand_in(exchange, needed)
        if target.normalizes_errors or (
            exchange.snapshot.config.loop_breaker.enabled and target.kind == "mcp"
        ):
            await self._loop_breaker.watch(exchange)
        contact = exchange.contact = self.contact(target)
        if not upkeep.winds_down(exchange):
            await contact.pass_breaker()
        await self.admission.admit(exchange, target)
        try:
            return await self._forward(exchange, contact, upstream)
        except UpstreamError as error:
            reason = "upstream_failed"
            if isinstance(error, WentSilent):
                reason = "upstream_timeout"
                self._metrics.watchdog_timeouts(target.kind, target.name).inc()
            raise BadGateway(
                reason, f"The {target.title} {error}. Try again, or tell its operator."
            ) from None

    def contact(self, target: Target, source: str = "traffic") -> Contact:
        return Contact(self._board, self._store, target, source)

    async def _forward(self, exchange: Exchange, contact: Contact, upstream: Upstream) -> None:
        target, summary = exchange.target, exchange.summary
        exchange.is_forwarded = True
        reply = await contact.send(upstream, _onward_request(exchange))
        exchange.target_status = reply.status
        try:
            self._metrics.first_byte(target.kind, target.name).observe(contact.latency)
            if reply.status in (401, 403) and _stands_in_for_rejection(exchange, reply):
                return
            if upkeep.asks_to_listen(exchange) and sse.is_stream(reply.headers.get("Content-Type", "")):
                summary.is_listening = True
                reply.stop_watchdog()
                contact.conclude()
            exchange.body = b""  # A long stream should not keep it.
            exchange.hold(0)
            await relay(exchange, reply, self._reply_headers(exchange, reply), self.sessions)
        except UpstreamError as error:
            # Load balancers cut idle listening streams, and a failing status has been counted already.
            if not summary.is_listening and reply.status < 500:
                contact.broke(error)
            raise
        finally:
            reply.close()

    def _reply_headers(self, exchange: Exchange, reply: Reply) -> header_rules.Headers:
        target, headers = exchange.target, header_rules.for_client(reply.headers)
        if location := headers.get("Location"):
            public_url = exchange.public_url + target.route
            headers["Location"] = target.url.public_location(location, exchange.reference, public_url)
        if target.kind == "mcp":
            self.sessions.seal_reply(exchange, headers)
        return headers

    def _settle(self, exchange: Exchange) -> None:
        summary = exchange.summary
        self.active.discard(exchange)
        self.admission.release(exchange)
        self.sessions.forget(exchange)
        exchange.hold(0)
        summary.outcome = _outcome(exchange)
        summary.status = summary.status or _CLIENT_LEFT
        summary.duration = time.monotonic() - exchange.began
        summary.bytes = exchange.client.sent
        if exchange.contact:
            if summary.outcome != "cancelled":
                exchange.contact.conclude()
            exchange.contact.close()
        if summary.kind:
            self._metrics.count(summary)
        if self._access_log and exchange.snapshot.config.access_log and exchange.is_logged:
            self._access_log.write(summary)


async def _attempt(exchange: Exchange, steps: Callable[[Exchange], Awaitable[None]]) -> Refusal | None:
    try:
        await steps(exchange)
    except Refusal as refusal:
        return refusal.with_traceback(None)
    except asyncio.CancelledError:
        if exchange.interruption is None or exchange.task is None or exchange.task.uncancel():
            raise  # The client hung up.
        if not exchange.summary.is_listening:
            return exchange.interruption
        exchange.client.end()  # Cleanly, so that the client connects again.
    except Exception as error:
        # The error's own text is left out: it could quote a body or a credential.
        frames = "".join(traceback.format_tb(error.__traceback__))
        log.error("Request %s hit a bug: %s\n%s", exchange.summary.request_id, type(error).__name__, frames)
        return Refusal(500, "internal_error", "The gateway hit a bug. Give its operator the X-Request-Id.")
    return None


def _onward_request(exchange: Exchange) -> Request:
    target, headers = exchange.target, header_rules.for_target(exchange.headers)
    headers["X-Request-Id"] = exchange.summary.request_id
    if exchange.for_target:
        headers.update(exchange.for_target)
    if exchange.editors:  # They need the whole of the reply.
        for name in _PARTIAL_OR_CACHED:
            headers.popall(name, None)
    target.add_credentials(headers, exchange.caller)
    return Request(exchange.method, exchange.reference, headers, exchange.body, target.silence)


def _stands_in_for_rejection(exchange: Exchange, reply: Reply) -> bool:
    target = exchange.target
    if target.per_user_auth:
        if needed := consent.demanded(target, reply.status, reply.headers):
            consent.stand_in(exchange, needed)
            return True
    elif reply.status == 401:  # Passed on, it would send the caller looking for a fault in its own key.
        message = f"The {target.title} rejected the gateway's credential. Tell the gateway's operator."
        raise BadGateway("upstream_unauthorized", message)
    return False


def _outcome(exchange: Exchange) -> str:
    summary = exchange.summary
    if summary.reason:
        return summary.outcome
    if summary.status >= 500:
        return "upstream_error"
    # Clients hang up once they have their answer, and that is how a listening stream ends.
    has_answer = summary.outcome and not exchange.unanswered and summary.kind == "mcp"
    if not (exchange.client.has_ended or has_answer or summary.is_listening):
        return "cancelled"
    return summary.outcome or ("rpc_error" if summary.status >= 400 else "ok")
