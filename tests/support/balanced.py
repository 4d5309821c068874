"""Two in-process replicas on one Redis, behind a round-robin balancer."""

import secrets

from tests.support.balancer import Balancer
from tests.support.processes import free_port


async def start_balanced(cleanup, start_gateway, redis, public_path="", **keys):
    """The balancer. `redis` is that block of the configuration; see `configuration` for the keys."""
    port = free_port()
    keys["redis"] = redis | {"keyPrefix": secrets.token_hex(4)}
    if public_path:
        keys["publicUrl"] = f"http://127.0.0.1:{port}{public_path}"
    replicas = [await start_gateway(**keys) for _ in range(2)]
    return await cleanup.enter_async_context(Balancer([replica.url for replica in replicas], port=port))
