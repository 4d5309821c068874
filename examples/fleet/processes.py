"""Starting the fleet and its targets, all on loopback."""

import contextlib
import secrets
import shutil
import signal
import socket
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from examples.demo.stage import EXAMPLES, Program, start_redis

HERE = Path(__file__).parent
REPLICAS = 3
USERS = ("dana", "auditor", "support-agent", "report-bot", "release-bot")  # As in sidecar.yaml.


class Fleet(NamedTuple):
    replicas: list[str]
    keys: dict[str, str]  # By user. They are new each time.


@contextlib.contextmanager
def running_fleet() -> Iterator[Fleet]:
    # Every way of being stopped becomes Ctrl-C, which asyncio and this function both clean up after.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    for ending in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(ending, lambda *_: signal.raise_signal(signal.SIGINT))
    keys = {user: f"demo-{secrets.token_hex(12)}" for user in USERS}
    with contextlib.ExitStack() as cleanup:
        servers = Program(cleanup, sys.executable, HERE / "servers.py")
        agent = Program(cleanup, sys.executable, EXAMPLES / "a2a_agent.py", "0")
        dead = _refusing_url(cleanup)
        settings = {f"{user.upper().replace('-', '_')}_KEY": key for user, key in keys.items()} | {
            "ENCRYPTION_KEY": secrets.token_hex(32),
            "SIDECAR_MCP_SERVERS__FILES__URL": f"{servers.url()}/files/mcp",
            "SIDECAR_MCP_SERVERS__SEARCH__URLS": f"{servers.url()}/search/mcp, {dead}/search/mcp",
            "SIDECAR_MCP_SERVERS__DEPLOY__URL": f"{servers.url()}/deploy/mcp",
            "SIDECAR_MCP_SERVERS__TRACKER__URL": f"{dead}/tracker/mcp",
            "SIDECAR_AGENTS__PLANNER__URL": agent.url(),
        }
        if has_redis := shutil.which("redis-server"):
            settings |= {"SIDECAR_REDIS__ADDRESS": start_redis(cleanup), "SIDECAR_REDIS__TIMEOUT": "5s"}
        serve = [sys.executable, "-m", "sidecar", "serve", "--config", HERE / "sidecar.yaml"]
        replicas = [
            Program(cleanup, *serve, "--listen", "127.0.0.1:0", **settings)
            for _ in range(REPLICAS if has_redis else 1)
        ]
        yield Fleet([replica.url() for replica in replicas], keys)


def _refusing_url(cleanup: contextlib.ExitStack) -> str:
    """Its port is taken and not listened on, so no other program can answer there."""
    reserved = cleanup.enter_context(socket.socket())
    reserved.bind(("127.0.0.1", 0))
    return f"http://127.0.0.1:{reserved.getsockname()[1]}"
