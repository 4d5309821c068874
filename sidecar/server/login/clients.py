"""The MCP clients that ask for tokens, and their ids (RFC 7591).

Registration stores nothing: the id is the client's metadata. So there is nothing for a flood to fill, and an
id outlasts a flush and a new `encryptionKey`. It is not signed, because anyone may register any metadata. It
is checked at each use, and codes and tokens are bound to the whole id.
"""

import hmac
import secrets
from base64 import urlsafe_b64decode, urlsafe_b64encode
from contextlib import suppress
from typing import Any, NamedTuple

import orjson

from sidecar.auth import fingerprints
from sidecar.server.login import redirect_uris
from sidecar.server.login.errors import OAuthError

AUTH_METHODS = ("none", "client_secret_post", "client_secret_basic")
GRANT_TYPES = ("authorization_code", "refresh_token")
MAX_ID_LENGTH = 3000
MAX_REDIRECT_URIS = 20
_MAX_NAME_LENGTH = 100
_ID_PREFIX = "client-1."


class SignInClient(NamedTuple):
    id: str
    name: str
    redirect_uris: tuple[str, ...]
    secret_digest: str = ""

    @classmethod
    def described_by(cls, id: str, metadata: object, secret_digest: str = "") -> "SignInClient":
        if not isinstance(metadata, dict):
            raise OAuthError("invalid_client_metadata", "The client's metadata must be a JSON object.")
        name, uris = metadata.get("client_name") or "", metadata.get("redirect_uris")
        if not isinstance(name, str):
            raise OAuthError("invalid_client_metadata", "client_name must be a string.")
        if not isinstance(uris, list) or not 0 < len(uris) <= MAX_REDIRECT_URIS:
            message = f"redirect_uris must list from 1 to {MAX_REDIRECT_URIS} URIs."
            raise OAuthError("invalid_redirect_uri", message)
        if not all(map(redirect_uris.is_valid, uris)):
            message = (
                "Each redirect URI must be https, http on loopback or an application's own scheme, "
                "with no fragment, user name or dot segment."
            )
            raise OAuthError("invalid_redirect_uri", message)
        return cls(id, name[:_MAX_NAME_LENGTH], tuple(uris), secret_digest)

    def may_redirect_to(self, uri: str) -> bool:
        registered = map(redirect_uris.comparable, self.redirect_uris)
        return redirect_uris.is_valid(uri) and redirect_uris.comparable(uri) in registered


def register(metadata: Any) -> dict[str, Any]:
    """The answer to a registration. Other metadata than the name and the redirect URIs is ignored."""
    client = SignInClient.described_by("", metadata)
    method = metadata.get("token_endpoint_auth_method") or "none"
    if method not in AUTH_METHODS:
        message = f"token_endpoint_auth_method must be one of {', '.join(AUTH_METHODS)}."
        raise OAuthError("invalid_client_metadata", message)
    secret = "" if method == "none" else secrets.token_urlsafe(32)
    content = [secrets.token_urlsafe(9), client.name, client.redirect_uris, secret and digest(secret)]
    id = _ID_PREFIX + urlsafe_b64encode(orjson.dumps(content)).rstrip(b"=").decode()
    if len(id) > MAX_ID_LENGTH:
        raise OAuthError("invalid_client_metadata", "The redirect URIs are too long. Register fewer.")
    return {
        "client_id": id,
        **({"client_secret": secret, "client_secret_expires_at": 0} if secret else {}),
        **({"client_name": client.name} if client.name else {}),
        "redirect_uris": client.redirect_uris,
        "token_endpoint_auth_method": method,
        "grant_types": GRANT_TYPES,
        "response_types": ["code"],
    }


def registered(id: str) -> SignInClient:
    if id.startswith(_ID_PREFIX) and len(id) <= MAX_ID_LENGTH:
        with suppress(ValueError, OAuthError):
            match orjson.loads(urlsafe_b64decode(id.removeprefix(_ID_PREFIX) + "==")):
                case [str(), name, uris, str(secret_digest)]:
                    return SignInClient.described_by(
                        id, {"client_name": name, "redirect_uris": uris}, secret_digest
                    )
    message = "The gateway does not know this client_id. Remove the server from the client, and add it again."
    raise OAuthError("invalid_client", message)


def has_document(id: str) -> bool:
    return id.startswith("https://")


def authenticate(id: str, secret: str) -> str:
    """The digest of the id, once any secret that the client was given is checked."""
    expected = "" if has_document(id) else registered(id).secret_digest
    if expected and not hmac.compare_digest(expected.encode(), digest(secret).encode()):
        raise OAuthError("invalid_client", "The client_secret is missing or wrong.")
    return digest(id)


def digest(text: str) -> str:
    return fingerprints.digest(text).hex()
