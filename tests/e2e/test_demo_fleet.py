"""The demo fleet shows what it promises, and leaves no process behind."""

import os
import re
import signal
import subprocess
import sys

import httpx

from tests.e2e.test_demo import kill_group
from tests.support.processes import CHECKOUT, block_until


def test_without_redis_it_runs_one_replica_with_a_failure_and_an_approval_until_interrupted(tmp_path):
    with subprocess.Popen(
        [sys.executable, "-u", "-m", "examples.fleet", "--seconds", "60"],
        cwd=CHECKOUT,
        env=os.environ | {"PATH": str(tmp_path)},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        start_new_session=True,
    ) as process:
        try:
            printed = ""
            while "Ctrl-C" not in printed:
                line = process.stdout.readline()
                assert line, printed
                printed += line
            url, key = re.search(r"(\S+)/admin", printed)[1], re.search(r"dana +(\S+)", printed)[1]
            with httpx.Client(
                base_url=url, headers={"Authorization": f"Bearer {key}"}, trust_env=False
            ) as http:
                for query in ("target=tracker&outcome=upstream_error", "target=search&outcome=ok"):
                    block_until(lambda query=query: http.get(f"/admin/api/calls?{query}").json()["calls"])
                [waiting] = block_until(lambda: http.get("/v1/approvals").json()["approvals"])
                assert (waiting["user"], waiting["tool"]) == ("release-bot", "release")
            process.send_signal(signal.SIGINT)
            output, _ = process.communicate()
        finally:
            left_something = kill_group(process.pid)
    assert (process.returncode, left_something) == (0, False), output
    assert "Traceback" not in output
