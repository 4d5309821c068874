"""JSON-RPC, SSE, MCP and A2A as bytes in and values out, with no I/O."""
