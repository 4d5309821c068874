"""The client behind a request, as its session id or its `_meta` describes it."""

import json
import secrets
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

from sidecar.auth import seals
from sidecar.protocol import mcp_compat
from sidecar.protocol.jsonrpc import Json
from sidecar.protocol.mcp_client import LOG_LEVELS, ClientProfile
from sidecar.protocol.refusal import Refusal

# As for a proxied session, so that a replica of the first release accepts the id at a command server.
_PURPOSE = "session"
_FORMAT = "gateway 1 "  # A server's own id, from before it became a command, has no spaces.


class Client(NamedTuple):
    """The default is a client of the handshake era that sent no session id."""

    profile: ClientProfile = ClientProfile()
    session: str = ""  # Random, and known only to the gateway.
    began: float = 0.0  # The store's time at `initialize`.
    log_level: str = ""
    # The session of a client that can be asked. It has its own sessions with servers, to get their questions.
    conversation: str = ""

    @classmethod
    def in_session(cls, profile: ClientProfile, session: str, began: float = 0.0) -> "Client":
        return cls(profile, session, began, conversation=session if profile.can_be_asked else "")

    @classmethod
    def of_stateless(cls, request: Json) -> "Client":
        meta = mcp_compat.meta(request.get("params"))
        level = meta.get(mcp_compat.LOG_LEVEL_KEY)
        profile = ClientProfile.of(True, meta.get(mcp_compat.CAPABILITIES_KEY))
        return cls(profile, log_level=level if level in LOG_LEVELS else "")

    @classmethod
    def of_initialize(cls, request: Json, now: float) -> "Client":
        params = request.get("params")
        declared = params.get("capabilities") if isinstance(params, dict) else None
        return cls.in_session(ClientProfile.of(False, declared), secrets.token_hex(12), now)


def seal_session(keys: Sequence[bytes], client: Client, user: str, place: str) -> str:
    """`place` is where the id is valid: a path of the combined server, or a command server's key."""
    fields = [client.session, client.began, client.profile.capabilities]
    return seals.seal(keys, _FORMAT + json.dumps(fields, separators=(",", ":")), _PURPOSE, user, place)


@lru_cache(maxsize=4096)
def open_session(keys: tuple[bytes, ...], sealed: str, user: str, place: str) -> Client:
    value = seals.unseal(keys, sealed, _PURPOSE, user, place)
    if value is None or not value.startswith(_FORMAT):
        raise unknown_session()
    session, began, capabilities = json.loads(value.removeprefix(_FORMAT))
    return Client.in_session(ClientProfile(False, capabilities), session, began)


def unknown_session() -> Refusal:
    return Refusal(404, "unknown_session", "This user has no such session here. Start a new one.")
