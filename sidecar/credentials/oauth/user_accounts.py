"""A server at which each user connects their own account."""

import asyncio
import logging
import secrets
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache, partial
from typing import Literal, NamedTuple

from sidecar.auth.callers import Caller
from sidecar.auth.issuers import long_id
from sidecar.config import Config, ServerConfig
from sidecar.credentials.oauth import token_endpoint
from sidecar.credentials.oauth.bearer import BearerCredentials
from sidecar.credentials.oauth.digest import digest
from sidecar.credentials.oauth.discovery import DiscoveryError, Issuer, valid_scopes
from sidecar.credentials.oauth.grant import Grant, Owner
from sidecar.credentials.oauth.grants import Grants, GrantSlot
from sidecar.credentials.oauth.refresh import IssuerRequests, Refresh
from sidecar.credentials.oauth.registration import ClientIdentity
from sidecar.credentials.oauth.state import OAuthState
from sidecar.credentials.oauth.token_endpoint import IssuerError, Tokens
from sidecar.credentials.per_user import ConsentNeeded, challenged_scopes
from sidecar.credentials.static import NoToken, lacks_scope
from sidecar.protocol import mcp
from sidecar.protocol.address import TargetUrl
from sidecar.protocol.refusal import Refusal
from sidecar.store.interface import StoreDown
from sidecar.store.records import CollectionFull
from sidecar.upstream.interface import Reply, Request

log = logging.getLogger(__name__)

_REVOCATION_WAIT_SECONDS = 3.0


class AccountStatus(NamedTuple):
    """What may be shown of a grant. `wanted` are the scopes that the server has asked for since."""

    state: Literal["connected", "needs_scopes", "expired", "not_connected"]
    issuer: str = ""
    scopes: tuple[str, ...] = ()
    wanted: tuple[str, ...] = ()
    connected_at: float | None = None
    asked: tuple[str, ...] = ()


