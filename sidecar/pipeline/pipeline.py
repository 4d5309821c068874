"""Every request runs through one pipeline, and `finish` runs once however the request ends."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable, Sequence
from functools import partial

from sidecar.auth.callers import Caller
from sidecar.health.tracker import HealthTracker
from sidecar.pipeline import forward
from sidecar.pipeline.admission import Admission
from sidecar.pipeline.attempt import Attempt
from sidecar.pipeline.call import Call, Judge
from sidecar.pipeline.endpoints import Endpoint
from sidecar.pipeline.errors import internal_error
from sidecar.pipeline.exchange import Exchange
from sidecar.pipeline.guard import Permit
from sidecar.pipeline.holding import Holding
from sidecar.pipeline.load import charged
from sidecar.pipeline.response import Response
from sidecar.pipeline.snapshot import Snapshot
from sidecar.pipeline.streamed_reply import Discarded
from sidecar.pipeline.target import Target
from sidecar.protocol.headers import Headers
from sidecar.protocol.refusal import BadGateway, Refusal
from sidecar.resources.memory import MemoryBudget, OutOfMemory
from sidecar.resources.shared_timer import SharedTimer
from sidecar.store.interface import Store
from sidecar.store.pubsub import Bus
from sidecar.store.records import Records
from sidecar.telemetry.access_log import AccessLog
from sidecar.telemetry.metrics import Metrics
from sidecar.telemetry.request_record import RequestRecord
from sidecar.telemetry.tracing import Tracing

log = logging.getLogger(__name__)

_CLIENT_LEFT = 499  # As nginx logs it.


class Pipeline:
    """It also holds what frontends share. They add to the lists below while the replica is being built."""

    snapshot: Snapshot  # The current one. A request keeps its own.

    def __init__(
        self,
        store: Store,
        records: Records,
        bus: Bus,
        health: HealthTracker,
        metrics: Metrics,
        access_log: AccessLog | None,
        tracing: Tracing | None,
    ) -> None:
        self.active: set[Exchange] = set()
        self.budget = MemoryBudget()
        self.stream_timer = SharedTimer()  # Turns the replies of slow calls into streams.
        self.store = store
        self.records = records
        self.bus = bus
        self.health = health
        self.metrics = metrics
        self.loops: list[Callable[[], Awaitable[None]]] = []  # Each runs from start to close.
        self.on_reload: list[Callable[[Snapshot], None]] = []  # Given each snapshot, the first included.
        self.on_close: list[Callable[[], Awaitable[None]]] = []  # Awaited after the last request.
        self.on_finish: list[Callable[[RequestRecord], None]] = []  # Given each request that is logged.
        # For calls that outlive their request. Each is awaited when a block comes or a key goes.
        self.on_withdrawal: list[Callable[[Judge], Awaitable[None]]] = []
        self.holding = Holding(store, bus, lambda: self.snapshot)
        self.on_close.append(self.holding.close)
        self._admission = Admission(store, metrics, self.holding)
        self._clock = store.now
        self._access_log = access_log
        self._tracing = tracing

    def running(self, exchange: Exchange, *, is_logged: bool = True) -> "_Running":
        """Wraps all work on a request: it sends any `Refusal` that is raised, and then calls `finish`."""
        if self._tracing and is_logged:
            exchange.span = self._tracing.begin(exchange.request.headers)
        self.active.add(exchange)
        return _Running(self, exchange, is_logged)

    async def admit(self, exchange: Exchange, call: Call, is_guarded: bool = False) -> tuple[Call, Attempt]:
        """Run the guards, unless that is done, the breaker and the limits. Returns the call to send."""
        exchange.call = call
        exchange.response.may_refuse_in_band = True
        if exchange.span and not is_guarded:
            exchange.target_headers |= exchange.span.start(call.body.rpc)
        if not is_guarded and (guards := exchange.snapshot.guards.get(call.target)):
            call = exchange.call = await guards.on_request(call)
            if call.holds:
                if call.sse_stream:
                    raise _Detach(partial(self._proxy_detached, exchange, call))
                return await self._admit_held(exchange, call)
            if call.exempt and guards.holders and await self.holding.take_message(exchange, call):
                raise _Consumed
        attempt = self.attempt(call.target, call.caller, "traffic", call.endpoint, call.prefers_endpoint)
        exchange.attempt = attempt
        if not call.cancels and (endpoints := await attempt.open_breakers()):
            await self._admit_as_trial(exchange, call, attempt, endpoints)
        else:
            await self._admission.admit(exchange, call.exempt, call)
        for step in call.before_send:
            await step()
        return call, attempt

    async def _admit_as_trial(
        self, exchange: Exchange, call: Call, attempt: Attempt, endpoints: Sequence[Endpoint]
    ) -> None:
        """The breaker comes before the limits, so that a call which it refuses uses no quota.

        A call that a limit is likely to refuse goes the other way round. It would otherwise take the trial
        from a call that can run, and a caller who keeps retrying could keep the breaker open for everyone.
        """
        is_half_open = any(self.health.breaker_state(each.health_key) == "half_open" for each in endpoints)
        if is_half_open and not self._admission.may_have_room(exchange, call):
            await self._admission.admit(exchange, call.exempt, call)
            await attempt.check_breaker()
        else:
            await attempt.check_breaker()
            await self._admission.admit(exchange, call.exempt, call)

    async def _admit_held(self, exchange: Exchange, call: Call) -> tuple[Call, Attempt]:
        """A person's agreement is spent last, so that the breaker or a limit does not waste it."""
        permits: list[Permit] = []
        try:
            with self.holding.hold(exchange, call, permits) as held:
                call = await exchange.snapshot.guards[call.target].on_hold(call, held)
            call, attempt = await self.admit(exchange, call, is_guarded=True)
            attempt.if_unsent = [permit.restore for permit in permits]
            while permits:
                await permits.pop(0).spend()
            return call, attempt
        finally:
            while permits:  # Each refers back to this list.
                await permits.pop(0).release()

    async def _proxy_detached(self, exchange: Exchange, call: Call) -> None:
        call, attempt = await self._admit_held(exchange, call)
        await forward.over_http(exchange, call, attempt, self.metrics)
        if (status := exchange.record.status) >= 400:
            message = f"The {call.target.title} answered the call with HTTP {status}. Connect again."
            await exchange.frontend.refuse(exchange, BadGateway("upstream_failed", message))

    async def admit_local(self, exchange: Exchange, exempt: int) -> None:
        """Apply the caller's limits to a request that the gateway answers itself."""
        await self._admission.admit(exchange, exempt, None)

    async def proxy(self, exchange: Exchange, call: Call) -> None:
        """Admit a call, send it to its target over HTTP, and relay the reply."""
        call, attempt = await self.admit(exchange, call)
        await forward.over_http(exchange, call, attempt, self.metrics)

    def attempt(
        self,
        target: Target,
        caller: Caller | None,
        source: str = "traffic",
        endpoint: str = "",
        prefer: bool = False,
    ) -> Attempt:
        return Attempt(self.health, self._clock, target, caller, source, endpoint, prefer)

    def finish(self, exchange: Exchange, is_logged: bool) -> None:
        """Give back what the request held, then report it to health, metrics and the access log."""
        record = exchange.record
        self.active.discard(exchange)
        while exchange.cleanups:
            exchange.cleanups.pop()()
        exchange.reserve(0)
        exchange.reserve_reply(0)
        record.outcome = _outcome(exchange)
        record.status = record.status or _CLIENT_LEFT
        record.duration = time.monotonic() - exchange.began
        record.bytes = exchange.response.downstream.sent
        if exchange.attempt:
            if record.outcome != "cancelled":
                exchange.attempt.report()
            exchange.attempt.close()
        exchange.call = None  # Its filters may refer to the exchange, and a cycle would keep the body.
        if record.kind:
            self.metrics.count(record)
        if exchange.span:
            exchange.span.end(record, exchange.body.rpc if exchange.body else None)
        if is_logged:
            record.client = exchange.request.client_address
            for listener in self.on_finish:
                listener(record)
            if exchange.snapshot.config.access_log:
                self.log(record)

    def log(self, record: RequestRecord) -> None:
        if self._access_log is not None:
            self._access_log.write(record)


