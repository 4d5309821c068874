"""The interface of an HTTP target: a request in, a streamed reply out."""

from typing import NamedTuple, Protocol

from sidecar.protocol.headers import Headers
from sidecar.protocol.refusal import BadGateway, Refusal


class UpstreamError(Exception):
    """The text finishes the sentence "The target ...". It never holds an address or a credential."""


class ConnectFailed(UpstreamError):
    """No byte of the request reached the target, so it cannot have run."""


class ReadTimeout(UpstreamError):
    """The target sent nothing for its whole read timeout."""

    def __init__(self, seconds: float) -> None:
        super().__init__(f"sent nothing for {seconds:g} s")


class NotCounted(UpstreamError):
    """Fails a call without counting against the target's health and breaker."""

    reason = "upstream_failed"

    @property
    def refusal(self) -> Refusal:
        return BadGateway(self.reason, f"The MCP server {self}.")


class ResourceShortage(NotCounted):
    """The replica itself is out of descriptors, ports or memory, which says nothing about the target."""

    def __init__(self) -> None:
        super().__init__("could not be reached, because the gateway is short of connections or memory")

    @property
    def refusal(self) -> Refusal:
        message = "The gateway is short of connections or memory. Try again shortly."
        return Refusal(503, "overloaded", message, retry_after=1)


class Request(NamedTuple):
    """`path_qs` is a path with its query. `read_timeout` is the longest that the target may send nothing."""

    method: str
    path_qs: str
    headers: Headers
    body: bytes
    read_timeout: float


class Reply(Protocol):
    status: int
    headers: Headers

    def take_whole(self) -> bytes | None:
        """The body, if all of it has already come."""

    async def read(self) -> bytes:
        """The next chunk, or b"" at the end. The watchdog runs only while this waits."""

    def stop_watchdog(self) -> None: ...

    def close(self) -> None:
        """Always called. A reply that has not ended is cancelled at the target."""


class Upstream(Protocol):
    async def send(self, request: Request) -> Reply:
        """Returns once the reply's headers have come."""
