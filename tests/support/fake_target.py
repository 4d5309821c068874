"""A well-behaved HTTP target that records what arrives and answers as a test tells it to."""

import asyncio
import json
from dataclasses import dataclass

from aiohttp import web

from tests.support import rpc
from tests.support.sse import EVENT_STREAM, event
from tests.support.waiting import forever

SESSION_ID = "session-of-the-target"


@dataclass
class Arrival:
    request: web.BaseRequest
    body: bytes
    connection: asyncio.Transport

    @property
    def method(self):
        return self.request.method

    @property
    def path(self):
        """The path and the query, as they were on the wire."""
        return self.request.raw_path

    @property
    def headers(self):
        return self.request.headers

    @property
    def json(self):
        return json.loads(self.body)

    @property
    def disconnected(self):
        return self.connection.is_closing()

    async def start_stream(self, content_type=EVENT_STREAM, headers=None):
        response = web.StreamResponse(headers={"Content-Type": content_type, **(headers or {})})
        await response.prepare(self.request)
        return response


async def succeed(arrival):
    """Answer each JSON-RPC request with an empty result, and anything else with `ok`."""
    try:
        sent = arrival.json
        messages = sent if isinstance(sent, list) else [sent]
        results = [rpc.result(id=each["id"]) for each in messages if {"id", "method"} <= each.keys()]
    except (ValueError, AttributeError):
        return web.Response(text="ok")
    if not results:
        return web.Response(status=202)
    headers = {"Mcp-Session-Id": SESSION_ID} if messages[0].get("method") == "initialize" else {}
    return web.json_response(results if isinstance(sent, list) else results[0], headers=headers)


class FakeTarget:
    """Set `handler` to an async function of an `Arrival`, or use `answers`, `streams` or `hangs`."""

    def __init__(self):
        self.arrivals = []
        self.handler = succeed

    async def start(self, tls=None):
        server = web.Server(self._handle, handler_cancellation=True, access_log=None, auto_decompress=False)
        self._runner = web.ServerRunner(server, shutdown_timeout=0.01)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0, ssl_context=tls, backlog=1024).start()
        self.port = self._runner.addresses[0][1]
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self.port}"

    async def close(self):
        await self._runner.cleanup()

    @property
    def last(self):
        return self.arrivals[-1]

    @property
    def paths(self):
        return [arrival.path for arrival in self.arrivals]

    def answers(self, body=b"", status=200, headers=None):
        """Always give this reply. A body that is not bytes is sent as JSON."""

        async def answer(_):
            if isinstance(body, bytes):
                return web.Response(body=body, status=status, headers=headers)
            return web.json_response(body, status=status, headers=headers)

        self.handler = answer

    def streams(self, *steps, content_type=EVENT_STREAM, headers=None):
        """Stream these steps: bytes as they are, a dict as an event; an async function is awaited."""

        async def stream(arrival):
            response = await arrival.start_stream(content_type, headers)
            for step in steps:
                if callable(step):
                    await step()
                else:
                    await response.write(step if isinstance(step, bytes) else event(step))
            return response

        self.handler = stream

    def hangs(self):
        self.handler = lambda _: forever()

    def recovers(self):
        self.handler = succeed

    async def _handle(self, request):
        if request.headers.get("Expect", "").lower() == "100-continue":
            await request.writer.write(b"HTTP/1.1 100 Continue\r\n\r\n")
        arrival = Arrival(request, await request.content.read(), request.transport)
        self.arrivals.append(arrival)
        return await self.handler(arrival)
