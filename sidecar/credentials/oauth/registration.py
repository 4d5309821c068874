"""The gateway's identity at an issuer: configured, else its own metadata document, else registered."""

import logging
import secrets
import time
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple
from urllib.parse import urlencode, urlsplit

from sidecar.auth.encryption import Cipher
from sidecar.config import ServerConfig
from sidecar.credentials.oauth.callback import Callback
from sidecar.credentials.oauth.digest import digest
from sidecar.credentials.oauth.discovery import (
    Discovery,
    DiscoveryError,
    Issuer,
    is_same_issuer,
    is_secure,
    valid_scopes,
)
from sidecar.credentials.oauth.first_issuers import FirstIssuers
from sidecar.protocol import jsonrpc
from sidecar.protocol.address import is_loopback_name
from sidecar.protocol.jsonrpc import Json
from sidecar.store.records import Records, Value
from sidecar.store.records.encrypted import EncryptedCollection
from sidecar.upstream.interface import UpstreamError

log = logging.getLogger(__name__)

NONE, BASIC, POST = "none", "client_secret_basic", "client_secret_post"
_MAX_RECORDS = 4096  # One for each server, so that no server can fill the collection.
_MAX_PER_SERVER = 8
_KEPT_SECONDS = 400 * 86400.0  # After the last use.
_TRUSTED_SECONDS = 300.0  # How long a new registration is used without asking whether it still exists.
_MAX_FIELD = 4096


class ClientIdentity(NamedTuple):
    id: str
    secret: str | None = None
    auth_method: str = NONE
    is_configured: bool = False

    def authenticated(self, form: Mapping[str, str]) -> tuple[dict[str, str], bytes]:
        """The headers and the body that send a form to the issuer as this client."""
        from authlib.oauth2.auth import ClientAuth

        headers = {"Content-Type": "application/x-www-form-urlencoded", "Accept": "application/json"}
        authentication = ClientAuth(self.id, self.secret, self.auth_method)
        _, prepared, body = authentication.prepare("POST", "", headers, urlencode(form))
        return dict(prepared), body.encode()

    def __repr__(self) -> str:
        return f"ClientIdentity({self.id!r})"


class ClientIdentities:
    """Each method raises DiscoveryError, StoreDown or CollectionFull. `sidecar check` has no `records`."""

    def __init__(self, records: Records | None, cipher: Cipher | None) -> None:
        self.registered = 0
        self._first_issuers = FirstIssuers(records) if records else None
        stored = records and records.lookup("oauth-clients", max_size=_MAX_RECORDS)
        self._registrations = EncryptedCollection(stored, cipher) if stored and cipher else None

    async def configured(self, discovery: Discovery, issuer: Issuer) -> ClientIdentity | None:
        """The client in the configuration, if any. It is for `oauth.issuer`, or else the first one seen."""
        settings = discovery.settings
        if settings.client_id is None:
            return None
        own = settings.issuer
        if own is None:
            if self._first_issuers is None:
                raise DiscoveryError(
                    f"it names the issuer {issuer.url}, and a check cannot tell that its clientId is for "
                    "that one. If it is, set oauth.issuer"
                )
            own = await self._first_issuers.of(discovery.server_url, settings.client_id, issuer.url)
        if own.removesuffix("/") != issuer.url.removesuffix("/"):
            raise DiscoveryError(
                f"its issuer is now {issuer.url}, but its clientId is for {own}. "
                "If that is right, set oauth.issuer, and the clientId and clientSecret for it"
            )
        if settings.client_secret is None:
            return ClientIdentity(settings.client_id, is_configured=True)
        secret = settings.client_secret.get_secret_value()
        return ClientIdentity(settings.client_id, secret, _secret_method(issuer), is_configured=True)

    async def own(
        self,
        server_url: str,
        issuer: Issuer,
        callback: Callback,
        scopes: Sequence[str],
        is_retry: bool = False,
    ) -> ClientIdentity:
        """The client for a server that has no `clientId`.

        Servers share no registration, so a user's consent for one does not pass for another that names the
        same issuer. `is_retry` says that the user's last visit to the issuer did not come back.
        """
        if issuer.takes_client_documents and callback.public_url.startswith("https://"):
            return ClientIdentity(callback.document_url)
        assert self._registrations
        # Some issuers allow a client only the scopes that it registered. With none asked for, these
        # might become its default.
        allowed = valid_scopes(issuer.scopes or scopes) if scopes else ()
        id, key = digest(server_url), digest(issuer.url, callback.url, sorted(allowed))
        known = (await self._registrations.get(id, extend=_KEPT_SECONDS) or {}).get(key)
        if known and not await _is_forgotten(issuer, known, is_retry):
            return ClientIdentity(*known["client"])
        made = await _register(issuer, callback, allowed)
        self.registered += 1
        log.info("Registered with the issuer %s", issuer.url)

        def add(stored: Value | None) -> Value | None:
            if stored and stored.get(key) not in (None, known):
                return stored  # Another request has registered meanwhile, and the whole fleet uses that.
            oldest_first = sorted((stored or {}).items(), key=lambda each: each[1]["createdAt"])
            return dict([*oldest_first[1 - _MAX_PER_SERVER :], (key, made)])

        _, kept = await self._registrations.update(id, add, _KEPT_SECONDS)
        return ClientIdentity(*(kept or {}).get(key, made)["client"])

    async def reserve_callback(
        self, own: ServerConfig, servers: Iterable[ServerConfig], issuer: Issuer
    ) -> None:
        """The shared redirect URI serves one issuer that sends no `iss`, since two could be mixed up."""
        assert self._first_issuers
        holder = await self._first_issuers.at_shared_callback(own, servers, issuer.url)
        if not is_same_issuer(holder, issuer.url):
            raise DiscoveryError(
                f"its issuer sends no iss and would share a redirect URI with {holder}, which sends none "
                "either, so one could take the other's codes. Set oauth.ownCallback. At the issuer, replace "
                "the shared redirect URI with the one that ends in /oauth/callback/ and this server's name"
            )


