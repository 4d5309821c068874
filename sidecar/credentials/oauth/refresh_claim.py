"""The claim that lets one replica of the fleet use a refresh token: that of a grant, or of a sign-in.

It is a text in the token's record. Its holder keeps changing it, and another replica takes over only once it
has seen it stay the same. So no clocks need agree, and a slow issuer is not taken for a dead replica.
"""

import asyncio
import secrets
import time
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, suppress
from itertools import count

from sidecar.store.interface import StoreDown

HEARTBEAT_SECONDS = 0.5
ABANDONED_SECONDS = 5.0


class RefreshClaim:
    """`change` atomically replaces the record's claim with what the given function makes of it."""

    def __init__(self, change: Callable[[Callable[[str], str]], Awaitable[object]]) -> None:
        self._change = change
        self._id = secrets.token_hex(8)
        self.first_text = f"{self._id}:0"

    def is_own(self, text: str) -> bool:
        return text.startswith(self._id)

    @contextmanager
    def kept(self) -> Iterator[None]:
        """Keeps changing the stored claim for as long as the block runs, also during a shutdown."""
        heartbeat = asyncio.create_task(self._beat())
        try:
            yield
        finally:
            heartbeat.cancel()

    async def release(self) -> None:
        await self._replace("")

    async def _beat(self) -> None:
        for beat in count(1):
            await asyncio.sleep(HEARTBEAT_SECONDS)
            await self._replace(f"{self._id}:{beat}")

    async def _replace(self, new: str) -> None:
        with suppress(StoreDown):
            await self._change(lambda text: new if self.is_own(text) else text)


class ClaimWatch:
    """Another replica's claim, over several reads of its record."""

    def __init__(self) -> None:
        self._seen = ""
        self._changed_at = 0.0

    def is_abandoned(self, text: str, asked_at: float) -> bool:
        """`text` has just come from a read that began at `asked_at`, by `time.monotonic`.

        Time counts only while the store answers promptly, since the holder may not have reached it either.
        """
        now = time.monotonic()
        if text != self._seen or now - asked_at > 2 * HEARTBEAT_SECONDS:
            self._seen, self._changed_at = text, now
        return asked_at - self._changed_at > ABANDONED_SECONDS
