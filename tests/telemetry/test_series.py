"""The gateway's lean series give the same text as the Prometheus library's own."""

import prometheus_client as library
from hypothesis import given
from hypothesis import strategies as st

from sidecar.telemetry.series import Counter, Histogram

BOUNDS = (0.0005, 0.25, 1, 300)
NAMES = st.sampled_from(["weather", 'quo"te', "né\n"])


def exposed(collector):
    lines = library.generate_latest(collector).decode().splitlines()
    return [line for line in lines if "_created" not in line]


@given(st.lists(st.tuples(NAMES, st.sampled_from([200, 429]), st.integers(0, 3))))
def test_counters_agree(steps):
    ours = Counter("calls_total", "Calls.", ["target", "status"])
    theirs = library.Counter("calls_total", "Calls.", ["target", "status"], registry=None)
    for target, status, amount in steps:
        ours.add(target, status, amount=amount)
        theirs.labels(target, status).inc(amount)
    assert exposed(ours) == exposed(theirs)


@given(st.lists(st.tuples(NAMES, st.sampled_from(BOUNDS) | st.floats(0, 1000))))
def test_histograms_agree(observations):
    ours = Histogram("wait_seconds", "Waits.", ["target"], BOUNDS)
    theirs = library.Histogram("wait_seconds", "Waits.", ["target"], buckets=BOUNDS, registry=None)
    for target, seconds in observations:
        ours.observe(seconds, target)
        theirs.labels(target).observe(seconds)
    assert exposed(ours) == exposed(theirs)


def test_a_histogram_without_labels_shows_before_its_first_value():
    theirs = library.Histogram("wait_seconds", "Waits.", buckets=BOUNDS, registry=None)
    assert exposed(Histogram("wait_seconds", "Waits.", [], BOUNDS)) == exposed(theirs)
