"""Sending requests with an access token that is renewed as needed. Every kind of OAuth grant extends this."""

import asyncio
import logging
import time
from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Generic, TypeVar

from sidecar.auth.callers import Caller
from sidecar.config import Config, ServerConfig
from sidecar.credentials.oauth import token_endpoint
from sidecar.credentials.oauth.discovery import Discovery, DiscoveryError, Issuer
from sidecar.credentials.oauth.registration import ClientIdentity
from sidecar.credentials.oauth.slots import Slot
from sidecar.credentials.oauth.state import OAuthState
from sidecar.credentials.oauth.token_endpoint import AccessToken, IssuerError, IssuerRefused, Tokens
from sidecar.credentials.static import Credentials, NoToken
from sidecar.protocol.address import TargetUrl
from sidecar.protocol.refusal import Refusal
from sidecar.store.interface import StoreDown
from sidecar.store.records import CollectionFull
from sidecar.store.refusals import StoreUnavailable
from sidecar.upstream.interface import Reply, Request, Upstream

log = logging.getLogger(__name__)

WAIT_SECONDS = 10.0  # For a call. The renewal goes on without it.
LIST_WAIT_SECONDS = 1.5
FUTILE_SECONDS = 10.0
ABOUT_THE_USER = ("invalid_grant", "invalid_request", "access_denied")
_MAX_PAUSE_SECONDS = 5
_LOG_SECONDS = 60.0

S = TypeVar("S", bound=Slot)


