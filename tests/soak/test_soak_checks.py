"""Each check of the soak passes sound records, and fails on records that show its fault."""

from dataclasses import replace

import pytest

from benchmarks.soak import checks
from benchmarks.soak.faults import Fault
from benchmarks.soak.records import Call, Episode, Footprint, Records, Run

FOOTPRINT = Footprint(90 * checks.MB, 16)


@pytest.fixture(autouse=True)
def limits(monkeypatch):
    limits = {("user", "u1"): {"requestsPerSecond": 2, "requestsPerMinute": 4, "maxConcurrent": 2}}
    monkeypatch.setattr(checks, "LIMITS", limits)


def call(sent, seconds=0.05, outcome="answered", **fields):
    ended = sent + seconds
    return Call(
        f"m{sent}", "direct", "u1", "plain", sent, ended, outcome, echoes=1, last_echo=ended, **fields
    )


def records(*more_calls, **changes):
    """Two calls that fill the second's limit and the slots, and whatever is added to them."""
    calls = [call(0.1, 2), call(0.2, 2), *more_calls]
    runs = [Run(each.mark, each.sent + 0.01) for each in calls]
    sound = Records(
        calls, runs, [], ["INFO listening"], {"u1": 2}, {"u1": 0}, [FOOTPRINT] * 4, (FOOTPRINT,) * 2
    )
    return replace(sound, **changes)


def problems(records):
    return [problem for check in checks.CHECKS for problem in check(records)[1]]


def frozen(victim):
    return [Episode(10, 12, [Fault("freeze", victim, 2)])]


BURST = [call(13.1), call(13.2), call(13.3)]
DOCTORED = {
    "ran 2 times": records(runs=[Run("m0.1", 0.11), Run("m0.2", 0.21), Run("m0.2", 0.22)]),
    "in no journal": records(runs=[]),
    "refused, but it ran": records(call(5, outcome="limited")),
    "not its own": records(call(5, stray={"id": 1})),
    "requestsPerSecond 2: 3": records(*BURST, episodes=frozen("replica 2")),
    "requestsPerMinute 4: 5": records(call(10), call(20), call(30)),
    "maxConcurrent 2: 3": records(call(1.5)),
    "never reached": records(calls=[call(0.1)]),
    "failed in the calm": records(call(5, outcome="failed")),
    "no answer and no error": records(call(11, outcome="unanswered"), episodes=frozen("redis")),
    "1 still held": records(still_held={"u1": 1}),
    "no slot was ever seen": records(most_held={}),
    "memory grew": records(footprints=[FOOTPRINT] * 3 + [Footprint(93 * checks.MB, 16)]),
    "more descriptors": records(rested=(FOOTPRINT, Footprint(90 * checks.MB, 25))),
    "Traceback": records(logs=["Traceback (most recent call last):"]),
    "hit a bug": records(logs=["ERROR Request 1 hit a bug: KeyError"]),
}


def test_sound_records_pass():
    assert problems(records()) == []


@pytest.mark.parametrize("sign", DOCTORED)
def test_doctored_records_fail(sign):
    assert any(sign in problem for problem in problems(DOCTORED[sign]))


def test_a_redis_fault_excuses_the_windows_that_it_touched():
    assert problems(records(*BURST, episodes=frozen("redis"))) == []
