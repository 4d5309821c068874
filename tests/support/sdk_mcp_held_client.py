"""The official MCP client of either generation, whose user gives one answer to every question."""

import contextlib

import mcp
from mcp import types
from mcp.client.sse import sse_client
from mcp.client.streamable_http import streamable_http_client
from mcp.shared._httpx_utils import create_mcp_http_client

from tests.support.sdk_mcp_talking_client import IS_LEGACY


class Session:
    def __init__(self, client, report):
        self._client = client
        self._report = report

    async def call(self, tool):
        async def on_progress(progress, total, message):
            self._report(message)

        result = await self._client.call_tool(tool, {}, progress_callback=on_progress)
        return [result.isError if IS_LEGACY else result.is_error, result.content[0].text]


@contextlib.asynccontextmanager
async def connect(report, url, key, action, is_sse=False):
    async def elicit(context, params):
        report(params.message)
        return types.ElicitResult(action=action, content={"name": "Alice"} if action == "accept" else None)

    headers, callbacks = (
        {"Authorization": f"Bearer {key}"},
        {"elicitation_callback": elicit} if action else {},
    )
    async with create_mcp_http_client(headers) as http:
        link = sse_client(url, headers) if is_sse else streamable_http_client(url, http_client=http)
        if IS_LEGACY:
            async with link as streams, mcp.ClientSession(*streams[:2], **callbacks) as client:
                await client.initialize()
                yield Session(client, report)
        else:
            async with mcp.Client(link, mode="auto", **callbacks) as client:
                yield Session(client, report)
