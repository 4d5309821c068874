"""The target and the other proxies, each as it would be deployed."""

import json
import os
import sys
from contextlib import closing
from http.client import HTTPConnection

from benchmarks.cost.clients import Called
from tests.support.processes import CHECKOUT, ServerProcess

TOOLS = CHECKOUT / ".tools"
NEVER_REACHED = 10**9


class Target(Called, ServerProcess):
    def command(self):
        return [sys.executable, CHECKOUT / "benchmarks/cost/target.py", self.port]


class Traefik(Called, ServerProcess):
    """A rate limit for each Authorization header in Redis, and the access log written to a file."""

    def __init__(self, target, redis):
        super().__init__({"GOMAXPROCS": "1"})
        limit = {
            "average": NEVER_REACHED // 1000,
            "burst": NEVER_REACHED // 1000,
            "sourceCriterion": {"requestHeaderName": "Authorization"},
            "redis": {"endpoints": [redis.address]},
        }
        routes = {
            "routers": {"mcp": {"rule": "PathPrefix(`/mcp`)", "service": "mcp", "middlewares": ["limit"]}},
            "middlewares": {"limit": {"rateLimit": limit}},
            "services": {"mcp": {"loadBalancer": {"servers": [{"url": target.url}]}}},
        }
        (self.directory / "routes.yaml").write_text(json.dumps({"http": routes}))

    def command(self):
        return [
            TOOLS / "traefik/bin/traefik",
            f"--entrypoints.web.address={self.address}",
            "--providers.file.filename=routes.yaml",
            "--accesslog.format=json",
            "--accesslog.bufferingsize=100",
            "--global.checknewversion=false",
            "--global.sendanonymoususage=false",
        ]

    def is_ready(self):
        """It listens before it has read its routes."""
        if not super().is_ready():
            return False
        with closing(HTTPConnection(self.address)) as connection:
            connection.request("POST", "/mcp", "{}")
            return connection.getresponse().status != 404


class FastMcp(Called, ServerProcess):
    """Its proxy in the cheapest mode: stateless, JSON replies, no key, no limit and no access log."""

    def __init__(self, target):
        super().__init__({"FASTMCP_CHECK_FOR_UPDATES": "off"})
        self._target = target

    def command(self):
        program = (
            f"from fastmcp.server import create_proxy; create_proxy('{self._target.url}/mcp').run('http', "
            f"port={self.port}, stateless_http=True, json_response=True, "
            "show_banner=False, log_level='error')"
        )
        return [TOOLS / "fastmcp/bin/python", "-c", program]


def pin(process, core):
    for thread in os.listdir(f"/proc/{process.pid}/task"):
        os.sched_setaffinity(int(thread), {core})
