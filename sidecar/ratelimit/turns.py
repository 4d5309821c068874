"""The order in which waiting calls are admitted.

Each replica reports its waiting calls to the others, and each applies this rule to all the reports. It then
admits those of its own calls that would get room. The rule only orders calls: the store's atomic decision
admits them, so a report that is out of date can delay a call but never break a limit.

Users take turns in rounds. A user's round in a scope goes up by one for each of its calls that is admitted,
and the lowest round goes first. Within a round, the oldest call goes first.
"""

import heapq
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple, TypeVar

import orjson

from sidecar.ratelimit.limits import MEASURES, SLOTS

MAX_TURNS = 100  # That one decision looks ahead. It bounds the work, and the tickets that a lane reports.

Counts = Mapping[str, Sequence[int]]  # By scope key, in the order of MEASURES.
_Rounds = dict[tuple[str, str], int]  # By scope key and user.
_K = TypeVar("_K")
_UNUSED = (0,) * len(MEASURES)


class Need(NamedTuple):
    """What a call costs in one scope that has limits."""

    key: str
    cost: int
    limits: Sequence[int]

    def lacks(self, counts: Counts) -> list[int]:
        """The measures that have no room for the call."""
        used = counts.get(self.key, _UNUSED)
        return [
            measure
            for measure, limit in enumerate(self.limits)
            if limit and used[measure] + (1 if measure == SLOTS else self.cost) > limit
        ]


class Lane(NamedTuple):
    """One user's calls on one replica that have the same needs. A ticket is a call's time of arrival."""

    user: str
    needs: Sequence[Need]
    tickets: Sequence[int]

    def fits(self, counts: Counts) -> bool:
        return not any(need.lacks(counts) for need in self.needs)

    def shares(self) -> Iterator[tuple[str, str]]:
        """Where its user has a round: in every scope but the user's own."""
        return ((need.key, self.user) for need in self.needs if need.key != self.user)


class Report(NamedTuple):
    """One replica's waiting calls. `awaited` has the keys of the scopes in which they lack room."""

    lanes: Sequence[Lane]
    awaited: Collection[str]
    counts: Counts
    rounds: _Rounds

    def oldest(self, max_lanes: int) -> "Report":
        """This report with at most `max_lanes` lanes: those whose first calls have waited longest."""
        if len(self.lanes) <= max_lanes:
            return self
        lanes = sorted(self.lanes, key=lambda lane: lane.tickets[0])[:max_lanes]
        keys = {need.key for lane in lanes for need in lane.needs}
        left_out = {lane.user for lane in self.lanes} - {lane.user for lane in lanes}
        counts = {key: used for key, used in self.counts.items() if key in keys}
        rounds = {share: number for share, number in self.rounds.items() if share[1] not in left_out}
        return Report(lanes, [key for key in self.awaited if key in keys], counts, rounds)

    def encode(self) -> bytes:
        lanes = [(user, list(map(tuple, needs)), tickets) for user, needs, tickets in self.lanes]
        rounds = [(*share, number) for share, number in self.rounds.items()]
        return orjson.dumps((lanes, list(self.awaited), self.counts, rounds))

    @classmethod
    def decode(cls, text: bytes) -> "Report":
        lanes, awaited, counts, rounds = orjson.loads(text)
        return cls(
            [Lane(user, list(map(Need._make, needs)), tickets) for user, needs, tickets in lanes],
            awaited,
            counts,
            {(key, user): number for key, user, number in rounds},
        )


class Turns:
    """The rounds of all users who wait in the fleet, and the choice of who goes next."""

    def __init__(self, own: Report, others: Sequence[Report]) -> None:
        reports = (*others, own)  # This replica's counts are the newest, so they come last.
        self.counts = {key: counts for report in reports for key, counts in report.counts.items()}
        self._own = own
        self._lanes = [*own.lanes, *(lane for report in others for lane in report.lanes)]
        self._awaited = {key for report in reports for key in report.awaited}
        self._reported = _highest(item for report in others for item in report.rounds.items())
        self._rounds = _highest([*self._reported.items(), *own.rounds.items()])
        self._last_round = _highest((key, number) for (key, _), number in self._rounds.items())
        self._fitting = {number for number, lane in enumerate(self._lanes) if lane.fits(self.counts)}
        for number, lane in enumerate(self._lanes):
            for share in lane.shares():
                last = self._last_round.setdefault(share[0], 0)
                joined = self._rounds.setdefault(share, last)
                if number not in self._fitting:  # A user who is held back does not save up turns.
                    self._rounds[share] = max(joined, last - 1)

    def choose(self) -> list[int]:
        """Give out the room that is free. Afterwards `counts` includes the calls that got some.

        Returns the index of a lane for each of this replica's calls that got room, in order.
        """
        rounds, chosen = dict(self._rounds), []
        needed = {need.key for lane in self._own.lanes for need in lane.needs}
        queue = [
            (self._round(lane, rounds), lane.tickets[0], number, 0)
            for number, lane in enumerate(self._lanes)
            if number in self._fitting and any(need.key in needed for need in lane.needs)
        ]
        heapq.heapify(queue)
        turns = 0
        while queue and turns < MAX_TURNS:
            queued_round, _, number, position = heapq.heappop(queue)
            lane = self._lanes[number]
            if self._round(lane, rounds) == queued_round:  # Or else another lane of its user had the turn.
                if not lane.fits(self.counts):
                    continue
                self._take_room(lane)
                _advance(rounds, lane)
                turns, position = turns + 1, position + 1
                if number < len(self._own.lanes):
                    chosen.append(number)
            if position < len(lane.tickets):
                heapq.heappush(queue, (self._round(lane, rounds), lane.tickets[position], number, position))
        return chosen

    def rounds_after(self, admitted: Iterable[Lane]) -> _Rounds:
        """The rounds for this replica's next report: its own users', and any that the others lack.

        A user's round is forgotten once it has no waiting call.
        """
        for lane in admitted:
            _advance(self._rounds, lane)
        return {
            share: self._rounds[share]
            for number, lane in enumerate(self._lanes)
            for share in lane.shares()
            if number < len(self._own.lanes) or self._rounds[share] != self._reported.get(share)
        }

    def _round(self, lane: Lane, rounds: _Rounds) -> int:
        """Relative to each scope's last round, so that the rounds of different scopes can be compared."""
        awaited = (share for share in lane.shares() if share[0] in self._awaited)
        return max((rounds[share] - self._last_round[share[0]] for share in awaited), default=0)

    def _take_room(self, lane: Lane) -> None:
        for key, cost, _ in lane.needs:
            *windows, slots = self.counts.get(key, _UNUSED)
            self.counts[key] = (*(count + cost for count in windows), slots + 1)


def _advance(rounds: _Rounds, lane: Lane) -> None:
    for share in lane.shares():
        rounds[share] += 1


def _highest(numbers: Iterable[tuple[_K, int]]) -> dict[_K, int]:
    highest: dict[_K, int] = {}
    for key, number in numbers:
        highest[key] = max(number, highest.get(key, 0))
    return highest
