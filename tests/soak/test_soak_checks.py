"""Each check of the soak passes sound records, and fails on records that show its fault."""

from collections import Counter
from dataclasses import replace

import pytest

from benchmarks.soak import checks
from benchmarks.soak.faults import Fault
from benchmarks.soak.losses import CAUSES
from benchmarks.soak.records import Call, Decision, Episode, Footprint, Grant, Loss, Records, Run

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


APPROVED = Call("approved", "approval", "held1", "guarded", 1, 2, "answered")
WITH_TOKEN = Call("own", "account", "account1", "private", 1, 2, "answered")
APPROVAL = Decision("approved", "approve", is_confirmed=True, sent=1.2, ended=2)
RUNS = [Run("approved", 1.5), Run("own", 1.5, "account1")]


def records(*more_calls, **changes):
    """Two calls that fill the second's limit and the slots, two of the workloads, and whatever is added."""
    calls = [call(0.1, 2), call(0.2, 2), *more_calls]
    sound = Records(
        calls=[*calls, APPROVED, WITH_TOKEN],
        runs=[*RUNS, *(Run(each.mark, each.sent + 0.01) for each in calls)],
        episodes=[],
        logs=["INFO listening"],
        most_held={"u1": 2},
        still_held={"u1": 0},
        footprints=[FOOTPRINT] * 4,
        rested=(FOOTPRINT,) * 2,
        losses=[],
        decisions=[APPROVAL],
        tried=Counter(list(CAUSES)),
        grants=[],
        released_requests=1,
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
    "never reached": records(calls=[call(0.1)], runs=[Run("m0.1", 0.11)]),
    "failed in the calm": records(call(5, outcome="failed")),
    "no answer and no error": records(call(11, outcome="unanswered"), episodes=frozen("redis")),
    "1 still held": records(still_held={"u1": 1}),
    "no slot was ever seen": records(most_held={}),
    "memory grew": records(footprints=[FOOTPRINT] * 3 + [Footprint(93 * checks.MB, 16)]),
    "more descriptors": records(rested=(FOOTPRINT, Footprint(90 * checks.MB, 34))),
    "answered 2 times": records(calls=[APPROVED, APPROVED], runs=RUNS[:1]),
    "token of account2": records(runs=[Run("own", 1.5, "account2")]),
    "token of account1": records(runs=[Run("m0.1", 0.11, "account1")]),
    "no call bore a token": records(runs=[]),
    "ran with no approval": records(decisions=[APPROVAL._replace(verdict="deny")]),
    "approved ran with no": records(decisions=[APPROVAL._replace(sent=1.6)]),
    "no approved call ran": records(runs=[]),
    "kind='approval'": records(decisions=[APPROVAL, APPROVAL._replace(mark="unused")]),
    "kind='promise'": records(losses=[Loss("promise", "", 11, 12)], episodes=frozen("redis")),
    "no parked call was tested": records(tried=Counter()),
    "it got no request": records(released_requests=0),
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


def suffered(kind):
    if kind == "refresh token":
        return {"grants": [Grant("id", "account1", [8, 9.5], reused=9.5)]}
    return {"losses": [Loss(kind, "", 11, 13, ("replica 2",))]}


@pytest.mark.parametrize(
    ("kind", "cause", "no_cause"),
    [
        ("request", [("kill", "replica 2", 2)], [("kill", "replica 3", 2)]),
        ("change", [("freeze", "redis", 2)], [("kill", "target workloads", 2)]),
        ("record", [("kill", "replica 2", 2), ("freeze", "redis", 2)], [("kill", "redis", 2)]),
        ("parked call", [("kill", "target workloads", 2)], [("kill", "replica 3", 2)]),
        ("grant", [("kill", "redis", 2), ("kill", "replica 3", 2)], [("kill", "redis", 2)]),
        ("sign-in", [("kill", "redis", 2)], [("kill", "replica 2", 2)]),
        ("refresh token", [("kill", "replica 3", 2)], [("kill", "redis", 2)]),
        ("refresh token", [("freeze", "replica 3", 6)], [("freeze", "replica 3", 2)]),
        ("request for approval", [("kill", "redis", 2)], [("freeze", "redis", 2)]),
        ("approval", [("kill", "replica 2", 2)], [("kill", "target plain", 2)]),
    ],
)
def test_a_loss_is_excused_only_by_its_own_kind_of_fault_at_its_time(kind, cause, no_cause):
    def unexplained(began, faults):
        episode = Episode(began, began + 2, [Fault(*each) for each in faults])
        return len(problems(records(episodes=[episode], **suffered(kind))))

    assert unexplained(10, cause) == 0
    assert unexplained(10, no_cause) == unexplained(1, cause) == unexplained(15, cause) == 1
