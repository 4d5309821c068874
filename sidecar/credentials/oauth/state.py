"""What a replica keeps for `oauth`. It outlives a reload."""

import time
from collections import Counter
from collections.abc import Callable

from sidecar.auth.encryption import Cipher
from sidecar.credentials.oauth.grants import Grants
from sidecar.credentials.oauth.registration import ClientIdentities
from sidecar.credentials.oauth.slots import Slot, Slots
from sidecar.resources.tasks import ReplicaTasks
from sidecar.store.interface import Clock
from sidecar.store.records import Records

CLOSING_SECONDS = 5.0
TOKEN_RESULTS = ("ok", "user_refused", "gateway_refused", "unavailable")


class OAuthState:
    """`sidecar check` has no records, and so no users' grants."""

    def __init__(
        self, records: Records | None = None, cipher: Cipher | None = None, clock: Clock = time.time
    ) -> None:
        self.clock = clock
        self.is_closing = False  # No refresh starts then, since there may be no time to store its answer.
        self.tasks = ReplicaTasks()
        self.clients = ClientIdentities(records, cipher)
        self.grants = Grants(records, cipher, self.tasks, clock) if records and cipher is not None else None
        self.slots = Slots(Slot)  # For the tokens that are not stored.
        self.token_requests = Counter[tuple[str, str]]()  # By server, and one of TOKEN_RESULTS.
        self.lost_grants = Counter[str]()  # By server.
        self.on_token: Callable[[str], None] | None = None  # For a report, which must hide it.
        self.failed_revocations = 0

    async def close(self) -> None:
        """A refresh that has been sent gets time to store its answer."""
        await self.tasks.close(CLOSING_SECONDS)
