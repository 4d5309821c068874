"""Background work for targets with several endpoints: following DNS, and forgetting those that have left."""

import asyncio
import itertools
from functools import partial

from sidecar.health.tracker import HealthTracker
from sidecar.pipeline.discovery import DiscoveredEndpoints, SharedAddresses
from sidecar.pipeline.endpoints import Endpoints
from sidecar.pipeline.snapshot import Snapshot
from sidecar.store.records import Records

TICK_SECONDS = 0.25
_TICKS_PER_CLEANUP = 120


class EndpointRefresh:
    def __init__(self, health: HealthTracker, records: Records) -> None:
        self._health = health
        self._shared = SharedAddresses(records)
        self._discovered: list[DiscoveredEndpoints] = []

    def adopt(self, snapshot: Snapshot) -> None:
        several = {key: each.endpoints for key, each in snapshot.targets.items() if not each.endpoints.only}
        self._discovered = [each for each in several.values() if isinstance(each, DiscoveredEndpoints)]
        for endpoints in self._discovered:
            if snapshot.config.redis:
                endpoints.share(self._shared)
            endpoints.keep_fresh()
        keys = {key: partial(_health_keys, endpoints) for key, endpoints in several.items()}
        self._health.set_endpoints(keys, snapshot.config.target_health.failure_threshold)

    async def run_forever(self) -> None:
        for tick in itertools.count(1):
            await asyncio.sleep(TICK_SECONDS)
            for endpoints in self._discovered:
                endpoints.keep_fresh()
            if tick % _TICKS_PER_CLEANUP == 0:
                await self._health.forget_departed()


def _health_keys(endpoints: Endpoints) -> list[str]:
    return [each.health_key for each in endpoints]
