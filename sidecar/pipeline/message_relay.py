"""Passing a backend's messages to the client. They are already parsed, and are serialised once, here."""

from sidecar.pipeline.attempt import Attempt
from sidecar.pipeline.call import Call
from sidecar.pipeline.errors import check_reply_size
from sidecar.pipeline.event_stream import EventStream
from sidecar.pipeline.exchange import Exchange
from sidecar.pipeline.relay import apply_filters
from sidecar.pipeline.response import JSON
from sidecar.protocol import jsonrpc, sse
from sidecar.protocol.headers import Headers
from sidecar.protocol.jsonrpc import Json
from sidecar.resources.shared_timer import SharedTimer
from sidecar.telemetry.metrics import Metrics

STREAM_AFTER_SECONDS = 1.0


def stream_headers() -> Headers:
    """Some clients decode a stream as Latin-1 unless its media type names a charset."""
    return Headers({"Content-Type": f"{sse.MEDIA_TYPE}; charset=utf-8", "Cache-Control": "no-cache"})


class MessageRelay:
    """A quick answer is plain JSON. A notification or a slow answer starts a stream, for keep-alives."""

    def __init__(
        self, exchange: Exchange, call: Call, attempt: Attempt, metrics: Metrics, timer: SharedTimer
    ) -> None:
        self._exchange = exchange
        self._call = call
        self._attempt = attempt
        self._metrics = metrics
        self._has_first_byte = False
        self._is_closed = False
        self._stream: EventStream | None = None
        self._timer = timer

    @property
    def is_streaming(self) -> bool:
        return self._stream is not None

    def start_stream_soon(self) -> None:
        """Call this once the server has the request."""
        if not (self._stream or self._is_closed):
            self._timer.add(self._start_stream, STREAM_AFTER_SECONDS)

    async def notify(self, message: Json) -> None:
        """Waits while the client is slow to read, which slows the server down.

        It also takes a server's request. What comes after `close` is dropped.
        """
        event = await self._event(message)
        if not self._is_closed:
            stream = self._start_stream()
            stream.write(event)
            await stream.drain()

    async def answer(self, document: Json | list[Json], status: int, headers: Headers) -> None:
        """Send the response and end the reply. `status` and `headers` apply unless a stream has begun."""
        response = self._exchange.response
        self._timer.discard(self._start_stream)
        self._note_first_byte()
        if self._stream:
            self._stream.write(await self._event(document))
            response.downstream.end()
        else:
            filtered = await apply_filters(self._call, document, status) if self._call.filters else None
            if filtered and status >= 400:  # A filter has turned the error into a JSON-RPC answer.
                response.hides_status = True
            headers.update(JSON)
            response.send(status, headers, jsonrpc.dump(filtered or document))
        response.note_answers(jsonrpc.responses_in(document))

    def close(self) -> None:
        self._is_closed = True
        self._timer.discard(self._start_stream)
        if self._stream:
            self._stream.stop_keep_alive()

    def _start_stream(self) -> EventStream:
        if self._stream is None:
            # A URL has sent headers by now. A command has sent none, and is judged by its answer alone.
            if self._call.target.upstream and self._attempt.has_sent:
                self._attempt.got_reply(200)
                self._note_first_byte()
            self._stream = EventStream(self._exchange, 200, stream_headers())
        return self._stream

    async def _event(self, document: Json | list[Json]) -> bytes:
        call = self._call
        filtered = await apply_filters(call, document, 200) if call.filters else None
        event = sse.encode(filtered or document)
        check_reply_size(call.target, self._exchange.snapshot.config.max_body_bytes, len(event))
        return event

    def _note_first_byte(self) -> None:
        if not self._has_first_byte and self._attempt.has_sent:
            self._has_first_byte, target = True, self._call.target
            self._metrics.first_byte.observe(self._attempt.latency, target.kind, target.name)
