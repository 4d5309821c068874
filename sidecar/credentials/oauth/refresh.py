"""One refresh of a grant in the whole fleet.

An issuer may end a grant whose refresh token it sees twice. So a replica first writes a claim into the
grant's record, and sends the token only once that is stored. The others read the record until it has the new
tokens.

A refresh token is sent again only if its answer was lost: the issuer gave none, or the claim stopped
changing. If the issuer had used it up, the grant was lost with that answer, and the issuer now says so.
"""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from sidecar.credentials.oauth.grant import Grant, Owner
from sidecar.credentials.oauth.grants import Grants
from sidecar.credentials.oauth.refresh_claim import ClaimWatch, RefreshClaim
from sidecar.credentials.oauth.token_endpoint import IssuerError, IssuerRefused, IssuerUnavailable, Tokens
from sidecar.resources.tasks import ReplicaTasks
from sidecar.store.interface import Clock, StoreDown

log = logging.getLogger(__name__)

STORING_SECONDS = 24 * 3600.0  # How long new tokens wait in memory for the store to come back.
_POLL_SECONDS = 0.05
_STORE_RETRY_SECONDS = 0.2


class IssuerRequests(NamedTuple):
    """The requests that a refresh makes to the grant's issuer."""

    refresh: Callable[[Grant], Awaitable[Tokens]]
    revoke: Callable[[Grant], Awaitable[None]]


class Refresh:
    """Replaces the access token of `stale`. Run it in a task that no request can cancel."""

    def __init__(self, grants: Grants, tasks: ReplicaTasks, clock: Clock, owner: Owner, stale: Grant) -> None:
        self.lost_grant = False
        self._grants = grants
        self._tasks = tasks
        self._clock = clock
        self._owner = owner
        self._stale = stale
        self._claim = RefreshClaim(partial(_change_claim, grants, owner))

    async def run(self, find_issuer: Callable[[], Awaitable[IssuerRequests]]) -> Grant | None:
        """The grant as the store then has it. Raises IssuerError, StoreDown, or what `find_issuer` does."""
        issuer, has_waited = None, False
        await self._grants.wait_for_restoring(self._owner)
        while True:
            grant = await self._grants.read(self._owner)
            if grant and grant.claim and self._is_due(grant):
                grant, has_waited = await self._watch(), True
            if grant is None or not self._is_due(grant):
                return grant
            if has_waited and not grant.claim and grant.generation == self._stale.generation:
                raise IssuerUnavailable("gave no token to the replica that asked")
            if issuer is None:  # Before the claim, so that nobody waits on that for a discovery.
                issuer = await find_issuer()
            if claimed := await self._take_claim(grant):
                with self._claim.kept():
                    return await self._refresh(claimed, issuer)

    def _is_due(self, grant: Grant) -> bool:
        if grant.id != self._stale.id or not (grant.access and grant.refresh_token):
            return False
        return not grant.is_ahead_of(self._stale) or self._clock() >= grant.access.expires_at

    async def _watch(self) -> Grant | None:
        """The grant once its claim is gone or abandoned."""
        watch = ClaimWatch()
        while True:
            await asyncio.sleep(_POLL_SECONDS)
            asked_at = time.monotonic()
            grant = await self._grants.read(self._owner)
            if grant is None or not grant.claim or not self._is_due(grant):
                return grant
            if watch.is_abandoned(grant.claim, asked_at):
                return grant

    async def _take_claim(self, seen: Grant) -> Grant | None:
        def claim(grant: Grant) -> Grant:
            if grant != seen:
                return grant
            # If the store was rolled back, its refresh token has been used, and this replica has a later one.
            latest = self._stale if self._stale.is_ahead_of(grant) else grant
            return replace(latest, claim=self._claim.first_text)

        self._tasks.let_finish()
        grant = await self._grants.update(self._owner, claim)
        return grant if grant and self._claim.is_own(grant.claim) else None

    async def _refresh(self, claimed: Grant, issuer: IssuerRequests) -> Grant | None:
        try:
            successor = claimed.refreshed(await issuer.refresh(claimed))
        except IssuerError as error:
            if isinstance(error, IssuerRefused) and _ends_grant(error, claimed):
                return await self._drop(claimed, error)
            await self._claim.release()
            raise
        return await self._store(successor, issuer)

    async def _store(self, successor: Grant, issuer: IssuerRequests) -> Grant | None:
        """Also if the claim was taken over, since these are then the only tokens that can work."""
        was_dropped = False

        def advance(grant: Grant) -> Grant:
            nonlocal was_dropped
            if not successor.is_ahead_of(grant):
                return grant
            was_dropped = grant.access is None
            return replace(successor, wanted=grant.wanted)

        gives_up_at = time.monotonic() + STORING_SECONDS
        while True:
            try:
                grant = await self._grants.update(self._owner, advance)
                grant = grant or await self._grants.put_back(self._owner, successor)
                break
            except StoreDown:
                if time.monotonic() > gives_up_at:
                    raise
                await asyncio.sleep(_STORE_RETRY_SECONDS)
        if grant is None:  # The user disconnected meanwhile, and could not revoke these.
            await issuer.revoke(successor)
        elif was_dropped:
            await self._grants.announce(self._owner, None, has_ended=False)
        return grant

    async def _drop(self, refused: Grant, error: IssuerRefused) -> Grant | None:
        """The record stays, with no tokens, to tell the user why they must connect again."""

        def drop(grant: Grant) -> Grant:
            if (grant.id, grant.generation) != (refused.id, refused.generation):
                return grant
            return replace(grant, access=None, refresh_token=None, claim="")

        grant = await self._grants.update(self._owner, drop)
        if grant and grant.access is None:
            self.lost_grant = True
            owner = self._owner
            log.info("%r must connect %s again: its issuer %s", owner.caller_id, owner.server, error)
            await self._grants.announce(self._owner, grant, has_ended=False)
        return grant


async def _change_claim(grants: Grants, owner: Owner, change: Callable[[str], str]) -> None:
    await grants.update(owner, lambda grant: replace(grant, claim=change(grant.claim)))


def _ends_grant(error: IssuerRefused, grant: Grant) -> bool:
    """Not where the operator can repair the client or the request, since its grants then work again."""
    if grant.client.is_configured:
        return error.code in ("invalid_grant", "access_denied")
    return error.code not in ("invalid_target", "invalid_request")
