"""The admission rule, over counts in memory. `lua/admit.lua` applies the same rule in Redis."""

from sidecar.state import windows
from sidecar.state.limits import SLOTS, Charge, Standing, Verdict

_SLOT_RETRY_SECONDS = 1


class Tally:
    """One scope's counts. A count holds as long as `at` lies within its window."""

    __slots__ = ("at", "born", "counts")

    def __init__(self) -> None:
        self.at = 0
        self.counts = [0] * (SLOTS + 1)
        self.born = 0  # Which life of the scope's tally in Redis these counts came from.

    def turn(self, second: int) -> None:
        if self.at < second:
            for window, start in enumerate(windows.starts(second)):
                if self.at >= start:
                    break  # Each window lies within the next.
                self.counts[window] = 0
            self.at = second

    def add(self, cost: int) -> None:
        second, minute, hour, day, month, slots = self.counts
        self.counts[:] = second + cost, minute + cost, hour + cost, day + cost, month + cost, slots

    def absorb(self, other: "Tally") -> None:
        self.turn(other.at)
        other.turn(self.at)
        for window in range(SLOTS):
            self.counts[window] += other.counts[window]


class Ledger:
    def __init__(self) -> None:
        self.tallies: dict[str, Tally] = {}
        self.leases: dict[str, Charge] = {}
        self._month = 0

    def tally(self, key: str, second: int) -> Tally:
        tally = self.tallies.get(key) or self._begin_tally(key, second)
        if tally.at < second:
            tally.turn(second)
        return tally

    def adopt(self, key: str, row: list[int], second: int) -> Tally:
        """Take over a tally as lua/windows.lua stores it, which says nothing of slots."""
        tally = self.tallies.get(key) or self._begin_tally(key, second)
        tally.born, tally.at = row.pop(), row.pop()
        row.append(0)
        tally.counts[:] = row  # In place: a new list for each caller would keep the cycle collector busy.
        if tally.at < second:
            tally.turn(second)
        return tally

    def admit(self, charge: Charge, second: int) -> Verdict:
        """Take the charge from every scope, or from none."""
        resets = (*windows.seconds_left(second), _SLOT_RETRY_SECONDS)
        tallies = []
        exhausted = tightest = None
        for scope, cost in charge.costs:
            tally = self.tally(scope.key, second)
            tallies.append((tally, scope, cost))
            for measure, limit in scope.bounds:
                reset = resets[measure]
                left = limit - tally.counts[measure]
                after = left - (1 if measure == SLOTS else cost)
                if after < 0 and (exhausted is None or reset > exhausted.reset):
                    exhausted = Standing(scope, measure, max(left, 0), reset)
                if measure != SLOTS and (tightest is None or (after, -reset) < (tightest[2], -tightest[3])):
                    tightest = (scope, measure, after, reset)
        if exhausted is not None:
            if exhausted.measure != SLOTS:
                return Verdict(exhausted, exhausted)
            return Verdict(exhausted, tightest and self._untouched(Standing(*tightest), second))

        for tally, scope, cost in tallies:
            tally.add(cost)
            if scope.limits[SLOTS]:
                tally.counts[SLOTS] += 1
                self.leases[charge.lease] = charge
        return Verdict(None, tightest and Standing(*tightest))

    def release(self, charge: Charge) -> None:
        if self.leases.pop(charge.lease, None) is not None:
            for scope in charge.capped:
                counts = self.tallies[scope.key].counts
                counts[SLOTS] = max(counts[SLOTS] - 1, 0)

    def count_own_slots_only(self) -> None:
        """Other replicas' slots cannot be seen to end, so they are not held against anyone."""
        for tally in self.tallies.values():
            tally.counts[SLOTS] = 0
        for charge in self.leases.values():
            for scope in charge.capped:
                self.tallies[scope.key].counts[SLOTS] += 1

    def _untouched(self, standing: Standing, second: int) -> Standing:
        used = self.tally(standing.scope.key, second).counts[standing.measure]
        return standing._replace(remaining=max(standing.limit - used, 0))

    def _begin_tally(self, key: str, second: int) -> Tally:
        self._forget_past_months(second)
        tally = self.tallies[key] = Tally()
        return tally

    def _forget_past_months(self, second: int) -> None:
        month = windows.starts(second)[-1]
        if month > self._month:
            self._month = month
            leased = {scope.key for charge in self.leases.values() for scope in charge.capped}
            self.tallies = {k: t for k, t in self.tallies.items() if t.at >= month or k in leased}
