"""The lint rules for tool definitions."""

from collections import Counter
from collections.abc import Iterator

from sidecar.check import schemas
from sidecar.check.findings import Finding, error, warning
from sidecar.protocol.jsonrpc import Json
from sidecar.protocol.mcp_entries import HINTS


def name_of(tool: object) -> str:
    """The tool's name, or "" if it has none."""
    name = tool.get("name") if isinstance(tool, dict) else None
    return name if isinstance(name, str) else ""


def lint(tools: list[object]) -> list[list[Finding]]:
    """The findings for each entry of a server's list, whatever its shape."""
    uses = Counter(map(name_of, tools))
    return [list(_lint_tool(tool, uses[name_of(tool)])) for tool in tools]


def _lint_tool(tool: object, uses_of_name: int) -> Iterator[Finding]:
    if not isinstance(tool, dict):
        yield error("malformed", "this entry of the list is not an object")
        return
    if not name_of(tool):
        yield error("malformed", "no name")
    elif uses_of_name > 1:
        yield error("duplicate-name", f"duplicate name: {uses_of_name} tools have it")
    description = tool.get("description")
    if not isinstance(description, str) or not description.strip():
        yield error("no-description", "no description")
    yield from _lint_input(tool.get("inputSchema"))
    if tool.get("outputSchema") is None:
        yield warning("no-output-schema", "no output schema")
    else:
        yield from schemas.lint("outputSchema", tool["outputSchema"])
    yield from _lint_hints(tool)


def _lint_input(schema: object) -> Iterator[Finding]:
    if schema is None:
        yield error("invalid-schema", "no input schema")
    elif findings := list(schemas.lint("inputSchema", schema)):
        yield from findings
    elif not isinstance(schema, dict) or schema.get("type") != "object":
        yield error("invalid-schema", 'inputSchema lacks "type": "object", which MCP requires')


def _lint_hints(tool: Json) -> Iterator[Finding]:
    annotations = {} if tool.get("annotations") is None else tool["annotations"]
    if not isinstance(annotations, dict):
        yield error("malformed", "annotations is not an object")
        return
    for hint in HINTS:
        if not isinstance(annotations.get(hint), bool | None):
            yield error("malformed", f"{hint} is neither true nor false")
    if missing := [hint for hint in HINTS if annotations.get(hint) is None]:
        yield warning("missing-hints", f"missing {', '.join(missing)}")
