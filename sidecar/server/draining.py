"""Bringing a replica's requests to an end before it stops."""

import asyncio
from collections.abc import Collection

from sidecar.pipeline.exchange import Exchange
from sidecar.protocol.refusal import Refusal
from sidecar.server.listener import HttpListener

_POLL_SECONDS = 0.02
_LAST_WRITES_SECONDS = 0.5


async def drain(listener: HttpListener, active: Collection[Exchange], grace: float) -> None:
    """Listening streams end at once. Calls get `grace` seconds, and then end as broken replies."""
    now = asyncio.get_running_loop().time
    stopping = Refusal(503, "shutting_down", "The gateway is shutting down. Try again.", retry_after=1)
    cut_at = now() + grace
    listener.stop_accepting()
    while now() < cut_at + _LAST_WRITES_SECONDS and (active or (now() < cut_at and listener.is_busy)):
        for exchange in active:
            if exchange.record.is_listening or now() >= cut_at:
                exchange.interrupt(stopping)
            elif hasattr(exchange, "on_drain"):
                exchange.on_drain()
        await asyncio.sleep(_POLL_SECONDS)
