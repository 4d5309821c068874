"""The grants that need no browser. Each replica gets its own tokens, and keeps them only in memory."""

from abc import abstractmethod

from sidecar.auth.callers import Caller
from sidecar.config import Config, ServerConfig
from sidecar.credentials.oauth.bearer import ABOUT_THE_USER, BearerCredentials
from sidecar.credentials.oauth.digest import digest
from sidecar.credentials.oauth.slots import Slot
from sidecar.credentials.oauth.state import OAuthState
from sidecar.credentials.oauth.token_endpoint import IssuerError, IssuerRefused
from sidecar.credentials.static import NoToken
from sidecar.protocol.address import TargetUrl
from sidecar.protocol.refusal import Refusal

_ACCESS_TOKEN = "urn:ietf:params:oauth:token-type:access_token"


class _SignInEnded(IssuerError):
    def __init__(self) -> None:
        super().__init__("was not asked, because the caller's sign-in has ended")


class _DirectCredentials(BearerCredentials[Slot]):
    def __init__(
        self, name: str, title: str, own: ServerConfig, url: TargetUrl, config: Config, state: OAuthState
    ) -> None:
        super().__init__(name, title, own, url, config, state)
        secret = self.settings.client_secret
        # Tokens outlast a reload that leaves these alone.
        self._key = digest(name, self._location, repr(self.settings), secret and secret.get_secret_value())

    @abstractmethod
    async def _form(self, caller: Caller | None) -> dict[str, str]: ...

    async def _slot(self, caller: Caller | None) -> Slot:
        if refusal := caller and self.missing(caller):
            raise NoToken(refusal)
        return self._cached(caller)

    async def _renew(self, caller: Caller | None, slot: Slot) -> None:
        issuer, resource, scopes = await self.discovery.protection()
        client = await self.clients.configured(self.discovery, issuer)
        assert client, "the configuration requires one"
        form = await self._form(caller) | {"resource": resource, "scope": " ".join(scopes)}
        slot.token = (await self._request_tokens(issuer, client, form)).access


class ClientCredentials(_DirectCredentials):
    """The gateway's own token, for every caller and for probes."""

    def _cached(self, caller: Caller | None) -> Slot:
        return self._state.slots.use(self._key)

    async def _form(self, caller: Caller | None) -> dict[str, str]:
        return {"grant_type": "client_credentials"}


class ExchangeCredentials(_DirectCredentials):
    """A token in exchange for the caller's own (RFC 8693). It serves only requests that present that one."""

    is_per_user = True

    def missing(self, caller: Caller) -> Refusal | None:
        if caller.issuer:
            return None
        message = f"The {self._title} takes only callers who have signed in. Use a token, not an API key."
        return Refusal(403, "token_required", message)

    def _cached(self, caller: Caller | None) -> Slot:
        assert caller
        return self._state.slots.use((self._key, caller.id, caller.key_id))

    async def _form(self, caller: Caller | None) -> dict[str, str]:
        assert caller
        if (subject_token := await caller.subject_token()) is None:
            raise _SignInEnded
        return {
            "grant_type": "urn:ietf:params:oauth:grant-type:token-exchange",
            "subject_token": subject_token,
            "subject_token_type": _ACCESS_TOKEN,
            "requested_token_type": _ACCESS_TOKEN,
        }

    def _refusal(self, failure: Exception) -> Refusal:
        if isinstance(failure, _SignInEnded):
            return Refusal(
                403, "token_required", f"Your sign-in has ended. Sign in again to use the {self._title}."
            )
        if isinstance(failure, IssuerRefused) and failure.code in ABOUT_THE_USER:
            message = (
                f"The issuer of the {self._title} did not take your token in exchange ({failure.code}). "
                "Sign in again, or ask the gateway's operator for access."
            )
            return Refusal(403, "token_exchange_refused", message)
        return super()._refusal(failure)
