"""The MCP server behind every proxy. It does next to nothing, so that it is never what is measured.

At /protected it takes only a request with a token. A call with the argument `describe` returns that token.
"""

import asyncio
import sys

import httptools
import orjson
import uvloop

RESULTS = {
    "initialize": {
        "protocolVersion": "2025-06-18",
        "capabilities": {"tools": {}},
        "serverInfo": {"name": "bench", "version": "1"},
    },
    "tools/list": {"tools": [{"name": "echo", "inputSchema": {"type": "object"}}]},
}
STREAM_HEAD = b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nTransfer-Encoding: chunked\r\n\r\n"
EVENT_GAP_SECONDS = 0.002


def chunk(message):
    event = b"data: %b\n\n" % orjson.dumps({"jsonrpc": "2.0", **message})
    return b"%x\r\n%b\r\n" % (len(event), event)


class Server(asyncio.Protocol):
    def connection_made(self, transport):
        self.transport, self.parser, self.body = transport, httptools.HttpRequestParser(self), b""

    def data_received(self, data):
        self.parser.feed_data(data)

    def on_url(self, url):
        self.path, self.authorization = url, b""

    def on_header(self, name, value):
        if name.lower() == b"authorization":
            self.authorization = value

    def on_body(self, body):
        self.body += body

    def on_message_complete(self):
        body, self.body = self.body, b""
        if self.path.startswith(b"/.well-known/"):
            return self.send_status(b"404 Not Found")
        if self.path == b"/protected" and not self.authorization:
            return self.send_status(b"401 Unauthorized")
        if not body:  # A listening stream, which stays open.
            return self.transport.write(STREAM_HEAD + chunk({"method": "notifications/message"}))
        request = orjson.loads(body)
        if "id" not in request:
            return self.send_status(b"202 Accepted")
        if request["method"] != "tools/call":
            result = RESULTS.get(request["method"])
            unknown = {"error": {"code": -32601, "message": "Method not found"}}
            return self.answer(request, {"result": result} if result else unknown)
        arguments = request["params"]["arguments"]
        if "describe" in arguments:
            token = self.authorization.decode().removeprefix("Bearer ")
            _, port = self.transport.get_extra_info("sockname")
            return self.answer(request, {"result": {"content": [], "token": token, "port": port}})
        if "events" not in arguments:
            return self.answer(
                request, {"result": {"content": [{"type": "text", "text": arguments["text"]}]}}
            )
        self.transport.write(STREAM_HEAD)
        return self.stream(request, arguments["events"])

    def send_status(self, status):
        self.transport.write(b"HTTP/1.1 %b\r\nContent-Length: 0\r\n\r\n" % status)

    def answer(self, request, outcome):
        body = orjson.dumps({"jsonrpc": "2.0", "id": request["id"], **outcome})
        head = b"HTTP/1.1 200 OK\r\nContent-Type: application/json\r\nContent-Length: %d\r\n\r\n" % len(body)
        self.transport.write(head + body)

    def stream(self, request, events):
        """One event a write, spaced so that a proxy cannot save work by taking several at once."""
        if events:
            progress = {"progressToken": 1, "progress": -events}
            self.transport.write(chunk({"method": "notifications/progress", "params": progress}))
            asyncio.get_running_loop().call_later(EVENT_GAP_SECONDS, self.stream, request, events - 1)
        else:
            self.transport.write(chunk({"id": request["id"], "result": {"content": []}}) + b"0\r\n\r\n")


async def serve(port):
    server = await asyncio.get_running_loop().create_server(Server, "127.0.0.1", port, backlog=4096)
    await server.serve_forever()


if __name__ == "__main__":
    uvloop.run(serve(int(sys.argv[1])))
