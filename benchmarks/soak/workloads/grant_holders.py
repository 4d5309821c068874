"""What users of accounts and of sign-ins both do: get a grant in a browser, and get another if it ends."""

import time
from contextlib import asynccontextmanager

from benchmarks.soak.workloads.browser import Browser, StepFailed
from benchmarks.soak.workloads.workload import NO_ANSWER, Workload


class GrantHolders(Workload):
    kind = ""

    @asynccontextmanager
    async def _browser(self):
        """A step that fails ends the block, and is a failed request."""
        began, browser = time.time(), Browser(self._replicas, self._issuer, self._random)
        self._notes.tried["request"] += 1
        try:
            async with browser.session:
                yield browser
        except (StepFailed, *NO_ANSWER) as error:
            self._lose("request", f"a new {self.kind}: {error!r}", began, browser.visited)
        else:
            self._notes.tried[self.kind] += 1

    def _lose_grant(self, grant):
        """A reused refresh token is a loss of its own, which the issuer's records show."""
        if grant.reused is None:
            self._lose(self.kind, f"of {grant.user}", grant.uses[-1])
