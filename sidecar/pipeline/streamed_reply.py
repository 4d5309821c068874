"""The rest of a reply that began as an event stream while its call was held.

The code that writes the reply does not know. Whatever it sends, in any form, reaches the client as events.
"""

from sidecar.pipeline.exchange import Exchange
from sidecar.pipeline.message_relay import stream_headers
from sidecar.pipeline.response import Downstream
from sidecar.protocol import coding, jsonrpc, sse
from sidecar.protocol.headers import Headers
from sidecar.protocol.jsonrpc import Json, RequestId
from sidecar.protocol.refusal import BadGateway

_ONE_LINE = bytes.maketrans(b"\r\n", b"  ")  # In JSON they are only white space.


def stream_of(exchange: Exchange) -> "StreamedReply":
    """Begin the stream, unless that has been done."""
    response = exchange.response
    if isinstance(response.downstream, StreamedReply):
        return response.downstream
    headers = stream_headers()
    headers.update(response.headers | {"X-Accel-Buffering": "no"})
    response.downstream.begin(200, headers)
    ids = exchange.body.rpc.ids if exchange.body and exchange.body.rpc else []
    stream = response.downstream = StreamedReply(response.downstream, ids, exchange.frontend.kind)
    return stream


class StreamedReply:
    """A target's events pass. A large JSON body passes as one event, and any other is read first."""

    def __init__(self, client: Downstream, ids: list[RequestId], kind: str) -> None:
        self._client = client
        self._ids = ids
        self._kind = kind
        self._status = 200
        self._is_stream = self._is_json = self._is_in_event = False
        self._body = b""

    @property
    def sent(self) -> int:
        return self._client.sent

    @property
    def has_ended(self) -> bool:
        return self._client.has_ended

    @property
    def is_backed_up(self) -> bool:
        return self._client.is_backed_up

    @property
    def unsent(self) -> int:
        return self._client.unsent

    def send_event(self, event: bytes) -> None:
        """For the gateway's own events, before the reply."""
        self._client.write(event)

    async def read(self) -> bytes:
        return await self._client.read()

    def reply(self, status: int, headers: Headers, body: bytes, phrase: str = "") -> None:
        self.begin(status, headers)
        self.write(body)
        self.end()

    def begin(self, status: int, headers: Headers) -> None:
        media_type = headers.get("Content-Type", "").lower()
        is_readable = not coding.declared(headers.getall("Content-Encoding", []))
        self._status = status
        self._is_stream = is_readable and sse.is_stream(media_type)
        self._is_json = is_readable and "json" in media_type

    def write(self, chunk: bytes) -> None:
        if self._is_stream:
            self._client.write(chunk)
        elif self._is_in_event:
            self._client.write(_one_line(chunk))
        elif len(self._body) + len(chunk) <= jsonrpc.SMALL_BYTES:
            self._body += chunk
        elif self._is_json and self._status < 300:
            self._is_in_event = True
            self._client.write(b"data: " + _one_line(self._body))
            self._client.write(_one_line(chunk))

    async def drain(self) -> None:
        await self._client.drain()

    def end(self) -> None:
        if self._is_in_event:
            self._client.write(b"\n\n")
        elif not self._is_stream:
            self._answer_from(jsonrpc.responses_in(jsonrpc.load(self._body)))
        self._client.end()

    def abort(self) -> None:
        """Some clients wait for ever on a stream that is cut, so it ends with an error if it can."""
        if self._is_stream or self.has_ended:
            return self._client.abort()
        self._client.write(b"\n\n")
        self._fail(self._ids, "The server's reply was cut short.")
        return self._client.end()

    def _answer_from(self, responses: list[Json]) -> None:
        answers = [each for each in responses if self._status < 300 or each.get("id") in self._ids]
        for each in answers:
            self._client.write(sse.encode(each))
        answered = [each.get("id") for each in answers]
        unanswered = [id for id in self._ids if id not in answered]
        cause = f"The server replied with HTTP {self._status}, and did not answer the call."
        match responses:
            case [{"error": {"message": str(text)}}] if not answers:
                cause += f" It said: {text[:500]}"
        self._fail(unanswered, cause)

    def _fail(self, ids: list[RequestId], message: str) -> None:
        for id in ids:
            self._client.write(sse.encode(BadGateway("no_answer", message).answer(id, self._kind)))


class Discarded:
    """The downstream of a request whose client has had its reply."""

    sent = unsent = 0
    is_backed_up = has_ended = False

    async def read(self) -> bytes:
        return b""

    def reply(self, status: int, headers: Headers, body: bytes, phrase: str = "") -> None:
        self.end()

    def begin(self, status: int, headers: Headers) -> None:
        pass

    def write(self, chunk: bytes) -> None:
        pass

    async def drain(self) -> None:
        pass

    def end(self) -> None:
        self.has_ended = True

    def abort(self) -> None:
        pass


def _one_line(text: bytes) -> bytes:
    return text.translate(_ONE_LINE) if b"\n" in text or b"\r" in text else text
