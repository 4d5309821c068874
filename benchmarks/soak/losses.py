"""Which faults the manual says can lose what, and the check that nothing else did."""

from collections import Counter
from collections.abc import Callable
from typing import NamedTuple

from benchmarks.soak.plan import RECOVERY_SECONDS, TOKEN_SECONDS, WORKLOAD_TARGET
from benchmarks.soak.records import Loss

# From the issuer's use of a refresh token until its successor is stored, on a busy machine.
REFRESH_SECONDS = 1.5
# Another replica takes over a refresh 5 s after the last sign of life, which comes twice a second.
TAKEOVER_SECONDS = 4.5


def _redis_or_own_replica(loss, faults):
    return any(fault.victim in ("redis", *loss.replicas) for fault in faults)


def _anything_on_its_way(loss, faults):
    return any(fault.victim in ("redis", f"target {WORKLOAD_TARGET}", *loss.replicas) for fault in faults)


def _flush(loss, faults):
    """The soak's Redis keeps nothing on disk."""
    return any((fault.harm, fault.victim) == ("kill", "redis") for fault in faults)


def _start_without_redis(loss, faults):
    restarted = any(fault.harm == "kill" and fault.victim in loss.replicas for fault in faults)
    return restarted and any(fault.victim == "redis" for fault in faults)


def _replica_gone(loss, faults):
    replicas = (fault for fault in faults if fault.victim.startswith("replica"))
    return any(fault.harm == "kill" or fault.seconds > TAKEOVER_SECONDS for fault in replicas)


def _flush_and_replica(loss, faults):
    """Replicas put grants back, so the one that has the latest tokens must be missing too."""
    return _flush(loss, faults) and any(fault.victim.startswith("replica") for fault in faults)


class Cause(NamedTuple):
    """The faults may have ended up to `before` seconds before the loss, or begun up to `after` after it."""

    fits: Callable
    before: float = RECOVERY_SECONDS
    after: float = 0

    def explains(self, loss, episode):
        is_near = episode.began < loss.ended + self.after and loss.began - self.before < episode.ended
        return is_near and self.fits(loss, episode.faults)


CAUSES = {
    "request": [Cause(_redis_or_own_replica)],
    # docs/records.md. A change to keys or blocks is late, or an old key or block is not known.
    "change": [Cause(_redis_or_own_replica)],
    "record": [Cause(_start_without_redis)],
    # docs/one-endpoint.md
    "parked call": [Cause(_anything_on_its_way)],
    # docs/credentials.md and docs/sign-in.md. A refresh token that came twice is dated by its first use.
    "grant": [Cause(_flush_and_replica, before=REFRESH_SECONDS)],
    "sign-in": [Cause(_flush, before=REFRESH_SECONDS)],
    "refresh token": [
        Cause(_replica_gone, before=0, after=REFRESH_SECONDS),
        Cause(_flush_and_replica, before=0, after=TOKEN_SECONDS + REFRESH_SECONDS),
    ],
    # docs/approvals.md. An approval is spent before its call is sent, so a call that fails loses it.
    "request for approval": [Cause(_flush, before=0)],
    "approval": [Cause(_anything_on_its_way)],
}


def every_loss_has_its_fault(records):
    """A loss of a kind that `CAUSES` lacks has no excuse."""
    approved = [each for each in records.decisions if each.verdict == "approve" and each.is_confirmed]
    refreshes = sum(len(grant.uses[1:]) for grant in records.grants)
    tried = records.tried + Counter({"approval": len(approved), "refresh token": refreshes})
    losses = [*records.losses, *_unused_approvals(approved, records.arrivals), *_reuses(records.grants)]
    problems = [f"no fault explains {loss}" for loss in losses if not _is_explained(loss, records.episodes)]
    problems += [f"no {kind} was tested" for kind in CAUSES if not tried[kind]]
    lost = Counter(loss.kind for loss in losses)
    lines = [f"{kind:<22}{lost[kind]:>6,} of {tried[kind]:,}" for kind in CAUSES]
    return "\n".join(["lost, of those tried", *lines]), problems


def _unused_approvals(approved, arrivals):
    everywhere = ("replica 2", "replica 3")  # Its calls race on all replicas, of which these get faults.
    return [
        Loss("approval", each.mark, each.sent, each.ended, everywhere)
        for each in approved
        if each.mark not in arrivals
    ]


def _reuses(grants):
    return [
        Loss("refresh token", f"of {grant.user}, sent twice", grant.reused, grant.reused)
        for grant in grants
        if grant.reused is not None
    ]


def _is_explained(loss, episodes):
    return any(cause.explains(loss, episode) for cause in CAUSES.get(loss.kind, ()) for episode in episodes)
