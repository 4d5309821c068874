"""What the gateway knows of MCP: its revisions, its methods, its headers and its handshakes."""

import binascii
import re
from base64 import b64decode
from collections.abc import Iterable
from typing import TypeGuard

from multidict import MultiMapping

from sidecar.protocol import jsonrpc
from sidecar.protocol.json_skim import Shape
from sidecar.protocol.jsonrpc import Json, Message, Rpc

SESSION_HEADER = "Mcp-Session-Id"
VERSION_HEADER = "MCP-Protocol-Version"
CONTENT_HEADERS = {"Accept": "application/json, text/event-stream", "Content-Type": "application/json"}
HEADER_MISMATCH = -32020
MAX_TOOL_NAME = 128  # The spec's limit. A longer name is cut where the gateway repeats it.

STATELESS_VERSION = "2026-07-28"
HANDSHAKE_VERSIONS = ("2024-11-05", "2025-03-26", "2025-06-18", "2025-11-25")

FEATURES = ("tools", "resources", "prompts", "completions")  # Capabilities that need no session.
LISTEN = "subscriptions/listen"
CANCELLED = "notifications/cancelled"
ACKNOWLEDGED = "notifications/subscriptions/acknowledged"
LOG_MESSAGE = "notifications/message"
PROGRESS = "notifications/progress"
RESOURCE_UPDATED = "notifications/resources/updated"
ROOTS_CHANGED = "notifications/roots/list_changed"
ELICIT = "elicitation/create"
ELICITATION_COMPLETE = "notifications/elicitation/complete"
TASK_NOTIFICATIONS = "notifications/tasks"  # Their methods begin with this.
TASK_METHODS = ("tasks/get", "tasks/result", "tasks/cancel", "tasks/update")  # Each names one `taskId`.
LISTS = ("tools", "prompts", "resources")
# The members of the filter of `subscriptions/listen`, for each notification.
LIST_FILTERS = {f"notifications/{field}/list_changed": f"{field}ListChanged" for field in LISTS}
RESOURCE_FILTER = "resourceSubscriptions"
HANDSHAKES = ("initialize", "server/discover")
_EXEMPT = frozenset([*HANDSHAKES, "ping", LISTEN])
METHODS = _EXEMPT | {
    "completion/complete",
    "logging/setLevel",
    "notifications/initialized",
    PROGRESS,
    ROOTS_CHANGED,
    CANCELLED,
    "prompts/get",
    "prompts/list",
    "resources/list",
    "resources/read",
    "resources/subscribe",
    "resources/templates/list",
    "resources/unsubscribe",
    "tasks/cancel",
    "tasks/get",
    "tasks/list",
    "tasks/result",
    "tasks/update",
    "tools/call",
    "tools/list",
}

# What the gateway reads of a tool or a prompt that is too large to parse whole.
ENTRY_SHAPE: Shape = {"name": {}, "annotations": {}, "inputSchema": {}, "outputSchema": {}}

_MAX_OBSERVED_BYTES = 256 * 1024
_END_BYTES = 512
_MAX_TASK_ID = 1024
_TOOL_ERROR = re.compile(rb'"isError"\s*:\s*true')  # Within a string, its quotes would be escaped.
_BASE64_HEADER = re.compile(r"=\?base64\?(.*)\?=")


def is_exempt(message: Message) -> bool:
    """Whether this only opens, maintains or ends a session, and so uses no quota."""
    if message.method is None:
        return message.is_response
    return message.method in _EXEMPT or (message.method.startswith("notifications/") and not message.has_id)


def loses_session_on_http_error(headers: MultiMapping[str]) -> bool:
    return SESSION_HEADER in headers or headers.get(VERSION_HEADER, STATELESS_VERSION) < STATELESS_VERSION


