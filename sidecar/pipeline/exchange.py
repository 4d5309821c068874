"""One HTTP request with its reply, and the interface of the frontend that serves it."""

import asyncio
import time
from collections.abc import Callable
from typing import NamedTuple

from multidict import MultiMapping

from sidecar.auth.callers import Caller
from sidecar.pipeline.attempt import Attempt
from sidecar.pipeline.call import Call, RequestBody
from sidecar.pipeline.response import Downstream, Response
from sidecar.pipeline.snapshot import Snapshot
from sidecar.protocol import sse
from sidecar.protocol.headers import Headers
from sidecar.protocol.jsonrpc import Json, RequestId
from sidecar.protocol.refusal import Refusal
from sidecar.resources.memory import MemoryBudget
from sidecar.telemetry.request_record import RequestRecord, request_id
from sidecar.telemetry.tracing import RequestSpan

_READ_AHEAD_BYTES = 256 * 1024  # About what is buffered from a target while its client does not read.


class ClientRequest(NamedTuple):
    """The head of a request. `path` is still percent-encoded, and has no `publicUrl` prefix."""

    method: str
    path: str
    query: str
    headers: MultiMapping[str]
    remote_address: str = ""  # The other end of the connection.
    client_address: str = ""  # The same, or the address that a trusted proxy reports.


class Frontend:
    """What the pipeline needs to know of a client's protocol.

    This base class is plain HTTP, as the gateway's own routes speak it. `sidecar.frontends` has the rest.
    """

    kind = ""  # The `kind` in metrics and the access log. Requests with none are left out of the metrics.
    answers_once = False  # Whether a request is complete at its first answer, or may get many.
    resumes_streams = False  # Whether clients resume a stream that ends after an event with an id.

    def target_label(self, snapshot: Snapshot, name: str = "", subpath: str = "") -> str:
        """The `target` in metrics and the access log, given the parameters in the route's path."""
        return ""

    def rewrite_reply_headers(self, exchange: "Exchange", call: Call, headers: Headers) -> None:
        """Change the headers of a target's reply before they are sent."""

    async def rewrite_event(self, exchange: "Exchange", call: Call, event: sse.Event) -> bytes | None:
        """A replacement for one event of a listening stream, if it needs one."""
        return None

    async def refuse(self, exchange: "Exchange", refusal: Refusal) -> None:
        """Send a refusal as the whole reply."""
        exchange.response.send_refusal(refusal, refusal.status, refusal.http_body())

    async def cancel_request(self, exchange: "Exchange", id: RequestId, reason: str) -> None:
        """Tell the target to stop a request whose answer would come on this listening stream."""

    async def send_on_stream(self, stream: str, message: Json) -> bool:
        """Send a message on the listening stream that answers a POST. False if that stream is gone."""
        return False

    def fail_stream(self, exchange: "Exchange", refusal: Refusal) -> None:
        """End an event stream so that the client can tell that it failed."""
        exchange.response.downstream.abort()


class Exchange:
    """The state of one request while it runs. Guards never see it; they get the immutable `Call`."""

    __slots__ = (
        "_budget",
        "_reply_bytes",
        "_request_bytes",
        "_task",
        "attempt",
        "batch",
        "began",
        "body",
        "call",
        "caller",
        "can_elicit",
        "cleanups",
        "frontend",
        "interruption",
        "on_drain",
        "record",
        "request",
        "response",
        "snapshot",
        "span",
        "target_headers",
    )

    caller: Caller  # Set by authentication.
    # These are set only where they apply, so that other requests do not pay for them.
    batch: "Exchange"  # The request of which this is a member, where each member is served as a request.
    on_drain: Callable[[], None]  # Called when the replica begins to stop.

    def __init__(
        self,
        request: ClientRequest,
        downstream: Downstream,
        frontend: Frontend,
        snapshot: Snapshot,
        budget: MemoryBudget,
    ) -> None:
        self.request = request
        self.frontend = frontend
        self.snapshot = snapshot
        self.record = RequestRecord(request_id(request.headers.get("x-request-id")), kind=frontend.kind)
        self.response = Response(downstream, self.record)
        self.began = time.monotonic()
        self.target_headers: dict[str, str] = {}  # Sent to the target in place of the client's own.
        self.cleanups: list[Callable[[], None]] = []  # Run by `Pipeline.finish`.
        self.body: RequestBody | None = None  # Set by the frontend.
        self.call: Call | None = None  # This and the next are set by `Pipeline.admit`.
        self.attempt: Attempt | None = None
        self.can_elicit = False  # Whether a proxied session's client has said so.
        self.span: RequestSpan | None = None
        self.interruption: Refusal | None = None
        self._task = asyncio.current_task()
        self._budget = budget
        self._request_bytes = self._reply_bytes = 0

    @property
    def public_url(self) -> str:
        """The gateway's base URL, as this client reaches it."""
        config, headers = self.snapshot.config, self.request.headers
        if config.public_url:
            return config.public_url
        is_secure = config.tls or headers.get("X-Forwarded-Proto", "").lower().startswith("https")
        return f"{'https' if is_secure else 'http'}://{headers.get('Host', config.listen)}"

    def reserve(self, size: int) -> None:
        """Declare how many bytes of the request are now in memory. Refuses if they do not fit."""
        if size != self._request_bytes:
            self._budget.change(self._owner, size - self._request_bytes)
            self._request_bytes = size

    def reserve_reply(self, size: int, *, force: bool = False) -> None:
        """The same for the reply."""
        if size != self._reply_bytes:
            self._budget.change(self._owner, size - self._reply_bytes, force=force)
            self._reply_bytes = size

    async def drain(self) -> None:
        """Wait until the client has read what was written. Meanwhile those bytes count as held."""
        downstream = self.response.downstream
        if downstream.is_backed_up:
            held = self._reply_bytes
            unread = downstream.unsent + (0 if downstream.has_ended else _READ_AHEAD_BYTES)
            # However small the budget, a user may have one slow reply.
            is_only = self._budget.held_by(self._owner) == held + self._request_bytes
            self.reserve_reply(max(unread, held), force=is_only)
            await downstream.drain()
            self.reserve_reply(held)

    def release_body(self) -> None:
        if self.body:
            self.body.release()
        self.reserve(min(self._request_bytes, self.body.kept_bytes) if self.body else 0)

    @property
    def _owner(self) -> str:
        return self.caller.id if hasattr(self, "caller") else ""

    def move_to(self, task: asyncio.Task[None] | None) -> None:
        """The rest of the request runs in this task. None is for the moment between two tasks."""
        self._task = task
        if task and self.interruption:
            task.cancel()

    def interrupt(self, reason: Refusal) -> None:
        """End this request from another task, wherever it is waiting."""
        if self.interruption is None:
            self.interruption = reason
            if self._task:
                self._task.cancel()

    def take_interruption(self) -> Refusal | None:
        """After a CancelledError: the reason given to `interrupt`, or None if the client hung up."""
        if self.interruption is None or self._task is None or self._task.uncancel():
            return None
        return self.interruption