def client_document(callback: Callback) -> Json:
    """What the gateway serves at the callback's `document_url`."""
    return _description(callback) | {"client_id": callback.document_url, "token_endpoint_auth_method": NONE}


def _description(callback: Callback) -> Json:
    parts = urlsplit(callback.public_url)
    return {
        "client_name": f"sidecar at {parts.netloc}",
        "application_type": "native" if is_loopback_name(parts.hostname or "") else "web",
        "redirect_uris": [callback.url],
        "grant_types": ["authorization_code", "refresh_token"],
        "response_types": ["code"],
    }


async def _register(issuer: Issuer, callback: Callback, scopes: Sequence[str]) -> Json:
    if issuer.registration_endpoint is None:
        raise DiscoveryError(
            f"its issuer {issuer.url} does not register clients. Create one there with the redirect URI "
            f"{Callback(callback.public_url).url}, and set oauth.clientId"
        )
    has_secrets = not issuer.auth_methods or not {BASIC, POST}.isdisjoint(issuer.auth_methods)
    method = _secret_method(issuer) if has_secrets else NONE
    request = _description(callback) | {"token_endpoint_auth_method": method}
    body = jsonrpc.dump(request | ({"scope": " ".join(scopes)} if scopes else {}))
    headers = {"Content-Type": "application/json"}
    try:
        reply = await issuer.fetcher.request("POST", issuer.registration_endpoint, headers, body)
    except UpstreamError as error:
        raise DiscoveryError(f"registration failed: its issuer {issuer.url} {error}") from None
    if scopes and reply.status in (400, 403):  # Others do not let a client choose its scopes.
        return await _register(issuer, callback, ())
    answer = document if isinstance(document := reply.json(), dict) else {}
    if reply.status not in (200, 201) or not (client_id := _field(answer, "client_id")):
        cause = f"{answer.get('error')!r:.80}: {answer.get('error_description')!r:.200}"
        raise DiscoveryError(
            f"its issuer {issuer.url} refused the registration with HTTP {reply.status} ({cause}). "
            "Create a client there, and set oauth.clientId"
        )
    secret, method = _field(answer, "client_secret"), answer.get("token_endpoint_auth_method") or method
    if method not in (NONE, BASIC, POST):
        raise DiscoveryError(f"its issuer {issuer.url} wants the client authentication {method!r:.80}")
    expires_at = answer.get("client_secret_expires_at")
    return {
        "client": [client_id, secret, method] if secret and method != NONE else [client_id],
        "createdAt": time.time(),
        "expiresAt": expires_at if isinstance(expires_at, int) else 0,
        "url": _field(answer, "registration_client_uri"),
        "token": _field(answer, "registration_access_token"),
    }


async def _is_forgotten(issuer: Issuer, known: Json, is_retry: bool) -> bool:
    """Asked beforehand, because an issuer does not send back the browser of a client that it does not know.

    An issuer that cannot be reached has forgotten nothing.
    """
    if 0 < known["expiresAt"] < time.time() + _TRUSTED_SECONDS:
        return True
    is_local = is_loopback_name(urlsplit(issuer.url).hostname or "")
    try:
        if known["token"] and is_secure(known["url"], is_local):  # RFC 7592
            headers = {"Authorization": f"Bearer {known['token']}"}
            if (await issuer.fetcher.request("GET", known["url"], headers)).status == 200:
                return False
        elif not is_retry and time.time() - known["createdAt"] < _TRUSTED_SECONDS:
            return False
        return await _is_unknown_client(issuer, ClientIdentity(*known["client"]))
    except UpstreamError:
        return False


async def _is_unknown_client(issuer: Issuer, client: ClientIdentity) -> bool:
    """A token endpoint checks the client before the grant, so a made-up grant tells."""
    form = {"grant_type": "refresh_token", "refresh_token": secrets.token_urlsafe()}
    reply = await issuer.fetcher.request("POST", issuer.token_endpoint, *client.authenticated(form))
    error = answer.get("error") if isinstance(answer := reply.json(), dict) else None
    return reply.status == 401 or error == "invalid_client"


def _secret_method(issuer: Issuer) -> str:
    return POST if POST in issuer.auth_methods and BASIC not in issuer.auth_methods else BASIC


def _field(answer: Json, name: str) -> str | None:
    value = answer.get(name)
    is_usable = (
        isinstance(value, str) and len(value) <= _MAX_FIELD and value.isascii() and value.isprintable()
    )
    return value if is_usable else None
