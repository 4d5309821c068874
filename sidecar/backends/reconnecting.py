"""A backend that opens its session on first use, and again whenever the session has ended."""

import asyncio
import time
from collections.abc import Awaitable, Callable

from sidecar.backends.interface import ClientSession, McpRequest, SessionExpired
from sidecar.protocol.jsonrpc import Json


class ReconnectingBackend:
    """Adds itself to `opened` whenever it opens, so that the registry closes it even after retiring it."""

    def __init__(
        self,
        open_session: Callable[[McpRequest], Awaitable[ClientSession]],
        opened: set["ReconnectingBackend"],
    ) -> None:
        self.was_used = False
        self.last_used = time.monotonic()
        self._open = open_session
        self._opened = opened
        self._opening: asyncio.Future[ClientSession] | None = None
        self._users = 0

    @property
    def is_idle(self) -> bool:
        return not self._users

    async def describe(self, request: McpRequest) -> Json:
        with self:
            return (await self._session(request)).description

    async def send_request(self, request: McpRequest) -> Json:
        with self:
            session = await self._session(request)
            if request.in_session and session.is_stateful:
                request.in_session()
            try:
                return await session.send_request(request)
            except SessionExpired:
                return await (await self._session(request)).send_request(request)

    async def close(self) -> None:
        opening, self._opening = self._opening, None
        if opening:
            opening.cancel()
            await asyncio.wait([opening])
            if session := _outcome(opening):
                await session.close()

    def __enter__(self) -> None:
        """It counts as in use until `__exit__`."""
        self.was_used = True
        self._users += 1
        self.last_used = time.monotonic()

    def __exit__(self, *_: object) -> None:
        self._users -= 1
        self.last_used = time.monotonic()

    async def _session(self, request: McpRequest) -> ClientSession:
        """Callers share one handshake, which goes on if they leave, so that a slow server still comes up."""
        if self._opening and self._opening.done():
            session = _outcome(self._opening)
            if session and session.is_open:
                return session
            self._opening = None
        if self._opening is None:
            self._opened.add(self)
            self._opening = asyncio.ensure_future(self._open(request))
            self._opening.add_done_callback(_outcome)
        opening = self._opening
        await asyncio.wait([opening])
        if opening.cancelled():
            raise SessionExpired("was closed by the gateway")
        return opening.result()


def _outcome(opening: asyncio.Future[ClientSession]) -> ClientSession | None:
    return None if opening.cancelled() or opening.exception() else opening.result()
