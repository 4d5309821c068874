"""A user's browser and MCP client, each of whose requests goes to any replica."""

import asyncio

from benchmarks.soak.plan import PUBLIC_URL
from benchmarks.soak.workloads.workload import PATIENCE
from tests.support.oauth_client import OAuthClient


class StepFailed(Exception):
    pass


class Browser(OAuthClient):
    """`grant` is the one that the issuer made last, and `visited` names the replicas that it has used."""

    def __init__(self, replicas, issuer, random):
        super().__init__(PUBLIC_URL, provider=None)
        self.grant = None
        self.visited = []
        self._replicas = replicas
        self._issuer = issuer
        self._random = random

    async def send(self, method, link, **options):
        self.visited.append(self._random.choice(list(self._replicas)))
        async with asyncio.timeout(PATIENCE):
            url = self._replicas[self.visited[-1]] + link.removeprefix(PUBLIC_URL)
            reply = await super().send(method, url, **options)
        if reply.status >= 400:
            raise StepFailed(f"{method} {link.partition('?')[0]}: {reply.status}")
        return reply

    async def callback_url(self, login, **changes):
        return self._agree(await self.decide(**changes), login)

    async def connect(self, server, user, key):
        begun = await self.send("GET", f"/connect/{server}", headers={"Authorization": f"Bearer {key}"})
        await self.send("GET", self._agree(begun, user))

    def _agree(self, redirect, user):
        self.grant, callback = self._issuer.authorize(redirect.headers["Location"], user)
        return callback
