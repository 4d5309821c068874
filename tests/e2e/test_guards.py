"""The guards as official clients of both eras meet them, on two fresh replicas that take turns."""

import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.balancer import BalancerProcess
from tests.support.forks import forked
from tests.support.gateway import ALICE, configuration
from tests.support.processes import CHECKOUT, PATIENCE, GatewayProcess, ServerProcess, running
from tests.support.sdk_processes import CURRENT, LEGACY

SERVER_ARGUMENTS = ["-m", "tests.guards.sdk_server"]
IN_CHECKOUT = {"PYTHONPATH": str(CHECKOUT)}
GENERATIONS = {"current": CURRENT, "legacy": LEGACY}
# The path, the prefix of tool names there, and whether the client speaks HTTP+SSE.
ROUTES = {
    "direct": ("/mcp/new", "", False),
    "http+sse": ("/mcp/old", "", True),
    "one endpoint": ("/mcp", "new_", False),
    "one endpoint to http+sse": ("/mcp", "old_", False),
    "command": ("/mcp/local", "", False),
}

pytestmark = [pytest.mark.parametrize("route", ROUTES), pytest.mark.parametrize("era", GENERATIONS)]


class Tracker(ServerProcess):
    def command(self):
        return [sys.executable, *SERVER_ARGUMENTS, self.port]


def run_agent(era, urls):
    routes = {f"{era} {name}": (urls[name] + path, *rest) for name, (path, *rest) in ROUTES.items()}
    python, *_ = GENERATIONS[era].command("sdk_driver")
    command = forked([python, "-m", "tests.guards.sdk_agent", ALICE, json.dumps(routes)])
    done = subprocess.run(command, cwd=CHECKOUT, capture_output=True, text=True, timeout=PATIENCE)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


@pytest.fixture(scope="module")
def transcripts(shared_store):
    tracker = Tracker(IN_CHECKOUT)
    program, *arguments = forked([sys.executable, *SERVER_ARGUMENTS])
    config = configuration(
        tracker.url,
        mcpServers={
            "new": {"url": f"{tracker.url}/mcp"},
            "old": {"url": f"{tracker.url}/old/sse"},
            "local": {"command": program, "args": arguments, "env": IN_CHECKOUT},
        },
        group={"tools": {"readOnly": True}},
        loopBreaker={"enabled": True},
        redis=shared_store,
    )
    replicas = [GatewayProcess(config) for _ in range(2)]
    balancer = BalancerProcess([replica.url for replica in replicas])
    # Each replica has a command server of its own, which would know only of its own runs.
    urls = dict.fromkeys(ROUTES, balancer.url) | {"command": replicas[0].url}
    with running(tracker, balancer, *replicas), ThreadPoolExecutor() as pool:
        try:
            current, legacy = pool.map(run_agent, GENERATIONS, [urls, urls])
        finally:
            print(*(replica.stderr for replica in replicas))  # Shown when a test fails.
    return current | legacy


@pytest.fixture
def told(transcripts, era, route):
    return transcripts[f"{era} {route}"]


def test_read_only_holds_for_a_client_that_never_listed_tools(told, route):
    assert "User alice may not call the tool 'delete'" in told["denied"]
    assert "annotations" not in told["denied"]
    assert told["listed"] == [ROUTES[route][1] + "review"]


def test_the_third_rejection_opens_the_circuit_and_changed_arguments_get_through(told, era, route):
    assert all(text.startswith("RuntimeError: the tool failed: ") for text in told["repeated"])
    first, second, third, fourth = (json.loads(text[text.index("{") :]) for text in told["repeated"])
    assert first == second == {"error": "tracing_gap", "task_id": f"{era} {route}", "correlation_id": "c1"}
    assert third == fourth
    assert third.items() >= (first | {"error": "circuit_open", "inner": first}).items()
    # Three rejections and this call: neither the denied call nor the fourth ran.
    assert json.loads(told["changed"]) == {"runs": 4}
