"""The types of a limit check: scopes, the request and the decision."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

from sidecar.config import Limits
from sidecar.ratelimit.windows import WINDOWS

# The kinds of limit. Every sequence of limits or counts is in this order.
MEASURES = (*WINDOWS, "concurrent")
SLOTS = MEASURES.index("concurrent")
SLOT_RETRY_SECONDS = 1
LIMIT_FIELDS = (*(f"requests_per_{window}" for window in WINDOWS), "max_concurrent")


class Scope:
    """Something that limits apply to, such as a user, a group, a target or a tool pattern.

    The key includes the kind, so a user and a server of the same name have separate counts.
    """

    __slots__ = ("bounds", "is_capped", "key", "kind", "limits", "max_wait", "name")

    def __init__(self, kind: str, name: str, limits: Limits) -> None:
        self.kind = kind
        self.name = name
        self.key = f"{kind}:{name}".encode(errors="backslashreplace").decode()  # A name can be any text.
        self.limits, self.bounds = _intern_limits(
            tuple(getattr(limits, field) or 0 for field in LIMIT_FIELDS)
        )
        self.is_capped = self.limits[SLOTS] > 0
        self.max_wait: float = (limits.max_wait or 0) if self.bounds else 0


@lru_cache(maxsize=1024)
def _intern_limits(limits: tuple[int, ...]) -> tuple[tuple[int, ...], tuple[tuple[int, int], ...]]:
    """Return `limits`, and a (measure, limit) pair for each one that is set.

    Cached, so that thousands of users with equal limits share the same tuples.
    """
    return limits, tuple((measure, limit) for measure, limit in enumerate(limits) if limit)


TOTAL = Scope("total", "all", Limits())


@dataclass(slots=True)
class LimitRequest:
    """The cost of one request in each scope. `lease` identifies its concurrency slot, if it needs one.

    In the scopes of `yields_to`, calls that already wait go first.
    """

    costs: list[tuple[Scope, int]]
    lease: str = ""
    yields_to: Sequence[Scope] = ()

    @property
    def capped(self) -> list[Scope]:
        """The scopes that have a concurrency limit."""
        return [scope for scope, _ in self.costs if scope.is_capped]


class LimitStatus(NamedTuple):
    """The state of one limit of one scope. `reset` is in seconds from now."""

    scope: Scope
    measure: int
    remaining: int
    reset: int

    @classmethod
    def reserved(cls, scope: Scope) -> "LimitStatus":
        """The status of a scope whose room is kept for waiting calls. Only this has a `reset` of 0."""
        return cls(scope, SLOTS if scope.is_capped else scope.bounds[0][0], 0, 0)

    @property
    def limit(self) -> int:
        return self.scope.limits[self.measure]


class Decision(NamedTuple):
    """The result of a limit check.

    `exhausted` is None if the request was admitted. Otherwise it is the limit that refused it, or of several,
    the one that resets last.
    """

    exhausted: LimitStatus | None
    tightest_window: LimitStatus | None
