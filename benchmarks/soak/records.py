"""What a soak leaves behind for the checks. Times are Unix seconds on the one machine's clock."""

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
    # answered, limited, cancelled, failed, or unanswered: a reply that looked whole but held no answer.
    outcome: str = "unanswered"
    error: str = ""
    echoes: int = 0
    # The target's clock in the last message that came through, when the call still held its slot.
    last_echo: float = 0
    # A message that came through and belongs to another call.
    stray: dict | None = None

    @property
    def group(self):
        return GROUP_OF[self.user]


class Run(NamedTuple):
    """One line of a target's journal."""

    mark: str
    arrived: float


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
    arrivals: dict[str, float] = field(init=False)

    def __post_init__(self):
        self.arrivals = dict(self.runs)
