"""Which processes there are, as `ps` would tell."""

from pathlib import Path

import pytest


def _status(pid):
    """The state and the parent of a process, or None if there is none."""
    if not Path("/proc/self").exists():
        pytest.skip("needs /proc, as Linux has it")
    try:
        state, parent, *_ = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    except (FileNotFoundError, ProcessLookupError):
        return None
    return state, int(parent)


def is_running(pid):
    """An orphan that has died counts as gone, since not every container has an init to reap it."""
    status = _status(pid)
    return status is not None and status[0] != "Z"


def children_of(parent):
    """Those that were never reaped are included."""
    _status(parent)
    pids = (int(entry.name) for entry in Path("/proc").iterdir() if entry.name.isdigit())
    return {pid for pid in pids if (status := _status(pid)) and status[1] == parent}
