"""An official MCP server, 2.x, that talks back: at /mcp, and over HTTP+SSE at /sse."""

import asyncio
from typing import Annotated

from mcp.server.mcpserver import Context, Elicit, MCPServer, Resolve
from mcp.server.mcpserver.resolve import Sample
from mcp.server.streamable_http import EventMessage, EventStore
from mcp.types import CreateMessageResult, SamplingMessage, TextContent
from pydantic import BaseModel

from tests.support.sdk_serving import serve

server = MCPServer("talking")
cancellations = asyncio.Queue()


class History(EventStore):
    """An event's id is its place in the list."""

    def __init__(self):
        self._events = []

    async def store_event(self, stream_id, message):
        self._events.append((stream_id, message))
        return str(len(self._events) - 1)

    async def replay_events_after(self, last_event_id, send_callback):
        wanted, _ = self._events[int(last_event_id)]
        for place, (stream_id, message) in enumerate(self._events):
            if place > int(last_event_id) and stream_id == wanted and message:
                await send_callback(EventMessage(message, str(place)))
        return wanted


class Person(BaseModel):
    name: str


def sample_a_word():
    return Sample([SamplingMessage(role="user", content=TextContent(text="a word"))], max_tokens=5)


def elicit_a_name():
    return Elicit("Who is there?", Person)


@server.tool()
async def ask_model(reply: Annotated[CreateMessageResult, Resolve(sample_a_word)]) -> str:
    return f"The model said {reply.content.text}"


@server.tool()
async def ask_user(person: Annotated[Person, Resolve(elicit_a_name)]) -> str:
    return f"Hello, {person.name}"


@server.tool()
async def stall(label: str, context: Context) -> str:
    """Report progress once, then wait to be cancelled."""
    try:
        await context.report_progress(0, message="stalling")
        return await asyncio.Future()
    finally:
        cancellations.put_nowait(label)


@server.tool()
async def next_cancellation() -> str:
    return await cancellations.get()


@server.tool()
async def hang_up(context: Context) -> str:
    """Close the reply's stream before the result is on it."""
    await context.close_sse_stream()
    return "resumed"


@server.tool()
async def announce(context: Context, stateless: bool) -> str:
    """Tell listeners, outside this call's own stream, that the tools have changed."""
    await (context.notify_tools_changed() if stateless else context.session.send_tool_list_changed())
    return "announced"


def build_app(address):
    app = server.streamable_http_app(event_store=History(), retry_interval=10)
    app.router.routes.extend(server.sse_app().routes)
    return app


if __name__ == "__main__":
    serve(build_app)
