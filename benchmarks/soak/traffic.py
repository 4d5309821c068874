"""Callers of every kind, arriving at random and hanging up at random."""

import asyncio
import time
from collections import Counter
from contextlib import suppress

import aiohttp

from benchmarks.soak import replies
from benchmarks.soak.plan import CALLS_PER_SECOND, GROUP_OF, PATHS, key_of
from benchmarks.soak.records import Call
from tests.support import rpc

SESSION = "Mcp-Session-Id"
# Longer than a slot's lease, which must therefore be renewed.
LONG_CALL_SECONDS = 25
PATIENCE = 20


class Traffic:
    """`replica_urls` may change while it runs."""

    def __init__(self, http, replica_urls, random, notes):
        self.requests = Counter()  # By the replica's URL.
        self._notes = notes
        self._http = http
        self._replica_urls = replica_urls
        self._random = random
        self._ends = 0

    async def run(self, seconds):
        shares = {self._direct: 35, self._through_one: 30, self._agent: 20, self._session: 4, self._listen: 2}
        due = time.time()
        self._ends = due + seconds
        async with asyncio.TaskGroup() as visits:
            while (due := due + self._random.expovariate(CALLS_PER_SECOND)) < self._ends:
                await asyncio.sleep(due - time.time())
                (visit,) = self._random.choices(list(shares), shares.values())
                visits.create_task(visit(self._random.choice(list(GROUP_OF))))

    async def _direct(self, user):
        await self._work("direct", user, "plain", PATHS["plain"], _tool("work"))

    async def _through_one(self, user):
        target = self._random.choice(["plain", "stateful"])
        await self._work("/mcp", user, target, "/mcp", _tool(f"{target}_work"))

    async def _agent(self, user):
        await self._work("agent", user, "agent", PATHS["agent"], _agent_message)

    async def _listen(self, user, target="plain", headers=None):
        call = self._begin("listening", user, target)
        headers = {"X-Mark": call.mark, "Accept": "text/event-stream"} | (headers or {})
        await self._send(call, "GET", PATHS[target], headers, None, self._random.uniform(0, 4))

    async def _session(self, user):
        """Each of its requests goes to any replica. A fault on the way ends it, as it would a client's."""
        path = PATHS["stateful"]
        with suppress(aiohttp.ClientError, TimeoutError):
            session = await self._upkeep(user, "POST", {}, rpc.initialize())
            if not session:
                return
            headers = {SESSION: session} | rpc.OLD_CLIENT
            listening = asyncio.create_task(self._listen(user, "stateful", headers))
            for _ in range(self._random.randint(1, 5)):
                call = await self._work("session", user, "stateful", path, _tool("work"), headers)
                if call.outcome == "cancelled":
                    await self._upkeep(user, "POST", headers, rpc.notification("notifications/cancelled"))
                if call.outcome not in ("answered", "limited"):
                    break
            await listening
            await self._upkeep(user, "DELETE", headers)

    async def _upkeep(self, user, method, headers, message=None):
        async with asyncio.timeout(PATIENCE):
            async with self._request(user, method, PATHS["stateful"], headers, message) as response:
                await response.read()
                return response.headers.get(SESSION)

    async def _work(self, kind, user, target, path, compose, headers=None):
        random = self._random
        streamed = random.random() < 0.4
        seconds = random.uniform(0, 1.5) if streamed else random.choice([0, 0, random.uniform(0, 0.5)])
        if streamed and random.random() < 0.003 and time.time() + LONG_CALL_SECONDS < self._ends:
            seconds = LONG_CALL_SECONDS
        hangs_up = random.uniform(0, seconds + 0.005) if random.random() < 0.15 else None
        call = self._begin(f"{kind} {'stream' if streamed else 'JSON'}", user, target)
        # Ids and tokens collide all the time, so nothing can be routed by them alone.
        number = random.randint(1, 3)
        message = compose({"mark": call.mark, "seconds": seconds, "streamed": streamed}) | {"id": number}
        if streamed:
            message["params"]["_meta"] = {"progressToken": number}
        await self._send(call, "POST", path, headers or {}, message, hangs_up, seconds + PATIENCE)
        return call

    def _begin(self, kind, user, target):
        self._notes.calls.append(Call(self._notes.mark(), kind, user, target, time.time()))
        return self._notes.calls[-1]

    async def _send(self, call, method, path, headers, message, hangs_up, patience=PATIENCE):
        try:
            async with asyncio.timeout(hangs_up or patience):
                async with self._request(call.user, method, path, headers, message) as response:
                    async for reply in replies.messages(response):
                        replies.note(call, reply, message and message["id"])
        except TimeoutError:
            call.outcome, call.error = ("cancelled", "") if hangs_up else ("unanswered", "it hung")
        except aiohttp.ClientError as error:
            call.outcome, call.error = "failed", repr(error)
        call.ended = time.time()

    def _request(self, user, method, path, headers, message):
        own = {"Authorization": f"Bearer {key_of(user)}", "Accept": "application/json, text/event-stream"}
        url = self._random.choice(self._replica_urls)
        self.requests[url] += 1
        return self._http.request(method, url + path, headers=own | headers, json=message)


def _tool(name):
    return lambda order: rpc.call(name, order)


def _agent_message(order):
    return rpc.request("message/stream" if order["streamed"] else "message/send", {"metadata": order})
