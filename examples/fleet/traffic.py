"""About ten calls a second, each to a random replica."""

import asyncio
import contextlib
import random
import uuid
from collections.abc import Callable
from typing import Any, NamedTuple

import httpx

from examples.fleet.processes import Fleet

_HEADERS = {"Accept": "application/json, text/event-stream", "A2A-Version": "1.0"}


class Stream(NamedTuple):
    """One user's calls of one kind. Each waits for the last to end."""

    user: str
    path: str
    pause: float
    request: Callable[[], dict[str, Any]]


def _tool(name: str, **arguments: str) -> Callable[[], dict[str, Any]]:
    return lambda: {"method": "tools/call", "params": {"name": name, "arguments": arguments}}


def _message() -> dict[str, Any]:
    message = {"messageId": uuid.uuid4().hex, "role": "ROLE_USER", "parts": [{"text": "Lisbon"}]}
    return {"method": "SendMessage", "params": {"message": message}}


STREAMS = (
    Stream("support-agent", "/mcp/search", 0.2, _tool("find", query="refunds")),
    Stream("support-agent", "/mcp/files", 0.4, _tool("read_file", path="docs/refunds.md")),
    Stream("support-agent", "/mcp/files", 7, _tool("read_file", path="missing.md")),
    Stream("support-agent", "/mcp/files", 9, _tool("delete_file", path="docs/old.md")),
    Stream("support-agent", "/mcp/tracker", 0.8, _tool("open_ticket", title="Refund")),
    Stream("support-agent", "/a2a/planner", 3, _message),
    Stream("report-bot", "/mcp/search", 0.8, _tool("find", query="sales")),  # More than its limit.
    # It is held until someone decides. The next call then asks again.
    Stream(
        "release-bot", "/mcp/deploy", 5, _tool("release", service="checkout", version="2.4.1", env="prod")
    ),
)


async def send_forever(fleet: Fleet) -> None:
    async with httpx.AsyncClient(headers=_HEADERS, timeout=60, trust_env=False) as http:

        async def send(stream: Stream) -> None:
            while True:
                with contextlib.suppress(httpx.TransportError):
                    await http.post(
                        random.choice(fleet.replicas) + stream.path,
                        json={"jsonrpc": "2.0", "id": 1, **stream.request()},
                        headers={"Authorization": f"Bearer {fleet.keys[stream.user]}"},
                    )
                await asyncio.sleep(stream.pause * random.uniform(0.5, 1.5))

        async with asyncio.TaskGroup() as streams:
            for stream in STREAMS:
                streams.create_task(send(stream))
