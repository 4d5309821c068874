"""The two halves of the authorization code flow: the request to an issuer, and its response."""

import secrets
from collections.abc import Mapping

from sidecar.auth import offline_access
from sidecar.auth.callers import Caller
from sidecar.credentials.oauth.callback import Callback
from sidecar.credentials.oauth.discovery import DiscoveryError, Issuer, Protection, valid_scopes
from sidecar.credentials.oauth.registration import ClientIdentity
from sidecar.credentials.oauth.user_accounts import AccountCredentials, AccountStatus
from sidecar.protocol.refusal import Refusal
from sidecar.server.connect.attempts import ConnectAttempt, ConnectAttempts, unknown_attempt


class CodeFlow:
    """For one request about one server. Its methods raise Refusal, and what the credentials raise."""

    def __init__(
        self, server: str, credentials: AccountCredentials, public_url: str, is_only_server: bool
    ) -> None:
        self._server = server
        self._credentials = credentials
        self._discovery = credentials.discovery
        self._public_url = public_url
        self._is_only_server = is_only_server  # Of those that have accounts.

    async def begin(self, attempts: ConnectAttempts, caller: Caller, bearer: str, browser: str) -> str:
        """The URL to send the browser to."""
        credentials = self._credentials
        protection = await self._discovery.protection(fresh=True)
        issuer = protection.issuer
        if not issuer.authorization_endpoint:
            raise DiscoveryError(f"the metadata of its issuer {issuer.url} has no authorization_endpoint")
        if not (issuer.has_pkce or self._discovery.settings.assume_pkce):
            raise DiscoveryError(
                f"the metadata of its issuer {issuer.url} has no S256 in code_challenge_methods_supported. "
                "If it enforces PKCE all the same, set oauth.issuer and oauth.assumePkce"
            )
        callback, scopes = self._callback(issuer), self._scopes(protection, await credentials.account(caller))
        if not (client := await credentials.clients.configured(self._discovery, issuer)):
            is_retry = await attempts.has_unfinished(caller.id, self._server)
            client = await credentials.clients.own(
                self._discovery.server_url, issuer, callback, scopes, is_retry
            )
        elif not (issuer.sends_iss or callback.label):
            await credentials.reserve_callback(issuer)
        attempt = ConnectAttempt(
            user=caller.id,
            bearer=bearer,
            server=self._server,
            server_url=self._discovery.server_url,
            issuer=issuer.url,
            expects_iss=issuer.sends_iss,
            callback=callback.url,
            client=None if client.is_configured else list(client),
            verifier=secrets.token_urlsafe(48),
            resource=protection.resource,
            scopes=scopes,
        )
        state = await attempts.begin(attempt, browser)
        return self._request_url(issuer.authorization_endpoint, client, attempt, state)

    async def finish(self, attempt: ConnectAttempt, response: Mapping[str, str]) -> None:
        """Store the grant. The response must have passed `check_issuer`."""
        if attempt.server_url != self._discovery.server_url:  # The token would be for the old one.
            raise unknown_attempt()
        if "error" in response or not response.get("code"):
            raise _not_granted(self._server, response.get("error", ""))
        issuer = await self._discovery.issuer(self._discovery.settings.issuer or attempt.issuer)
        configured = await self._credentials.clients.configured(self._discovery, issuer)
        client = ClientIdentity(*attempt.client) if attempt.client else configured
        if client is None or issuer.url != attempt.issuer:  # The configuration has changed.
            raise unknown_attempt()
        await self._credentials.connect(
            attempt.user,
            issuer,
            client,
            code=response["code"],
            verifier=attempt.verifier,
            redirect_uri=attempt.callback,
            resource=attempt.resource,
            scopes=tuple(attempt.scopes),
        )

    def _callback(self, issuer: Issuer) -> Callback:
        """The shared one, unless an answer there could be another issuer's and the gateway has the choice."""
        settings = self._discovery.settings
        if settings.client_id is not None:
            return Callback(self._public_url, self._server if settings.own_callback else "")
        if issuer.sends_iss or self._is_only_server:
            return Callback(self._public_url)
        return Callback.of_issuer(self._public_url, issuer.url)

    def _scopes(self, protection: Protection, account: AccountStatus) -> list[str]:
        """A new grant replaces the old one, so it must also have the old one's scopes.

        Issuers report those in forms that they do not take back, so the ones that were asked for count.
        """
        scopes = list(protection.scopes)
        if account.issuer == protection.issuer.url:
            scopes += [*(account.asked or account.scopes), *account.wanted]
        # Alone, it would replace the issuer's default scopes.
        if (
            scopes
            and offline_access.SCOPE in protection.issuer.scopes
            and not self._discovery.settings.scopes
        ):
            scopes.append(offline_access.SCOPE)
        return list(valid_scopes(scopes))

    def _request_url(self, endpoint: str, client: ClientIdentity, attempt: ConnectAttempt, state: str) -> str:
        from authlib.oauth2.rfc6749.parameters import prepare_grant_uri
        from authlib.oauth2.rfc7636 import create_s256_code_challenge

        url: str = prepare_grant_uri(
            endpoint,
            client.id,
            "code",
            attempt.callback,
            attempt.scopes,
            state,
            code_challenge=create_s256_code_challenge(attempt.verifier),
            code_challenge_method="S256",
            resource=attempt.resource if self._discovery.settings.send_resource else None,
            **offline_access.request_fields(attempt.issuer, offline_access.SCOPE in attempt.scopes),
        )
        return url


def check_issuer(attempt: ConnectAttempt, callback: Callback, response: Mapping[str, str]) -> None:
    """RFC 9207 and RFC 9700 4.4.2. Until this has passed, nothing else in the response may be used."""
    if response.get("iss", None if attempt.expects_iss else attempt.issuer) != attempt.issuer:
        cause = "its iss is wrong or missing"
    elif callback.url != attempt.callback:
        cause = "it came to another redirect URI"
    else:
        return
    message = (
        f"This answer does not come from the issuer that {attempt.server} uses: {cause}. "
        "Nothing was connected. Tell the gateway's operator."
    )
    raise Refusal(400, "wrong_issuer", message)


def _not_granted(server: str, error: str) -> Refusal:
    """The issuer's own description is left out, so that it cannot put its text on the gateway's page."""
    if error == "access_denied":
        message = f"Access to {server} was not allowed, so nothing was connected. Open the link to try again."
        return Refusal(403, "not_granted", message)
    cause = f"the error {error}" if error.isidentifier() and len(error) <= 40 else "no code"
    advice = {
        "invalid_target": "The gateway's operator can set oauth.sendResource: false.",
        "invalid_scope": "The gateway's operator can set oauth.scopes.",
    }.get(error, "Open the link to try again, or tell the gateway's operator.")
    return Refusal(400, "not_granted", f"The issuer of {server} answered with {cause}. {advice}")
