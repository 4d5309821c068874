"""One scope's request counts, as a list of integers.

The layout is that of the row in `store/redis/lua/windows.lua`, so a reply from Redis needs no converting.
"""

from sidecar.ratelimit import windows

# A count for each window, then UPDATED_AT and CREATED_MS.
WindowCounters = list[int]
# Index of the Unix second of the last update. A count is valid only in the window that holds that second.
UPDATED_AT = len(windows.WINDOWS)
# Index of the time at which Redis created or last restored the row. See `store/redis/lua/restore.lua`.
CREATED_MS = UPDATED_AT + 1


def empty() -> WindowCounters:
    return [0] * (CREATED_MS + 1)


def counts(row: WindowCounters) -> list[int]:
    return row[:UPDATED_AT]


def roll_over(row: WindowCounters, second: int) -> None:
    """Advance the row to `second`, and zero the counts of windows that have ended."""
    if row[UPDATED_AT] < second:
        for window, start in enumerate(windows.starts(second)):
            if row[UPDATED_AT] >= start:
                break  # Each window lies within the next.
            row[window] = 0
        row[UPDATED_AT] = second


def add(row: WindowCounters, cost: int) -> None:
    row[0] += cost  # A loop would take twice as long.
    row[1] += cost
    row[2] += cost
    row[3] += cost
    row[4] += cost


def merge(row: WindowCounters, other: WindowCounters) -> None:
    """Add the counts of `other` to `row`, after advancing both to the later of their times."""
    roll_over(row, other[UPDATED_AT])
    roll_over(other, row[UPDATED_AT])
    for window in range(UPDATED_AT):
        row[window] += other[window]
