"""Gateway processes on one real Redis, with the same clients as an in-process gateway has."""

import asyncio
import secrets
from contextlib import closing

from tests.support.gateway import configuration
from tests.support.monitoring import ADMIN
from tests.support.processes import GatewayProcess
from tests.support.served import ServedGateway


async def start_fleet(cleanup, redis, target_url, size=3, **keys):
    """`redis` is that block of the configuration, and bob is an admin. See `configuration` for the keys."""
    own_keys = redis | {"keyPrefix": secrets.token_hex(4)}
    config = configuration(target_url, redis=own_keys, bob=ADMIN, **keys)
    processes = [cleanup.enter_context(closing(GatewayProcess(config))).launch() for _ in range(size)]
    for process in processes:
        await asyncio.to_thread(process.wait_ready)  # The target is served meanwhile.
    return [await cleanup.enter_async_context(ServedGateway(process)) for process in processes]


async def keep_calling(gateway, statuses):
    """Steady load, until cancelled. Counts the statuses."""
    while True:
        statuses[(await gateway.call()).status] += 1
        await asyncio.sleep(0.005)
