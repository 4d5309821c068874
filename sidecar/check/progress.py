"""Saying what a long check is waiting for. A quick one says nothing."""

import asyncio
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from sidecar.protocol.jsonrpc import Json

_QUIET_SECONDS = 2.0
_REPEAT_SECONDS = 5.0


class Progress:
    def __init__(self, say: Callable[[str], None]) -> None:
        self._say = say
        self._step = ""
        self._share = ""

    def begin(self, step: str) -> None:
        self._step, self._share = step, ""

    async def hear(self, notification: Json) -> None:
        match notification.get("params"):
            case {"progress": int(done) | float(done), "total": int(total) | float(total)} if (
                0 <= done < total
            ):
                self._share = f", {done / total:.0%} done"

    @contextmanager
    def shown(self) -> Iterator[None]:
        telling = asyncio.create_task(self._keep_telling())
        try:
            yield
        finally:
            telling.cancel()

    async def _keep_telling(self) -> None:
        started = time.monotonic()
        await asyncio.sleep(_QUIET_SECONDS)
        while True:
            self._say(f"[{time.monotonic() - started:.0f} s] {self._step}{self._share}")
            await asyncio.sleep(_REPEAT_SECONDS)
