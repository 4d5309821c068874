"""The schema of a server that the gateway reaches as an OAuth client."""

from typing import Literal

from sidecar.config.issuers import IssuerUrl, Scopes
from sidecar.config.section import Block, Conflicts, Section
from sidecar.config.values import Name, NonEmptySecret


class OAuthConfig(Section):
    grant: Literal["authorization_code", "client_credentials", "token_exchange"] = "authorization_code"
    """Whose token the server gets: one that the user granted, the gateway's, or one for the caller's own."""
    issuer: IssuerUrl | None = None
    """The server's authorization server. By default it is found in the server's metadata."""
    client_id: Name | None = None
    """The gateway's id there. By default the gateway registers itself."""
    client_secret: NonEmptySecret | None = None
    """Secret of that client."""
    scopes: Scopes = ()
    """Scopes to ask for. By default, those that the server names."""
    send_resource: bool = True
    """Send the `resource` parameter. Turn it off for an issuer that refuses it."""
    own_callback: bool = False
    """The configured client's redirect URI is `/oauth/callback/NAME`. For an issuer that sends no `iss`."""
    assume_pkce: bool = False
    """The issuer enforces PKCE although its metadata does not say so, as with Entra ID."""

    @classmethod
    def conflicts(cls, block: Block) -> Conflicts:
        if block.get("grant") in ("client_credentials", "token_exchange"):
            for key in ("clientId", "clientSecret"):
                if key not in block:
                    yield key, f"is required with grant: {block['grant']}"
        elif "clientSecret" in block and "clientId" not in block:
            yield "clientId", "is required with clientSecret"
        elif block.get("ownCallback") is True and "clientId" not in block:
            yield "clientId", "is required with ownCallback"
        if block.get("assumePkce") is True and "issuer" not in block:
            yield "issuer", "is required with assumePkce"
