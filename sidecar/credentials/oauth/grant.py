"""What a user has granted the gateway at one server, and its stored form."""

from dataclasses import asdict, dataclass, field, fields, replace
from typing import Self

from sidecar.credentials.oauth.digest import digest
from sidecar.credentials.oauth.registration import ClientIdentity
from sidecar.credentials.oauth.token_endpoint import AccessToken, Tokens
from sidecar.protocol import jsonrpc
from sidecar.store.records import Value

VERSION = 1
DISCONNECTED_AT = "disconnectedAt"  # In place of a grant, if a disconnect found none.


@dataclass(unsafe_hash=True, slots=True)  # Each call makes one, and a frozen class is slower to make.
class Owner:
    """Whose a grant is, and where it may be sent. Its record decrypts only under this `record_id`."""

    user: str  # For a token's user, the id that names the issuer, which no configuration changes.
    server: str
    url_digest: str  # A URL may hold a secret.
    caller_id: str = field(compare=False)

    @property
    def record_id(self) -> str:
        return digest(self.user, self.server, self.url_digest)


@dataclass(frozen=True, slots=True)
class Grant:
    id: str  # New each time the user connects.
    issuer: str
    client: ClientIdentity  # Without its secret if that is in the configuration.
    resource: str | None
    connected_at: float
    access: AccessToken | None  # None once the issuer has refused the grant.
    refresh_token: str | None = field(repr=False)
    scopes: tuple[str, ...] = ()
    asked: tuple[str, ...] = ()  # The scopes that the gateway asked for.
    asked_twice: tuple[str, ...] = ()  # Those that it also asked for the time before.
    wanted: tuple[str, ...] = ()  # Those that the server has since said it needs.
    is_rejected: bool = False  # The server's last answer was a 401 that no refresh helped.
    generation: int = 0  # How many times it has been refreshed.
    claim: str = ""  # Set while a replica refreshes it. See `refresh_claim.py`.

    def refreshed(self, tokens: Tokens) -> Self:
        return replace(
            self,
            access=tokens.access,
            refresh_token=tokens.refresh or self.refresh_token,
            scopes=tokens.scopes or self.scopes,
            generation=self.generation + 1,
            claim="",
        )

    def is_ahead_of(self, other: "Grant") -> bool:
        return self.id == other.id and self.generation > other.generation

    def to_value(self) -> Value:
        value: Value = jsonrpc.load(jsonrpc.dump(asdict(self) | {"client": list(self.client), "v": VERSION}))
        return value

    @classmethod
    def from_value(cls, value: Value | None) -> Self | None:
        """None also for the mark of a disconnect, and for a format that this release does not know."""
        if value is None or value.get("v") != VERSION or DISCONNECTED_AT in value:
            return None
        known = {each.name: value[each.name] for each in fields(cls)}
        known |= {name: tuple(each) for name, each in known.items() if isinstance(each, list)}
        known["client"] = ClientIdentity(*known["client"])
        known["access"] = known["access"] and AccessToken(**known["access"])
        return cls(**known)
