"""The official MCP client of either generation, over any transport, answering what a server asks of it."""

import asyncio
import contextlib
from importlib.metadata import version

import mcp
from mcp import types
from mcp.client.sse import sse_client
from mcp.client.streamable_http import streamable_http_client
from mcp.shared._httpx_utils import create_mcp_http_client

from tests.support import sdk_mcp_session

IS_LEGACY = version("mcp").startswith("1.")


async def sample(context, params):
    said = types.TextContent(type="text", text=params.messages[0].content.text.upper())
    return types.CreateMessageResult(role="assistant", content=said, model="echo")


async def elicit(context, params):
    return types.ElicitResult(action="accept", content={"name": "Alice"})


class Session(sdk_mcp_session.Session):
    def __init__(self, client, protocol_version, report, tools_changed):
        super().__init__(client, protocol_version, report)
        self._tools_changed = tools_changed

    async def cancel_after_progress(self, name, arguments):
        began = asyncio.Event()

        async def on_progress(progress, total, message):
            self._report(message)
            began.set()

        call = asyncio.create_task(self._client.call_tool(name, arguments, progress_callback=on_progress))
        await began.wait()
        if IS_LEGACY:  # It leaves the notification to its user.
            params = types.CancelledNotificationParams(requestId=self._client._request_id - 1)
            await self._client.send_notification(
                types.ClientNotification(types.CancelledNotification(params=params))
            )
        call.cancel()
        await asyncio.gather(call, return_exceptions=True)

    async def hear_announcement(self):
        """Return once the listening stream has told of a change of tools."""
        if self._protocol_version >= "2026":
            async with self._client.listen(tools_list_changed=True) as changes:
                await self.call_tool("announce", {"stateless": True})
                await anext(aiter(changes))
            return
        while not self._tools_changed.is_set():  # The SDK does not say when its stream is open.
            await self.call_tool("announce", {"stateless": False})


@contextlib.asynccontextmanager
async def connect(report, url, key, transport="streamable", mode="legacy"):
    """`transport` may be "sse". In 2.x, `mode` may be "auto", which prefers the newest revision."""
    tools_changed = asyncio.Event()

    async def hear(message):
        if isinstance(getattr(message, "root", message), types.ToolListChangedNotification):
            tools_changed.set()

    headers = {"Authorization": f"Bearer {key}"}
    callbacks = {"sampling_callback": sample, "elicitation_callback": elicit, "message_handler": hear}
    async with create_mcp_http_client(headers) as http:
        link = (
            sse_client(url, headers) if transport == "sse" else streamable_http_client(url, http_client=http)
        )
        if IS_LEGACY:
            async with link as streams, mcp.ClientSession(*streams[:2], **callbacks) as client:
                yield Session(client, (await client.initialize()).protocolVersion, report, tools_changed)
        else:
            async with mcp.Client(link, mode=mode, **callbacks) as client:
                yield Session(client, client.protocol_version, report, tools_changed)
