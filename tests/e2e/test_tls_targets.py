"""TLS on the event loop that a real process uses."""

import asyncio
import socketserver
import threading

import pytest

from tests.support.certificates import self_signed
from tests.support.gateway import SERVER, configuration
from tests.support.served import served

BODY = b"x" * 6_000_000


@pytest.mark.parametrize(
    "framing", [b"Content-Length: %d\r\n" % len(BODY), b""], ids=["sized", "ended by closing"]
)
async def test_a_large_reply_keeps_its_tail_when_the_target_closes_at_once(cleanup, tmp_path, framing):
    context, ca_file = self_signed(tmp_path, "localhost")

    class Handler(socketserver.BaseRequestHandler):
        def handle(self):
            with context.wrap_socket(self.request, server_side=True) as connection:
                connection.recv(65536)
                connection.sendall(b"HTTP/1.1 200 OK\r\nConnection: close\r\n%b\r\n%b" % (framing, BODY))

    target = cleanup.enter_context(socketserver.TCPServer(("127.0.0.1", 0), Handler))
    threading.Thread(target=target.serve_forever, args=[0.01], daemon=True).start()
    cleanup.push_async_callback(asyncio.to_thread, target.shutdown)
    url = f"https://localhost:{target.server_address[1]}"
    async with served(configuration(url, server={"caFile": ca_file})) as gateway:
        assert [len((await gateway.get(SERVER)).body) for _ in range(5)] == [len(BODY)] * 5
