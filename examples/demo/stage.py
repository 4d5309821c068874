"""The processes that the demo runs against."""

import contextlib
import os
import re
import shlex
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from examples.demo.narration import DemoFailed, console, show

EXAMPLES = Path(__file__).parents[1]
START_TIMEOUT = 60
ANNOUNCED_URL = r"(?:running|listening) on (http://[\d.]+:\d+)"


@dataclass(frozen=True)
class Stage:
    replicas: list[str]
    agent_url: str
    stop_mcp_server: Callable[[], None]


class Program:
    """A child process that ends when `cleanup` does."""

    def __init__(self, cleanup: contextlib.ExitStack, *command: str | Path, **settings: str) -> None:
        # The user's own SIDECAR_* variables and .env file are not meant for the demo.
        env = {name: value for name, value in os.environ.items() if not name.startswith("SIDECAR_")}
        directory = cleanup.enter_context(tempfile.TemporaryDirectory(prefix="sidecar-demo-"))
        self._log = Path(directory, "log")
        with self._log.open("wb") as log:
            self._process = subprocess.Popen(
                command, cwd=directory, env=env | settings, stdin=subprocess.DEVNULL, stdout=log, stderr=log
            )
            cleanup.callback(self.stop)

    def wait_for(self, pattern: str) -> re.Match[str]:
        deadline = time.monotonic() + START_TIMEOUT
        while not (match := re.search(pattern, self._log.read_text())):
            if self._process.poll() is not None or time.monotonic() > deadline:
                command = shlex.join(map(str, self._process.args))
                raise DemoFailed(f"`{command}` did not start:\n{self._log.read_text()}")
            time.sleep(0.05)
        return match

    def url(self) -> str:
        return self.wait_for(ANNOUNCED_URL)[1]

    def stop(self) -> None:
        self._process.kill()
        self._process.wait()


def start_redis(cleanup: contextlib.ExitStack) -> str:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    redis = Program(cleanup, "redis-server", "--bind", "127.0.0.1", "--port", str(port), "--save", "")
    redis.wait_for("Ready to accept connections")
    return f"127.0.0.1:{port}"


@contextlib.contextmanager
def set_stage() -> Iterator[Stage]:
    console.print("Starting an MCP server, an A2A agent and the gateway in front of them", style="bold")
    with contextlib.ExitStack() as cleanup:
        server = Program(cleanup, sys.executable, EXAMPLES / "mcp_server.py", "0")
        agent = Program(cleanup, sys.executable, EXAMPLES / "a2a_agent.py", "0")
        server_url, agent_url = f"{server.url()}/mcp", agent.url()
        show("MCP server", server_url)
        show("A2A agent", agent_url)
        settings = {
            "SIDECAR_MCP_SERVERS__WEATHER__URL": server_url,
            "SIDECAR_AGENTS__PLANNER__URL": agent_url,
        }

        if has_redis := shutil.which("redis-server"):
            settings["SIDECAR_REDIS__ADDRESS"] = start_redis(cleanup)
            # A machine that is busy starting all this must not make a replica give up on Redis.
            settings["SIDECAR_REDIS__TIMEOUT"] = "5s"
            show("Redis", settings["SIDECAR_REDIS__ADDRESS"])
        else:
            show("store", "embedded. With redis-server on the PATH, the demo runs two replicas.")

        serve = [sys.executable, "-m", "sidecar", "serve", "--config", EXAMPLES / "sidecar.yaml"]
        replicas = [
            Program(cleanup, *serve, "--listen", "127.0.0.1:0", **settings)
            for _ in range(2 if has_redis else 1)
        ]
        stage = Stage([replica.url() for replica in replicas], agent_url, server.stop)
        for number, url in enumerate(stage.replicas, start=1):
            show(f"replica {number}", url)
        yield stage
