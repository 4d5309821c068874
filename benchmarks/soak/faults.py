"""The seeded schedule of kills and freezes."""

import asyncio
import time
from typing import NamedTuple

from benchmarks.soak.records import Episode

CALM_START = 5
# A killed replica's leases have lapsed by the end, so a slot that is still held then has leaked.
CALM_END = 30


class Fault(NamedTuple):
    harm: str
    victim: str
    seconds: float


def schedule(random, victims, seconds):
    """Yields a time and the faults that begin then. Each victim meets each harm before any comes again."""
    at, deck = CALM_START, []
    while True:
        if not deck:
            deck = [(harm, victim) for harm in ("kill", "freeze") for victim in victims]
            random.shuffle(deck)
        drawn = {victim: harm for harm, victim in deck[: random.choice([1, 1, 2])]}
        deck = [(harm, victim) for harm, victim in deck if drawn.get(victim) != harm]
        # Otherwise no whole minute of a full run might be free of Redis faults, and none could be checked.
        if 240 < at < 420:
            drawn.pop("redis", None)
        faults = [Fault(harm, victim, random.uniform(0.5, 6)) for victim, harm in drawn.items()]
        ends = at + max((fault.seconds for fault in faults), default=0)
        if ends > seconds - CALM_END:
            return
        if faults:
            yield at, faults
            at = ends + random.uniform(8, 14)


async def inflict(planned, processes):
    began, episodes = time.time(), []
    for at, faults in planned:
        await asyncio.sleep(began + at - time.time())
        struck = time.time()
        await asyncio.gather(
            *(asyncio.to_thread(_strike, fault, processes[fault.victim]) for fault in faults)
        )
        episodes.append(Episode(struck, time.time(), faults))
    return episodes


def _strike(fault, process):
    harm, heal = (process.kill, process.start) if fault.harm == "kill" else (process.freeze, process.thaw)
    harm()
    time.sleep(fault.seconds)
    heal()
