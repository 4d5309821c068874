"""A user's counts against the limits that apply to all their calls."""

from typing import NamedTuple

from sidecar.auth.callers import Caller
from sidecar.ratelimit import windows
from sidecar.ratelimit.limits import MEASURES, SLOTS
from sidecar.store.interface import Store

_LABELS = ("This second", "This minute", "This hour", "Today", "This month", "At once")
_ALWAYS_COUNTED = ("minute", "day")


class Usage(NamedTuple):
    """`group` is empty for the user's own count. A `limit` or `resets_in` of 0 is none."""

    group: str
    label: str
    used: int
    limit: int
    resets_in: int


async def usage_of(caller: Caller, store: Store) -> list[Usage]:
    scopes = [caller.scope, *(group.scope for group in caller.groups if group.scope.bounds)]
    seconds_left = windows.seconds_left(int(store.now()))
    return [
        Usage(
            "" if scope is caller.scope else scope.name,
            _LABELS[measure],
            counts[measure],
            limit,
            0 if measure == SLOTS else seconds_left[measure],
        )
        for scope, counts in zip(scopes, await store.usage(scopes), strict=True)
        for measure, limit in enumerate(scope.limits)
        if limit or (scope is caller.scope and MEASURES[measure] in _ALWAYS_COUNTED)
    ]
