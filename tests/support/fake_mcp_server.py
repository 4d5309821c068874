"""A fake target that holds up its end of MCP: sessions, paged lists, and calls that say who answered."""

import secrets

from aiohttp import web

from tests.support import rpc
from tests.support.fake_target import FakeTarget


def tool(name, **fields):
    return {"name": name, "inputSchema": {"type": "object"}, **fields}


class FakeMcpServer(FakeTarget):
    """Set `on_call` to an async function of an `Arrival` to answer tool calls another way."""

    def __init__(self):
        super().__init__()
        self.lists = {"tools": [tool("echo")]}
        self.page_size = 100
        self.sessions = set()
        self.unknown_session = lambda: web.Response(status=404)
        self.on_call = self.echo
        self.recovers()

    @property
    def entry(self):
        return {"url": f"{self.url}/mcp"}

    def recovers(self):
        self.handler = self._serve

    def offers(self, *names):
        self.lists["tools"] = [tool(name) for name in names]

    def received(self, method):
        return [each for each in self.arrivals if each.body and each.json.get("method") == method]

    async def echo(self, arrival):
        return answer(arrival, {"content": [], "port": self.port, "params": arrival.json["params"]})

    async def _serve(self, arrival):
        message = arrival.json if arrival.body else {}
        method, session = message.get("method"), arrival.headers.get("Mcp-Session-Id")
        if method == "initialize":
            self.sessions.add(session := secrets.token_hex(4))
            hello = {"protocolVersion": "2025-06-18", "capabilities": {name: {} for name in self.lists}}
            return answer(arrival, hello, headers={"Mcp-Session-Id": session})
        if session not in self.sessions:
            return self.unknown_session()
        if arrival.method == "DELETE":
            self.sessions.remove(session)
        if method is None or "id" not in message:
            return web.Response(status=202)
        if method in ("tools/call", "prompts/get"):
            return await self.on_call(arrival)
        field = method.removesuffix("/list")
        if field not in self.lists:
            return web.json_response(rpc.error(-32601, "Method not found", message["id"]))
        start = int(message["params"].get("cursor", 0))
        end = start + self.page_size
        more = {"nextCursor": str(end)} if end < len(self.lists[field]) else {}
        return answer(arrival, {field: self.lists[field][start:end], **more})


def answer(arrival, result, **options):
    return web.json_response(rpc.result(result, arrival.json["id"]), **options)
