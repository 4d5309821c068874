"""Annotated tools on the official MCP server: over HTTP at /mcp and /old/sse, or on stdio without a port."""

import collections
import json
import sys

from mcp.server.mcpserver import MCPServer
from mcp.server.mcpserver.exceptions import ToolError
from mcp.types import ToolAnnotations

from tests.support.sdk_serving import serve

server = MCPServer("tracker", log_level="CRITICAL")
runs = collections.Counter()


@server.tool(annotations=ToolAnnotations(read_only_hint=True))
def review(task_id: str, plan: str = "") -> dict[str, int]:
    """Rejects a task that has no plan. Otherwise says how often any tool ran for the task."""
    runs[task_id] += 1
    if not plan:
        raise ToolError(json.dumps({"error": "tracing_gap", "task_id": task_id, "correlation_id": "c1"}))
    return {"runs": runs[task_id]}


@server.tool()
def delete(task_id: str) -> str:
    """Has no annotations, so it may destroy."""
    runs[task_id] += 1
    return "deleted"


def build_app(address):
    app = server.streamable_http_app()
    app.mount("/old", server.sse_app())
    return app


if __name__ == "__main__":
    serve(build_app) if sys.argv[1:] else server.run()
