"""The addresses of a host name, as the system's resolver last gave them."""

import asyncio
import logging
import math
import socket
import time
from collections.abc import Awaitable, Callable, Sequence

log = logging.getLogger(__name__)

REFRESH_SECONDS = 5.0
LEAVING_SECONDS = 60.0
MAX_ADDRESSES = 256  # Of one answer, and again of those that have left.
_MIN_GAP_SECONDS = 0.2  # Between two lookups, however many requests ask for one.


async def resolve(host: str) -> list[str]:
    """Raises OSError."""
    found = await asyncio.get_running_loop().getaddrinfo(host, None, type=socket.SOCK_STREAM)
    return [str(each[4][0]) for each in found]


class WatchedName:
    """It can be made on any thread, and is then used from the event loop alone."""

    def __init__(self, host: str) -> None:
        self.host = host
        self.addresses: Sequence[str] = ()  # The last good answer.
        self.has_tried = False
        # Awaited with each good answer, before that answer is used.
        self.on_answer: Callable[[str, Sequence[str]], Awaitable[None]] | None = None
        self._left: dict[str, float] = {}  # When each address is forgotten. The soonest comes first.
        self._is_failing = False
        self._began_at = -math.inf
        self._lookup: asyncio.Task[None] | None = None

    @property
    def leaving(self) -> list[str]:
        """The addresses that left the answer within the last minute."""
        now = time.monotonic()
        return [address for address, until in self._left.items() if until > now]

    def refresh_if_due(self) -> None:
        if time.monotonic() - self._began_at >= REFRESH_SECONDS:
            self._start_lookup()

    async def refresh(self, timeout: float) -> None:
        """Wait for a lookup, which callers share. After `timeout` seconds it goes on alone."""
        await asyncio.wait([self._start_lookup()], timeout=timeout)

    def close(self) -> None:
        if self._lookup:
            self._lookup.cancel()

    def _start_lookup(self) -> asyncio.Task[None]:
        """One at a time, because a lookup holds a thread for as long as the DNS server is silent."""
        if self._lookup is None or self._lookup.done():
            self._lookup = asyncio.create_task(self._look_up())
        return self._lookup

    async def _look_up(self) -> None:
        await asyncio.sleep(max(self._began_at + _MIN_GAP_SECONDS - time.monotonic(), 0))
        self._began_at = time.monotonic()
        try:
            addresses = sorted(set(await resolve(self.host)))[:MAX_ADDRESSES]
        except OSError as error:
            if not self._is_failing:
                kept = len(self.addresses)
                log.warning("Cannot resolve %s, so its last %d addresses stay: %s", self.host, kept, error)
            self._is_failing = True
        else:
            if self.on_answer:
                await self.on_answer(self.host, addresses)
            self._adopt(addresses)
        self.has_tried = True

    def _adopt(self, addresses: Sequence[str]) -> None:
        if addresses != self.addresses or self._is_failing:
            log.info("%s resolves to %s", self.host, ", ".join(addresses))
        self._is_failing = False
        if addresses != self.addresses:
            now, staying = time.monotonic(), set(addresses)
            left = self._left | dict.fromkeys(self.addresses, now + LEAVING_SECONDS)
            kept = [(each, until) for each, until in left.items() if until > now and each not in staying]
            self._left, self.addresses = dict(kept[-MAX_ADDRESSES:]), addresses
