"""Tracks every target's health on this replica, and syncs it with the store in the background."""

import asyncio
import logging
import math
import secrets
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial

from sidecar.config import BreakerConfig
from sidecar.health.rules import OK, HealthState, Observation, Signal
from sidecar.store.interface import Store, StoreDown

log = logging.getLogger(__name__)

SYNC_SECONDS = 0.25
STEADY_WRITE_SECONDS = 0.5  # A success that changes nothing but the time is written at most this often.
ENDPOINT_WRITE_SECONDS = 5.0  # The same for one of several endpoints, because there may be hundreds.
STEADY_WRITES_PER_SYNC = 16  # At most this many such writes in one sync. Busy targets take turns.
RECENT_SUCCESS_SECONDS = 5.0
TRIAL_SECONDS = 5.0
FORGET_SECONDS = 300.0  # After an endpoint that no target has here was last seen by any replica.
_DELETIONS_PER_SYNC = 200
_MIN_SYNC_GAP = 0.05
_WRITE_ATTEMPTS = 3
_ELECTION_GAP = 0.1
_ENDPOINT_MARK = "@"  # No target's name has one.


def endpoint_key(target: str, endpoint_id: str) -> str:
    """The health key of one among several endpoints. An only endpoint has its target's key."""
    return f"{target}{_ENDPOINT_MARK}{endpoint_id}"


@dataclass(slots=True)
class _Entry:
    stored: bytes = b""  # The store's text when last seen.
    base: HealthState = field(default_factory=HealthState)
    sending: list[Observation] = field(default_factory=list)
    unsent: list[Observation] = field(default_factory=list)
    # `base` with `sending` and `unsent` applied, except for successes that change only the time.
    view: HealthState = field(default_factory=HealthState)
    last_response_at: float = 0.0
    # The last response with good headers, unless a response has completed successfully since.
    unfinished_success: Observation | None = None
    bypass_until: float = 0.0
    next_election: float = 0.0


@dataclass(frozen=True, slots=True)
class Trial:
    target: str
    key: str
    token: bytes