class _Consumed(Exception):
    """The body was meant for the gateway, which has acted on it."""


class _Detach(Exception):
    """Accept the POST now, and do `work` after it.

    An HTTP+SSE client sends one POST at a time, so while one is held it could neither answer nor cancel.
    """

    def __init__(self, work: Callable[[], Awaitable[None]]) -> None:
        self.work = work


class _Running:
    __slots__ = ("_exchange", "_is_logged", "_pipeline")

    def __init__(self, pipeline: Pipeline, exchange: Exchange, is_logged: bool) -> None:
        self._pipeline = pipeline
        self._exchange = exchange
        self._is_logged = is_logged

    async def __aenter__(self) -> None:
        pass

    async def __aexit__(self, _type: object, error: BaseException | None, _traceback: object) -> bool:
        exchange = self._exchange
        if error and isinstance(error, _Detach):
            exchange.response.send(202, Headers())
            exchange.response = Response(Discarded(), exchange.record)
            exchange.record.status = 0
            exchange.move_to(None)
            self._pipeline.holding.start(charged(self._continue(error.work)))
            return True
        try:
            is_handled = error is None or await _handle_error(exchange, error)
            if is_handled and exchange.response.downstream.is_backed_up and not exchange.interruption:
                await _send_the_rest(exchange)
            return is_handled
        finally:
            try:
                self._pipeline.finish(exchange, self._is_logged)
            except Exception as bug:  # The reply has been sent, so it can only be logged.
                internal_error(exchange.record.request_id, bug)

    async def _continue(self, work: Callable[[], Awaitable[None]]) -> None:
        async with self:
            self._exchange.move_to(asyncio.current_task())
            await work()


