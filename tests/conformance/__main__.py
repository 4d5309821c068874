"""The official MCP conformance suite, straight at a server and then through two replicas behind a balancer.

Every check that passes straight at the server must pass through the gateway, whether the suite scores it
or not. `make conformance` installs what this needs.
"""

import json
import re
import subprocess
import sys
import tempfile
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from tests.support.balancer import BalancerProcess
from tests.support.everything_server import EverythingServer
from tests.support.processes import CHECKOUT, GatewayProcess, running
from tests.support.redis_server import RedisServer

SUITE = CHECKOUT / ".tools/conformance/node_modules/.bin/conformance"
REVISIONS = ("2025-11-25", "2026-07-28")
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


def compare(revision, server_url, gateway_url):
    """Print both results and whatever the gateway lost. True if it lost nothing."""
    direct, through = run_suite(server_url, revision), run_suite(gateway_url, revision)
    print(f"{revision}  straight at the server: {direct}")
    print(f"{revision}  through the gateway:    {through}")
    lost = direct.passed - through.passed
    for scenario, check_id in sorted(lost):
        print(f"  lost through the gateway: {scenario}: {check_id}")
    for scenario in sorted(through.required | {scenario for scenario, _ in lost}):
        for check in through.failures(scenario):
            print(f"  failed: {scenario}: {check['id']}: {check.get('errorMessage')}")
    return direct.conforms and through.conforms and not lost


def main():
    with running(RedisServer(), EverythingServer()) as (redis, server):
        config = {
            "mcpServers": {"everything": {"url": f"{server.url}/mcp"}},
            "groups": {"everyone": {}},
            "users": {"anonymousGroup": "everyone"},  # The suite cannot send a key.
            "redis": {"address": redis.address, "timeout": "10s", "failOpen": False},
        }
        with (
            running(GatewayProcess(config), GatewayProcess(config)) as replicas,
            BalancerProcess([replica.url for replica in replicas]) as balancer,
        ):
            urls = (f"{server.url}/mcp", f"{balancer.url}/mcp/everything")
            verdicts = [compare(revision, *urls) for revision in REVISIONS]
            served = [replica.stdout.count("\n") for replica in replicas]
    print(f"The replicas served {served[0]} and {served[1]} requests")
    return 0 if all(verdicts) and all(served) else 1


if __name__ == "__main__":
    sys.exit(main())
