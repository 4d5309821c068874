"""Doing long work in slices, so that it cannot hold the event loop.

All such work shares one slice in each turn of the loop. A hundred large bodies therefore delay a small
call no more than one does.
"""

import asyncio
import io
import threading
import time
from collections import deque
from collections.abc import Generator, Sequence
from typing import Protocol, TypeVar

SLICE_SECONDS = 0.004
_COPIED_PER_STEP = 2**20

_T = TypeVar("_T")


class _Turn:
    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self.loop = loop
        self.waiting: dict[object, deque[asyncio.Future[None]]] = {}  # By payer. The first is next.
        self.began: float | None = None

    def end(self) -> None:
        self.began = None

    def resume_next(self) -> None:
        """Runs once in each turn while work waits. A lock would stay held while its holder is paced."""
        payer = next(iter(self.waiting))
        waiters = self.waiting.pop(payer)
        if not (waiter := waiters.popleft()).done():
            waiter.set_result(None)
        if waiters:
            self.waiting[payer] = waiters
        if self.waiting:
            self.loop.call_soon(self.resume_next)


class _Charged(Protocol):
    @property
    def payer(self) -> object: ...


class _Running(threading.local):
    """For each thread, since an application may run a gateway on each of several loops."""

    turn: _Turn | None = None
    work: _Charged | None = None  # Whose step is running, if it is a request's.


running = _Running()


async def checkpoint() -> None:
    """Call this between steps of long work. Once this turn's slice is used up, it waits for a later one."""
    turn = _turn()
    if turn.began is None:
        turn.began = time.perf_counter()
        turn.loop.call_soon(turn.end)
    elif time.perf_counter() - turn.began >= SLICE_SECONDS:
        await next_turn()


async def next_turn() -> None:
    """Wait for a later turn. Payers take turns, however much work each has waiting."""
    turn = _turn()
    if not turn.waiting:
        turn.loop.call_soon(turn.resume_next)
    waiter = turn.loop.create_future()
    payer = running.work.payer if running.work else None
    turn.waiting.setdefault(payer, deque()).append(waiter)
    await waiter


async def run(steps: Generator[None, None, _T]) -> _T:
    """Run a generator that yields between short steps, and return its result."""
    try:
        while True:
            next(steps)
            await checkpoint()
    except StopIteration as end:
        result: _T = end.value
        return result


async def join(pieces: Sequence[bytes | memoryview]) -> bytes:
    """Like `b"".join`, which would take about a millisecond for each megabyte."""
    if (size := sum(map(len, pieces))) <= _COPIED_PER_STEP:
        return b"".join(pieces)
    output = io.BytesIO(bytes(size))
    for piece in pieces:
        for start in range(0, len(piece), _COPIED_PER_STEP):
            output.write(memoryview(piece)[start : start + _COPIED_PER_STEP])
            await checkpoint()
    return output.getvalue()


def _turn() -> _Turn:
    loop, turn = asyncio.get_running_loop(), running.turn
    if turn is None or turn.loop is not loop:
        turn = running.turn = _Turn(loop)
    return turn
