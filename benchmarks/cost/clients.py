"""Sends an exact number of calls on connections that stay open, and checks every reply.

A load tool that runs for a time cuts off its last calls and connects anew, which spoils a short slice.
"""

import asyncio
import itertools
import time
from contextlib import asynccontextmanager
from functools import cached_property, partial

import httptools
import orjson

from tests.support.processes import PATIENCE

HEADERS = {
    "Accept": "application/json, text/event-stream",
    "Content-Type": "application/json",
    "MCP-Protocol-Version": "2025-06-18",
}
_NUMBER = b"<number >"  # As long as the number that replaces it.


def tool_call(tool, **arguments):
    params = {"name": tool, "arguments": arguments}
    return {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params}


class Called:
    """For a ServerProcess: what its users send. They take turns."""

    users = 10

    def route(self, user):
        """The path, and the tool's name there."""
        return "/mcp", "echo"

    def bearer(self, user):
        return f"key-of-user-{user}"

    def own_headers(self, user):
        return {"Authorization": f"Bearer {self.bearer(user)}"}

    @cached_property
    def requests(self):
        """No two have the same argument, so that nothing can be answered from a cache."""
        templates = itertools.cycle([self._request(user).split(_NUMBER) for user in range(self.users)])
        return (b"%b%09d%b" % (before, number, after) for number, (before, after) in enumerate(templates))

    def _request(self, user):
        path, tool = self.route(user)
        body = orjson.dumps(tool_call(tool, text=f"hello {_NUMBER.decode()}"))
        own = {"Host": self.address, **self.own_headers(user), "Content-Length": len(body)}
        lines = "".join(f"{name}: {value}\r\n" for name, value in (own | HEADERS).items())
        return f"POST {path} HTTP/1.1\r\n{lines}\r\n".encode() + body


class WrongReply(Exception):
    pass


class _Connection(asyncio.Protocol):
    def connection_made(self, transport):
        self.transport, self._parser, self._reply = transport, httptools.HttpResponseParser(self), None

    def connection_lost(self, error):
        if self._reply and not self._reply.done():
            self._reply.set_exception(WrongReply("the connection was closed"))

    def data_received(self, data):
        self._parser.feed_data(data)

    def on_body(self, body):
        self._body += body

    def on_message_complete(self):
        status, body = self._parser.get_status_code(), self._body
        if self._reply.done():  # Cancelled, after a wrong reply on another connection.
            return
        if status == 200 and b'"text":"hello ' in body and b'"isError":true' not in body:
            self._reply.set_result(None)
        else:
            self._reply.set_exception(WrongReply(status, body))

    async def send(self, requests, latencies):
        for request in requests:
            self._body, self._reply = b"", asyncio.get_running_loop().create_future()
            began = time.perf_counter()
            self.transport.write(request)
            await self._reply
            latencies.append(time.perf_counter() - began)


class Clients:
    def __init__(self, server):
        self.connections = []
        self._server = server

    async def call(self, calls):
        """The latency of each call, in seconds."""
        requests, latencies = itertools.islice(self._server.requests, calls), []
        try:
            async with asyncio.timeout(10 * PATIENCE):
                await asyncio.gather(*(each.send(requests, latencies) for each in self.connections))
        except WrongReply as error:
            error.add_note(f"From {type(self._server).__name__}, which logged:\n{self._server.stderr}")
            raise
        return latencies


@asynccontextmanager
async def connected(server, connections):
    clients = Clients(server)
    connect = partial(asyncio.get_running_loop().create_connection, _Connection, "127.0.0.1", server.port)
    try:
        for _ in range(connections):
            clients.connections.append((await connect())[1])
        yield clients
    finally:
        for connection in clients.connections:
            connection.transport.close()
