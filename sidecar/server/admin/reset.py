"""Closing a target's breaker, or setting a user's counts to zero."""

from sidecar.config.section import Section
from sidecar.health.rules import Observation, Signal
from sidecar.health.tracker import HealthTracker
from sidecar.pipeline.exchange import Exchange
from sidecar.pipeline.snapshot import Snapshot
from sidecar.pipeline.target import Target
from sidecar.ratelimit import windows
from sidecar.ratelimit.limits import Scope
from sidecar.server.admin import changes, inputs, users
from sidecar.server.admin.changes import Changes, Done
from sidecar.store.interface import Store, StoreDown
from sidecar.store.records import Record, Records

MAX_RESETS = 10_000  # The scopes that were reset in the current month.
_MAX_SCOPES = 90  # One write takes their new records and their old ones.


class Reset(Section):
    breaker: inputs.Text | None = None
    usage: inputs.Text | None = None


class Resets:
    """A reset of usage is also a record, so that replicas repeat it on a Redis that has lost it."""

    def __init__(self, changes: Changes, records: Records, store: Store, health: HealthTracker) -> None:
        self._changes = changes
        self._store = store
        self._health = health
        self._resets = records.replicated("resets", max_size=MAX_RESETS, on_change=self._tell_store)

    async def reset(self, exchange: Exchange, wanted: Reset) -> Done:
        if wanted.breaker and not wanted.usage:
            return Done(await self._reset_breaker(exchange, wanted.breaker))
        if wanted.usage and not wanted.breaker:
            return Done(await self._reset_usage(exchange, wanted.usage))
        raise inputs.invalid("body", "set either breaker or usage")

    async def _reset_breaker(self, exchange: Exchange, name: str) -> list[str]:
        """A success closes a breaker in every release, so that is what it records."""
        target = _target(exchange.snapshot, name)
        if target is None:
            raise inputs.invalid("breaker", f"there is no target {name[:80]!r}; write mcp/NAME or agent/NAME")
        await self._changes.catch_up()
        await self._health.sync()
        for key in {target.key, *(endpoint.health_key for endpoint in target.endpoints)}:
            state, now = self._health.state(key), self._store.now()
            if state.open_until or state.absences.length:  # One that never failed stays `unknown`.
                at = max(now, state.checked_at)
                self._health.observe(key, Observation(Signal.OK, at, at, 0.0, source="reset"))
        await self._health.sync()
        with changes.storing():
            if not self._store.up:
                raise StoreDown("Redis is unavailable")
        return await self._changes.write(exchange, "reset", {"breaker": name})

    async def _reset_usage(self, exchange: Exchange, name: str) -> list[str]:
        await self._changes.catch_up()
        scopes = await _scopes(exchange.snapshot, name)
        rest_of_month = windows.seconds_left(int(self._store.now()))[-1]
        with changes.storing():
            times = {scope.key: await self._store.reset_usage(scope) for scope in scopes}
        return await self._changes.write(
            exchange,
            "reset",
            {"usage": name},
            add=[
                self._resets.new({"scope": key, "at": at}, expires_in=rest_of_month)
                for key, at in times.items()
            ],
            delete=[record for record in self._resets if str(record.value.get("scope")) in times],
        )

    def _tell_store(self, added: list[Record], removed: list[Record]) -> None:
        latest: dict[str, int] = {}
        for record in self._resets:
            match record.value:
                case {"scope": str(key), "at": int(at)} if 0 < at < 2**53:
                    latest[key] = max(at, latest.get(key, 0))
        self._store.remember_resets(latest)


def _target(snapshot: Snapshot, name: str) -> Target | None:
    kind, _, own_name = name.partition("/")
    return snapshot.targets.get(f"{'agent' if kind == 'a2a' else kind}:{own_name}")


async def _scopes(snapshot: Snapshot, name: str) -> list[Scope]:
    if callers := await users.named(snapshot, name):
        return list({caller.id: caller.scope for caller in callers}.values())[:_MAX_SCOPES]
    if group := snapshot.authenticator.groups.get(name.removeprefix("group/")):
        return [group.scope]
    if target := _target(snapshot, name):
        return [target.scope, *(scope for _, scope in target.tool_scopes)][:_MAX_SCOPES]
    problem = f"there is no user {name[:80]!r}; write a user's name, group/NAME, mcp/NAME or agent/NAME"
    raise inputs.invalid("usage", problem)
