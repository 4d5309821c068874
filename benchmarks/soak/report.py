"""Printing what happened, and each check's verdict."""

import textwrap
from collections import Counter

from benchmarks.soak.checks import CHECKS

OUTCOMES = ("answered", "limited", "held", "cancelled", "failed")
PROBLEMS_SHOWN = 5


def print_faults(episodes):
    harms = Counter((fault.victim, fault.harm) for episode in episodes for fault in episode.faults)
    _print_table("victim", harms, ("kill", "freeze"))


def print_calls(calls):
    _print_table(f"{len(calls):,} calls", Counter((call.kind, call.outcome) for call in calls), OUTCOMES)


def print_verdicts(records, drills):
    """Says whether every check passed."""
    passed = True
    print()
    for name, (seen, problems) in ({check.__name__: check(records) for check in CHECKS} | drills).items():
        passed &= not problems
        lines = [f"{name.replace('_', ' ')}: {seen}", *problems[:PROBLEMS_SHOWN]]
        if len(problems) > PROBLEMS_SHOWN:
            lines.append(f"and {len(problems) - PROBLEMS_SHOWN:,} more")
        print("FAIL " if problems else "ok   ", textwrap.indent("\n".join(lines), " " * 8).lstrip())
    return passed


def _print_table(title, counts, columns):
    print(f"\n{title:<18}" + "".join(f"{column:>11}" for column in columns))
    for row in sorted({row for row, _ in counts}):
        print(f"{row:<18}" + "".join(f"{counts[row, column]:>11,}" for column in columns))
