"""What metrics, the access log and traces are told about a request."""

import random
import re
from dataclasses import dataclass, field

from sidecar.protocol.jsonrpc import RequestId

_MAX_LOGGED_TOOLS = 10
_random_bits = random.Random().getrandbits  # A request id is no secret, and this takes no system call.
_is_usable_request_id = re.compile(r"[ -~]{1,200}").fullmatch


@dataclass(slots=True)
class BatchRecord:
    """The tool calls in a batch, as (id, tool), and the outcome of each id that was answered."""

    calls: list[tuple[RequestId, str]]
    outcomes: dict[RequestId, str] = field(default_factory=dict)

    @property
    def tools(self) -> str:
        names = list(dict.fromkeys(tool for _, tool in self.calls))
        more = len(names) - _MAX_LOGGED_TOOLS
        return ",".join(names[:_MAX_LOGGED_TOOLS]) + (f",({more} more)" if more > 0 else "")


@dataclass(slots=True)
class RequestRecord:
    """`kind`, `target` and `method` take values from a bounded set. `tool` is whatever the caller sent."""

    request_id: str
    user: str = ""
    kind: str = ""
    target: str = ""
    method: str = ""
    tool: str = ""
    status: int = 0
    outcome: str = ""
    reason: str = ""
    duration: float = 0.0
    held: float = 0.0  # The part of `duration` spent waiting for a person.
    bytes: int = 0
    client: str = ""  # The client's address.
    key_id: str = ""  # A fingerprint of the API key that was presented, right or wrong.
    groups: tuple[str, ...] = ()
    rule: str = ""  # The rule or block that refused the request.
    is_listening: bool = False
    is_waiting: bool = False  # For room under a limit that has `maxWait`.
    batch: BatchRecord | None = None


def request_id(offered: str | None = None) -> str:
    """The client's `X-Request-Id` if it is usable, or else a new one."""
    return offered if offered and _is_usable_request_id(offered) else _random_bits(128).to_bytes(16).hex()
