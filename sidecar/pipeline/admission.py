"""Counting a request against every limit that applies to it, at once or after a wait, or refusing it."""

import itertools
import secrets
from functools import lru_cache, partial

from multidict import istr

from sidecar.auth.callers import Caller
from sidecar.config import Limits
from sidecar.pipeline.call import Call
from sidecar.pipeline.exchange import Exchange
from sidecar.pipeline.holding import Holding
from sidecar.pipeline.wait_queue import Outcome, WaitQueue
from sidecar.protocol.refusal import Refusal
from sidecar.ratelimit.limits import MEASURES, SLOTS, LimitRequest, LimitStatus, Scope
from sidecar.ratelimit.local_limiter import LocalLimiter
from sidecar.ratelimit.turns import Need
from sidecar.store.interface import Store, StoreDown
from sidecar.store.refusals import StoreUnavailable
from sidecar.telemetry.metrics import Metrics

# Exempt requests use no quota, so that a caller at its limit can still connect, cancel and leave.
# These bounds, for each user on each replica, keep them from being a way round the limits.
EXEMPT_REQUESTS_PER_MINUTE = 6000
LISTENING_STREAMS = 5000

_LIMIT, _REMAINING, _RESET = (istr(f"X-RateLimit-{name}") for name in ("Limit", "Remaining", "Reset"))
_USER_SCOPES = ("user", "jwt", "anonymous")
_EXEMPT_NOUNS = {"upkeep": "protocol upkeep requests", "listening": "listening streams"}
_OWNERS = {"group": "Group", "mcp": "MCP server", "agent": "Agent", "tool": "Tool"}


class Admission:
    def __init__(self, store: Store, metrics: Metrics, holding: Holding) -> None:
        self._store = store
        self._metrics = metrics
        self._holding = holding
        self._queue = WaitQueue(store)
        self._exempt_limiter = LocalLimiter()
        rate = Limits.model_construct(requests_per_minute=EXEMPT_REQUESTS_PER_MINUTE)
        streams = Limits.model_construct(max_concurrent=LISTENING_STREAMS)
        self._exempt_scope = lru_cache(4096)(partial(Scope, "upkeep", limits=rate))
        self._listening_scope = lru_cache(4096)(partial(Scope, "listening", limits=streams))
        replica = secrets.token_hex(6)
        self._leases = (f"{replica}-{number}" for number in itertools.count())

    async def admit(self, exchange: Exchange, exempt: int, call: Call | None) -> None:
        """Any slot that this takes is freed when the exchange finishes."""
        requests = _count_requests(exchange)
        if exempt:
            self._admit_exempt(exchange, exempt, listens=bool(call and call.listens))
        if requests <= exempt:
            if call and call.cancels and _has_max_wait(call):
                await self._holding.take_message(exchange, call)
            return
        request, note = self._counted(exchange, requests - exempt, call), ""
        try:
            if request.yields_to:
                outcome = await self._admit_or_wait(exchange, request)
                (exhausted, window), note = outcome.decision, _describe_wait(outcome)
            else:
                exhausted, window = await self._store.admit(request)
        except StoreDown:
            message = "The gateway cannot reach the store that holds its limits. Try again shortly."
            raise StoreUnavailable(message) from None
        if window and exchange.snapshot.config.rate_limit_headers:
            headers = exchange.response.headers
            headers[_LIMIT] = str(window.limit)
            headers[_REMAINING] = str(window.remaining)
            headers[_RESET] = str(window.reset)
        if exhausted:
            raise self._refusal(exchange, exhausted, note)

    def may_have_room(self, exchange: Exchange, call: Call) -> bool:
        """False if a limit had no room for the call when this replica last saw its counts."""
        if (requests := _count_requests(exchange) - call.exempt) <= 0:
            return True
        counted = costs(exchange.caller, requests, call)
        usage = self._store.last_known_usage([scope for scope, _ in counted])
        return not any(
            Need(scope.key, cost, scope.limits).lacks({scope.key: counts})
            for (scope, cost), counts in zip(counted, usage, strict=True)
        )

    def _admit_exempt(self, exchange: Exchange, requests: int, *, listens: bool) -> None:
        request = LimitRequest([(self._exempt_scope(exchange.caller.id), requests)])
        if listens:
            request.costs.append((self._listening_scope(exchange.caller.id), 1))
            request.lease = next(self._leases)
            exchange.cleanups.append(partial(self._exempt_limiter.release, request))
        if exhausted := self._exempt_limiter.admit(request, int(self._store.now())).exhausted:
            raise self._refusal(exchange, exhausted)

    def _counted(self, exchange: Exchange, requests: int, call: Call | None) -> LimitRequest:
        request = LimitRequest(costs(exchange.caller, requests, call))
        for scope, _ in request.costs:
            if scope.max_wait:
                request.yields_to = (*request.yields_to, scope)
            if scope.is_capped and not request.lease:
                request.lease = next(self._leases)
        if request.lease:
            release = self._queue.release if request.yields_to else self._store.release
            exchange.cleanups.append(partial(release, request))
        return request

    async def _admit_or_wait(self, exchange: Exchange, request: LimitRequest) -> Outcome:
        began = self._store.now()
        decision = await self._queue.try_admit(request)
        if decision.exhausted is None:
            return Outcome(decision)
        exchange.record.is_waiting = True
        try:
            with self._holding.queued(exchange):
                return await self._queue.wait(exchange.caller.id, request, decision, began)
        finally:
            exchange.record.is_waiting = False

    def _refusal(self, exchange: Exchange, exhausted: LimitStatus, note: str = "") -> Refusal:
        scope, measure = exhausted.scope, MEASURES[exhausted.measure]
        self._metrics.rejections.add("user" if scope.kind in _USER_SCOPES else scope.kind, measure)
        noun = _OWNERS.get(scope.kind)
        owner = f"{noun} {scope.name}" if noun else f"User {exchange.caller.name}"
        unit = _EXEMPT_NOUNS.get(scope.kind, "request" if exhausted.limit == 1 else "requests")
        period = "at once" if exhausted.measure == SLOTS else f"per {measure}"
        retry = max(exhausted.reset, 1)
        message = f"{owner} reached its limit of {exhausted.limit} {unit} {period}. {note}Retry in {retry} s."
        return Refusal(429, "rate_limited", message, retry_after=retry)


def costs(caller: Caller, requests: int, call: Call | None) -> list[tuple[Scope, int]]:
    """Every scope that these requests count in, and by how much."""
    counted = [(scope, requests) for scope in caller.scopes]
    if call:
        counted.append((call.target.scope, requests))
        for matches, scope in call.target.tool_scopes:
            if calls := sum(1 for tool in call.tools if matches(tool)):
                counted.append((scope, calls))
    return counted


def _count_requests(exchange: Exchange) -> int:
    return len(exchange.body.messages if exchange.body else ()) or 1


def _has_max_wait(call: Call) -> bool:
    """Whether any call of this caller to this target may wait."""
    scopes = (*call.caller.scopes, call.target.scope, *(scope for _, scope in call.target.tool_scopes))
    return any(scope.max_wait for scope in scopes)


def _describe_wait(outcome: Outcome) -> str:
    if outcome.is_queue_full:
        return "Too many calls are waiting already. "
    return "" if outcome.waited is None else f"The call waited {round(outcome.waited, 2):g} s. "
