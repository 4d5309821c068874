"""Checks a server's response to one call."""

from collections.abc import Iterator

from sidecar.check import schemas
from sidecar.check.calls import PlannedCall
from sidecar.check.findings import Finding, error, warning
from sidecar.protocol import mcp
from sidecar.protocol.jsonrpc import Json


def check_response(call: PlannedCall, tool: Json | None, response: Json) -> Iterator[Finding]:
    """Yield the findings for a response.

    Both an `isError` result and a JSON-RPC error meet `isError: true`.
    """
    if tool is None:
        yield warning("unlisted-tool", "the server does not list this tool")
    result = response.get("result")
    if mcp.outcome_of(response) != "ok":
        if not call.expects_error:
            yield error("unexpected-error", f"failed: {explain(response)}")
    elif not isinstance(result, dict):
        yield error("malformed", "the answer holds no result")
    elif result.get("resultType") == "input_required":
        yield error("input-required", "the server asks for more input, which a check cannot give")
    else:
        if call.expects_error:
            yield error("unexpected-success", "succeeded, but the calls file says isError: true")
        if tool and tool.get("outputSchema") is not None:
            yield from _check_structured_content(result, tool["outputSchema"])


def explain(response: Json) -> str:
    """The cause that a failed response gives."""
    match response:
        case {"error": {"code": code, "message": message}}:
            return f"{message} (JSON-RPC error {code})"
        case {"result": {"content": [{"text": str(text)}, *_]}}:
            return text
    return str(response.get("error") or "no reason was given")


def _check_structured_content(result: Json, schema: object) -> Iterator[Finding]:
    if "structuredContent" in result:
        yield from schemas.validate(result["structuredContent"], schema)
    else:
        yield error("result-mismatch", "no structuredContent, though the tool has an output schema")
