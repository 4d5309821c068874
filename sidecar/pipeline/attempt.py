"""The one way to reach a target. Calls, lists, probes and `sidecar check` all use it."""

import time
from collections.abc import Awaitable, Callable, Sequence
from typing import TypeVar

from sidecar.auth.callers import Caller
from sidecar.backends.interface import HttpStatusError
from sidecar.health.rules import OK, Observation, Signal
from sidecar.health.tracker import HealthTracker, Trial
from sidecar.pipeline import balancer
from sidecar.pipeline.endpoints import Endpoint
from sidecar.pipeline.mcp_attempt import McpAttempt
from sidecar.pipeline.mcp_server import McpServer
from sidecar.pipeline.target import Target
from sidecar.protocol.address import TargetUrl
from sidecar.protocol.refusal import Refusal
from sidecar.store.interface import Clock
from sidecar.upstream.interface import ConnectFailed, NotCounted, ReadTimeout, Reply, Request, UpstreamError

_T = TypeVar("_T")
_CONNECT_TIMEOUTS = 2.5  # No further endpoint is tried after this many times `connectTimeout`.


class Attempt:
    """Sends one request to a target with the right credentials, and reports the outcome to health.

    It goes to the endpoint with the id `endpoint`. With none, or with `prefer`, it may go to any, and moves
    on for as long as it cannot have run.

    A failure is reported at once. A success is reported by `report`, when the reply has ended, because a
    target that sends headers and then hangs is not healthy. Always call `close`.
    """

    __slots__ = (
        "_clock",
        "_endpoint",
        "_health",
        "_is_in_flight",
        "_may_move",
        "_sent_at",
        "_source",
        "_trial",
        "_tried",
        "_unreported",
        "_waiting_since",
        "_wanted",
        "before_move",
        "caller",
        "if_unsent",
        "latency",
        "target",
    )

    def __init__(
        self,
        health: HealthTracker,
        clock: Clock,
        target: Target,
        caller: Caller | None,
        source: str,
        endpoint: str = "",
        prefer: bool = False,
    ) -> None:
        self.target = target
        self.caller = caller
        self.latency = 0.0
        # Told where the request goes after a failed connection, or "" for nowhere. False stops it.
        self.before_move: Callable[[str], Awaitable[bool]] | None = None
        # Each is awaited if the request fails for want of a token or a connection, and cannot have run.
        self.if_unsent: Sequence[Callable[[], Awaitable[None]]] = ()
        self._health = health
        self._clock = clock
        self._source = source
        self._wanted = endpoint
        is_free = prefer or not endpoint
        self._endpoint = target.endpoints.only if is_free else None
        self._may_move = is_free and not self._endpoint
        self._tried: tuple[Endpoint, ...] = ()
        self._is_in_flight = False
        self._trial: Trial | None = None
        self._sent_at = self._waiting_since = 0.0
        self._unreported: tuple[Signal, str] | None = None

    @property
    def has_sent(self) -> bool:
        return bool(self._sent_at)

    @property
    def endpoint(self) -> Endpoint:
        """Known once the request is sent or `choose` has returned, and final once the reply has begun."""
        assert self._endpoint, "no endpoint has been chosen yet"
        return self._endpoint

    def prefer(self, endpoint: str) -> None:
        """Choose the endpoint with this id if it is healthy, unless another was asked for."""
        self._wanted = self._wanted or endpoint

    def stay(self) -> None:
        """The request may have run, so it must not go to another endpoint."""
        self._may_move, self.if_unsent = False, ()

    async def open_breakers(self) -> Sequence[Endpoint]:
        """The endpoints that could serve, if every one has an open breaker. Otherwise none."""
        if self._may_move:
            await self.target.endpoints.ready()
            candidates = self.target.endpoints.current
        else:
            candidates = (self._endpoint or await self.choose(),)
        for endpoint in candidates:
            if not self._health.is_open(endpoint.health_key):
                return ()
        return candidates

    async def check_breaker(self) -> None:
        """Refuse while every endpoint that could serve has an open breaker, unless elected as a trial."""
        if not (candidates := await self.open_breakers()):
            return
        health = self._health
        for endpoint in candidates:
            # It may also have closed meanwhile.
            if await self._is_elected(endpoint) or not health.is_open(endpoint.health_key):
                self._endpoint = endpoint
                return
        key = min((each.health_key for each in candidates), key=health.retry_after)
        wait, error = health.retry_after(key), health.state(key).last_error
        message = (
            f"The {self.target.title} keeps failing, so its breaker is open. "
            f"Last time, it {error}. Retry in {wait} s."
        )
        raise Refusal(503, "breaker_open", message, retry_after=wait)

    async def choose(self) -> Endpoint:
        """Raises EndpointGone if the request must go to an endpoint that the target no longer has."""
        if self._endpoint is None:
            endpoints = self.target.endpoints
            if self._may_move:
                await endpoints.ready()
                self._endpoint = await self._balance()
            else:
                self._endpoint = await endpoints.find(self._wanted)
        return self.endpoint

    async def run(self, send: Callable[[Endpoint], Awaitable[_T]]) -> _T:
        """Call `send` with one endpoint after another, until one takes a connection."""
        if self.target.credentials.fetches_tokens:  # First, so that the wait is not taken for the target's.
            try:
                await self.target.credentials.prepare(self.caller)
            except (UpstreamError, Refusal):
                await self._end_unsent()
                raise
        gives_up_at = 0.0
        while True:
            endpoint = self._endpoint or await self.choose()
            self._start(endpoint)
            try:
                return await send(endpoint)
            except UpstreamError as error:
                self._got_no_reply(error)
                if not isinstance(error, ConnectFailed):
                    self.if_unsent = ()
                if not (self._may_move and isinstance(error, ConnectFailed)):
                    await self._end_unsent()
                    raise
                gives_up_at = gives_up_at or self._sent_at + _CONNECT_TIMEOUTS * self.target.connect_timeout
                self._tried += (endpoint,)
                other = await self._balance() if time.monotonic() <= gives_up_at else None
                may_go = not self.before_move or await self.before_move(other.id if other else "")
                if not (other and may_go):
                    await self._end_unsent()
                    raise
                self._endpoint = other

    async def send(self, request_for: Callable[[TargetUrl], Request]) -> Reply:
        """Send the HTTP request that is made for the endpoint's URL. Returns once the headers have come."""
        reply = await self.run(lambda endpoint: self.send_unreported(request_for(endpoint.url)))
        self.got_reply(reply.status)
        return reply

    def send_unreported(self, request: Request) -> Awaitable[Reply]:
        """Send to the chosen endpoint, for clean-up whose outcome says nothing about its health."""
        upstream, credentials = self.endpoint.upstream, self.target.credentials
        assert upstream, "only a target with a URL takes HTTP"
        credentials.add_to(request.headers, self.caller)
        if credentials.fetches_tokens:
            return credentials.send(self.caller, upstream, request)
        return upstream.send(request)

    def mcp(self, server: McpServer) -> McpAttempt:
        """The server's backend, with every request made as part of this attempt."""
        return McpAttempt(self, server)

    def got_reply(self, status: int) -> None:
        """Note that the target has begun to reply."""
        key, signal = self.endpoint.health_key, Signal.from_status(status)
        self._may_move, self.if_unsent = False, ()
        self.latency = time.monotonic() - self._sent_at
        if status == 401 and not self.target.credentials.is_per_user:
            self._unreported = (Signal.ERROR, "rejected the gateway's credential with HTTP 401")
        else:
            self._unreported = (signal, "" if signal is OK else f"answered HTTP {status}")
        if signal.is_reachable:
            self._waiting_since = self._health.note_response_start(key)
        else:
            self._health.count_unfinished_success(key)
        if self._trial or self._unreported[0] is not OK:
            self.report()
        else:
            now = self._waiting_since
            self._health.note_unfinished_success(
                key, Observation(signal, now, now, self.latency, "", self._source)
            )

    def report_failure(self, error: UpstreamError) -> None:
        signal = Signal.TIMEOUT if isinstance(error, ReadTimeout) else Signal.UNREACHABLE
        self._unreported = (signal, str(error))
        self.report()

    def report(self) -> None:
        """Report the reply that began, unless there is none or it has been reported."""
        if self._unreported:
            (signal, error), self._unreported = self._unreported, None
            is_trial, self._trial = self._trial is not None, None
            now = self._clock()
            seen = Observation(signal, now, self._waiting_since, self.latency, error, self._source, is_trial)
            self._health.observe(self.endpoint.health_key, seen)
            if self._is_in_flight:
                if signal is OK and self._source == "traffic":
                    balancer.note_latency(self.endpoint, time.monotonic() - self._sent_at)
                self._leave()

    def close(self) -> None:
        """Give up a trial that got no result, so that another request can be the next."""
        if self._is_in_flight:
            self._leave()
        if self._trial:
            self._health.abandon_trial(self._trial)
            self._trial = None

    async def _balance(self) -> Endpoint | None:
        """The best endpoint that has not been tried."""
        endpoints, health = self.target.endpoints, self._health
        if self._wanted and (preferred := endpoints.get(self._wanted)) and self._is_usable(preferred):
            return preferred
        for _ in endpoints.current:
            endpoint = balancer.next_turn(endpoints)
            if self._is_usable(endpoint):
                return balancer.less_loaded(endpoint, endpoints, self._is_usable)
            is_open = endpoint not in self._tried and health.is_open(endpoint.health_key)
            if is_open and await self._is_elected(endpoint):
                return endpoint
        # An open breaker comes last, and is still tried: in a rolling restart its endpoint may be back.
        return min(
            (each for each in endpoints.current if each not in self._tried),
            key=lambda each: (health.is_open(each.health_key), health.state(each.health_key).failures.length),
            default=None,
        )

    def _is_usable(self, endpoint: Endpoint) -> bool:
        key = endpoint.health_key
        return endpoint not in self._tried and self._health.takes_new_work(key, self.target.failure_threshold)

    async def _is_elected(self, endpoint: Endpoint) -> bool:
        self._trial = await self._health.elect_trial(endpoint.health_key)
        return self._trial is not None

    async def _end_unsent(self) -> None:
        steps, self.if_unsent = self.if_unsent, ()
        for step in steps:
            await step()

    def _start(self, endpoint: Endpoint) -> None:
        self._waiting_since, self._sent_at = self._clock(), time.monotonic()
        if not (self.target.endpoints.only or self._is_in_flight):
            self._is_in_flight = True
            endpoint.in_flight += 1

    def _leave(self) -> None:
        self._is_in_flight = False
        self.endpoint.in_flight -= 1

    def _got_no_reply(self, error: UpstreamError) -> None:
        if isinstance(error, NotCounted | HttpStatusError):  # The second is a reply, and has been reported.
            return
        if not self._unreported:
            self.latency = time.monotonic() - self._sent_at
            self._health.count_unfinished_success(self.endpoint.health_key)
        self.report_failure(error)