class BearerCredentials(Credentials, ABC, Generic[S]):
    """A token is renewed in the background shortly before it expires. Calls wait only if it has."""

    fetches_tokens = True

    def __init__(
        self, name: str, title: str, own: ServerConfig, url: TargetUrl, config: Config, state: OAuthState
    ) -> None:
        super().__init__(title, own, url)
        self.discovery = Discovery(own, config)
        self.settings = self.discovery.settings
        self.clients = state.clients
        self._name = name
        self._state = state
        self._location = (self.discovery.server_url, url.path_qs())
        self._logs_at = 0.0

    async def prepare(self, caller: Caller | None) -> None:
        if caller or not self.is_per_user:
            await self._token(caller)

    def delayed(self, caller: Caller) -> Refusal | None:
        slot = self._cached(caller)
        is_late = slot.renewal and slot.waiters and time.monotonic() - slot.renewal_began > LIST_WAIT_SECONDS
        return self._refusal(TimeoutError()) if is_late else None

    async def send(self, caller: Caller | None, upstream: Upstream, request: Request) -> Reply:
        """A 401 gets one renewal and one retry. A probe of a server that wants a user's token has none."""
        if self.is_per_user and caller is None:
            return await upstream.send(request)
        slot, token = await self._token(caller)
        reply = await upstream.send(_with_token(request, token))
        if reply.status == 401 and time.monotonic() >= slot.futile_until:
            reply.close()
            slot, token = await self._token(caller, rejected=token)
            reply = await upstream.send(_with_token(request, token))
            if reply.status == 401:
                slot.futile_until = time.monotonic() + FUTILE_SECONDS
        if reply.status != 401:
            slot.futile_until = 0.0
        return await self._checked(caller, slot, request, reply)

    @abstractmethod
    def _cached(self, caller: Caller | None) -> S:
        """The caller's slot, whatever it holds."""

    @abstractmethod
    async def _slot(self, caller: Caller | None) -> S:
        """The caller's slot. Raises NoToken if no renewal could give it a token."""

    @abstractmethod
    async def _renew(self, caller: Caller | None, slot: S) -> None:
        """Put a new token in the slot, or raise one of the errors that `_refusal` explains."""

    async def _checked(self, caller: Caller | None, slot: S, request: Request, reply: Reply) -> Reply:
        return reply

    async def _token(
        self, caller: Caller | None, rejected: AccessToken | None = None
    ) -> tuple[S, AccessToken]:
        slot = await self._slot(caller)
        while True:
            token, now = slot.token, self._state.clock()
            if token and token != rejected and now < token.expires_at:
                if now >= token.renew_at:
                    self._start_renewal(caller, slot)
                return slot, token
            self._start_renewal(caller, slot)
            failure = await _outcome(slot)
            renewed, slot = slot, await self._slot(caller)  # The user may have disconnected meanwhile.
            if failure and slot.token == token:
                raise NoToken(self._refusal(failure))
            if slot is renewed and slot.token and not failure:
                # Even if the issuer gave the same token again.
                return slot, slot.token

    def _start_renewal(self, caller: Caller | None, slot: S) -> None:
        if slot.renewal is None and not self._state.is_closing and time.monotonic() >= slot.paused_until:
            slot.renewal_began = time.monotonic()
            slot.renewal = self._state.tasks.start(self._run_renewal(caller, slot))

    async def _run_renewal(self, caller: Caller | None, slot: S) -> None:
        try:
            await self._renew(caller, slot)
            slot.failure, slot.failures = None, 0
        except (IssuerError, DiscoveryError, StoreDown, CollectionFull) as error:
            slot.paused_until = time.monotonic() + min(slot.failures, _MAX_PAUSE_SECONDS)
            slot.failure, slot.failures = error.with_traceback(None), slot.failures + 1
            if isinstance(error, DiscoveryError):  # An issuer that is down may never get the request.
                self._state.token_requests[self._name, "unavailable"] += 1
            self._log(error)
        finally:
            slot.renewal = None

    async def _request_tokens(
        self, issuer: Issuer, client: ClientIdentity, form: Mapping[str, str | None]
    ) -> Tokens:
        if not self.settings.send_resource:
            form = {**form, "resource": None}
        counts = self._state.token_requests
        try:
            tokens = await token_endpoint.request_tokens(issuer, client, form, self._state.clock())
        except IssuerError as error:
            counts[self._name, self._result(error)] += 1
            raise
        counts[self._name, "ok"] += 1
        if self._state.on_token:
            self._state.on_token(tokens.access.text)
        return tokens

    def _result(self, error: IssuerError) -> str:
        """For the metrics, which must tell one user's trouble from the operator's."""
        if not isinstance(error, IssuerRefused):
            return "unavailable"
        return "user_refused" if self.is_per_user and error.code in ABOUT_THE_USER else "gateway_refused"

    def _refusal(self, failure: Exception) -> Refusal:
        start = f"The gateway has no token for the {self._title}"
        if isinstance(failure, StoreDown | CollectionFull):
            message = f"{start}, because its store is unavailable. Try again shortly."
            return StoreUnavailable(message)
        if isinstance(failure, IssuerRefused):
            return Refusal(
                502, "issuer_refused", f"{start}: the issuer {failure}. Tell the gateway's operator."
            )
        if isinstance(failure, DiscoveryError) and self._state.grants is None:  # A check, by the operator.
            return Refusal(503, "issuer_unavailable", f"{start}: {failure}.")
        cause = "the issuer has not answered in time"
        if isinstance(failure, IssuerError):
            cause = f"the issuer {failure}"
        elif isinstance(failure, DiscoveryError):  # Its text may hold an inner address.
            cause = "the issuer cannot be found or used, and the gateway's log says why"
        message = f"{start}: {cause}. Try again shortly."
        return Refusal(503, "issuer_unavailable", message, retry_after=_MAX_PAUSE_SECONDS)

    def _log(self, failure: Exception) -> None:
        if time.monotonic() >= self._logs_at:
            self._logs_at = time.monotonic() + _LOG_SECONDS
            subject = "its issuer " if isinstance(failure, IssuerError) else ""
            log.warning("No token for the %s can be had: %s%s", self._title, subject, failure)


async def _outcome(slot: Slot) -> Exception | None:
    """Wait for the slot's renewal. Leaving does not cancel it."""
    if renewal := slot.renewal:
        slot.waiters += 1
        try:
            await asyncio.wait([renewal], timeout=WAIT_SECONDS)
        finally:
            slot.waiters -= 1
        if not renewal.done() or renewal.cancelled():
            return TimeoutError()
        renewal.result()
        return slot.failure
    return slot.failure or TimeoutError()  # None could be started.


def _with_token(request: Request, token: AccessToken) -> Request:
    headers = request.headers.copy()
    headers["Authorization"] = f"Bearer {token.text}"
    return request._replace(headers=headers)
