"""Run a fleet with traffic, a failing target and a call that waits for approval, until Ctrl-C."""

import argparse
import asyncio
import contextlib
import sys

from examples.demo import narration
from examples.demo.narration import console, show
from examples.fleet.processes import REPLICAS, Fleet, running_fleet
from examples.fleet.traffic import send_forever

ROLES = {"dana": "may change things, and approve", "auditor": "a read-only admin", "support-agent": "a user"}


def announce(fleet: Fleet, seconds: float) -> None:
    for number, url in enumerate(fleet.replicas, start=1):
        show(f"replica {number}", url)
    if len(fleet.replicas) == 1:
        show("store", f"embedded. With redis-server on the PATH, {REPLICAS} replicas run.")
    console.print("\nOpen a page, and sign in with one of the keys", style="bold")
    for label, path in (("admin", "/admin"), ("approvals", "/console/approvals"), ("console", "/console")):
        show(label, fleet.replicas[0] + path)
    console.print()
    for user, role in ROLES.items():
        show(user, f"{fleet.keys[user]}  {role}")
    console.print("\ntracker is down, search has lost an endpoint, and report-bot runs into its limit.")
    console.print(f"release-bot waits for approval. Everything stops at Ctrl-C, or after {seconds:g} s.")


async def run(fleet: Fleet, seconds: float) -> None:
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await send_forever(fleet)


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m examples.fleet", description=__doc__)
    parser.add_argument("--seconds", type=float, default=3600, help="stop after this long (default: 3600)")
    seconds = parser.parse_args().seconds
    console.print("Starting the targets, and the gateway in front of them", style="bold")
    try:
        with contextlib.suppress(KeyboardInterrupt), running_fleet() as fleet:
            announce(fleet, seconds)
            asyncio.run(run(fleet, seconds))
    except narration.DemoFailed as failure:
        narration.failure(failure)
        return 1
    narration.closing("Everything has stopped. The configuration was examples/fleet/sidecar.yaml.")
    return 0


sys.exit(main())
