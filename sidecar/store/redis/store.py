"""The shared store. It uses Redis, and falls back to this replica's own counts while Redis is down."""

import asyncio
import hashlib
import logging
import secrets
import time
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from typing import Any

from sidecar.config import RedisConfig
from sidecar.ratelimit.limits import Decision, LimitRequest, Scope
from sidecar.store.interface import Clock, HealthChanges, StoreDown, WaitingView
from sidecar.store.redis.client import RedisConnector
from sidecar.store.redis.counters import Counters
from sidecar.store.redis.deadlines import Deadline, Deadlines
from sidecar.store.redis.monitored import CONNECT_SECONDS
from sidecar.store.redis.scripts import Script, ScriptRunner

log = logging.getLogger(__name__)

HEARTBEAT_SECONDS = 1.0
RENEW_SECONDS = 5.0  # Four tries within a lease, whose length is in lua/windows.lua.
RETRY_SECONDS = 0.5
_MAX_BATCH_SIZE = 200  # Keeps any one script short.

_HEARTBEAT = Script("heartbeat")
_COMPARE_AND_SET = Script("compare_and_set")
_GENERATION = Script("generation")
_HEALTH = Script("health")

# A future resolves to None if Redis gave no decision.
_Batch = list[tuple[LimitRequest, "asyncio.Future[Decision | None]"]]


