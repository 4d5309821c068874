"""Identical calls race on every replica for one approval, both while it is decided and afterwards."""

import asyncio
import json
import time

from benchmarks.soak.plan import APPROVER, HELD_USERS, key_of
from benchmarks.soak.records import Decision
from benchmarks.soak.workloads.workload import Workload, begin, work

ROUTES = [("/mcp/guarded", "deploy"), ("/mcp", "guarded_deploy")]


class Approvals(Workload):
    """Each mark is decided once, so it may run once at most."""

    users = HELD_USERS

    async def _visit(self, user):
        while await self._goes_on():
            mark, began = self._notes.mark(), time.time()
            call, result = await self._deploy(self._any_replica(), user, mark)
            if call.outcome == "held":
                await self._settle(user, mark, json.loads(result["content"][0]["text"])["id"], began)

    async def _settle(self, user, mark, id, began):
        verdict = self._random.choice(["approve", "approve", "approve", "deny"])
        waiting = [asyncio.create_task(self._race(user, mark))] if self._random.random() < 0.5 else []
        await asyncio.sleep(self._random.uniform(0, 0.2))
        decided, path, body = time.time(), f"/v1/approvals/{id}", {"decision": verdict}
        status, _ = await self._ask(
            self._any_replica(), "POST", path, key_of(APPROVER), (200, 404), json=body
        )
        self._notes.tried["request for approval"] += 1
        if status == 404:
            self._lose("request for approval", mark, began)
        await asyncio.gather(*waiting, self._race(user, mark))
        self._notes.decisions.append(Decision(mark, verdict, status == 200, decided, time.time()))

    async def _race(self, user, mark):
        await asyncio.gather(*(self._deploy(replica, user, mark) for replica in [*self._replicas] * 2))

    async def _deploy(self, replica, user, mark):
        path, tool = self._random.choice(ROUTES)
        call = begin(mark, "approval", user, "guarded")
        return call, await self._call(replica, call, path, work(tool, mark))
