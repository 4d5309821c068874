"""`sidecar serve` as a child process, with the clients of an in-process gateway."""

import asyncio
import contextlib
import json

from tests.support.gateway import RunningGateway
from tests.support.processes import GatewayProcess
from tests.support.waiting import wait_until


class Endpoint(RunningGateway):
    """Clients for anything that has a `port` and that its owner closes, such as a balancer."""

    def __init__(self, server):
        super().__init__(_Unowned(server.port))

    async def __aenter__(self):
        return self

    async def __aexit__(self, *exception):
        await self.close()


class _Unowned:
    def __init__(self, port):
        self.port = port

    async def close(self):
        pass


class ServedGateway(Endpoint):
    """Its waits leave the event loop free, so a target in the test's own process goes on answering."""

    def __init__(self, process):
        super().__init__(process)
        self.process = process

    @property
    def access_log(self):
        *whole_lines, _ = self.process.stdout.split("\n")
        return [json.loads(line) for line in whole_lines]

    async def logged(self, text, times=1):
        await wait_until(lambda: self.process.stderr.count(text) >= times)

    async def exit_status(self):
        return await asyncio.to_thread(self.process.wait)

    async def stop(self):
        return await asyncio.to_thread(self.process.stop)


@contextlib.asynccontextmanager
async def serving(process):
    with contextlib.closing(process):
        await asyncio.to_thread(process.start)
        async with ServedGateway(process) as gateway:
            yield gateway


def served(config, *flags, **options):
    """`async with served(config) as gateway`. The arguments are those of GatewayProcess."""
    return serving(GatewayProcess(config, *flags, **options))
