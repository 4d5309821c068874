"""The official MCP client, 1.x."""

import contextlib

import httpx
from mcp import ClientSession
from mcp.client.streamable_http import streamable_http_client

from tests.support.sdk_mcp_session import Session


@contextlib.asynccontextmanager
async def connect(report, url, key=None):
    # With no timeout here, whatever ends a call was the gateway's doing.
    async with (
        httpx.AsyncClient(headers={"Authorization": f"Bearer {key}"} if key else {}, timeout=None) as http,
        streamable_http_client(url, http_client=http) as (incoming, outgoing, _),
        ClientSession(incoming, outgoing) as client,
    ):
        handshake = await client.initialize()
        yield Session(client, handshake.protocolVersion, report)
