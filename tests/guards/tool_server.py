"""An MCP server on a fake target, and a client for each way in which its answers can travel."""

import asyncio
import gzip
import json

from aiohttp import web

from tests.support import rpc
from tests.support.gateway import ALICE, SERVER
from tests.support.sse import EVENT_STREAM, event

DONE = {"result": {"content": [{"type": "text", "text": "done"}]}}
ACCEPT_BOTH = {"Accept": f"application/json, {EVENT_STREAM}"}
TOOLS = [
    {"name": "read", "annotations": {"readOnlyHint": True}},
    {"name": "delete", "annotations": {"readOnlyHint": False, "destructiveHint": True}},
    {"name": "append", "annotations": {"destructiveHint": False}},
    {"name": "unlabelled"},
]
NAMES = [tool["name"] for tool in TOOLS]
WAYS = ["json", "stream", "gzip json", "gzip stream", "http+sse", "/mcp json", "/mcp stream", "/mcp http+sse"]


def says(payload, is_error=False):
    """A tool's answer. A payload that is not text is given as JSON text."""
    text = payload if isinstance(payload, str) else json.dumps(payload)
    return {"result": {"content": [{"type": "text", "text": text}], "isError": is_error}}


def payload_of(response):
    """What the gateway's own tool error says."""
    assert response["result"]["isError"] is True
    [block] = response["result"]["content"]
    return json.loads(block["text"])


def names_in(response):
    return [tool["name"].removeprefix("search_") for tool in response["result"]["tools"]]


class ToolServer:
    """`answer` is what a call gets: a response without its envelope, or a function that makes an HTTP reply.

    `calls` holds the params of every call that arrived, as a lenient server reads them.
    """

    def __init__(self, target, way="json"):
        self.way = way
        self.tools = TOOLS
        self.page_size = 100
        self.answer = DONE
        self.calls = []
        self._outboxes = []
        target.handler = self._handle

    @property
    def called(self):
        return [params["name"] for params in self.calls]

    async def _handle(self, arrival):
        is_sse = self.way.endswith("http+sse")
        if is_sse and arrival.method == "GET":
            return await self._listen(arrival)
        if arrival.method != "POST" or (is_sse and "stream" not in arrival.request.query):
            return web.Response(status=405)
        sent = json.loads(arrival.body, strict=False)
        messages = sent if isinstance(sent, list) else [sent]
        calls = [message["params"] for message in messages if message.get("method") == "tools/call"]
        self.calls += calls
        if calls and callable(self.answer):
            return self.answer()
        responses = [self._respond(message) for message in messages if {"id", "method"} <= message.keys()]
        if not responses:
            return web.Response(status=202)
        document = responses if isinstance(sent, list) else responses[0]
        if is_sse:
            self._outboxes[int(arrival.request.query["stream"])].put_nowait(document)
            return web.Response(status=202, text="Accepted")
        return self._reply(document)

    def _reply(self, document):
        body, headers = json.dumps(document).encode(), {"Content-Type": "application/json"}
        if self.way.endswith("stream"):
            body, headers = event(document), {"Content-Type": EVENT_STREAM}
        if self.way.startswith("gzip"):
            body, headers = gzip.compress(body), headers | {"Content-Encoding": "gzip"}
        return web.Response(body=body, headers=headers)

    def _respond(self, message):
        if message["method"] == "tools/call":
            return {"jsonrpc": "2.0", "id": message["id"], **self.answer}
        result = {}
        if message["method"] == "initialize":
            result = {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}}
        elif message["method"] == "tools/list":
            start = int(message.get("params", {}).get("cursor", 0))
            end = start + self.page_size
            result = {"tools": self.tools[start:end], "cacheScope": "public"}
            if end < len(self.tools):
                result["nextCursor"] = str(end)
        return rpc.result(result, message["id"])

    async def _listen(self, arrival):
        outbox = asyncio.Queue()
        self._outboxes.append(outbox)
        announcement = f"event: endpoint\ndata: /messages?stream={len(self._outboxes) - 1}\n\n"
        response = await arrival.start_stream()
        await response.write(announcement.encode())
        while True:
            await response.write(event(await outbox.get()))


class Agent:
    """Talks to server `search` in the server's way. An HTTP+SSE stream stays on the first gateway it used."""

    def __init__(self, gateway, server, key=ALICE):
        self.gateway = gateway
        self._key = key
        self._way = server.way
        self._is_federated = server.way.startswith("/mcp")
        self._path = "/mcp" if self._is_federated else SERVER
        self._stream = None

    async def ask(self, message):
        if self._way == "http+sse" and self._stream is None:
            self._stream = await self.gateway.stream(key=self._key)
            self._path = (await self._stream.next()).data
        reply = await self.gateway.post(self._path, message, key=self._key, headers=ACCEPT_BOTH)
        self.status = reply.status
        if reply.status == 202:
            return (await self._stream.next()).json
        return reply.events[-1].json if EVENT_STREAM in reply.headers["Content-Type"] else reply.json

    def request(self, tool="read", id=1, **arguments):
        return rpc.call(f"search_{tool}" if self._is_federated else tool, arguments, id)

    async def call(self, tool="read", **arguments):
        return await self.ask(self.request(tool, **arguments))

    async def list_tools(self):
        """The names on every page."""
        names, params = [], {}
        while True:
            response = await self.ask(rpc.request("tools/list", params))
            names += names_in(response)
            if "nextCursor" not in response["result"]:
                return names
            params = {"cursor": response["result"]["nextCursor"]}
