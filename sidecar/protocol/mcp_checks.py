"""What revision 2026-07-28 requires of a request that names it."""

import re

from multidict import MultiMapping

from sidecar.protocol import json_skim, jsonrpc, mcp, mcp_compat
from sidecar.protocol.json_skim import Steps
from sidecar.protocol.jsonrpc import Json
from sidecar.protocol.mcp_client import LOG_LEVELS

_REMOVED = (
    "initialize",
    "ping",
    "logging/setLevel",
    "resources/subscribe",
    "resources/unsubscribe",
    "tasks/list",
    "tasks/result",
)
_ZERO_FRACTION = re.compile(r"^(-?\d+)\.0+$")
_SUBJECTS = {"tools/call": "name", "prompts/get": "name", "resources/read": "uri"}


def is_stateless(request: Json, headers: MultiMapping[str]) -> bool:
    """A client that falls back to `initialize` may still send the header of the revision that it tried."""
    if mcp_compat.stateless_version(request) is not None:
        return True
    return headers.get(mcp.VERSION_HEADER) == mcp.STATELESS_VERSION and request["method"] != "initialize"


def check_stateless(request: Json, headers: MultiMapping[str]) -> Json | None:
    """The error response, if there is one. That the headers agree with the body has been checked."""
    request_id, method, version = request["id"], request["method"], mcp_compat.stateless_version(request)
    meta = mcp_compat.meta(request.get("params"))
    if not isinstance(version, str) or not json_skim.is_object(meta.get(mcp_compat.CAPABILITIES_KEY)):
        message = f"params._meta must have {mcp_compat.VERSION_KEY} and {mcp_compat.CAPABILITIES_KEY}."
        return jsonrpc.error(request_id, jsonrpc.INVALID_PARAMS, message)
    if fault := _header_fault(request, version, headers):
        return jsonrpc.error(request_id, mcp.HEADER_MISMATCH, fault)
    if version != mcp.STATELESS_VERSION:
        return mcp_compat.unsupported_version(request_id, version)
    if meta.get(mcp_compat.LOG_LEVEL_KEY) not in (None, *LOG_LEVELS):
        message = f"{mcp_compat.LOG_LEVEL_KEY} must be one of {', '.join(LOG_LEVELS)}."
        return jsonrpc.error(request_id, jsonrpc.INVALID_PARAMS, message)
    return jsonrpc.method_not_found(request_id) if method in _REMOVED or not isinstance(method, str) else None


def check_parameter_headers(params: Json, input_schema: object, headers: MultiMapping[str]) -> Steps[None]:
    """Refuse unless each argument that the schema marks with `x-mcp-header` is repeated in its header."""
    try:
        expected = yield from mcp_compat.routing_headers(
            "", {"arguments": params.get("arguments")}, input_schema
        )
    except json_skim.TooManyValues:
        return
    for name in mcp_compat.parameter_header_names(input_schema):
        check_parameter_header(name, headers, expected.get(name))


def check_parameter_header(name: str, headers: MultiMapping[str], expected: str | None) -> None:
    given = [mcp.decode_header(value) for value in headers.getall(name, ())]
    wanted = [] if expected is None else [mcp.decode_header(expected)]
    if given != wanted and not _are_equal_numbers(given, wanted):
        raise jsonrpc.ambiguous(f"the {name[:80]} header disagrees with the body", mcp.HEADER_MISMATCH)


def _are_equal_numbers(given: list[str | None], wanted: list[str | None]) -> bool:
    return len(given) == 1 and [_ZERO_FRACTION.sub(r"\1", given[0] or "")] == wanted


def status_of(error: Json) -> int:
    return 404 if jsonrpc.error_code(error) == jsonrpc.METHOD_NOT_FOUND else 400


def _header_fault(request: Json, version: str, headers: MultiMapping[str]) -> str:
    if headers.get(mcp.VERSION_HEADER) != version:
        return f"The {mcp.VERSION_HEADER} header must name the revision that params._meta names."
    if version != mcp.STATELESS_VERSION:
        return ""
    if "Mcp-Method" not in headers:
        return "The Mcp-Method header is missing."
    subject = _SUBJECTS.get(str(request["method"]))
    is_missing = subject in request["params"] and "Mcp-Name" not in headers
    return f"The Mcp-Name header is missing. It must repeat params.{subject}." if is_missing else ""
