"""After a reload, ending the streams that the new configuration would not have allowed."""

import asyncio

from sidecar.auth import globs
from sidecar.auth.authenticator import presented_key
from sidecar.auth.callers import Caller
from sidecar.pipeline.call import Call
from sidecar.pipeline.exchange import Exchange
from sidecar.pipeline.pipeline import Pipeline
from sidecar.pipeline.snapshot import Snapshot
from sidecar.pipeline.target import Target
from sidecar.protocol.refusal import Refusal

_RECHECK_SECONDS = 0.25
_CHECKS_AT_ONCE = 50  # A check may decode a long token, and there can be thousands of streams.


def end_revoked_streams(pipeline: Pipeline) -> None:
    """A stream is any reply that has begun and not ended, whatever its media type."""
    revoked = Refusal(401, "unauthenticated", "This user's access to the gateway was withdrawn.")
    loop = asyncio.get_running_loop()

    def check(from_before: list[Exchange]) -> None:
        waiting = []  # They may yet become streams.
        for exchange in pipeline.active.intersection(from_before[-_CHECKS_AT_ONCE:]):
            if not exchange.response.has_begun:
                waiting.append(exchange)
            elif exchange.call and not _is_allowed(exchange, exchange.call, pipeline.snapshot):
                exchange.interrupt(revoked)
        del from_before[-_CHECKS_AT_ONCE:]
        if from_before:
            loop.call_soon(check, from_before)
        if waiting:
            loop.call_later(_RECHECK_SECONDS, check, waiting)

    # Not when the verifier was built, because the old one still served then.
    pipeline.snapshot.authenticator.verifier.close_dropped()
    check(list(pipeline.active))


def _is_allowed(exchange: Exchange, call: Call, snapshot: Snapshot) -> bool:
    """A call may finish unless its user is gone. A listening stream never does, so it is checked fully."""
    authenticator, caller, target = snapshot.authenticator, call.caller, call.target
    holder = authenticator.holder(caller, presented_key(exchange.request.headers))
    if not exchange.record.is_listening:  # A key user who has only been given a new key is still there.
        is_configured = not (caller.issuer or caller.is_issued)
        return caller.id in authenticator.callers if is_configured else holder is not None
    if holder is None or holder.id != caller.id or target.key not in snapshot.targets:
        return False
    return _rules(holder, target, snapshot) == _rules(caller, target, exchange.snapshot)


def _rules(caller: Caller, target: Target, snapshot: Snapshot) -> list[object]:
    groups = {group.name for group in caller.groups}
    return [
        *(group.config.tools for group in caller.groups if group.may_reach(target.kind, target.name)),
        *(
            glob
            for rule in snapshot.config.rules
            if not rule.groups or not groups.isdisjoint(rule.groups)
            for glob in rule.tools
            if globs.may_match_tools_of(glob, target.name)
        ),
        *(
            hook
            for hook in snapshot.config.hooks
            if "response" in hook.phases
            and any(globs.may_match_tools_of(glob, target.name) for glob in hook.tools)
        ),
        server.pinned.digests if (server := snapshot.servers.get(target.name)) and server.pinned else None,
    ]