class AccountCredentials(BearerCredentials[GrantSlot]):
    """`account`, `connect` and `disconnect` raise StoreDown. A `user` is a caller's id."""

    is_per_user = True

    def __init__(
        self, name: str, title: str, own: ServerConfig, url: TargetUrl, config: Config, state: OAuthState
    ) -> None:
        super().__init__(name, title, own, url, config, state)
        self.connect_url = f"{config.public_url}/connect/{name}"
        self._url_digest = digest(*self._location)
        # The ids of the first issuer's users do not name it, and another issuer may take its place.
        self._long_prefix = long_id(config.issuers[0].issuer, "") if config.issuers else ""
        self._servers = config.mcp_servers.values()
        self._own = own

    async def account(self, caller: Caller) -> AccountStatus:
        grant = await self._grants.read(self._owner(caller.id))
        if grant is None:
            return AccountStatus("not_connected")
        account = AccountStatus(
            "connected", grant.issuer, grant.scopes, grant.wanted, grant.connected_at, grant.asked
        )
        if grant.is_rejected or not self._is_usable(grant):
            return account._replace(state="expired")
        return account._replace(state="needs_scopes") if grant.wanted else account

    async def reserve_callback(self, issuer: Issuer) -> None:
        """For a configured client whose issuer sends no `iss`. Also raises DiscoveryError."""
        await self.clients.reserve_callback(self._own, self._servers, issuer)

    async def connect(
        self,
        user: str,
        issuer: Issuer,
        client: ClientIdentity,
        *,
        code: str,
        verifier: str,
        redirect_uri: str,
        resource: str | None,
        scopes: Sequence[str],
    ) -> None:
        """Redeem a code, and replace the user's grant. Also raises IssuerError and CollectionFull."""
        form = {"code": code, "code_verifier": verifier, "redirect_uri": redirect_uri, "resource": resource}
        tokens = await self._request_tokens(issuer, client, {"grant_type": "authorization_code", **form})
        grant = Grant(
            id=secrets.token_hex(12),
            issuer=issuer.url,
            client=client._replace(secret=None) if client.is_configured else client,
            resource=resource,
            connected_at=self._state.clock(),
            access=tokens.access,
            refresh_token=tokens.refresh,
            scopes=tokens.scopes or tuple(scopes),
            asked=tuple(scopes),
        )

        def after(old: Grant | None) -> Grant:
            return replace(grant, asked_twice=tuple(each for each in scopes if old and each in old.asked))

        # The old grant is not revoked, because at some issuers that would end the new one too.
        await self._state.tasks.complete(self._grants.replace(self._owner(user), after))

    async def disconnect(self, user: str) -> bool:
        """Forget the user's grant on every replica, and then revoke it. False if there was none."""

        async def remove() -> asyncio.Task[None] | None:
            grant = await self._grants.remove(self._owner(user))
            return self._state.tasks.start(self._revoke(grant)) if grant else None

        if revocation := await self._state.tasks.complete(remove()):
            await asyncio.wait([revocation], timeout=_REVOCATION_WAIT_SECONDS)
        return revocation is not None

    def identity(self, caller: Caller) -> object:
        """A refresh keeps the gateway's session with the server. Connecting again starts a new one."""
        grant = self._cached(caller).grant
        return super().identity(caller), grant and grant.id

    def missing(self, caller: Caller) -> ConsentNeeded | None:
        slot = self._cached(caller)
        return self._consent_needed(slot.grant) if slot.is_read and not self._is_usable(slot.grant) else None

    @property
    def _grants(self) -> Grants:
        assert self._state.grants, "`sidecar check` has no callers"
        return self._state.grants

    def _owner(self, user: str) -> Owner:
        return _owner(user, self._long_prefix, self._name, self._url_digest)

    def _is_usable(self, grant: Grant | None) -> bool:
        """Whether it has a token or can get one, and is of the issuer and client now configured."""
        if grant is None or grant.access is None:
            return False
        issuer, client = self.settings.issuer, grant.client
        return (
            (bool(grant.refresh_token) or self._state.clock() < grant.access.expires_at)
            and (not issuer or issuer.removesuffix("/") == grant.issuer.removesuffix("/"))
            and (not client.is_configured or client.id == self.settings.client_id)
        )

    def _consent_needed(self, grant: Grant | None) -> ConsentNeeded:
        return ConsentNeeded(self._name, self.connect_url, "rejected" if grant else "not_connected")

    def _cached(self, caller: Caller | None) -> GrantSlot:
        assert caller
        return self._grants.cached(self._owner(caller.id))

    async def _slot(self, caller: Caller | None) -> GrantSlot:
        assert caller
        known = self._grants.slots.get(owner := self._owner(caller.id))
        if known and self._is_usable(known.grant):
            return self._grants.cached(owner)
        try:  # No call is refused from the cache: its user may have connected a moment ago.
            slot = await self._grants.current(owner)
        except StoreDown as error:
            raise NoToken(self._refusal(error)) from None
        if not self._is_usable(slot.grant):
            raise NoToken(self._consent_needed(slot.grant))
        return slot

    def _refusal(self, failure: Exception) -> Refusal:
        awaits_store = isinstance(failure, TimeoutError) and self._grants.is_store_down
        return super()._refusal(StoreDown() if awaits_store else failure)

    async def _renew(self, caller: Caller | None, slot: GrantSlot) -> None:
        assert caller
        if (stale := slot.grant) is None or not stale.refresh_token:
            return
        state = self._state
        refresh = Refresh(self._grants, state.tasks, state.clock, self._owner(caller.id), stale)
        try:
            slot.hold(await refresh.run(partial(self._issuer_requests, stale)))
        finally:
            state.lost_grants[self._name] += refresh.lost_grant

    async def _issuer_requests(self, grant: Grant) -> IssuerRequests:
        issuer, client = await self._issuer_and_client(grant)

        async def refresh(claimed: Grant) -> Tokens:
            form = {"refresh_token": claimed.refresh_token, "resource": claimed.resource}
            return await self._request_tokens(issuer, client, {"grant_type": "refresh_token", **form})

        return IssuerRequests(refresh, self._revoke)

    async def _issuer_and_client(self, grant: Grant) -> tuple[Issuer, ClientIdentity]:
        """Those of the grant, whichever issuer the server names today."""
        issuer = await self.discovery.issuer(grant.issuer)
        if not grant.client.is_configured:
            return issuer, grant.client
        client = await self.clients.configured(self.discovery, issuer)
        if client is None or client.id != grant.client.id:
            raise DiscoveryError("the grant is for another clientId")
        return issuer, client

    async def _revoke(self, grant: Grant) -> None:
        """An issuer need not end an access token with its refresh token, so both are revoked."""
        if grant.access is None:
            return
        try:
            issuer, client = await self._issuer_and_client(grant)
            if grant.refresh_token:
                await token_endpoint.revoke(issuer, client, grant.refresh_token, "refresh_token")
                with suppress(IssuerError):  # Many cannot revoke these.
                    await token_endpoint.revoke(issuer, client, grant.access.text, "access_token")
            else:
                await token_endpoint.revoke(issuer, client, grant.access.text, "access_token")
        except (IssuerError, DiscoveryError, StoreDown, CollectionFull) as error:
            self._state.failed_revocations += 1
            log.warning(
                "A grant of the %s is forgotten, but its issuer did not revoke it: %s", self._title, error
            )

    async def _checked(self, caller: Caller | None, slot: GrantSlot, request: Request, reply: Reply) -> Reply:
        assert caller
        grant = slot.grant
        if grant and grant.is_rejected != (reply.status == 401):
            slot.grant = replace(grant, is_rejected=not grant.is_rejected)
            self._state.tasks.start(self._store_rejection(caller.id, slot.grant))
        if grant and lacks_scope(reply.status, reply.headers):
            reply.close()
            scopes = valid_scopes(challenged_scopes(reply.headers))
            raise NoToken(await self._step_up(caller, slot, grant, scopes))
        is_listening = request.method == "GET" or request.headers.get("Mcp-Method") == mcp.LISTEN
        if reply.status == 401 or (is_listening and (grant is None or self._grants.has_ended(grant))):
            reply.close()
            raise NoToken(self._consent_needed(grant))
        return self._grants.streams.add(grant.id, reply) if grant and is_listening else reply

    async def _store_rejection(self, user: str, seen: Grant) -> None:
        """So that the account shows as expired, and a call that has offered the link waits for it."""

        def note(stored: Grant) -> Grant:
            return replace(stored, is_rejected=seen.is_rejected) if stored.id == seen.id else stored

        with suppress(StoreDown):
            await self._grants.update(self._owner(user), note)

    async def _step_up(
        self, caller: Caller, slot: GrantSlot, grant: Grant, scopes: tuple[str, ...]
    ) -> Refusal:
        """The scopes go in the grant, for the next time the user connects. A link could be forged."""
        if scopes and set(scopes) <= set(grant.asked_twice):
            message = (
                f"The {self._title} needs the scopes {' '.join(scopes)}, and asking for them twice has not "
                "helped. Ask its operator for access."
            )
            return Refusal(403, "mcp_insufficient_scope", message)

        def want(stored: Grant) -> Grant:
            return replace(stored, wanted=valid_scopes((*scopes, *stored.wanted)))

        if not set(scopes) <= set(grant.wanted):
            try:
                slot.hold(await self._grants.update(self._owner(caller.id), want) or grant)
            except StoreDown as error:
                return self._refusal(error)
        return ConsentNeeded(self._name, self.connect_url, "lacks_scope", scopes)


@lru_cache(maxsize=4096)  # Each call asks for it twice.
def _owner(user: str, long_prefix: str, server: str, url_digest: str) -> Owner:
    kind, _, subject = user.partition(":")
    return Owner(long_prefix + subject if kind == "jwt" else user, server, url_digest, user)
