"""A session with a server on Streamable HTTP, of either era, with a session id or without."""

import asyncio
import itertools
import re
import time
from contextlib import aclosing, suppress

from sidecar.backends import messages
from sidecar.backends.background import BackgroundTasks
from sidecar.backends.http_transport import HttpTransport, drain_and_close
from sidecar.backends.interface import (
    NO_TIMEOUT,
    ClientSession,
    HttpStatusError,
    McpRequest,
    SessionExpired,
    parse_message,
)
from sidecar.backends.list_pages import read_pages
from sidecar.backends.questions import Questions, put_to_any, refusal
from sidecar.backends.sse_channel import open_sse
from sidecar.backends.standalone_stream import StandaloneStream, StreamPosition
from sidecar.backends.subscriptions import Subscriptions
from sidecar.protocol import jsonrpc, mcp, mcp_compat, sse
from sidecar.protocol.json_skim import TooManyValues
from sidecar.protocol.jsonrpc import Json
from sidecar.resources import pacing
from sidecar.resources.memory import Reservation
from sidecar.upstream.interface import ReadTimeout, Reply, UpstreamError

_WRONG_TRANSPORT = (400, 404, 405)
_FORGETS = "keeps forgetting its session"
_MAX_TOOLS = 100_000
_MAX_SCHEMAS = 1000
# Node's servers answer an unknown session with 400 and these words, where the spec says 404.
_mentions_unknown_session = re.compile(
    rb"session.?id|(?:unknown|invalid) session|session not found|not initialized", re.IGNORECASE
).search


async def open_any(
    transport: HttpTransport, cause: McpRequest, background: BackgroundTasks, memory: Reservation
) -> ClientSession:
    """Try the client's era first, and then the other."""
    session = StreamableHttpSession(transport, cause, background, memory)
    try:
        if cause.client.is_stateless and await session.try_stateless():
            return session
        if await session.initialize() or await session.discover():
            return session
    except BaseException:
        background.start(session.close())
        raise
    return await open_sse(transport, cause, background, memory)


