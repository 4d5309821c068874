"""A session in which the answers for all callers arrive on one channel: stdio, or HTTP+SSE."""

import asyncio
import itertools
from collections import deque
from collections.abc import Callable
from typing import Protocol

from sidecar.backends import messages
from sidecar.backends.background import BackgroundTasks
from sidecar.backends.inbox import Inbox
from sidecar.backends.interface import NO_TIMEOUT, McpRequest, SessionExpired, Unresponsive
from sidecar.backends.questions import Questions, put_to_any, refusal
from sidecar.backends.subscriptions import Subscriptions
from sidecar.protocol import jsonrpc, mcp, mcp_compat
from sidecar.protocol.jsonrpc import Json
from sidecar.protocol.mcp_client import ClientProfile
from sidecar.upstream.interface import NotCounted, ReadTimeout, UpstreamError

_MAX_REFUSING = 16  # Refusals of the server's own requests that may be on their way at once.
PING_SECONDS = 5.0
DISCOVER_SECONDS = 10.0
_MAX_UNCONFIRMED = 16
_PING_ID = 2**31 - 1
_DISCOVER_ID = 2**31 - 2
_OWN_IDS = (messages.HANDSHAKE_ID, _PING_ID, _DISCOVER_ID)
_UNREADABLE = (jsonrpc.PARSE_ERROR, jsonrpc.INVALID_REQUEST)

Receive = Callable[[Json, int], None]  # A message, and its size in bytes.
End = Callable[[UpstreamError], None]


class Channel(Protocol):
    async def open(self, cause: McpRequest, receive: Receive, end: End) -> None: ...

    async def send(self, message: Json, cause: McpRequest) -> None:
        """Raises SessionExpired if the channel is dead, in which case the message was not read."""

    async def close(self) -> None: ...


