"""Translates MCP messages between the revisions with an `initialize` handshake and the stateless revision."""

import re
from base64 import b64encode
from collections.abc import Iterator
from typing import Any

from sidecar.protocol import json_skim, jsonrpc, mcp
from sidecar.protocol.json_skim import Shape, Steps
from sidecar.protocol.jsonrpc import Json, RequestId
from sidecar.protocol.mcp_client import TASKS_EXTENSION

MISSING_CAPABILITY = -32021
UNSUPPORTED_VERSION = -32022

_ENVELOPE = "io.modelcontextprotocol/"
VERSION_KEY = f"{_ENVELOPE}protocolVersion"
CAPABILITIES_KEY = f"{_ENVELOPE}clientCapabilities"
LOG_LEVEL_KEY = f"{_ENVELOPE}logLevel"
SUBSCRIPTION_KEY = f"{_ENVELOPE}subscriptionId"
_RELATED_TASK_KEY = f"{_ENVELOPE}related-task"
_CACHEABLE = ("tools/list", "prompts/list", "resources/list", "resources/templates/list", "resources/read")
_is_header_name = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII).fullmatch
_STATELESS_STATUS = {jsonrpc.METHOD_NOT_FOUND: 404, MISSING_CAPABILITY: 400, UNSUPPORTED_VERSION: 400}


def meta(params: object) -> Json:
    found = params.get("_meta") if isinstance(params, dict) else None
    return found if isinstance(found, dict) else {}


def stateless_version(request: Json) -> object:
    """The revision that a stateless request names. None for a request of a handshake revision."""
    return meta(request.get("params")).get(VERSION_KEY)


def supports_stateless(discovered: object) -> bool:
    """Some servers answer `server/discover` only to say that they speak the handshake revisions."""
    versions = discovered.get("supportedVersions") if isinstance(discovered, dict) else None
    return versions is not None and f'"{mcp.STATELESS_VERSION}"'.encode() in jsonrpc.dump(versions)


def unsupported_version(request_id: RequestId, version: object) -> Json:
    versions = {"supported": [mcp.STATELESS_VERSION], "requested": version}
    return jsonrpc.error(request_id, UNSUPPORTED_VERSION, "Unsupported protocol version", versions)


def capabilities_for(description: Json, is_stateless: bool) -> Json:
    """A server's capabilities, as the gateway gives them to a client of this era. A reload changes lists."""
    own = {name: each for name, each in mcp.capabilities(description).items() if isinstance(each, dict)}
    offered = own | {field: own[field] | {"listChanged": True} for field in mcp.LISTS if field in own}
    if is_stateless:
        return _without(offered, "tasks")
    if "extensions" in offered:
        offered["extensions"] = _without(offered["extensions"], TASKS_EXTENSION)
    return offered


def server_info(description: Json) -> Json | None:
    """The server's name and version, from the result of `initialize` or `server/discover`."""
    found = description.get("serverInfo") or meta(description).get(f"{_ENVELOPE}serverInfo")
    return found if isinstance(found, dict) else None


def without_protocol_meta(params: object) -> Json:
    """Remove the protocol's own `_meta` keys, such as the client's revision and capabilities.

    They are addressed to the gateway, not to the target.
    """
    bare = dict(params) if isinstance(params, dict) else {}
    if "_meta" not in bare:
        return bare
    fields = meta(bare).items()
    if own := {
        key: each for key, each in fields if not key.startswith(_ENVELOPE) or key == _RELATED_TASK_KEY
    }:
        return bare | {"_meta": own}
    del bare["_meta"]
    return bare


def with_protocol_meta(params: Json, client: Json, capabilities: Json, log_level: str) -> Json:
    meta_fields = {
        VERSION_KEY: mcp.STATELESS_VERSION,
        f"{_ENVELOPE}clientInfo": client,
        CAPABILITIES_KEY: capabilities,
    }
    if log_level:
        meta_fields[LOG_LEVEL_KEY] = log_level
    return params | {"_meta": meta(params) | meta_fields}


def response_for(request: Json, response: Json) -> Json:
    """Convert a target's response to the id and revision of the client's request."""
    request_id, result = request.get("id"), response.get("result")
    if not isinstance(result, dict):
        return response | {"jsonrpc": "2.0", "id": request_id}
    if stateless_version(request):
        caching = {"ttlMs": 0, "cacheScope": "private"} if request["method"] in _CACHEABLE else {}
        result = {"resultType": "complete"} | caching | result
    elif result.get("resultType") == "input_required":
        message = "The server asks for more input. In this client's MCP revision, that needs a session."
        return jsonrpc.error(request_id, jsonrpc.INTERNAL_ERROR, message)
    elif (output := result.get("structuredContent")) is not None and not json_skim.is_object(output):
        result = _without(result, "structuredContent")  # As for `with_only_object_output`.
    return jsonrpc.result(request_id, result)


def with_only_object_output(tool: Any) -> Any:
    """Drop an output schema that is not an object's.

    The handshake revisions allow only objects, and their clients reject the whole response otherwise.
    """
    match tool:
        case dict({"outputSchema": dict(schema)}) if schema.get("type") != "object":
            return _without(tool, "outputSchema")
    return tool


def _without(members: Json, unwanted: str) -> Json:
    return {key: value for key, value in members.items() if key != unwanted}


def http_status(request: Json, response: Json) -> int:
    return (
        _STATELESS_STATUS.get(jsonrpc.error_code(response) or 0, 200) if stateless_version(request) else 200
    )


def routing_headers(method: str, params: Json, input_schema: object) -> Steps[dict[str, str]]:
    """The headers in which a stateless request repeats parts of its body."""
    headers = {"Mcp-Method": method}
    if isinstance(name := params.get("uri" if method == "resources/read" else "name"), str):
        headers["Mcp-Name"] = _header_value(name)
    if input_schema:
        arguments = yield from json_skim.expand(params.get("arguments"), _shape_of(input_schema))
        headers.update(parameter_headers(input_schema, arguments))
    return headers


def parameter_header_names(schema: object) -> Iterator[str]:
    if isinstance(schema, dict):
        if isinstance(header := schema.get("x-mcp-header"), str) and _is_header_name(header):
            yield f"Mcp-Param-{header}"
        for each in properties.values() if isinstance(properties := schema.get("properties"), dict) else ():
            yield from parameter_header_names(each)


def _shape_of(schema: object) -> Shape:
    properties = schema.get("properties") if isinstance(schema, dict) else None
    return (
        {name: _shape_of(each) for name, each in properties.items()} if isinstance(properties, dict) else {}
    )


def parameter_headers(schema: object, value: object) -> Iterator[tuple[str, str]]:
    if not isinstance(schema, dict):
        return
    value = int(value) if isinstance(value, float) and value.is_integer() else value
    header, properties = schema.get("x-mcp-header"), schema.get("properties")
    if isinstance(value, dict) and isinstance(properties, dict):
        for name, member in value.items():
            yield from parameter_headers(properties.get(name), member)
    elif isinstance(header, str) and _is_header_name(header) and isinstance(value, (str, int)):
        yield f"Mcp-Param-{header}", _header_value(value if isinstance(value, str) else str(value).lower())


def _header_value(text: str) -> str:
    if text.isascii() and text.isprintable() and text == text.strip() and not text.startswith("=?"):
        return text
    return f"=?base64?{b64encode(text.encode(errors='replace')).decode()}?="
