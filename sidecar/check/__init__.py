"""`sidecar check`: connect to an MCP server as a client, and report on its tools."""
