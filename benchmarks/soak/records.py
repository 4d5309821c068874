"""What a soak leaves behind for the checks. Times are Unix seconds on the one machine's clock."""

import itertools
from collections import Counter
from dataclasses import dataclass, field
from typing import NamedTuple

from benchmarks.soak.plan import GROUP_OF


@dataclass(slots=True)
class Call:
    """One request, as its caller saw it."""

    mark: str
    kind: str
    user: str
    target: str
    sent: float
    ended: float = 0
    # answered, limited, cancelled, failed, held: it needs something of a person first,
    # or unanswered: a reply that looked whole but held no answer.
    outcome: str = "unanswered"
    error: str = ""
    reason: str = ""
    echoes: int = 0
    # The target's clock in the last message that came through, when the call still held its slot.
    last_echo: float = 0
    # A message that came through and belongs to another call.
    stray: dict | None = None

    @property
    def group(self):
        return GROUP_OF.get(self.user)


class Run(NamedTuple):
    """One line of a target's journal."""

    mark: str
    arrived: float
    token_owner: str = ""


class Loss(NamedTuple):
    """Something that went missing between two times. `replicas` are those that it depended on."""

    kind: str
    detail: str
    began: float
    ended: float
    replicas: tuple[str, ...] = ()


class Decision(NamedTuple):
    """On a mark's request for approval. By `ended`, its calls had been sent again and answered."""

    mark: str
    verdict: str
    is_confirmed: bool
    sent: float
    ended: float


@dataclass(eq=False)
class Grant:
    """As the issuer saw it. `uses` has the time of the code's use, and then of each refresh."""

    id: str
    user: str
    uses: list[float] = field(default_factory=list)
    # When the token that came a second time was first used.
    reused: float | None = None


@dataclass
class Notes:
    """What callers write down as they go. `tried` counts what could have been lost, by the kind of loss."""

    calls: list[Call] = field(default_factory=list)
    losses: list[Loss] = field(default_factory=list)
    decisions: list[Decision] = field(default_factory=list)
    tried: Counter[str] = field(default_factory=Counter)
    _numbers: itertools.count = field(default_factory=itertools.count)

    def mark(self):
        return f"m{next(self._numbers)}"


class Episode(NamedTuple):
    """From the start of some faults until their victims serve again."""

    began: float
    ended: float
    faults: list


class Footprint(NamedTuple):
    memory: int
    descriptors: int


@dataclass
class Records:
    calls: list[Call]
    runs: list[Run]
    episodes: list[Episode]
    logs: list[str]
    # What was in use, by name: the most under load, and what was left once the traffic had ended.
    most_held: dict[str, int]
    still_held: dict[str, int]
    # Of the replica that is left alone: each second under load, and at rest before and after.
    footprints: list[Footprint]
    rested: tuple[Footprint, Footprint]
    losses: list[Loss]
    decisions: list[Decision]
    tried: Counter[str]
    grants: list[Grant]
    released_requests: int
    arrivals: dict[str, float] = field(init=False)

    def __post_init__(self):
        self.arrivals = {run.mark: run.arrived for run in self.runs}
