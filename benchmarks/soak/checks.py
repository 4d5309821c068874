"""What must hold after a soak. Each check returns what it saw, and the problems among that."""

import re
from collections import Counter
from statistics import median

from benchmarks.soak.plan import LIMITS

MB = 10**6
ALLOWED_GROWTH = 2 * MB
# Connections to Redis are opened on demand and kept, up to the default `poolSize`.
ALLOWED_DESCRIPTORS = 8
# Sharing is promised to resume this soon after Redis answers again.
RECOVERY_SECONDS = 5
WINDOW_SECONDS = {"requestsPerSecond": 1, "requestsPerMinute": 60}


def no_call_ran_twice(records):
    runs = Counter(run.mark for run in records.runs)
    problems = [f"{mark} ran {times} times" for mark, times in runs.items() if times > 1]
    for call in records.calls:
        if call.outcome == "answered" and not runs[call.mark]:
            problems.append(f"answered, but in no journal: {call}")
        if call.outcome == "limited" and runs[call.mark]:
            problems.append(f"refused, but it ran: {call}")
    return f"{len(records.runs):,} runs in the targets' journals", problems


def no_reply_went_astray(records):
    echoes = sum(call.echoes for call in records.calls)
    problems = [f"got what was not its own: {call}" for call in records.calls if call.stray]
    return f"{echoes:,} results and events bore their caller's mark, user, session and id", problems


def no_limit_was_passed(records):
    outages = [e for e in records.episodes if any(fault.victim == "redis" for fault in e.faults)]
    lines, problems = [], []
    for (kind, name), limits in LIMITS.items():
        ran = [
            call for call in records.calls if getattr(call, kind) == name and call.mark in records.arrivals
        ]
        for measure, limit in limits.items():
            if measure in WINDOW_SECONDS:
                unit, loads = "windows", _per_window(ran, records.arrivals, WINDOW_SECONDS[measure])
            else:
                unit, loads = "admissions", _at_once(ran, records.arrivals)
            checked = [(began, load) for began, ended, load in loads if not _touches(outages, began, ended)]
            full = sum(load == limit for _, load in checked)
            title = f"{kind} {name}, {measure} {limit}"
            most = max((load for _, load in checked), default=0)
            refused = sum(f"limit of {limit} " in call.error for call in records.calls)
            seen = f"{len(checked):>6,} {unit} checked, {full:,} full, highest {most}; {refused:,} refused"
            lines.append(f"{title:<36}{seen}")
            problems += [f"{title}: {load} at {began:.3f}" for began, load in checked if load > limit]
            # Few minutes show as full: some admitted calls are cancelled or fail before they arrive.
            if not full and measure != "requestsPerMinute":
                problems.append(f"{title} was never reached, so it was not tested")
    return "\n".join(["outside Redis faults and the 5 s after them", *lines]), problems


def _per_window(calls, arrivals, seconds):
    """A call was admitted between its sending and its arrival. It counts if one window holds both."""
    windows = Counter(
        call.sent // seconds for call in calls if call.sent // seconds == arrivals[call.mark] // seconds
    )
    return [(window * seconds, (window + 1) * seconds, load) for window, load in windows.items()]


def _at_once(calls, arrivals):
    """A call surely held its slot from its arrival until the last echo that reached its caller."""
    loads, holding = [], []
    for call in sorted((call for call in calls if call.echoes), key=lambda call: arrivals[call.mark]):
        arrived = arrivals[call.mark]
        holding = [*(until for until in holding if until > arrived), call.last_echo]
        loads.append((call.sent, arrived, len(holding)))
    return loads


def _touches(episodes, began, ended):
    return any(began < episode.ended + RECOVERY_SECONDS and episode.began < ended for episode in episodes)


def calls_fail_only_in_faults(records):
    calm = [call for call in records.calls if not _touches(records.episodes, call.sent, call.ended)]
    problems = [f"failed in the calm: {call}" for call in calm if call.outcome == "failed"]
    problems += [f"no answer and no error: {call}" for call in records.calls if call.outcome == "unanswered"]
    return f"{len(calm):,} calls lay in calm stretches", problems


def every_slot_came_back(records):
    problems = [f"{name}: {count} still held" for name, count in records.still_held.items() if count]
    if not any(records.most_held.values()):
        problems.append("no slot was ever seen in Redis, so none was tested")
    most = ", ".join(f"{name} {count}" for name, count in sorted(records.most_held.items()))
    return f"{sum(records.still_held.values())} held at the end; the most seen in Redis: {most}", problems


def footprint_is_flat(records):
    """The first quarter is the warm-up."""
    size = len(records.footprints) // 4
    quarters = [records.footprints[at * size : (at + 1) * size] for at in range(4)]
    memory = [median(sample.memory for sample in quarter) for quarter in quarters]
    descriptors = [median(sample.descriptors for sample in quarter) for quarter in quarters]
    before, after = (footprint.descriptors for footprint in records.rested)
    problems = []
    if memory[3] - memory[1] > ALLOWED_GROWTH:
        problems.append(f"memory grew by {(memory[3] - memory[1]) / MB:.1f} MB after the second quarter")
    if after - before > ALLOWED_DESCRIPTORS:
        problems.append(f"{after - before} more descriptors are open at rest")
    return (
        "replica 1, the median of each quarter of the run\n"
        f"memory       {'  '.join(f'{value / MB:.1f}' for value in memory)} MB\n"
        f"descriptors  {'  '.join(f'{value:.0f}' for value in descriptors)}"
        f"; at rest {before} before, {after} after"
    ), problems


def no_replica_logged_a_bug(records):
    lines = [line for log in records.logs for line in log.splitlines()]
    signs = re.compile("Traceback|hit a bug|never retrieved|never awaited|was destroyed")
    return f"{len(lines):,} log lines", list(filter(signs.search, lines))


CHECKS = [
    no_call_ran_twice,
    no_reply_went_astray,
    no_limit_was_passed,
    calls_fail_only_in_faults,
    every_slot_came_back,
    footprint_is_flat,
    no_replica_logged_a_bug,
]
