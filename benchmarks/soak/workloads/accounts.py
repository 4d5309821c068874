"""Users connect their accounts at a server, and call it through every replica while their tokens expire."""

import asyncio

from benchmarks.soak.plan import ACCOUNT_USERS, key_of
from benchmarks.soak.workloads.grant_holders import GrantHolders
from benchmarks.soak.workloads.workload import begin, work

ROUTES = [("/mcp/private", "work"), ("/mcp", "private_work")]


class Accounts(GrantHolders):
    users = ACCOUNT_USERS
    kind = "grant"

    async def _visit(self, user):
        """It waits for no call, so that a frozen replica does not keep the others from refreshing."""
        grants = []  # The one in use, if any.
        async with asyncio.TaskGroup() as calls:
            while await self._goes_on():
                if grants:
                    for replica in self._random.sample(list(self._replicas), self._random.randint(1, 2)):
                        calls.create_task(self._use(replica, grants[0], grants))
                    continue
                async with self._browser() as browser:
                    await browser.connect("private", user, key_of(user))
                    grants.append(browser.grant)

    async def _use(self, replica, grant, grants):
        path, tool = self._random.choice(ROUTES)
        call = begin(self._notes.mark(), "account", grant.user, "private")
        await self._call(replica, call, path, work(tool, call.mark))
        if call.reason == "mcp_consent_required":
            call.outcome = "held"
            if grant in grants:
                grants.remove(grant)
                self._lose_grant(grant)
