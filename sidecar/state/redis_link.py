"""Running scripts in Redis: on time or not at all, and keeping track of its clock."""

import asyncio
import hashlib
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from importlib import resources
from typing import Any

import orjson
from redis.exceptions import NoScriptError, RedisClusterException, RedisError

from sidecar.config import RedisConfig
from sidecar.state import redis_client
from sidecar.state.redis_client import Client
from sidecar.state.store import Clock, StoreDown

FORMAT = "v1"
_LATE, _LOST = 1, 2  # As in lua/prelude.lua.
_FAULTS = (RedisError, RedisClusterException, OSError)


class Script:
    def __init__(self, *parts: str) -> None:
        folder = resources.files(__package__) / "lua"
        self.source = "\n".join((folder / f"{part}.lua").read_text() for part in ("prelude", *parts))
        self.sha = hashlib.sha1(self.source.encode(), usedforsecurity=False).hexdigest()


class Deadline:
    """A time limit that a stalled event loop does not use up, since a busy replica is no slow Redis."""

    _STEPS = 5

    def __init__(self, seconds: float) -> None:
        self._step = seconds / self._STEPS
        self._timeout = asyncio.timeout(None)
        self.remaining = seconds

    async def __aenter__(self) -> "Deadline":
        await self._timeout.__aenter__()
        self._count_down(self._STEPS)
        return self

    async def __aexit__(self, *error: Any) -> None:
        self._timer.cancel()
        try:
            await self._timeout.__aexit__(*error)
        except TimeoutError:
            raise StoreDown(f"no answer within {self._step * self._STEPS * 1000:.0f} ms") from None

    def _count_down(self, steps: int) -> None:
        self.remaining = steps * self._step
        if steps:
            self._timer = asyncio.get_running_loop().call_later(self._step, self._count_down, steps - 1)
        else:
            self._timeout.reschedule(0)


class Link:
    def __init__(
        self,
        config: RedisConfig,
        clock: Clock | None,
        connect: Callable[[RedisConfig], Client],
        record_duration: Callable[[float], None],
    ) -> None:
        self.epoch = ""  # Names the present life of the fleet's data. A flush ends it.
        self._config = config
        self._clock = clock
        self._connect = connect
        self._record_duration = record_duration
        self._client: Client | None = None
        self._offset = time.time() - time.monotonic()
        self._epoch_key = self.key("epoch")

    def key(self, name: str) -> str:
        # The braces are a hash tag: a Cluster runs a script only over keys of one slot.
        return f"{self._config.key_prefix}:{{{FORMAT}}}:{name}"

    def now(self) -> float:
        return self._clock() if self._clock else time.monotonic() + self._offset

    def deadline(self) -> Deadline:
        return Deadline(self._config.timeout)

    async def run(self, script: Script, keys: Sequence[str], request: object, deadline: Deadline) -> Any:
        """Returns the second at which the script ran, and its result."""
        while True:
            sent = time.monotonic()
            # A frozen Redis runs what it was sent once it thaws. By then this replica has decided alone.
            latest = self.now() + deadline.remaining
            call = orjson.dumps([latest, self.epoch, self._clock() if self._clock else 0, request])
            try:
                status, second, micros, result = await self._evaluate(script, [*keys, self._epoch_key], call)
            except _FAULTS as fault:
                raise StoreDown(str(fault) or type(fault).__name__) from None
            finally:
                received = time.monotonic()
                self._record_duration(received - sent)
            # Redis read its clock between these two moments.
            reading = second + micros / 1e6
            self._offset = min(max(self._offset, reading - received), reading - sent)
            if status == _LOST:
                raise StoreDown("it lost its data")
            if status != _LATE:
                return second, result

    async def hang_up(self) -> None:
        """The next call dials afresh, and so finds the new master after a failover."""
        client, self._client = self._client, None
        if client is not None:
            with suppress(*_FAULTS):
                async with asyncio.timeout(1):
                    await redis_client.disconnect(client)

    async def _evaluate(self, script: Script, keys: list[str], call: bytes) -> Any:
        if self._client is None:
            self._client = self._connect(self._config)
        execute: Callable[..., Any] = self._client.execute_command
        try:
            return await execute("EVALSHA", script.sha, len(keys), *keys, call)
        except NoScriptError:
            return await execute("EVAL", script.source, len(keys), *keys, call)
