"""The reply to one client: writing it, and tracking which JSON-RPC requests it has answered."""

from collections.abc import Iterable
from typing import Protocol

from sidecar.protocol import jsonrpc, mcp
from sidecar.protocol.headers import CONTENT_TYPE, REQUEST_ID, Headers
from sidecar.protocol.jsonrpc import Json, RequestId
from sidecar.protocol.refusal import Refusal
from sidecar.telemetry.request_record import RequestRecord

JSON: dict[str, str] = {CONTENT_TYPE: "application/json"}


class Downstream(Protocol):
    """The connection to the client."""

    @property
    def sent(self) -> int: ...

    @property
    def has_ended(self) -> bool: ...

    @property
    def is_backed_up(self) -> bool:
        """Whether more has been written than the client has read, so that `drain` would wait."""

    @property
    def unsent(self) -> int:
        """How many of the bytes that were written are still in the gateway's memory."""

    async def read(self) -> bytes:
        """The next chunk of the request's body, or b"" at its end."""

    def reply(self, status: int, headers: Headers, body: bytes, phrase: str = "") -> None:
        """Send a complete reply in one write. `phrase` replaces the usual reason phrase."""

    def begin(self, status: int, headers: Headers) -> None: ...

    def write(self, chunk: bytes) -> None: ...

    async def drain(self) -> None:
        """Wait until the client has read enough to be sent more. A large write goes out only during this."""

    def end(self) -> None: ...

    def abort(self) -> None:
        """Close so that the client cannot take the reply for complete."""


class Response:
    __slots__ = (
        "_record",
        "downstream",
        "has_begun",
        "headers",
        "hides_status",
        "is_event_stream",
        "may_refuse_in_band",
        "unanswered",
    )

    def __init__(self, downstream: Downstream, record: RequestRecord) -> None:
        self.downstream = downstream
        self.headers: dict[str, str] = {REQUEST_ID: record.request_id}  # Added to whichever reply is sent.
        self.unanswered: list[RequestId] = []
        self.may_refuse_in_band = False  # True once the request is known to be well-formed and the caller's.
        self.hides_status = False  # Whether a target's HTTP error is sent as 200, like an in-band refusal.
        self.has_begun = False
        self.is_event_stream = False
        self._record = record

    def send(self, status: int, headers: Headers, body: bytes = b"") -> None:
        self.downstream.reply(200 if self.hides_status else status, self._head(status, headers), body)

    def send_json(self, document: object, status: int = 200) -> None:
        self.send(status, Headers(JSON), jsonrpc.dump(document))

    def send_refusal(self, refusal: Refusal, status: int, document: object) -> None:
        body = jsonrpc.dump(document)
        # A2A clients and 1.x MCP clients show only the status line of an HTTP error.
        phrase = refusal.message if status >= 400 else ""
        self.downstream.reply(status, self._head(status, Headers(JSON | refusal.headers)), body, phrase)

    def begin(self, status: int, headers: Headers) -> None:
        self.downstream.begin(status, self._head(status, headers))

    def note_answers(self, messages: Iterable[Json]) -> None:
        """Record which requests these JSON-RPC responses answer, and with what outcome."""
        record, asked = self._record, set(self.unanswered)
        for message in messages:
            if not self.unanswered:
                return
            answered = message.get("id")
            if answered is None:  # The target could not read the request, so nothing more will come.
                self.unanswered.clear()
            elif not isinstance(answered, (dict, list)) and answered in asked:
                self.unanswered.remove(answered)
                if answered not in self.unanswered:
                    asked.remove(answered)
            else:
                continue
            outcome = mcp.outcome_of(message)
            if record.batch:
                record.batch.outcomes[answered] = outcome
            if record.outcome in ("", "ok"):
                record.outcome = outcome

    def _head(self, status: int, headers: Headers) -> Headers:
        self.has_begun = True
        self._record.status = status
        headers.update(self.headers)
        if "Access-Control-Allow-Origin" in self.headers:
            headers.add("Vary", "Origin")
        return headers
