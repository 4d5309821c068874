"""`sidecar`, with a sampling profiler that SIGUSR1 starts and SIGUSR2 stops.

The timer counts CPU time only. Python handles its signal at the next call or return, so the event loop's
own time counts with the callback that follows it.
"""

import json
import runpy
import signal
from collections import Counter
from pathlib import Path

INTERVAL_SECONDS = 0.002
OUTPUT = "profile.json"

samples = Counter()


def sample(_, frame):
    """Counts the innermost module of the gateway, or "" if only aiohttp is running."""
    while frame:
        module = frame.f_globals.get("__name__", "")
        if module == "sidecar.server.process":  # It runs the event loop.
            break
        if module.startswith("sidecar."):
            samples[module.removeprefix("sidecar.")] += 1
            return
        frame = frame.f_back
    samples[""] += 1


def start(*_):
    signal.setitimer(signal.ITIMER_PROF, INTERVAL_SECONDS, INTERVAL_SECONDS)


def stop(*_):
    signal.setitimer(signal.ITIMER_PROF, 0)
    Path(f"{OUTPUT}.new").write_text(json.dumps(samples))
    Path(f"{OUTPUT}.new").rename(OUTPUT)


if __name__ == "__main__":
    for number, handler in ((signal.SIGPROF, sample), (signal.SIGUSR1, start), (signal.SIGUSR2, stop)):
        signal.signal(number, handler)
    runpy.run_module("sidecar", run_name="__main__", alter_sys=True)
