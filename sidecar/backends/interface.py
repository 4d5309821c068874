"""The interface of an MCP server to which the gateway is the client, whatever the transport."""

from collections.abc import Awaitable, Callable
from typing import Any, NamedTuple, Protocol

from sidecar.protocol import jsonrpc
from sidecar.protocol.headers import Headers
from sidecar.protocol.json_skim import TooManyValues
from sidecar.protocol.jsonrpc import Json
from sidecar.protocol.mcp import LISTEN
from sidecar.protocol.mcp_client import ClientProfile
from sidecar.resources import pacing
from sidecar.upstream.interface import NotCounted, Reply, Request, Upstream, UpstreamError
from sidecar.version import VERSION

IDENTITY = {"name": "sidecar", "version": VERSION}
NO_TIMEOUT = 365 * 86400.0
# In the filter of a listening request. The first also asks for what a session of the handshake era sends
# unasked, such as log messages. With the second, a stateless server is not listened to, as it has no session.
UNSOLICITED = "sidecar/unsolicited"
SESSION_ONLY = "sidecar/sessionOnly"

Notify = Callable[[Json], Awaitable[None]]
# Takes a server's request, and gives an object with the client's `result` or an `error`. It never raises.
Ask = Callable[[Json], Awaitable[Json]]
Reserve = Callable[[int], None]  # Declares how many bytes are kept in memory. May raise a Refusal.


async def ignore(notification: Json) -> None:
    pass


def uncounted(size: int) -> None:
    """For replies that belong to no single request."""


class McpRequest(NamedTuple):
    """A request to a backend, with the callbacks that follow its progress.

    `headers` include the credentials. `notify` gets each notification that comes before the response.
    `accepted` is called once the server has the request, and `reserve` with the size of the reply so far.

    `client` is what the server is offered, and its era is used if the server knows it. `ask` answers the
    requests that a server of the handshake era sends meanwhile. A stateless server's `input_required` is a
    response like any other. Requests that differ in `client` or `conversation` share no session with a URL.
    """

    method: str
    params: Json
    headers: Headers
    read_timeout: float
    notify: Notify = ignore
    accepted: Callable[[], None] = lambda: None
    reserve: Reserve = uncounted
    client: ClientProfile = ClientProfile()
    conversation: str = ""  # The client's own session, if it can be asked.
    log_level: str = ""
    ask: Ask | None = None
    takes_logs: bool = False  # Also with no `log_level`, as a session of the handshake era does.
    in_session: Callable[[], None] | None = None  # Called if the server keeps a session for the request.
    # Sends each HTTP request that this one causes, however much later, with the token that is current then.
    send: Callable[[Upstream, Request], Awaitable[Reply]] | None = None

    @property
    def is_listening(self) -> bool:
        return self.method == LISTEN

    def related(self, method: str, params: Json) -> "McpRequest":
        """A request that the gateway makes because of this one, with the same headers, timeout and client."""
        return McpRequest(method, params, self.headers, self.read_timeout, client=self.client, send=self.send)


class HttpStatusError(UpstreamError):
    """An HTTP error in place of an answer."""

    def __init__(self, status: int, headers: Headers, body: bytes, document: Any) -> None:
        super().__init__(f"answered HTTP {status}")
        self.status = status
        self.headers = headers
        self.body = body
        self.document = document  # The body as JSON, or None.


class SessionExpired(UpstreamError):
    """The server no longer knows the session, so the request did not run."""


class Unresponsive(UpstreamError):
    """The server takes no more input."""


class TooLarge(NotCounted):
    """`max_bytes` is None for a message that has too many values rather than too many bytes."""

    reason = "reply_too_large"

    def __init__(self, max_bytes: int | None) -> None:
        limit = f"maxBodyBytes of {max_bytes}" if max_bytes else "limit on the values that it reads"
        super().__init__(f"sent a message above the gateway's {limit}")


async def parse_message(text: bytes) -> Any:
    try:
        return jsonrpc.load_compact(text) or await pacing.run(jsonrpc.parse(text))
    except TooManyValues:
        raise TooLarge(None) from None


class McpBackend(Protocol):
    async def describe(self, request: McpRequest) -> Json:
        """The result of the handshake: `serverInfo`, `capabilities` and perhaps `instructions`."""

    async def send_request(self, request: McpRequest) -> Json:
        """The response, whose id is not the client's. Cancelling this cancels the request at the server.

        Whatever the server's era, two kinds of request are special:

        - `subscriptions/listen` gives `notify` an acknowledgement, and then what `params["notifications"]`
          asks for, until it is cancelled or fails. It returns at once if the server has nothing to announce.
          It is no sign that anyone is using the server.
        - A notification is sent to a session of the handshake era, and its response is an empty result.
        """


class ClientSession(Protocol):
    """One open connection or session with a server."""

    description: Json

    @property
    def is_open(self) -> bool: ...

    @property
    def is_stateful(self) -> bool:
        """Whether the server can tell that two requests belong together."""

    async def send_request(self, request: McpRequest) -> Json: ...

    async def close(self) -> None: ...
