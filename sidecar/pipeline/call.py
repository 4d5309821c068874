"""A request to one target, as guards and limits see it."""

from collections.abc import Awaitable, Callable, Sequence
from typing import Any, NamedTuple

from multidict import MultiMapping

from sidecar.auth.callers import Caller
from sidecar.config import RuleConfig
from sidecar.pipeline.target import Target
from sidecar.protocol import jsonrpc
from sidecar.protocol.address import TargetUrl
from sidecar.protocol.jsonrpc import Json, Message, Rpc
from sidecar.protocol.mcp_client import ClientProfile
from sidecar.protocol.refusal import Refusal
from sidecar.resources import pacing

# Why a caller may no longer use the target with this key, or this tool of it, if they may not.
Judge = Callable[[Caller, str, str | None], Refusal | None]

_NOT_KNOWN = ClientProfile()


class RequestBody:
    """A request's decoded bytes, and the JSON-RPC that they hold, if any."""

    __slots__ = ("data", "kept_bytes", "rpc")

    def __init__(self, data: bytes, rpc: Rpc | None) -> None:
        self.data = data
        self.rpc = rpc
        self.kept_bytes = 0  # How much of it a guard keeps after `release`, until the reply ends.

    @property
    def messages(self) -> Sequence[Message]:
        return self.rpc.messages if self.rpc else ()

    async def document(self) -> Any:
        """All of the JSON, checked so that it can be written out again. Large values in it are Raw."""
        if self.rpc and not self.rpc.skimmed_values:
            return self.rpc.document
        document = await pacing.run(jsonrpc.checked_document(self.data, self.rpc))
        if self.rpc:
            self.rpc.document, self.rpc.skimmed_values = document, 0
        return document

    def replace(self, document: Any) -> None:
        """Send this in place of what came. Its messages must keep their ids, methods and names."""
        assert self.rpc
        self.data, self.rpc.document, self.rpc.skimmed_values = jsonrpc.dump(document), document, 0

    def release(self) -> None:
        """Keep only the ids, because the reply may be a stream that never ends."""
        self.data = b""
        if self.rpc:
            self.rpc.release()


class ResponseFilter(NamedTuple):
    """Rewrites the JSON objects of a reply.

    `apply` takes one object and the reply's HTTP status. It returns a replacement, or None to leave the
    bytes as they are. Below the outer levels of a large object, values are `Raw`. A reply that is too
    large or cannot be decoded fails the call if the filter `is_required`, and otherwise passes unfiltered.
    With `markers`, a text that holds none of them is not parsed for this filter.
    """

    apply: Callable[[Json, int], Awaitable[Json | None]]
    is_required: bool = True
    markers: tuple[bytes, ...] = ()


class Hold(NamedTuple):
    """A tool call that a rule lets run only once a person has agreed."""

    message: Message
    arguments: Json  # As they will be sent.
    rule: RuleConfig  # The strictest that matched: its action is `confirm` or `approve`.
    rule_name: str


class Call(NamedTuple):
    """Built once by a frontend. A guard that wants it changed returns a copy."""

    caller: Caller
    target: Target
    http_method: str
    subpath: str  # The part of the path below the target's own URL.
    headers: MultiMapping[str]
    body: RequestBody
    exempt: int = 0  # How many of its messages use no quota.
    listens: bool = False  # It asks for a stream that answers no request, and so never ends by itself.
    cancels: bool = False  # It only ends work or a session, so it passes an open breaker.
    sse_stream: str = ""  # The HTTP+SSE stream that this GET would open, or that answers this POST.
    filters: tuple[ResponseFilter, ...] = ()
    query: str = ""
    path: str = ""  # A whole path that the endpoint announced, in place of `subpath`.
    endpoint: str = ""  # The id of the endpoint that it must go to. New work has none.
    prefers_endpoint: bool = False  # Any other will do if that one is gone or not healthy.
    client: ClientProfile = _NOT_KNOWN  # Known only where the gateway is the client's MCP server.
    conversation: str = ""  # As in an `McpRequest`.
    holds: tuple[Hold, ...] = ()
    before_send: tuple[Callable[[], Awaitable[None]], ...] = ()  # For after the limits. Each may refuse.

    def path_qs(self, url: TargetUrl) -> str:
        """The path and query to request from the endpoint with this URL."""
        return url.with_query(self.path, self.query) if self.path else url.path_qs(self.subpath, self.query)

    @property
    def is_proxied(self) -> bool:
        """Whether the client has its session with the server itself, and not with the gateway."""
        return self.client is _NOT_KNOWN

    @property
    def tools(self) -> list[str]:
        """The tool of each `tools/call` in the body."""
        return [tool for message in self.body.messages if (tool := message.tool) is not None]

    def with_filter(self, response_filter: ResponseFilter) -> "Call":
        return self._replace(filters=(*self.filters, response_filter))
