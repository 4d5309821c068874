"""What the workloads share: sending to a named replica, and noting what came of it."""

import asyncio
import time
from abc import ABC, abstractmethod

import aiohttp

from benchmarks.soak import replies
from benchmarks.soak.plan import key_of
from benchmarks.soak.records import Call, Loss
from tests.support import rpc
from tests.support.two_way import EITHER

PATIENCE = 30
PAUSE_SECONDS = 0.5
NO_ANSWER = (aiohttp.ClientError, TimeoutError)


class Workload(ABC):
    """`replicas` has each replica's URL, by the name that it has as the victim of a fault."""

    users = ()

    def __init__(self, http, replicas, issuer, random, notes):
        self._http = http
        self._replicas = replicas
        self._issuer = issuer
        self._random = random
        self._notes = notes
        self._ends = 0

    async def run(self, seconds):
        self._ends = time.time() + seconds
        await asyncio.gather(*map(self._visit, self.users))

    @abstractmethod
    async def _visit(self, user):
        """All that one user does, until the run is over."""

    async def _goes_on(self):
        await asyncio.sleep(self._random.uniform(0, 2 * PAUSE_SECONDS))
        return time.time() < self._ends

    def _any_replica(self, but=None):
        return self._random.choice([name for name in self._replicas if name != but])

    def _lose(self, kind, detail, began, replicas=()):
        self._notes.losses.append(Loss(kind, detail, began, time.time(), tuple(replicas)))

    async def _ask(self, replica, method, path, key=None, expected=(200,), **options):
        """The status and the JSON of a reply. One that is not `expected` is a failed request, and None."""
        sent, headers = time.time(), {"Authorization": f"Bearer {key}"} if key else {}
        self._notes.tried["request"] += 1
        try:
            async with asyncio.timeout(PATIENCE):
                url = self._replicas[replica] + path
                async with self._http.request(method, url, headers=headers, **options) as response:
                    if response.status in expected:
                        return response.status, await response.json(content_type=None)
                    detail = f"{response.status} {await response.text()}"
        except NO_ANSWER as error:
            detail = repr(error)
        self._lose("request", f"{method} {path}: {detail}", sent, [replica])
        return None, None

    async def _call(self, replica, call, path, message, headers=EITHER | rpc.OLD_CLIENT, key=None):
        """Notes the outcome in `call`, and gives the result if there is one."""
        self._notes.calls.append(call)
        headers = headers | {"Authorization": f"Bearer {key or key_of(call.user)}"}
        result = {}
        try:
            async with asyncio.timeout(PATIENCE):
                url = self._replicas[replica] + path
                async with self._http.post(url, headers=headers, json=message) as response:
                    async for reply in replies.messages(response):
                        replies.note(call, reply, message["id"])
                        result = reply.get("result", {})
        except TimeoutError:
            call.error = "it hung"
        except aiohttp.ClientError as error:
            call.outcome, call.error = "failed", repr(error)
        call.ended = time.time()
        return result


def begin(mark, kind, user, target):
    return Call(mark, kind, user, target, time.time())


def work(tool, mark):
    return rpc.call(tool, {"mark": mark, "seconds": 0, "streamed": False})
