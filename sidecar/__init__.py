"""A gateway for MCP servers and A2A agents whose replicas act as one."""