class DuplexSession:
    """A private session is one user's. Only that kind is offered a client's capabilities in the handshake,
    may ask the client, and passes on log messages: nothing on the channel says whose call they are about.
    """

    def __init__(self, channel: Channel, background: BackgroundTasks, *, is_private: bool) -> None:
        self.description: Json = {}
        self.is_open = self.is_stateful = True
        self.has_served = False
        self._channel = channel
        self._background = background
        self._is_private = is_private
        self._is_stateless = False
        self._log_level = ""
        self._end_error = UpstreamError("was closed by the gateway")
        self._ids = itertools.count(1)
        self._inboxes: dict[int, Inbox] = {}
        self._questions: dict[int, Questions] = {}  # By request, in a private session.
        self._subscriptions = Subscriptions(self.send_request, background)
        self._is_pinging = False
        self._refusing = 0
        # The ids of the messages sent since the last that was answered. Notifications have None.
        self._unconfirmed: deque[object] = deque(maxlen=_MAX_UNCONFIRMED)

    async def open(self, cause: McpRequest, *, prefers_stateless: bool = False) -> "DuplexSession":
        cause = cause if self._is_private else cause._replace(client=ClientProfile())
        self._handshake = messages.initialize(cause)
        try:
            await self._channel.open(self._handshake, self._receive, self._end)
            result = await self._try_stateless(cause) if prefers_stateless else None
            if result is None:
                result = await self._initialize()
            if not isinstance(result, dict):
                result = await self._discover(messages.discover(cause))
            if not isinstance(result, dict):
                raise UpstreamError("refused the MCP handshake")
        except BaseException:
            self._background.start(self.close())
            raise
        self.description = messages.description(result)
        return self

    async def send_request(self, request: McpRequest) -> Json:
        if not self.is_open:
            raise SessionExpired(str(self._end_error))
        if messages.needs_no_sending(request, self.description, self._is_stateless):
            return jsonrpc.result(None, {})
        if messages.is_notification(request):
            await self._post(request, jsonrpc.notification(request.method, request.params))
            return jsonrpc.result(None, {})
        if request.log_level and self._is_private and not self._is_stateless:
            await self._set_log_level(request)
        request_id = next(self._ids)
        if self._is_private:
            self._questions[request_id] = Questions(request, self._post)
        try:
            if not request.is_listening:
                return await self._send(request_id, messages.with_own_progress_token(request, request_id))
            if self._is_stateless:
                return await self._send(request_id, request._replace(read_timeout=NO_TIMEOUT))
            return await self._subscriptions.listen(request)
        finally:
            if self._is_private:
                for answer in self._questions.pop(request_id).close():
                    self._background.start(self._post(request, answer))

    async def _initialize(self) -> object:
        self._is_stateless = False
        result = (await self._send(messages.HANDSHAKE_ID, self._handshake)).get("result")
        if isinstance(result, dict):
            await self._post(self._handshake, messages.INITIALIZED)
        return result

    async def _discover(self, request: McpRequest) -> object:
        self._is_stateless = True
        return (await self._send(_DISCOVER_ID, request)).get("result")

    async def _try_stateless(self, cause: McpRequest) -> object:
        """None for a server of the handshake era, which may answer an unknown method with silence."""
        seconds = min(cause.read_timeout, DISCOVER_SECONDS)
        try:
            result = await self._discover(messages.discover(cause)._replace(read_timeout=seconds))
        except ReadTimeout:
            return None
        return result if mcp_compat.supports_stateless(result) else None

    async def _set_log_level(self, cause: McpRequest) -> None:
        if request := messages.lower_log_level(cause, self.description, self._log_level):
            await self.send_request(request)
            self._log_level = cause.log_level

    async def _send(self, request_id: int, request: McpRequest) -> Json:
        if not self.is_open:
            raise SessionExpired(str(self._end_error))
        params = messages.stateless_params(request) if self._is_stateless else request.params
        inbox = self._inboxes[request_id] = Inbox()
        try:
            self._unconfirmed.append(request_id)
            await self._channel.send(jsonrpc.request(request_id, request.method, params), request)
            request.accepted()
            while "method" in (message := await self._next_message(request_id, inbox, request)):
                await request.notify(message)
        except (asyncio.CancelledError, ReadTimeout, Unresponsive) as error:
            if self.is_open and request_id not in _OWN_IDS:
                self._background.start(self._post(request, messages.cancel(request_id)))
                if isinstance(error, UpstreamError) and not self._is_pinging:
                    self._is_pinging = True
                    self._background.start(self._end_unless_alive(request.related("ping", {})))
            raise
        except SessionExpired as error:
            self._end(error)
            raise
        finally:
            del self._inboxes[request_id]
        self.has_served |= request_id not in _OWN_IDS
        return message

    async def _next_message(self, request_id: int, inbox: Inbox, request: McpRequest) -> Json:
        if request.ask and request_id in self._questions:
            async with self._questions[request_id].watchdog():
                return await inbox.get(request)
        try:
            async with asyncio.timeout(request.read_timeout):
                return await inbox.get(request)
        except TimeoutError:
            raise ReadTimeout(request.read_timeout) from None

    async def close(self) -> None:
        self._fail_all(self._end_error)
        await self._channel.close()

    async def _post(self, cause: McpRequest, message: Json) -> None:
        """Send a message that gets no response."""
        self._unconfirmed.append(None)
        await self._channel.send(message, cause)

    async def _end_unless_alive(self, ping: McpRequest) -> None:
        """After a call timed out: a server that does not answer a ping either is hung, and is replaced."""
        try:
            await self._send(_PING_ID, ping._replace(read_timeout=min(ping.read_timeout, PING_SECONDS)))
        except (ReadTimeout, Unresponsive):
            self._end(UpstreamError("did not answer a ping, so the gateway is replacing it"))
        finally:
            self._is_pinging = False

    async def _refuse(self, question: Json) -> None:
        try:
            await self._post(self._handshake, refusal(question))
        finally:
            self._refusing -= 1

    def _receive(self, message: Json, size: int) -> None:
        if "method" not in message:
            if inbox := self._inbox(self._answered_by(message)):
                inbox.put(message, size)
        elif "id" not in message:
            if isinstance(message["method"], str):
                self._receive_notification(message, size)
        elif not put_to_any(self._questions.values(), message) and self._refusing < _MAX_REFUSING:
            self._refusing += 1
            self._background.start(self._refuse({key: message[key] for key in ("id", "method")}))

    def _receive_notification(self, message: Json, size: int) -> None:
        method, params = message["method"], messages.params(message)
        named = params.get("progressToken", mcp_compat.meta(params).get(mcp_compat.SUBSCRIPTION_KEY))
        if named is not None:
            if inbox := self._inbox(named):
                inbox.offer(message, size)
        elif method in mcp.LIST_FILTERS or method == mcp.RESOURCE_UPDATED:
            self._subscriptions.deliver(message, size)
        elif method == mcp.CANCELLED:
            for questions in self._questions.values():
                questions.withdraw(message)
        elif self._is_private:  # In a shared session, it could be about another caller.
            calls = (key for key, each in reversed(self._questions.items()) if not each.request.is_listening)
            if inbox := self._inbox(next(calls, None)):
                inbox.offer(message, size)
            else:
                self._subscriptions.deliver(message, size)

    def _answered_by(self, response: Json) -> object:
        """The id of the request that this answers. A parse error has none, so it is inferred if certain."""
        request_id = response.get("id")
        if request_id is None:
            is_plain = len(self._unconfirmed) == 1 and jsonrpc.error_code(response) in _UNREADABLE
            return self._unconfirmed.pop() if is_plain else None
        # The server reads in order, so it has dealt with all that came before.
        while request_id in self._unconfirmed:
            self._unconfirmed.popleft()
        return request_id

    def _inbox(self, request_id: object) -> Inbox | None:
        return self._inboxes.get(request_id) if isinstance(request_id, int) else None

    def _end(self, error: UpstreamError) -> None:
        if self.is_open:
            self._fail_all(error)
            self._background.start(self._channel.close())

    def _fail_all(self, error: UpstreamError) -> None:
        self.is_open, self._end_error = False, error
        self._subscriptions.end(error)
        # One crash is one failure, however many calls it ends. Each may have run, so none is retried.
        for index, inbox in enumerate(reversed(self._inboxes.values())):
            inbox.put((NotCounted if index else UpstreamError)(str(error)), 0)
