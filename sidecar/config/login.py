"""The schema of sign-in through the company's OpenID provider."""

from sidecar.config.issuers import ClaimsConfig, IssuerUrl, Scopes
from sidecar.config.values import Listed, Name, NonEmptySecret


class LoginConfig(ClaimsConfig):
    issuer: IssuerUrl
    """The OpenID provider. It needs HTTPS, except on loopback."""
    client_id: Name
    """The id under which the gateway is registered there."""
    client_secret: NonEmptySecret | None = None
    """Secret of that client."""
    scopes: Scopes = ()
    """Scopes to ask the provider for."""
    allow_private_client_ids: bool = False
    """Fetch clients' metadata documents from private addresses too."""
    redirect_schemes: Listed[Name] = ()
    """Patterns for the applications' own URI schemes that a client may redirect to, such as `cursor`."""
