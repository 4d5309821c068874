"""An admin makes, blocks and deletes keys, and every replica is asked what it thinks of them."""

import asyncio
import time

from benchmarks.soak.plan import ADMIN, key_of
from benchmarks.soak.workloads.workload import Workload

# Every replica is promised to know of a change this soon.
SPREAD_SECONDS = 1
# A replica keeps the last 5,000 changes. At a higher rate, that log would look like a leak.
REST_SECONDS = 3
STATUS_OF = {"live": 200, "blocked": 403, "deleted": 401}


class Keys(Workload):
    """The first key of each fate is kept for the whole run, and so must outlast every fault."""

    users = (ADMIN,)

    async def _visit(self, user):
        first = await asyncio.gather(*(self._make(fate, "1d") for fate in STATUS_OF))
        kept = {fate: key for fate, key in zip(STATUS_OF, first, strict=True) if key}
        while await self._goes_on():
            await asyncio.sleep(REST_SECONDS)
            began, fate = time.time(), self._random.choice(list(STATUS_OF))
            if key := await self._make(fate, "1m"):
                await self._probe("change", key, fate, began)
            await asyncio.gather(*(self._probe("record", kept[fate], fate, time.time()) for fate in kept))

    async def _make(self, fate, lifetime):
        order = {"user": self._notes.mark(), "groups": ["people"], "expiresIn": lifetime}
        status, made = await self._admin("POST", "keys", json=order)
        if status and fate == "blocked":
            block = {"keyId": made["keyId"], "reason": "A drill", "expiresIn": lifetime}
            status, _ = await self._admin("POST", "blocks", json=block)
        if status and fate == "deleted":
            status, _ = await self._admin("DELETE", f"keys/{made['id']}")
        await asyncio.sleep(SPREAD_SECONDS)
        return status and made["key"]

    def _admin(self, method, path, **options):
        replica = self._any_replica()
        return self._ask(replica, method, f"/admin/api/{path}", key_of(ADMIN), (200, 201, 204), **options)

    async def _probe(self, kind, key, fate, began):
        async def at(replica):
            status, _ = await self._ask(replica, "GET", "/v1/mcp/servers", key, STATUS_OF.values())
            self._notes.tried[kind] += status is not None
            if status not in (None, STATUS_OF[fate]):
                self._lose(kind, f"a {fate} key got {status}", began, [replica])

        await asyncio.gather(*map(at, self._replicas))