def check_headers_agree(rpc: Rpc, headers: MultiMapping[str]) -> None:
    """A target may route on `Mcp-Method` and `Mcp-Name`, so they must say what the body says."""
    for method in headers.getall("mcp-method", ()):
        if any(message.method != method for message in rpc.messages):
            raise jsonrpc.ambiguous("the Mcp-Method header disagrees with the body", HEADER_MISMATCH)
    for written in headers.getall("mcp-name", ()):
        name = decode_header(written)
        if any(_subject(message) not in (None, name) for message in rpc.messages):
            raise jsonrpc.ambiguous("the Mcp-Name header disagrees with the body", HEADER_MISMATCH)


def _subject(message: Message) -> object:
    if message.method in ("tools/call", "prompts/get"):
        return message.name
    return message.uri if message.method == "resources/read" else None


def decode_header(value: str) -> str | None:
    encoded = _BASE64_HEADER.fullmatch(value)
    if encoded is None:
        return value
    try:
        return b64decode(encoded[1], validate=True).decode()
    except (binascii.Error, ValueError):
        return None


def handshake_result(request: Json, server: Json, capabilities: Json) -> Json:
    """The result of a handshake of either era."""
    if request["method"] == "initialize":
        params = request.get("params")
        asked = params.get("protocolVersion") if isinstance(params, dict) else None
        version = asked if asked in HANDSHAKE_VERSIONS else HANDSHAKE_VERSIONS[-1]
        return {"protocolVersion": version, "capabilities": capabilities, "serverInfo": server}
    return {
        "resultType": "complete",
        "supportedVersions": [STATELESS_VERSION],
        "capabilities": capabilities,
        "ttlMs": 0,
        "cacheScope": "private",
        "_meta": {"io.modelcontextprotocol/serverInfo": server},
    }


def has_name(entry: object) -> TypeGuard[Json]:
    """Whether an entry of a list of tools or prompts can be called at all."""
    return isinstance(entry, dict) and isinstance(entry.get("name"), str)


def capabilities(handshake: Json) -> Json:
    found = handshake.get("capabilities")
    return found if isinstance(found, dict) else {}


def offers(handshake: Json, feature: str, flag: str) -> bool:
    """Whether a server's capabilities have a flag, such as `subscribe` of `resources`."""
    found = capabilities(handshake).get(feature)
    return isinstance(found, dict) and found.get(flag) is True


def is_subscribed(uri: str, subscriptions: Iterable[str]) -> bool:
    """An update may name a part of the resource that was subscribed to."""
    return any(
        uri == each or (uri.startswith(each) and (each.endswith("/") or uri[len(each)] in "/?#"))
        for each in subscriptions
    )


def created_task(response: Json) -> str | None:
    """The id of the task that a call has started, in the form of either era."""
    result = response.get("result")
    if not isinstance(result, dict):
        return None
    task = result if result.get("resultType") == "task" else result.get("task")
    found = task.get("taskId") if isinstance(task, dict) else None
    return found if isinstance(found, str) and len(found) <= _MAX_TASK_ID else None


def outcome_of(response: Json) -> str:
    if response.get("error") is not None:
        return "rpc_error"
    result = response.get("result")
    return "tool_error" if isinstance(result, dict) and result.get("isError") is True else "ok"


class BodyObserver:
    """Keeps enough of a passing body to tell its outcome: all of a small one, and the ends of a large one."""

    def __init__(self) -> None:
        self._kept = bytearray()
        self._is_whole = True

    def feed(self, chunk: bytes) -> None:
        self._kept += chunk
        if len(self._kept) > _MAX_OBSERVED_BYTES:
            del self._kept[_END_BYTES:-_END_BYTES]
            self._is_whole = False

    def summary(self) -> bytes:
        """The body, or a short response with the same outcome."""
        if self._is_whole:
            return bytes(self._kept)
        is_error = _TOOL_ERROR.search(self._kept[:_END_BYTES] + self._kept[-_END_BYTES:]) is not None
        return jsonrpc.dump(jsonrpc.result(None, {"isError": is_error}))
