"""A round-robin HTTP proxy, such as an Ingress: every request may land on another replica.

In a test's event loop:  async with Balancer(urls) as balancer
As a child process:      with BalancerProcess(urls) as balancer
From a shell:            python -m tests.support.balancer [--follow-readiness] PORT URL...
"""

import argparse
import asyncio
import itertools
import sys
from collections import Counter

import aiohttp
from aiohttp import web
from yarl import URL

from tests.support.processes import CHECKOUT, ServerProcess

PROBE_INTERVAL = 0.05
_HOP_BY_HOP = ("connection", "keep-alive", "transfer-encoding", "upgrade", "expect")


class Balancer:
    """It passes `Host` on, streams replies, and never tries a second replica, so no failure is hidden.

    `served` counts requests by replica. `ready` is the replicas in rotation.
    """

    def __init__(self, urls, *, follow_readiness=False, port=0):
        self.urls = list(urls)
        self.ready = set() if follow_readiness else set(self.urls)
        self.served = Counter()
        self.port = port
        self._followed = self.urls if follow_readiness else []
        self._turns = itertools.cycle(self.urls)

    async def __aenter__(self):
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0),
            cookie_jar=aiohttp.DummyCookieJar(),
            auto_decompress=False,
            skip_auto_headers=["Accept", "Accept-Encoding", "Content-Type", "User-Agent"],
            timeout=aiohttp.ClientTimeout(),
        )
        await asyncio.gather(*map(self._probe, self._followed))
        self._probing = [asyncio.create_task(self._keep_probing(url)) for url in self._followed]
        server = web.Server(self._forward, handler_cancellation=True, access_log=None, auto_decompress=False)
        self._runner = web.ServerRunner(server, shutdown_timeout=0.01)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", self.port, backlog=1024).start()
        self.port = self._runner.addresses[0][1]
        self.url = f"http://127.0.0.1:{self.port}"
        return self

    async def __aexit__(self, *exception):
        for task in self._probing:
            task.cancel()
        await asyncio.gather(*self._probing, return_exceptions=True)
        await self._runner.cleanup()
        await self._session.close()

    async def _keep_probing(self, url):
        while True:
            await asyncio.sleep(PROBE_INTERVAL)
            await self._probe(url)

    async def _probe(self, url):
        try:
            async with self._session.get(f"{url}/readyz", timeout=aiohttp.ClientTimeout(5)) as reply:
                is_ready = reply.status == 200
        except (aiohttp.ClientError, TimeoutError):
            is_ready = False
        (self.ready.add if is_ready else self.ready.discard)(url)

    async def _forward(self, request):
        body = await request.content.read()
        if not self.ready:
            return web.Response(status=503, text="balancer: no replica is ready")
        url = next(url for url in self._turns if url in self.ready)
        self.served[url] += 1
        try:
            reply = await self._session.request(
                request.method,
                URL(url + request.raw_path, encoded=True),
                headers=_end_to_end(request.headers),
                data=body or None,
                allow_redirects=False,
            )
        except aiohttp.ClientError as error:
            return web.Response(status=502, text=f"balancer: {url} failed with {error!r}")
        async with reply:
            return await _relay(reply, request)


async def _relay(reply, request):
    response = web.StreamResponse(
        status=reply.status, reason=reply.reason, headers=_end_to_end(reply.headers)
    )
    try:
        await response.prepare(request)
        async for chunk in reply.content.iter_any():
            await response.write(chunk)
    except (aiohttp.ClientError, ConnectionError):
        if request.transport:
            request.transport.close()  # A broken reply must reach the client broken.
    return response


def _end_to_end(headers):
    return [(name, value) for name, value in headers.items() if name.lower() not in _HOP_BY_HOP]


class BalancerProcess(ServerProcess):
    """For tests and scripts that have no event loop, or one that lives for a single test."""

    def __init__(self, urls, *, follow_readiness=False):
        super().__init__({"PYTHONPATH": str(CHECKOUT)})
        self._arguments = [*(["--follow-readiness"] if follow_readiness else []), self.port, *urls]

    def command(self):
        return [sys.executable, "-m", "tests.support.balancer", *self._arguments]


async def _main():
    parser = argparse.ArgumentParser()
    parser.add_argument("--follow-readiness", action="store_true")
    parser.add_argument("port", type=int)
    parser.add_argument("urls", nargs="+")
    async with Balancer(**vars(parser.parse_args())):
        await asyncio.Event().wait()


if __name__ == "__main__":
    asyncio.run(_main())
