"""The gateway as the authorization server of MCP clients, in front of an OpenID provider."""
