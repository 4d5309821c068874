"""Making the socket writes of one turn of the event loop together.

A write runs the kernel's network code, which pushes the interpreter out of the processor's caches. So a
busy replica takes less CPU if it works on all ready requests first, and writes afterwards.
"""

import asyncio
import logging
import threading
from collections.abc import Callable

log = logging.getLogger(__name__)


class _Batch(threading.local):
    """For each thread, since an application may run a gateway on each of several loops."""

    loop: asyncio.AbstractEventLoop | None = None  # Set once this turn has had a write.
    writes: list[Callable[[], None]]


_batch = _Batch()


def add(loop: asyncio.AbstractEventLoop, write: Callable[[], None]) -> None:
    """Call `write` before any callback that is scheduled from now on.

    The first of a turn is called at once, so that a replica with one request to serve does not delay it.
    """
    if _batch.loop is loop:
        _batch.writes.append(write)
    else:
        _batch.loop, _batch.writes = loop, []
        loop.call_soon(_write_all, _batch.writes)
        write()


def flush(loop: asyncio.AbstractEventLoop) -> None:
    """Make the waiting writes now, before a connection that one may be for is closed."""
    if _batch.loop is loop:
        _write_all(_batch.writes)


def _write_all(writes: list[Callable[[], None]]) -> None:
    if writes is _batch.writes:  # Otherwise they were flushed, and a new batch has begun.
        _batch.loop = None
    for write in writes:
        try:
            write()
        except Exception:  # The other writes are for other connections.
            log.exception("A write to a socket failed")
    writes.clear()
