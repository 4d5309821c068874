"""A target that writes exactly the bytes it is given, for replies that no HTTP library would send."""

import asyncio
import contextlib
import re
import socket
import struct

EVENTS_HEAD = b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nTransfer-Encoding: chunked\r\n\r\n"
OK = b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok"

CLOSE = "close"
RESET = "reset"


def chunk(data):
    return b"%x\r\n%s\r\n" % (len(data), data)


class RawTarget:
    def __init__(self):
        self.requests = []
        self.reads_bodies = True
        self._scripts = [[OK]]
        self._connections = set()

    async def start(self):
        self._server = await asyncio.start_server(self._accept, "127.0.0.1", 0)
        self.port = self._server.sockets[0].getsockname()[1]
        self.url = f"http://127.0.0.1:{self.port}"

    async def close(self):
        self._server.close()
        for task in self._connections:
            task.cancel()
        await asyncio.gather(*self._connections, return_exceptions=True)

    def plays(self, *scripts):
        """One list of steps a request; the last list repeats.

        A step is bytes to write, an async function to await, CLOSE or RESET.
        """
        self._scripts = list(scripts)

    def _accept(self, reader, writer):
        self._connections.add(asyncio.create_task(self._serve(reader, writer)))

    async def _serve(self, reader, writer):
        with contextlib.closing(writer), contextlib.suppress(asyncio.IncompleteReadError, ConnectionError):
            while not writer.is_closing():
                head = await reader.readuntil(b"\r\n\r\n")
                length = self.reads_bodies and re.search(rb"(?im)^content-length: *(\d+)", head)
                self.requests.append(head + await reader.readexactly(int(length[1]) if length else 0))
                for step in self._scripts.pop(0) if len(self._scripts) > 1 else self._scripts[0]:
                    await _play(step, writer)


async def _play(step, writer):
    if isinstance(step, bytes):
        writer.write(step)
        await writer.drain()
    elif step == CLOSE:
        writer.close()
    elif step == RESET:
        no_linger = struct.pack("ii", 1, 0)
        writer.get_extra_info("socket").setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, no_linger)
        writer.transport.abort()
    else:
        await step()
