"""The official MCP conformance suite, straight at a server and then through two replicas behind a balancer.

Every check that passes straight at the server must pass on each route through the gateway, whether the
suite scores it or not. `make conformance` installs what this needs. Arguments choose routes by name.
`auth` runs the scenarios in which the gateway is the OAuth client.
"""

import asyncio
import json
import re
import subprocess
import sys
import tempfile
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from tests.conformance import auth
from tests.support.balancer import BalancerProcess
from tests.support.everything_server import EverythingServer
from tests.support.processes import CHECKOUT, GatewayProcess, running
from tests.support.redis_server import RedisServer

SUITE = CHECKOUT / ".tools/conformance/node_modules/.bin/conformance"
REVISIONS = ("2025-11-25", "2026-07-28")
DEFAULT_ROUTES = ("proxied", "combined", "command")
# Where the gateway is itself the MCP server, it sends a quick answer as JSON and never closes a call's stream
# to be polled. The spec allows both, and the suite counts no failure for them.
OPTIONAL = (
    "server-sse-streams-functional",
    "server-sse-disconnect-resume",
    "server-sse-priming-event",
    "server-sse-retry-field",
)
_UNSCORED = re.compile(r"^  [✓✗] (\S+) \(", re.MULTILINE)
_SCENARIO_FOLDER = re.compile(r"server-(.+)-\d{4}-\d\d-\d\dT.*")


@dataclass
class Run:
    checks: dict[str, list[dict]]  # By scenario.
    required: set[str]
    conforms: bool

    @property
    def passed(self):
        """A scenario may make several checks under one id, so they are counted."""
        return Counter(
            (scenario, check["id"])
            for scenario, checks in self.checks.items()
            for check in checks
            if check["status"] == "SUCCESS"
        )

    def failures(self, scenario):
        return [check for check in self.checks.get(scenario, ()) if check["status"] == "FAILURE"]

    def __str__(self):
        clean = sum(not self.failures(scenario) for scenario in self.required)
        return f"{clean} of {len(self.required)} required scenarios, {self.passed.total()} checks passed"


def run_suite(url, revision):
    with tempfile.TemporaryDirectory() as results:
        command = [SUITE, "server", "--url", url, "--requirements", revision, "--output-dir", results]
        suite = subprocess.run(command, capture_output=True, encoding="utf-8", timeout=600)
        checks = {
            _SCENARIO_FOLDER.fullmatch(file.parent.name)[1]: json.loads(file.read_bytes())
            for file in Path(results).glob("*/checks.json")
        }
    if not checks:
        sys.exit(f"The suite did not run:\n{suite.stdout}{suite.stderr}")
    return Run(checks, checks.keys() - set(_UNSCORED.findall(suite.stdout)), suite.returncode == 0)


def compare(label, direct, through, is_served=False):
    """Print a result and whatever the gateway lost. True if it lost nothing."""
    print(f"{label} {through}")
    lost = [each for each in direct.passed - through.passed if not (is_served and each[1] in OPTIONAL)]
    for scenario, check_id in sorted(lost):
        print(f"  lost through the gateway: {scenario}: {check_id}")
    clean = {scenario for scenario in direct.checks if not direct.failures(scenario)}
    for scenario in sorted(through.required | clean):
        for check in through.failures(scenario):
            print(f"  failed: {scenario}: {check['id']}: {check.get('errorMessage')}")
    return through.conforms and not lost and not any(map(through.failures, clean))


def run_route(redis, revision, name, entry, path):
    """One run through a new fleet, since a user's process keeps the revision of its first client."""
    config = {
        "mcpServers": {"everything": entry},
        "groups": {"everyone": {}},
        "users": {"anonymousGroup": "everyone"},  # The suite cannot send a key.
        "redis": {
            "address": redis.address,
            "timeout": "10s",
            "failOpen": False,
            "keyPrefix": name + revision,
        },
    }
    with (
        running(GatewayProcess(config), GatewayProcess(config)) as replicas,
        BalancerProcess([replica.url for replica in replicas]) as balancer,
    ):
        run = run_suite(balancer.url + path, revision)
        if not all(replica.stdout for replica in replicas):
            sys.exit(f"A replica served no request for the route {name}")
    return run


def main(chosen):
    chosen = chosen or (*DEFAULT_ROUTES, "auth")
    verdicts = []
    if routes := [name for name in chosen if name != "auth"]:
        verdicts.append(run_routes(routes))
    if "auth" in chosen:
        with RedisServer() as redis:
            verdicts.append(asyncio.run(auth.run(redis, REVISIONS)))
    return 0 if all(verdicts) else 1


def run_routes(chosen):
    with running(RedisServer(), EverythingServer()) as (redis, server):
        url = f"{server.url}/mcp"
        routes = {
            "proxied": ({"url": url}, "/mcp/everything"),
            "combined": ({"url": url, "prefix": ""}, "/mcp"),
            "command": (as_command(), "/mcp/everything"),
        }
        direct = [run_suite(url, revision) for revision in REVISIONS]
        verdicts = [
            compare(f"{each}  {'direct':9}", run, run) for each, run in zip(REVISIONS, direct, strict=True)
        ]
        for name in chosen:
            for revision, before in zip(REVISIONS, direct, strict=True):
                through = run_route(redis, revision, name, *routes[name])
                verdicts.append(compare(f"{revision}  {name:9}", before, through, name != "proxied"))
    return all(verdicts)


def as_command():
    on_stdio = "from mcp_everything_server.server import mcp; mcp.run()"
    env = {"PYTHONPATH": str(CHECKOUT / ".tools/everything-server/examples/servers/everything-server")}
    return {"command": sys.executable, "args": ["-c", on_stdio], "env": env, "isolation": "user"}


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
