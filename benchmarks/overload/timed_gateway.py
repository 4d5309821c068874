"""`sidecar`, which also writes to standard error each new longest hold of its event loop.

A hold is the process's CPU time between two runs of a timer. So other programs do not add to it, and it is
up to one interval too high. A collection in a reload's thread counts too, since it stops every thread.
"""

import asyncio
import os
import re
import time

from sidecar.cli import main
from sidecar.server.replica import Replica

INTERVAL = 0.005


def longest_hold(stderr):
    return max(map(float, re.findall(r"loop held for ([\d.]+) s", stderr)))


def watch(before, longest):
    now = time.process_time()
    if now - before > longest:
        os.write(2, b"loop held for %.4f s\n" % (longest := now - before))
    asyncio.get_running_loop().call_later(INTERVAL, watch, now, longest)


async def start_and_watch(replica, start=Replica.start):
    await start(replica)
    watch(time.process_time(), 0)


if __name__ == "__main__":
    Replica.start = start_and_watch
    main(prog_name="sidecar")
