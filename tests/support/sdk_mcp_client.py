"""The official MCP client, 2.x."""

import contextlib

from mcp import Client
from mcp.client.oauth import BearerAuth

from tests.support.sdk_mcp_session import Session


@contextlib.asynccontextmanager
async def connect(report, url, key=None, mode="auto"):
    """`mode` is "auto", which prefers the newest revision, or "legacy", which sends `initialize`."""
    async with Client(url, auth=BearerAuth(key) if key else None, mode=mode) as client:
        yield Session(client, client.protocol_version, report)
