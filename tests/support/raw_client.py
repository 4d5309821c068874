"""A client that sends exactly the bytes it is given, and reads replies strictly."""

import asyncio
import contextlib

import h11
from multidict import CIMultiDict

from tests.support.reply import Reply
from tests.support.waiting import PATIENCE


class RawClient:
    def __init__(self, reader, writer):
        self.reader = reader
        self.writer = writer
        self._unread = b""

    def send(self, data):
        self.writer.write(data)

    async def ask(self, data):
        self.send(data)
        return await self.reply(method="HEAD" if data.startswith(b"HEAD ") else "GET")

    async def reply(self, method="GET"):
        """The next reply, interim ones too. One that is cut short raises h11.RemoteProtocolError."""
        parser = h11.Connection(h11.CLIENT)
        parser.send(h11.Request(method=method, target="/", headers=[("Host", "unsent")]))
        if self._unread:
            parser.receive_data(self._unread)
        head = await self._next_part(parser)
        body = bytearray()
        if isinstance(head, h11.Response):
            while isinstance(part := await self._next_part(parser), h11.Data):
                body += part.data
        self._unread = parser.trailing_data[0]
        headers = CIMultiDict((name.decode(), value.decode("latin-1")) for name, value in head.headers)
        return Reply(head.status_code, headers, bytes(body))

    async def read_until_closed(self):
        received = bytearray(self._unread)
        with contextlib.suppress(ConnectionResetError):
            while chunk := await self._read():
                received += chunk
        return bytes(received)

    def hang_up(self):
        self.writer.transport.abort()

    async def _next_part(self, parser):
        while (part := parser.next_event()) is h11.NEED_DATA:
            parser.receive_data(await self._read())
        return part

    async def _read(self):
        async with asyncio.timeout(PATIENCE):
            return await self.reader.read(1 << 20)
