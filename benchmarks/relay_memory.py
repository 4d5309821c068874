"""How much the gateway grows while it relays 1 GB from a fast target to a slow client.

Run it with `make benchmark-memory`. It reads /proc, so it needs Linux. The exit status is 1 when the
gateway grows by more than 30 MB or the reply does not arrive whole.
"""

import argparse
import asyncio
import json
import re
import sys
import time
from pathlib import Path

import aiohttp
from aiohttp import web

from tests.support.processes import GatewayProcess, free_port

MB = 10**6
ALLOWED_GROWTH = 30 * MB
# The client stops for this long at every quarter of the reply, on top of its low rate.
STALL_SECONDS = 1
FILLER = "x" * 16_000


def event(message):
    return f"data: {json.dumps({'jsonrpc': '2.0', **message})}\n\n".encode()


# Each reply is its media type, an opening, a piece that is repeated, and an ending.
REPLIES = {
    "event stream": (
        "text/event-stream",
        b"",
        event({"method": "notifications/message", "params": {"level": "info", "data": FILLER}}),
        event({"id": 1, "result": {"content": []}}),
    ),
    "plain body": (
        "application/json",
        b'{"jsonrpc": "2.0", "id": 1, "result": {"content": [{"type": "text", "text": "',
        FILLER.encode(),
        b'"}]}}',
    ),
}


async def send_reply(request):
    order = (await request.json())["params"]["arguments"]
    media_type, opening, piece, ending = REPLIES[order["shape"]]
    response = web.StreamResponse(headers={"Content-Type": media_type})
    await response.prepare(request)
    await response.write(opening)
    for _ in range(order["pieces"]):
        await response.write(piece)
    await response.write_eof(ending)
    return response


async def fetch_slowly(url, shape, size, rate):
    """Ask for about `size` bytes, and say whether as many arrived as the target sent."""
    _, opening, piece, ending = REPLIES[shape]
    pieces = -(-size // len(piece))
    params = {"name": "dump", "arguments": {"shape": shape, "pieces": pieces}}
    call = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params}
    received, began = 0, time.monotonic()
    async with aiohttp.request(
        "POST", url, json=call, timeout=aiohttp.ClientTimeout(sock_read=30)
    ) as response:
        async for chunk in response.content.iter_any():
            received += len(chunk)
            stalls = min(3, 4 * received // size)
            await asyncio.sleep(began + received / rate + stalls * STALL_SECONDS - time.monotonic())
    return received == len(opening) + pieces * len(piece) + len(ending)


def memory(pid, field):
    status = Path(f"/proc/{pid}/status").read_text()
    return int(re.search(rf"{field}:\s+(\d+) kB", status)[1]) * 1024


async def measure(config, shape, size, rate):
    """Relay one reply through a new gateway, print a row, and say whether it passed."""
    with GatewayProcess(config) as gateway:
        url = f"{gateway.url}/mcp/source"
        before, began = memory(gateway.pid, "VmRSS"), time.monotonic()
        whole = await fetch_slowly(url, shape, size, rate)
        # The kernel's own high-water mark, so no peak can fall between two samples.
        peak = memory(gateway.pid, "VmHWM")
    growth = peak - before
    verdict = "reply not whole" if not whole else "too much" if growth > ALLOWED_GROWTH else "ok"
    print(
        f"{shape:<13} {size / MB:.0f} MB in {time.monotonic() - began:.0f} s   "
        f"RSS {before / MB:.1f} MB, peak {peak / MB:.1f} MB, growth {growth / MB:.1f} MB   {verdict}"
    )
    return verdict == "ok"


async def main(size, rate):
    port = free_port()
    target = web.ServerRunner(web.Server(send_reply))
    await target.setup()
    await web.TCPSite(target, "127.0.0.1", port).start()
    config = {
        "mcpServers": {"source": {"url": f"http://127.0.0.1:{port}/mcp"}},
        "groups": {"everyone": {}},
        "users": {"anonymousGroup": "everyone"},
    }
    try:
        results = [await measure(config, shape, size, rate) for shape in REPLIES]
    finally:
        await target.cleanup()
    return 0 if all(results) else 1


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--megabytes", type=int, default=1000, help="the size of each reply")
    parser.add_argument("--rate", type=int, default=50, help="megabytes that the client reads in a second")
    options = parser.parse_args()
    sys.exit(asyncio.run(main(options.megabytes * MB, options.rate * MB)))
