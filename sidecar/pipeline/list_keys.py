"""Which requests share a cached list of a server."""

import time
from typing import NamedTuple

from sidecar.auth.callers import Caller
from sidecar.pipeline.list_entries import PROMPTS, RESOURCES, TOOLS
from sidecar.pipeline.mcp_server import McpServer
from sidecar.protocol.mcp_client import ClientProfile
from sidecar.protocol.mcp_names import ServerNames
from sidecar.protocol.refusal import Refusal
from sidecar.resources.bounded_dict import BoundedDict

MAX_PROFILES_PER_MINUTE = 32
_MAX_CHANGED_SESSIONS = 4096  # The one that changed longest ago gets the shared lists again.


class ListKey(NamedTuple):
    """Requests with equal keys share a list."""

    names: ServerNames
    field: str
    client: ClientProfile  # A server may list more for a client that can do more.
    caller: tuple[str, ...] | None = None  # The id, then the groups. None if all callers get the same list.
    conversation: str = ""


class ListKeys:
    def __init__(self) -> None:
        # By server, user and conversation.
        self._changed = BoundedDict[tuple[str, str, str], None](_MAX_CHANGED_SESSIONS)

    def of(
        self, server: McpServer, caller: Caller, field: str, client: ClientProfile, conversation: str = ""
    ) -> ListKey:
        """Resources are never shared, because a server may list those that the caller's session has made."""
        is_of_session = field == RESOURCES or (
            field in (TOOLS, PROMPTS)
            and (server.name, caller.id, conversation) in self._changed
            and not server.config.command
        )
        if is_of_session or server.credentials.identifies_callers or server.config.isolation:
            identity = (caller.id, *(group.name for group in caller.groups))
            return ListKey(server.names, field, client, identity, conversation if is_of_session else "")
        return ListKey(server.names, field, client)

    def note_change(self, server: str, user: str, conversation: str) -> None:
        """A server has announced a change on this session, whose lists may now differ from all others."""
        self._changed.put((server, user, conversation), None)


class ProfileLimit:
    """A call may need a list before it is admitted, and each new set of capabilities needs its own.

    So a user who varies them could load a server past every limit. The table is emptied each minute.
    """

    def __init__(self) -> None:
        self._seen: dict[str, set[int]] = {}
        self._until = 0.0

    def admit(self, user: str, client: ClientProfile) -> Refusal | None:
        if (now := time.monotonic()) >= self._until:
            self._seen, self._until = {}, now + 60
        seen = self._seen.setdefault(user, set())
        if len(seen) < MAX_PROFILES_PER_MINUTE or hash(client) in seen:
            seen.add(hash(client))
            return None
        wait = int(self._until - now) + 1
        message = f"This user's clients have declared too many different capabilities. Retry in {wait} s."
        return Refusal(429, "rate_limited", message, retry_after=wait)
