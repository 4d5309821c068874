"""The health and circuit breaker rules: a target's state, and how each observation changes it.

Replicas report with some delay, so the rules order observations by when they were made, not by when they
arrive.
"""

from dataclasses import dataclass, replace
from enum import Enum
from typing import NamedTuple

from pydantic import TypeAdapter, ValidationError

from sidecar.config import BreakerConfig

_MAX_FAILURE_TIMES = 16


class Signal(Enum):
    OK = "ok"
    # The target responded with an error. It counts against health but not the breaker, so that one caller's
    # bad input cannot block everyone.
    ERROR = "error"
    UNREACHABLE = "unreachable"
    TIMEOUT = "timeout"  # Counts as UNREACHABLE, unless the target answered another request meanwhile.
    BUSY = "busy"  # A timeout while the target answered another request. Counts only against health.

    @classmethod
    def from_status(cls, status: int) -> "Signal":
        if status < 500:
            return OK
        return {502: cls.UNREACHABLE, 503: cls.UNREACHABLE, 504: cls.TIMEOUT}.get(status, cls.ERROR)

    @property
    def is_reachable(self) -> bool:
        return self is OK or self is Signal.ERROR


OK = Signal.OK  # For the path of every call, since Python 3.11 is slow to look up a member of an Enum.


class Observation(NamedTuple):
    signal: Signal
    at: float
    waiting_since: float
    latency: float
    error: str = ""
    source: str = "traffic"
    is_trial: bool = False


@dataclass(frozen=True, slots=True)
class Streak:
    """Consecutive failures.

    The latest ones keep their times, so that a success that is reported late can split the streak. With
    failures at 1, 2, 4 and 5, a late report of a success at 3 leaves a streak of 2. `earlier` counts the
    failures whose times were dropped. The field names are part of the stored format.
    """

    succeeded_at: float = 0.0
    recent: tuple[float, ...] = ()
    earlier: int = 0

    @property
    def length(self) -> int:
        return self.earlier + len(self.recent)

    def after_failure(self, at: float) -> "Streak":
        if at < self.succeeded_at:
            return self
        recent = tuple(sorted((*self.recent, at))[-_MAX_FAILURE_TIMES:])
        return Streak(self.succeeded_at, recent, self.length + 1 - len(recent))

    def after_success(self, at: float) -> "Streak":
        recent = tuple(failure for failure in self.recent if failure > at)
        return Streak(max(at, self.succeeded_at), recent, self.earlier if recent == self.recent else 0)


_NO_FAILURES = Streak()


@dataclass(frozen=True, slots=True)
class HealthState:
    """One target's health and breaker state. The field names are part of the stored format.

    `failures` counts every kind of failure, and decides health. `absences` counts only those in which the
    target was unreachable or timed out, and decides the breaker.
    """

    failures: Streak = _NO_FAILURES
    absences: Streak = _NO_FAILURES
    checked_at: float = 0.0
    last_error: str = ""
    latency: float = 0.0
    source: str = ""
    open_until: float = 0.0
    open_for: float = 0.0

    @property
    def is_steady(self) -> bool:
        """Whether another success would change nothing but the time."""
        return bool(self.failures.succeeded_at) and not self.failures.recent

    def health(self, failure_threshold: int) -> str:
        if self.failures.length >= failure_threshold:
            return "unhealthy"
        return "healthy" if self.failures.succeeded_at else "unknown"

    def breaker(self, now: float) -> str:
        if not self.open_until:
            return "closed"
        return "open" if now < self.open_until else "half_open"

    def after(self, observation: Observation, breaker: BreakerConfig) -> "HealthState":
        is_ok = observation.signal is Signal.OK
        failures = (
            self.failures.after_success(observation.at)
            if is_ok
            else self.failures.after_failure(observation.at)
        )
        record = replace(self, failures=failures)
        if observation.at >= self.checked_at:
            record = replace(
                record,
                checked_at=observation.at,
                last_error=observation.error,
                latency=observation.latency,
                source=observation.source,
            )
        return record._breaker_after(observation, breaker)

    def _breaker_after(self, observation: Observation, breaker: BreakerConfig) -> "HealthState":
        if observation.signal.is_reachable:
            absences = self.absences.after_success(observation.at)
            if absences.length >= breaker.failure_threshold:
                return replace(self, absences=absences)
            return replace(self, absences=absences, open_until=0.0, open_for=0.0)
        # A timeout is dated at the start of its wait, so any response since then cancels it, however late
        # that response is reported.
        failed_at = observation.waiting_since if observation.signal is Signal.TIMEOUT else observation.at
        if observation.signal is Signal.BUSY or failed_at < self.absences.succeeded_at:
            return self

        absences = self.absences.after_failure(failed_at)
        # Trials that hang can overlap. Only the first to fail doubles the open time.
        if observation.is_trial and 0 < self.open_until <= observation.waiting_since:
            open_for = min(2 * self.open_for, breaker.max_open_duration)
        elif not self.open_until and breaker.enabled and absences.length >= breaker.failure_threshold:
            open_for = breaker.open_duration
        else:
            return replace(self, absences=absences)
        return replace(self, absences=absences, open_until=observation.at + open_for, open_for=open_for)

    def encode(self) -> bytes:
        return _ADAPTER.dump_json(self)

    @classmethod
    def decode(cls, text: bytes) -> "HealthState":
        """Parse a stored record.

        Unknown fields are ignored and missing ones take defaults, so that different releases can share a
        store.
        """
        try:
            return _ADAPTER.validate_json(text)
        except ValidationError:  # An empty record is older than any other, so it is soon overwritten.
            return cls()


_ADAPTER = TypeAdapter(HealthState)