class RedisStore:
    def __init__(
        self,
        config: RedisConfig,
        clock: Clock | None = None,
        *,
        connector: Callable[[RedisConfig], RedisConnector] = RedisConnector,
        record_duration: Callable[[float], None] = lambda seconds: None,
    ) -> None:
        self.up = False
        self.recoveries = 0
        self.seal_keys: tuple[bytes, ...] = ()
        self._fail_open = config.fail_open
        self._connector = connector(config)
        self._scripts = ScriptRunner(config, clock, self._connector, record_duration)
        self._counters = Counters(self._scripts)
        self._write_lock = asyncio.Lock()
        self._sync_lock = asyncio.Lock()  # Keeps `close` from disconnecting under `sync_waiting`.
        self._next_batch: _Batch | None = None
        self._tasks: set[asyncio.Task[None]] = set()
        self._monitor_task: asyncio.Task[None] | None = None
        self._went_down = asyncio.Event()
        self._lacks_info = False

    async def start(self) -> None:
        self._loop = asyncio.get_running_loop()  # Python 3.11 makes a system call for each such question.
        await self._recover()
        self._monitor_task = asyncio.create_task(self._monitor())

    async def close(self) -> None:
        monitor_task, self._monitor_task = self._monitor_task, None
        if monitor_task:
            monitor_task.cancel()
            await asyncio.wait([monitor_task, *self._tasks])  # The last batches free this replica's slots.
        async with self._sync_lock:
            self.up = False
        await self._connector.disconnect()

    def now(self) -> float:
        return self._scripts.now()

    async def admit(self, limit_request: LimitRequest) -> Decision:
        if self.up:
            future: asyncio.Future[Decision | None] = self._loop.create_future()
            self._open_batch().append((limit_request, future))
            if decision := await future:
                return decision
        if self._fail_open:
            return self._counters.admit_locally(limit_request)
        raise StoreDown("Redis is unavailable")

    def release(self, limit_request: LimitRequest) -> None:
        if limit_request.lease:
            self._counters.release(limit_request)
            if self.up:
                self._open_batch()

    async def usage(self, scopes: Sequence[Scope]) -> list[Sequence[int]]:
        if self.up:
            try:
                return await self._counters.usage(scopes)
            except StoreDown as error:
                self._mark_down(error)
        return self.last_known_usage(scopes)

    def last_known_usage(self, scopes: Sequence[Scope]) -> list[Sequence[int]]:
        return self._counters.last_known(scopes, int(self.now()))

    async def reset_usage(self, scope: Scope) -> int:
        async with self._write_lock:
            if not self.up:
                raise StoreDown("Redis is unavailable")
            try:
                return await self._counters.reset(scope.key)
            except StoreDown as error:
                self._mark_down(error)
                raise

    def remember_resets(self, resets: Mapping[str, int]) -> None:
        self._counters.remember_resets(resets)

    async def sync_waiting(
        self, report: bytes, awaited: Collection[str], scopes: Sequence[Scope]
    ) -> WaitingView:
        if self._tasks:
            await asyncio.wait(self._tasks)  # So that the counts leave out the slots that these batches free.
        async with self._sync_lock:
            if self.up:
                try:
                    return await self._counters.sync_waiting(report, awaited, scopes)
                except StoreDown as error:
                    self._mark_down(error)
        if not self._fail_open:
            raise StoreDown("Redis is unavailable")
        second = int(self.now())
        return WaitingView(second, self._counters.last_known(scopes, second), [])

    async def get(self, key: str) -> bytes:
        found: bytes = await self._run(_COMPARE_AND_SET, [key], ())
        return found

    async def compare_and_set(self, key: str, old: bytes, new: bytes, seconds: float) -> bytes:
        found: bytes = await self._run(
            _COMPARE_AND_SET, [key], (old.decode(), new.decode(), int(seconds * 1000) + 1)
        )
        return found

    async def generation(self, *, checkpoint: bool = False) -> str:
        epoch, history = await self._run(_GENERATION, [], (checkpoint,))
        if not (history or self._lacks_info):
            self._lacks_info = True
            log.warning(
                "Redis does not allow INFO, so only running replicas can notice a rollback of approvals. "
                "Add +info to the gateway's ACL"
            )
        return hashlib.sha256(epoch + history).hexdigest()[:16]

    async def sync_health(self, writes: Mapping[str, tuple[bytes, bytes]], cursor: int) -> HealthChanges:
        rows = [(key, old.decode(), new.decode()) for key, (old, new) in writes.items()]
        records, rejected, cursor = await self._run(_HEALTH, ["health", "health-changes"], (rows, cursor))
        changed = {key.decode(): text for key, text in records}
        return HealthChanges(changed, {key.decode() for key in rejected}, cursor)

    async def _run(self, script: Script, names: list[str], request: object) -> Any:
        if not self.up:
            raise StoreDown("Redis is unavailable")
        try:
            with self._scripts.deadline() as deadline:
                _, result = await self._scripts.run(
                    script, list(map(self._scripts.key, names)), request, deadline
                )
        except StoreDown as error:
            self._mark_down(error)
            raise
        return result

    def _open_batch(self) -> _Batch:
        """Return the batch that waits to be sent, or start one.

        A batch is one Redis call. It runs in its own task, so that a cancelled request cannot cancel it.
        """
        if self._next_batch is None or len(self._next_batch) >= _MAX_BATCH_SIZE:
            self._next_batch = []
            task = self._loop.create_task(self._send(self._next_batch))
            self._tasks.add(task)
            task.add_done_callback(self._tasks.discard)
        return self._next_batch

    def _close_batch(self, batch: _Batch) -> None:
        if self._next_batch is batch:
            self._next_batch = None

    async def _send(self, batch: _Batch) -> None:
        try:
            with self._scripts.deadline() as deadline:
                async with self._write_lock:
                    self._close_batch(batch)
                    if self.up:
                        await self._decide([entry for entry in batch if not entry[1].done()], deadline)
        except StoreDown as error:
            self._mark_down(error)
        finally:
            self._close_batch(batch)
            for _, future in batch:
                if not future.done():
                    future.set_result(None)

    async def _decide(self, batch: _Batch, deadline: Deadline) -> None:
        decisions = await self._counters.admit([limit_request for limit_request, _ in batch], deadline)
        for (limit_request, future), decision in zip(batch, decisions, strict=True):
            if future.done():  # Its request was cancelled meanwhile, and has already tried to release.
                self.release(limit_request)
            else:
                future.set_result(decision)

    def _mark_down(self, error: StoreDown) -> None:
        if self.up or not self._went_down.is_set():
            consequence = (
                "each replica enforces limits alone" if self._fail_open else "charged requests get 503"
            )
            log.warning("Redis is unavailable, so %s: %s", consequence, error)
        self.up = False
        self._went_down.set()
        self._counters.drop_remote_slots()

    async def _monitor(self) -> None:
        """Send heartbeats and renew leases while Redis is up, and try to recover while it is down."""
        renewed = time.monotonic()
        while self._monitor_task:  # redis-py can swallow a cancellation.
            with suppress(TimeoutError):
                async with asyncio.timeout(HEARTBEAT_SECONDS):
                    await self._went_down.wait()
            if not self.up:
                await self._recover()
                if not self.up:
                    await asyncio.sleep(RETRY_SECONDS)
                continue
            try:
                if await self._connector.master_moved():
                    raise StoreDown("Sentinel named another master")
                await self._heartbeat(self._scripts.deadline())
                if time.monotonic() - renewed >= RENEW_SECONDS:
                    renewed = time.monotonic()
                    async with self._write_lock:
                        await self._counters.renew()
            except StoreDown as error:
                self._mark_down(error)

    async def _recover(self) -> None:
        """Connect, restore the counts and mark the store up. On any failure it stays down."""
        try:
            async with self._write_lock:
                await self._connector.reconnect()
            await self._heartbeat(Deadline(Deadlines(CONNECT_SECONDS)), joining=True)
            # A request may wait for one call and then make its own. Unless two calls fit in the timeout, the
            # store would flap between up and down.
            with self._scripts.deadline() as deadline:
                for _ in range(2):
                    await self._counters.admit((), deadline)
            await self._counters.restore_all()
            async with self._write_lock:
                self._mark_up()
                await self._counters.upload_local_counts()
                await self._counters.renew()
            self._open_batch()  # For the slots that were freed meanwhile.
        except StoreDown as error:
            self._mark_down(error)

    def _mark_up(self) -> None:
        if self._went_down.is_set():
            log.warning("Redis is available again, and limits are shared")
        self.up = True
        self.recoveries += 1
        self._went_down.clear()

    async def _heartbeat(self, deadline: Deadline, joining: bool = False) -> None:
        request = (
            secrets.token_hex(8),
            [secret.decode() for secret in self.seal_keys],
            secrets.token_hex(32),
        )
        keys = [self._scripts.key("secrets")]
        with deadline:
            _, (epoch, known) = await self._scripts.run(_HEARTBEAT, keys, request, deadline, joining)
        self._scripts.adopt_epoch(epoch.decode())
        self.seal_keys = tuple(sorted(known))
