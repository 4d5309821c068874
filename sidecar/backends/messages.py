"""The messages that the gateway itself sends as an MCP client, over any transport."""

from functools import lru_cache
from typing import Any

from sidecar.backends.interface import IDENTITY, SESSION_ONLY, UNSOLICITED, McpRequest
from sidecar.protocol import jsonrpc, mcp, mcp_compat
from sidecar.protocol.jsonrpc import Json
from sidecar.protocol.mcp_client import LOG_LEVELS

HANDSHAKE_ID = 0
_DESCRIPTION = ("protocolVersion", "capabilities", "serverInfo", "instructions", "_meta")
_MAX_DESCRIPTION_BYTES = 128 * 1024
INITIALIZED = jsonrpc.notification("notifications/initialized", {})


def initialize(cause: McpRequest) -> McpRequest:
    hello = {"protocolVersion": mcp.HANDSHAKE_VERSIONS[-1], "capabilities": cause.client.offer(False)}
    return cause.related("initialize", hello | {"clientInfo": IDENTITY})


def discover(cause: McpRequest) -> McpRequest:
    return cause.related("server/discover", {})


def params(message: Json) -> Json:
    found = message.get("params")
    return found if isinstance(found, dict) else {}


def stateless_params(request: McpRequest) -> Json:
    own = request.params
    if request.is_listening:
        wanted = own["notifications"]
        own = {"notifications": {key: wanted[key] for key in wanted.keys() - {UNSOLICITED, SESSION_ONLY}}}
    # In the handshake era a server logs until it is told otherwise.
    level = request.log_level or ("debug" if request.takes_logs and not request.client.is_stateless else "")
    return mcp_compat.with_protocol_meta(own, IDENTITY, request.client.offer(True), level)


def needs_no_sending(request: McpRequest, description: Json, is_stateless: bool) -> bool:
    """Whether this is a notification or a listening request that means nothing to this server."""
    if not request.is_listening:
        return is_stateless and is_notification(request)
    wanted = request.params["notifications"]
    if wanted.get(mcp.RESOURCE_FILTER):
        return False
    announces = any(mcp.offers(description, field, "listChanged") for field in mcp.LISTS)
    if is_stateless:
        return SESSION_ONLY in wanted or not announces
    talks = "logging" in mcp.capabilities(description) or mcp.offers(description, "resources", "subscribe")
    return not (announces or (UNSOLICITED in wanted and (talks or request.client.can_be_asked)))


def is_notification(request: McpRequest) -> bool:
    return request.method == mcp.ROOTS_CHANGED


def lower_log_level(request: McpRequest, description: Json, current: str) -> McpRequest | None:
    """The request that makes a session log all that this client wants. Its other clients may want more."""
    if "logging" not in mcp.capabilities(description):
        return None
    if current and LOG_LEVELS.index(current) <= LOG_LEVELS.index(request.log_level):
        return None
    return request.related("logging/setLevel", {"level": request.log_level})


def with_own_progress_token(request: McpRequest, request_id: int) -> McpRequest:
    """Replace the progress token with the request's id, because two clients may choose the same token."""
    meta = mcp_compat.meta(request.params)
    if "progressToken" not in meta:
        return request

    async def notify(message: Json) -> None:
        if "progressToken" in params(message):
            message = message | {"params": message["params"] | {"progressToken": meta["progressToken"]}}
        await request.notify(message)

    return request._replace(
        params=request.params | {"_meta": meta | {"progressToken": request_id}}, notify=notify
    )


def description(result: Json) -> Json:
    """The part of a handshake's result to keep for as long as the session lasts."""
    kept = {key: result[key] for key in _DESCRIPTION if key in result}
    text = jsonrpc.dump(kept)
    if len(text) <= _MAX_DESCRIPTION_BYTES:
        return _shared_description(text)
    version = kept.get("protocolVersion")
    return {
        "protocolVersion": version if version in mcp.HANDSHAKE_VERSIONS else None,
        "capabilities": {name: {} for name in mcp.FEATURES if name in mcp.capabilities(kept)},
    }


@lru_cache(maxsize=64)
def _shared_description(text: bytes) -> Json:
    """A server tells all its sessions the same, so they keep one copy. Never change it."""
    return dict(jsonrpc.load(text))


def cancel(request_id: int) -> Json:
    return jsonrpc.notification(mcp.CANCELLED, {"requestId": request_id, "reason": "The caller went away."})


def unanswered(question_id: Any) -> Json:
    return jsonrpc.error(question_id, jsonrpc.INTERNAL_ERROR, "The client went away before it answered.")
