"""Users sign in through the issuer. Their clients send each refresh to two replicas at once."""

import asyncio
import time

from benchmarks.soak.plan import PUBLIC_URL, SIGNED_IN_USERS
from benchmarks.soak.workloads.grant_holders import GrantHolders
from benchmarks.soak.workloads.workload import PAUSE_SECONDS, begin, work

# A refresh that a fault cuts short may hold up the next for a minute, and each try may wait for 15 s.
STALLED_SECONDS = 80


class SignIns(GrantHolders):
    users = SIGNED_IN_USERS
    kind = "sign-in"

    async def _visit(self, user):
        tokens = None
        while await self._goes_on():
            if tokens is None:
                async with self._browser() as browser:
                    tokens = await browser.sign_in(user, resource=PUBLIC_URL)
            elif tokens := await self._refresh(browser, tokens):
                call = begin(self._notes.mark(), "signed in", user, "guarded")
                message, key = work("work", call.mark), tokens["access_token"]
                await self._call(self._any_replica(), call, "/mcp/guarded", message, key=key)

    async def _refresh(self, browser, tokens):
        """The next tokens, or None if the sign-in has ended."""
        form = {"grant_type": "refresh_token", "refresh_token": tokens["refresh_token"]}
        options = {"data": form | {"client_id": browser.id}, "expected": (200, 400, 503)}
        began = time.time()
        while time.time() < began + STALLED_SECONDS:
            sent, replicas = time.time(), self._random.sample(list(self._replicas), 2)
            answers = await asyncio.gather(
                *(self._ask(replica, "POST", "/oauth/token", **options) for replica in replicas)
            )
            by_status = dict(answers)
            if 400 in by_status:
                return self._lose_grant(browser.grant)
            if len({body["refresh_token"] for status, body in answers if status == 200}) > 1:
                self._lose("promise", "one refresh token got two successors", sent)
            if 503 in by_status and sent < began + PAUSE_SECONDS:
                self._lose("request", f"a refresh: {by_status[503]}", sent, replicas)
            if 200 in by_status:
                return by_status[200]
            await asyncio.sleep(PAUSE_SECONDS)
        return self._lose("promise", f"no refresh succeeded for {STALLED_SECONDS} s", began)
