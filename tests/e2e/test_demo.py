"""The demo ends by itself, or when interrupted, and leaves no process behind.

The whole demo on two replicas is a step of .ci/run.
"""

import contextlib
import os
import signal
import subprocess
import sys

from tests.support.processes import CHECKOUT


@contextlib.contextmanager
def demo(**env):
    with subprocess.Popen(
        [sys.executable, "-m", "examples.demo"],
        cwd=CHECKOUT,
        env=os.environ | env,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        start_new_session=True,
    ) as process:
        try:
            yield process
        finally:
            left_something = kill_group(process.pid)
    assert not left_something


def kill_group(leader):
    try:
        os.killpg(leader, signal.SIGKILL)
    except ProcessLookupError:
        return False
    return True


def test_without_redis_it_runs_one_replica(tmp_path):
    with demo(PATH=str(tmp_path)) as process:
        output, _ = process.communicate()
    assert process.returncode == 0, output
    assert "replica 2" not in output
    assert "report-bot reached its limit" in output
    assert "the sirens are sounding in Oslo" in output


def test_an_interrupt_in_the_middle_of_a_call_stops_everything():
    with demo() as process:
        assert any("1/4 Lisbon" in line for line in process.stdout)
        process.send_signal(signal.SIGINT)
        output, _ = process.communicate()
    assert process.returncode == 130, output
    assert "Traceback" not in output
