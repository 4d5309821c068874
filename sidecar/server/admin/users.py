"""The callers that the admin API knows: those of the configuration, of issued keys, and of recent tokens."""

from sidecar.auth.callers import Caller, Group
from sidecar.pipeline.snapshot import Snapshot
from sidecar.resources import pacing


async def everyone(snapshot: Snapshot) -> list[Caller]:
    """One caller for each user, by name."""
    authenticator = snapshot.authenticator
    callers = dict(authenticator.callers)
    for key in list(snapshot.controls.keys.by_id.values()):
        if caller := authenticator.user_of(key):
            callers.setdefault(caller.id, caller)
        await pacing.checkpoint()
    return sorted([*callers.values(), *await _with_tokens(snapshot)], key=lambda each: (each.name, each.id))


def groups(snapshot: Snapshot) -> list[Group]:
    return sorted(snapshot.authenticator.groups.values(), key=lambda group: group.name)


async def named(snapshot: Snapshot, name: str) -> list[Caller]:
    """Every caller that a block on this `user` would match. A key user comes once for each key."""
    authenticator = snapshot.authenticator
    configured = [caller for caller in authenticator.callers.values() if caller.name == name]
    issued = filter(None, map(authenticator.owner, snapshot.controls.keys.of_user(name)))
    return [*configured, *issued, *await _with_tokens(snapshot, name)]


async def _with_tokens(snapshot: Snapshot, name: str = "") -> list[Caller]:
    callers = []
    for user in await snapshot.controls.token_users.all() if snapshot.authenticator.verifier.issuers else ():
        if name in ("", user.name, user.subject) and (caller := snapshot.authenticator.token_caller(user)):
            callers.append(caller)
        await pacing.checkpoint()
    return callers