class StreamableHttpSession:
    def __init__(
        self, transport: HttpTransport, cause: McpRequest, background: BackgroundTasks, memory: Reservation
    ) -> None:
        self.description: Json = {}
        self.is_open = True
        self._transport = transport
        self._handshake = messages.initialize(cause)  # Its headers also end the session.
        self._background = background
        self._fields: dict[str, str] = {}
        self._is_stateless = False
        self._log_level = ""
        self._ids = itertools.count(1)
        self._input_schemas: dict[str, object] = {}
        self._questions: dict[int, Questions] = {}  # By request, for those whose client can be asked.
        self._subscriptions = Subscriptions(self.send_request, background)
        self._stream = StandaloneStream(transport, memory, self._receive_unrelated, self._end_listening)

    async def initialize(self) -> bool:
        self._is_stateless, self._fields = False, {}
        if await self._try_handshake(self._handshake) is None:
            return False
        if (version := self.description.get("protocolVersion")) in mcp.HANDSHAKE_VERSIONS:
            self._fields[mcp.VERSION_HEADER] = version
        await self._post(self._handshake, messages.INITIALIZED)
        return True

    async def discover(self) -> bool:
        return await self._discover() is not None

    async def try_stateless(self) -> bool:
        try:
            return mcp_compat.supports_stateless(await self._discover())
        except HttpStatusError:  # Servers of the handshake era refuse this with all kinds of status.
            return False

    async def send_request(self, request: McpRequest) -> Json:
        if messages.needs_no_sending(request, self.description, self._is_stateless):
            return jsonrpc.result(None, {})
        request_id = next(self._ids)
        request = messages.with_own_progress_token(request, request_id)
        if self._is_stateless:
            return await self._send_stateless(request_id, request)
        if messages.is_notification(request):
            await self._post(request, jsonrpc.notification(request.method, request.params))
            return jsonrpc.result(None, {})
        if request.log_level and (
            lower := messages.lower_log_level(request, self.description, self._log_level)
        ):
            await self.send_request(lower)
            self._log_level = request.log_level
        if request.ask:
            self._questions[request_id] = Questions(request, self._post)
        try:
            return await (self._listen(request) if request.is_listening else self._call(request_id, request))
        finally:
            if request.ask:
                for answer in self._questions.pop(request_id).close():
                    self._background.start(self._post(request, answer))

    @property
    def is_stateful(self) -> bool:
        return mcp.SESSION_HEADER in self._fields

    async def close(self) -> None:
        was_open, self.is_open = self.is_open, False
        self._stream.close()
        self._subscriptions.end(UpstreamError("was closed by the gateway"))
        if was_open and mcp.SESSION_HEADER in self._fields:
            with suppress(UpstreamError):
                (await self._transport.send(self._handshake, "DELETE", self._fields)).close()

    async def _discover(self) -> Json | None:
        self._is_stateless, self._fields = True, {mcp.VERSION_HEADER: mcp.STATELESS_VERSION}
        return await self._try_handshake(messages.discover(self._handshake))

    async def _send_stateless(self, request_id: int, request: McpRequest) -> Json:
        """In this revision, closing the connection cancels."""
        if request.is_listening:
            request = request._replace(read_timeout=NO_TIMEOUT)
        response = await self._send_once(request_id, request)
        if jsonrpc.error_code(response) == mcp.HEADER_MISMATCH:
            await self._fetch_input_schemas(request_id, request)  # They name the arguments it wants.
            response = await self._send_once(request_id, request)
        return response

    async def _call(self, request_id: int, request: McpRequest) -> Json:
        if self._stream.is_opening:  # What the call makes the server send there would be lost.
            await self._stream.opened()
        try:
            if not request.ask:
                return await self._send_once(request_id, request)
            questions = self._questions[request_id]

            def reserve(size: int) -> None:
                questions.note_activity()
                request.reserve(size)

            async with questions.watchdog():
                return await self._send_once(
                    request_id, request._replace(read_timeout=NO_TIMEOUT, reserve=reserve)
                )
        except (asyncio.CancelledError, ReadTimeout):
            self._background.start(self._post(request, messages.cancel(request_id)))
            raise

    async def _listen(self, request: McpRequest) -> Json:
        self._stream.open(request, self._fields)
        try:
            return await self._subscriptions.listen(request, self._stream.opened)
        finally:
            if not self._subscriptions:
                self._stream.close()

    async def _receive_unrelated(self, message: Json, size: int) -> None:
        """A message that came on the session's own stream, and not in the reply to a request."""
        if "id" in message:
            if not put_to_any(self._questions.values(), message):
                await self._post(self._handshake, refusal(message))
        elif message["method"] == mcp.CANCELLED:
            for questions in self._questions.values():
                questions.withdraw(message)
        elif message["method"] != mcp.PROGRESS:
            self._subscriptions.deliver(message, size)

    def _end_listening(self, error: UpstreamError) -> None:
        if isinstance(error, HttpStatusError) and self._has_lost_session(error):
            self.is_open = False
        self._subscriptions.end(error)

    def _has_lost_session(self, error: HttpStatusError) -> bool:
        names_session = error.status == 404 or (
            error.status == 400 and _mentions_unknown_session(error.body, 0, jsonrpc.SMALL_BYTES)
        )
        return bool(names_session) and mcp.SESSION_HEADER in self._fields

    async def _try_handshake(self, request: McpRequest) -> Json | None:
        try:
            result = (await self._send_once(messages.HANDSHAKE_ID, request)).get("result")
        except HttpStatusError as error:
            if error.status not in _WRONG_TRANSPORT:
                raise
            return None
        if not isinstance(result, dict):
            return None
        self.description = messages.description(result)
        return result

    async def _send_once(self, request_id: int, request: McpRequest) -> Json:
        method, params, fields = request.method, request.params, self._fields
        if self._is_stateless:
            params = messages.stateless_params(request)
            schema = self._input_schemas.get(str(params.get("name"))) if method == "tools/call" else None
            fields = fields | await _routing_headers(method, params, schema)
        message = jsonrpc.request(request_id, method, params)
        try:
            reply = await self._transport.send(request, "POST", fields, message)
        except HttpStatusError as error:
            return self._response_in(error, request_id)
        if method == "initialize" and mcp.SESSION_HEADER in reply.headers:
            self._fields[mcp.SESSION_HEADER] = reply.headers[mcp.SESSION_HEADER]
        request.accepted()
        return await self._read_response(reply, request_id, request)

    def _response_in(self, error: HttpStatusError, request_id: int) -> Json:
        """Servers send some JSON-RPC errors with 400 or 404. Those statuses can also mean a lost session."""
        if error.status not in (400, 404):
            raise error
        code = jsonrpc.error_code(error.document)
        was_understood = (
            code is not None
            and error.document.get("id") == request_id
            and code not in (-32000, -32001, jsonrpc.INVALID_REQUEST)
        )
        lost_session = self._has_lost_session(error) and not was_understood
        # The server may also have been replaced by one of the other era.
        if request_id != messages.HANDSHAKE_ID and (lost_session or code == mcp_compat.UNSUPPORTED_VERSION):
            self.is_open = False
            self._subscriptions.end(SessionExpired(_FORGETS))
            raise SessionExpired(_FORGETS)
        if code is None:
            raise error
        return dict(error.document)

    async def _read_response(self, reply: Reply, request_id: int, request: McpRequest) -> Json:
        position, gives_up_at = StreamPosition(), 0.0
        while True:
            resumed_at = position.event_id
            try:
                response = await self._read_events(reply, request_id, request, position)
            except BaseException:
                reply.close()
                raise
            if reply.take_whole() is None:
                self._background.start(drain_and_close(reply))
            if response:
                return response
            if position.event_id != resumed_at:
                gives_up_at = time.monotonic() + request.read_timeout
            elif not resumed_at:
                raise UpstreamError("ended its reply without answering")
            elif time.monotonic() > gives_up_at:
                raise ReadTimeout(request.read_timeout)
            # A server may close a long call's stream, to be polled.
            await asyncio.sleep(min(position.retry_seconds, request.read_timeout))
            reply = await self._transport.send(request, "GET", self._fields | position.headers)

    async def _read_events(
        self, reply: Reply, request_id: int, request: McpRequest, position: StreamPosition
    ) -> Json | None:
        """The response, if it comes."""
        if not sse.is_stream(reply.headers.get("content-type", "")):
            body = await self._transport.read_all(reply, request.reserve)
            return await self._receive(request_id, request, body)
        async with aclosing(self._transport.events(reply, request.reserve)) as events:
            async for event in events:
                position.advance(event)
                if response := await self._receive(request_id, request, event.data):
                    return response
        return None

    async def _receive(self, request_id: int, request: McpRequest, text: bytes) -> Json | None:
        """Act on a message in the reply to a request. Returns it if it is the response."""
        message, questions = await parse_message(text), self._questions.get(request_id)
        if not isinstance(message, dict):
            return None
        method = message.get("method")
        if "method" in message and "id" in message:
            if questions is None or not questions.put(message):
                await self._post(request, refusal(message))
        elif method == mcp.CANCELLED:
            if questions is not None:
                questions.withdraw(message)
        elif isinstance(method, str):
            await request.notify(message)
        elif "result" in message or "error" in message:
            return dict(message)
        return None

    async def _fetch_input_schemas(self, request_id: int, cause: McpRequest) -> None:
        async def fetch_page(params: Json) -> Json:
            return await self._send_once(request_id, cause._replace(method="tools/list", params=params))

        def keep_if_it_names_headers(tool: object) -> None:
            if mcp.has_name(tool) and len(schemas) < _MAX_SCHEMAS and len(seen) < _MAX_TOOLS:
                seen.add(hash(tool["name"]))
                text = jsonrpc.dump(tool.get("inputSchema"))
                if len(text) <= jsonrpc.SMALL_BYTES and b"x-mcp-header" in text:
                    schemas[tool["name"]] = jsonrpc.load(text)

        schemas: dict[str, object] = {}
        seen: set[int] = set()
        await read_pages(fetch_page, "tools", keep_if_it_names_headers, seen)
        self._input_schemas = schemas

    async def _post(self, cause: McpRequest, message: Json) -> None:
        """Send a message that gets no response."""
        await drain_and_close(await self._transport.send(cause, "POST", self._fields, message))


async def _routing_headers(method: str, params: Json, schema: object) -> dict[str, str]:
    try:
        return await pacing.run(mcp_compat.routing_headers(method, params, schema))
    except TooManyValues:  # The server then refuses the call, and says which header it misses.
        return await pacing.run(mcp_compat.routing_headers(method, params, None))
