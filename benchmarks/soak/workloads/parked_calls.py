"""A server of the handshake era asks a stateless client, whose retry lands on another replica."""

import asyncio

from benchmarks.soak.plan import ASKED_USERS
from benchmarks.soak.workloads.workload import Workload, begin
from tests.support import rpc
from tests.support.two_way import as_stateless

THINKING_SECONDS = 2
LAST_TRY_SECONDS = 12  # By then a fault is over.


class ParkedCalls(Workload):
    users = ASKED_USERS

    async def _visit(self, user):
        async with asyncio.TaskGroup() as calls:
            while await self._goes_on():
                calls.create_task(self._park(user))

    async def _park(self, user):
        mark, holder = self._notes.mark(), self._any_replica()
        message, first = rpc.call("asking_ask", {"mark": mark}), begin(mark, "parked", user, "asking")
        asked = await self._call(holder, first, "/mcp", *as_stateless(message))
        if first.outcome != "held":
            return
        self._notes.tried["parked call"] += 1
        await asyncio.sleep(self._random.uniform(0, THINKING_SECONDS))
        answers = {key: {"action": "accept", "content": {"mark": mark}} for key in asked["inputRequests"]}
        retry = as_stateless(message, inputResponses=answers, requestState=asked["requestState"])
        # Some clients send the retry twice at once, and only one may resume the call.
        replicas = [self._any_replica(but=holder) for _ in range(self._random.choice([1, 1, 2]))]
        calls = [begin(mark, "parked retry", user, "asking") for _ in replicas]
        await asyncio.gather(
            *(self._call(each, call, "/mcp", *retry) for each, call in zip(replicas, calls, strict=True))
        )
        for call in calls:
            if call.reason == "bad_request_state" and len(calls) > 1:
                call.outcome = "held"
        if not any(call.outcome == "answered" for call in calls):
            self._lose("parked call", f"{mark}: {calls[0].error}", first.sent, [holder, *replicas])
            await self._try_once_more(user, mark, retry)

    async def _try_once_more(self, user, mark, retry):
        """Or a call that is still parked would keep its connection to the target for ten minutes."""
        await asyncio.sleep(LAST_TRY_SECONDS)
        call = begin(mark, "parked last try", user, "asking")
        await self._call(self._any_replica(), call, "/mcp", *retry)
        if call.outcome == "failed":  # Its loss is noted already.
            call.outcome = "cancelled"