async def _send_the_rest(exchange: Exchange) -> None:
    """A request keeps its slot and its memory until the client has read the reply."""
    exchange.release_body()
    try:
        await exchange.drain()
    except OutOfMemory as refusal:
        exchange.record.outcome, exchange.record.reason = refusal.outcome, refusal.reason
        exchange.response.downstream.abort()
    except asyncio.CancelledError:
        if not exchange.take_interruption():
            raise
        exchange.response.downstream.abort()


async def _handle_error(exchange: Exchange, error: BaseException) -> bool:
    """Tell the client why its request ended. False if the error must propagate, as when it hung up."""
    record, response = exchange.record, exchange.response
    if isinstance(error, _Consumed):
        response.send(202, Headers())
        return True
    if isinstance(error, Refusal):
        refusal = error
        _drop_tracebacks(refusal)
    elif isinstance(error, Exception):
        refusal = internal_error(record.request_id, error)
    elif isinstance(error, asyncio.CancelledError) and (interruption := exchange.take_interruption()):
        if record.is_listening:
            response.downstream.end()  # Without an error, so that the client connects again.
            return True
        refusal = interruption
    else:
        return False

    log.debug("Request %r got %d: %r", record.request_id, refusal.status, refusal.message)
    try:
        await _refuse(exchange, refusal)
    except Exception as bug:  # In the frontend, so the form that needs no frontend is used.
        refusal = internal_error(record.request_id, bug)
        record.outcome, record.reason = refusal.outcome, refusal.reason
        if response.has_begun:
            response.downstream.abort()
        else:
            response.send_refusal(refusal, refusal.status, refusal.http_body())
    return True


def _drop_tracebacks(error: BaseException | None) -> None:
    """A frame that kept the error or one of its causes would otherwise hold the body in a cycle."""
    while error:
        cause = error.__context__
        error.__context__ = error.__traceback__ = None
        error = cause


async def _refuse(exchange: Exchange, refusal: Refusal) -> None:
    record, response, frontend = exchange.record, exchange.response, exchange.frontend
    rpc = exchange.body and exchange.body.rpc
    if not response.has_begun:
        try:
            await frontend.refuse(exchange, refusal)
        finally:
            record.status = refusal.status  # Also for an in-band refusal, which is sent as 200.
    elif not response.is_event_stream:
        response.downstream.abort()
    elif frontend.answers_once and rpc and rpc.ids and not response.unanswered:
        response.downstream.end()  # The client has all that it asked for.
        return
    else:
        frontend.fail_stream(exchange, refusal)
    record.outcome, record.reason = refusal.outcome, refusal.reason
    record.rule = getattr(refusal, "rule", "")


def _outcome(exchange: Exchange) -> str:
    record, response = exchange.record, exchange.response
    if record.reason:
        return record.outcome
    if record.status >= 500:
        return "upstream_error"
    # Clients hang up once they have their answer, and that is also how a listening stream ends.
    has_answer = record.outcome and not response.unanswered and exchange.frontend.answers_once
    if not (response.downstream.has_ended or has_answer or record.is_listening):
        return "cancelled"
    return record.outcome or ("rpc_error" if record.status >= 400 else "ok")
