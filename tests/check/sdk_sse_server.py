"""The official SDK's server, on the HTTP+SSE transport at /sse."""

from mcp.server.mcpserver import MCPServer

from tests.support.sdk_mcp_server import add
from tests.support.sdk_serving import serve

if __name__ == "__main__":
    server = MCPServer("tools")
    server.add_tool(add)
    serve(lambda _: server.sse_app())
