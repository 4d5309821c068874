"""What must hold after a soak. Each check returns what it saw, and the problems among that."""

import math
import re
from collections import Counter
from statistics import median

from benchmarks.soak.losses import every_loss_has_its_fault
from benchmarks.soak.plan import LIMITS, RECOVERY_SECONDS

MB = 10**6
ALLOWED_GROWTH = 2 * MB
# Connections to Redis are opened on demand and kept, up to the default `poolSize` for limits,
# as many for records, and one for the bus.
ALLOWED_DESCRIPTORS = 17
WINDOW_SECONDS = {"requestsPerSecond": 1, "requestsPerMinute": 60}


def no_call_ran_twice(records):
    runs = Counter(run.mark for run in records.runs)
    problems = [f"{mark} ran {times} times" for mark, times in runs.items() if times > 1]
    answers = Counter(call.mark for call in records.calls if call.outcome == "answered")
    problems += [f"{mark} was answered {times} times" for mark, times in answers.items() if times > 1]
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


def each_call_bore_its_own_token(records):
    calls = {call.mark: call for call in records.calls}
    problems = []
    for run in records.runs:
        call = calls[run.mark]
        if run.token_owner != (call.user if call.target == "private" else ""):
            problems.append(f"bore the token of {run.token_owner or 'nobody'}: {call}")
    if not (with_token := sum(bool(run.token_owner) for run in records.runs)):
        problems.append("no call bore a token, so none was tested")
    return f"{with_token:,} runs with a user's token", problems


def only_approved_calls_ran(records):
    """That each ran at most once is `no_call_ran_twice`, since racing calls share their mark."""
    approved = {each.mark: each.sent for each in records.decisions if each.verdict == "approve"}
    calls = [call for call in records.calls if call.kind == "approval"]
    ran = {call.mark for call in calls} & records.arrivals.keys()
    problems = [
        f"{mark} ran with no approval"
        for mark in sorted(ran)
        if records.arrivals[mark] < approved.get(mark, math.inf)
    ]
    if not ran:
        problems.append("no approved call ran, so none was tested")
    denied = len(records.decisions) - len(approved)
    return (
        f"{len(calls):,} calls, {len(approved):,} approvals, {denied:,} denials, {len(ran):,} runs",
        problems,
    )


def the_released_replica_took_part(records):
    """The other checks cover its calls."""
    problems = [] if records.released_requests else ["it got no request, so it was not tested"]
    return f"{records.released_requests:,} requests", problems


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
    each_call_bore_its_own_token,
    only_approved_calls_ran,
    the_released_replica_took_part,
    no_limit_was_passed,
    calls_fail_only_in_faults,
    every_loss_has_its_fault,
    every_slot_came_back,
    footprint_is_flat,
    no_replica_logged_a_bug,
]