class HealthTracker:
    """A `target` here is a health key: a target's own, or the `endpoint_key` of one of its endpoints."""

    def __init__(self, store: Store, breaker: BreakerConfig, on_opened: Callable[[str], None]) -> None:
        self.breaker = breaker
        self._failure_threshold = 1
        self._endpoints_of: Mapping[str, Callable[[], Collection[str]]] = {}
        self._store = store
        self._on_opened = on_opened
        self._entries: dict[str, _Entry] = {}
        self._unsent: dict[str, None] = {}  # An ordered set of targets, longest waiting first.
        self._cursor = 0
        self._recoveries = store.recoveries
        self._abandoned: list[Trial] = []
        self._sync_needed = asyncio.Event()
        self._sync_lock = asyncio.Lock()

    def set_endpoints(self, of: Mapping[str, Callable[[], Collection[str]]], failure_threshold: int) -> None:
        """`of` has each target that has several endpoints, with a function that gives their keys."""
        self._endpoints_of, self._failure_threshold = of, failure_threshold

    def state(self, target: str) -> HealthState:
        """A target with several endpoints has the state of its healthiest."""
        if endpoints := self._endpoints_of.get(target):
            return min(map(self.state, endpoints()), key=partial(_sickness, self._failure_threshold))
        return self._latest(self._entry(target))

    def breaker_state(self, target: str) -> str:
        if endpoints := self._endpoints_of.get(target):
            return min(map(self.breaker_state, endpoints()), key=("closed", "half_open", "open").index)
        return self._entry(target).view.breaker(self._store.now()) if self.breaker.enabled else "closed"

    def is_open(self, target: str) -> bool:
        """Whether this replica should refuse requests to the target.

        A replica that has just reached the target bypasses an open breaker, so that one replica with a bad
        network cannot stop the others.
        """
        entry = self._entries.get(target)
        if entry is None or not entry.view.open_until or not self.breaker.enabled:
            return False
        return self._store.now() >= entry.bypass_until

    def takes_new_work(self, endpoint: str, failure_threshold: int) -> bool:
        """False while it is unhealthy, except that after `openDuration` with no news a call may find out."""
        entry = self._entries.get(endpoint)
        if entry is None or not (entry.view.failures.recent or entry.view.open_until):
            return True
        if self.is_open(endpoint):
            return False
        is_stale = self._store.now() - entry.view.checked_at > self.breaker.open_duration
        return entry.view.failures.length < failure_threshold or is_stale

    def retry_after(self, target: str) -> int:
        return max(math.ceil(self._entry(target).view.open_until - self._store.now()), 1)

    async def elect_trial(self, target: str) -> Trial | None:
        """Try to win the half-open breaker's trial. Only one caller across all replicas does."""
        entry, now = self._entry(target), self._store.now()
        if now < max(entry.view.open_until, entry.next_election):
            return None
        entry.next_election = now + _ELECTION_GAP
        # The key includes `open_until`, so a replica whose view lags cannot start a second trial.
        trial = Trial(target, f"trial:{target}:{entry.view.open_until}", secrets.token_hex(8).encode())
        try:
            with suppress(StoreDown):  # Without the store, each replica runs its own trial.
                if await self._store.compare_and_set(trial.key, b"", trial.token, TRIAL_SECONDS):
                    return None
        except asyncio.CancelledError:  # The request was cancelled, but may have won the election.
            self.abandon_trial(trial)
            raise
        entry.next_election = now + TRIAL_SECONDS
        return trial

    def abandon_trial(self, trial: Trial) -> None:
        """Give up a trial that ended with no result, so that another can start."""
        self._entry(trial.target).next_election = 0.0
        self._abandoned.append(trial)
        self._sync_needed.set()

    def note_response_start(self, target: str) -> float:
        """Record that the target sent response headers. Returns the time."""
        now = self._entry(target).last_response_at = self._store.now()
        return now

    def note_unfinished_success(self, target: str, observation: Observation) -> None:
        """Remember a response whose headers were good, and whose body may still be running."""
        self._entry(target).unfinished_success = observation

    def count_unfinished_success(self, target: str) -> None:
        """Count the response from `note_unfinished_success` as a success.

        Call this before reporting a failure: failures on either side of that response are not consecutive.
        """
        if observation := self._entry(target).unfinished_success:
            self.observe(target, observation)

    def observe(self, target: str, observation: Observation) -> None:
        entry = self._entry(target)
        if observation.signal is Signal.TIMEOUT and entry.last_response_at > observation.waiting_since:
            # The other response is not reported until it ends.
            observation = observation._replace(signal=Signal.BUSY)
        else:
            entry.bypass_until = (
                observation.at + RECENT_SUCCESS_SECONDS if observation.signal.is_reachable else 0.0
            )
        if observation.is_trial:
            entry.next_election = 0.0

        is_ok = observation.signal is OK
        if is_ok:
            entry.unfinished_success = None
        if is_ok and entry.unsent and entry.unsent[-1].signal is OK:
            entry.unsent[-1] = observation
        else:
            entry.unsent.append(observation)
        self._unsent[target] = None
        if not (is_ok and entry.view.is_steady):
            entry.view = entry.view.after(observation, self.breaker)
            self._sync_needed.set()

    async def sync_forever(self) -> None:
        while True:
            with suppress(TimeoutError):
                async with asyncio.timeout(SYNC_SECONDS):
                    await self._sync_needed.wait()
            self._sync_needed.clear()
            await self.sync()
            await asyncio.sleep(_MIN_SYNC_GAP)

    async def sync(self) -> None:
        """Write this replica's observations to the store, and fetch those of the others."""
        await asyncio.shield(self._sync())  # A write that is cut short might be counted twice.

    async def forget_departed(self) -> None:
        """Drop the records of endpoints that have left, here and in the store."""
        async with self._sync_lock:
            present = {key for endpoints in self._endpoints_of.values() for key in endpoints()}
            seen_before = self._store.now() - FORGET_SECONDS
            departed = {
                key: entry
                for key, entry in self._entries.items()
                if _ENDPOINT_MARK in key
                and key not in present
                and self._latest(entry).checked_at < seen_before
            }
            stored = [(key, (entry.stored, b"")) for key, entry in departed.items() if entry.stored]
            deletions = dict(stored[:_DELETIONS_PER_SYNC])
            if deletions:
                with suppress(StoreDown):  # A record that stays is read again when the store is back.
                    await self._store.sync_health(deletions, self._cursor)
            for key, entry in departed.items():
                if key in deletions or not entry.stored:
                    del self._entries[key]
                    self._unsent.pop(key, None)

    async def _sync(self) -> None:
        async with self._sync_lock:
            # Retry at once. Otherwise a replica that writes constantly would always win.
            for _ in range(_WRITE_ATTEMPTS):
                if await self._sync_once():
                    return
            self._sync_needed.set()

    async def _sync_once(self) -> bool:
        """Returns False if another replica changed a record first, so that the write must be retried."""
        if self._recoveries != self._store.recoveries:
            self._recoveries, self._cursor = self._store.recoveries, 0
            self._unsent |= {target: None for target, entry in self._entries.items() if entry.base.checked_at}

        updates = self._prepare_writes()
        writes = {target: (self._entries[target].stored, new.encode()) for target, new in updates.items()}
        try:
            while self._abandoned:
                trial = self._abandoned.pop()
                await self._store.compare_and_set(trial.key, trial.token, b"", 0)
            changed, rejected, self._cursor = await self._store.sync_health(writes, self._cursor)
        except StoreDown:  # Keep the records locally until the store is back.
            changed, rejected = {}, set()

        self._unsent |= dict.fromkeys(rejected)
        for target in updates.keys() - rejected:
            entry = self._entries[target]
            entry.sending.clear()
            if updates[target].open_until > entry.base.open_until:
                self._on_opened(target.partition(_ENDPOINT_MARK)[0])
            self._set_base(target, updates[target])
        for target, text in changed.items():
            self._receive(target, text)
        return not rejected

    def _prepare_writes(self) -> dict[str, HealthState]:
        now = self._store.now()
        updates: dict[str, HealthState] = {}
        for target in list(self._unsent):
            entry = self._entries[target]
            base, view = entry.base, entry.view
            if len(entry.unsent) == 1 and base.is_steady and (view is base or view.is_steady):
                if len(updates) >= STEADY_WRITES_PER_SYNC:
                    continue
                gap = ENDPOINT_WRITE_SECONDS if _ENDPOINT_MARK in target else STEADY_WRITE_SECONDS
                if base.checked_at > now - gap:
                    continue
            updates[target] = self._latest(entry)
            entry.sending += entry.unsent
            entry.unsent.clear()
            del self._unsent[target]
        return updates

    def _receive(self, target: str, text: bytes) -> None:
        if not text:  # It was deleted. A replica that still has the endpoint writes it again when it is used.
            if target in self._entries:
                self._entries[target].stored = b""
            return
        entry, record = self._entry(target), HealthState.decode(text)
        entry.stored = text
        if record.checked_at >= entry.base.checked_at:
            self._set_base(target, record)
        else:  # The store's record is older than what this replica saw during an outage.
            self._unsent[target] = None

    def _set_base(self, target: str, record: HealthState) -> None:
        entry = self._entries[target]
        if record.open_until and not entry.base.open_until:
            log.warning("The breaker of %s is open: %s", target, record.last_error)
        elif entry.base.open_until and not record.open_until:
            log.info("The breaker of %s is closed again", target)
        entry.base = record
        entry.view = self._latest(entry)

    def _latest(self, entry: _Entry) -> HealthState:
        record = entry.base
        for observation in (*entry.sending, *entry.unsent):
            record = record.after(observation, self.breaker)
        return record

    def _entry(self, target: str) -> _Entry:
        return self._entries.get(target) or self._entries.setdefault(target, _Entry())


def _sickness(failure_threshold: int, record: HealthState) -> tuple[int, int, float]:
    rank = ("healthy", "unknown", "unhealthy").index(record.health(failure_threshold))
    return rank, record.failures.length, -record.checked_at
