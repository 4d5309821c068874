"""The schema of token issuers."""

from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, Field

from sidecar.config.section import Block, Conflicts, Section
from sidecar.config.values import CaFile, HttpUrl, Listed, Name, matching, one_or_many
from sidecar.protocol.address import is_secure_url

# RFC 6749, section 3.3.
_Scope = Annotated[str, matching(r"[!#-\[\]-~]+", "must be printable ASCII with no quote or backslash")]


def _split_scopes(raw: Any) -> Any:
    items = [raw] if isinstance(raw, str) else raw
    if isinstance(items, list | tuple) and all(isinstance(item, str) for item in items):
        return " ".join(items).replace(",", " ").split()
    return raw


def _secure_issuer(url: str) -> str:
    if not is_secure_url(url):
        raise ValueError("must be an https URL, unless it is on loopback")
    return url


Scopes = Annotated[tuple[_Scope, ...], BeforeValidator(_split_scopes)]
IssuerUrl = Annotated[HttpUrl, AfterValidator(_secure_issuer)]


class ClaimsConfig(Section):
    """What `jwt` and `login` share: how to reach an issuer, and what its claims mean."""

    ca_file: CaFile | None = None
    """PEM certificates to trust for this issuer."""
    groups_claim: Name = "groups"
    """The claim that names the caller's groups: a claim of exactly that name, else a dotted path."""
    group_map: dict[Name, Listed[Name]] = Field(default_factory=dict)
    """For each of the issuer's group names or ids, one or several of the groups here."""
    default_groups: Listed[Name] = ()
    """Groups for every caller of this issuer."""
    user_claim: Name | None = None
    """The claim that names the caller in logs and the admin API."""


class JwtConfig(ClaimsConfig):
    issuer: Name
    """The `iss` of this issuer's tokens."""
    audience: Annotated[Name | tuple[Name, ...], one_or_many(Name)]
    """The audience that a token must have, or a list of which it must have one."""
    audience_claim: Name = "aud"
    """The claim that holds the audience, such as `client_id` for Cognito."""
    jwks_url: HttpUrl | None = None
    """The issuer's key set. By default it is found by OpenID or RFC 8414 discovery."""
    scopes: Scopes = ()
    """OAuth scopes to advertise in the metadata and the challenge. Text is split at spaces or commas."""

    @property
    def audiences(self) -> tuple[str, ...]:
        return (self.audience,) if isinstance(self.audience, str) else self.audience

    @classmethod
    def conflicts(cls, block: Block) -> Conflicts:
        if block.get("audience") == []:
            yield "audience", "is an empty list; name at least one audience"
        issuer = str(block.get("issuer", "https://"))
        if "jwksUrl" not in block and not issuer.startswith(("http://", "https://")):
            yield "jwksUrl", "is required, because the issuer is not a URL at which to discover the keys"
