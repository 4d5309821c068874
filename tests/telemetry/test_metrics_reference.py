"""docs/monitoring.md says what the code does, and Prometheus accepts what the code serves."""

import ast
import itertools
import re
import shutil
import subprocess
from collections import defaultdict

import pytest

from sidecar.ratelimit.limits import MEASURES
from tests.guards.hook_server import HookServer
from tests.support import rpc
from tests.support.fake_command import fake_command
from tests.support.gateway import AGENT, SERVER
from tests.support.monitoring import scrape
from tests.support.processes import CHECKOUT
from tests.support.waiting import wait_until
from tests.telemetry.optional_features import optional_features

REFERENCE = (CHECKOUT / "docs/monitoring.md").read_text()
# The kinds of Refusal whose first argument is the reason.
FIXED_STATUSES = {"Denial": 403, "TaskNotFound": 404}
# Those whose status or reason is not written where they are raised.
COMPUTED = {("approval_pending", 202), ("approval_denied", 403), ("mcp_consent_required", 403)}


def table(first_heading):
    """The rows of the tables with that heading, by each name in their first cell."""
    texts = REFERENCE.split(f"\n| {first_heading} |")[1:]
    lines = [line for text in texts for line in itertools.takewhile(bool, text.splitlines()[2:])]
    rows = [[cell.strip() for cell in line.split("|")[1:-1]] for line in lines]
    return {name: cells for names, *cells in rows for name in quoted(names)}


def quoted(cell):
    return set(re.findall(r"`(.+?)`", cell))


@pytest.fixture
async def metrics(start_gateway, start_target, target, tmp_path):
    """A scrape after traffic that touches every metric and has every outcome."""
    servers = {"search": {"url": target.url}, "browser": fake_command(isolation="user")}
    hook = HookServer(await start_target())
    keys = optional_features(servers, hook.target.url, tmp_path)
    gateway = await start_gateway(**keys, agent={"limits": {"requestsPerDay": 1}})
    await wait_until(lambda: gateway.replica.reencryption.outdated is not None)
    await gateway.statuses(2, AGENT)
    await gateway.post(SERVER, rpc.call('a "tool" with\\ odd\ncharacters é \ud83d'))
    for answer, status in [(rpc.result({"isError": True}), 200), (rpc.error(1, "No"), 200), (b"", 500)]:
        target.answers(answer, status)
        await gateway.call()
    await gateway.abandon_call(target)
    return await scrape(gateway)


def test_promtool_finds_nothing_wrong(metrics):
    if shutil.which("promtool") is None:
        pytest.skip("needs promtool on the PATH: install the prometheus package, or run .ci/run")
    check = subprocess.run(["promtool", "check", "metrics"], input=metrics.text.encode(), capture_output=True)
    assert (check.returncode, check.stdout + check.stderr) == (0, b"")


def test_the_reference_has_every_metric_with_its_type_and_labels(metrics):
    served = {}
    for family in metrics.families:
        if family.name.startswith("sidecar_"):
            labels = {label for sample in family.samples for label in sample.labels} - {"le"}
            served[family.name + ("_total" if family.type == "counter" else "")] = (family.type, labels)
    assert {name: (type, quoted(labels)) for name, (type, labels, *_) in table("Metric").items()} == served
    assert table("Label").keys() == set().union(*(labels for _, labels in served.values()))


def test_the_reference_has_the_values_of_labels(metrics):
    documented = {label: quoted(values) for label, (values, _) in table("Label").items()}
    assert documented["kind"] == metrics.by("kind", "requests_total").keys()
    assert documented["outcome"] == metrics.by("outcome", "requests_total").keys() == table("Outcome").keys()
    assert documented["action"] == metrics.by("action", "rule_decisions_total").keys()
    assert documented["phase"] == metrics.by("phase", "hook_requests_total").keys()
    assert documented["state"] == metrics.by("state", "target_endpoints").keys()
    assert documented["subject"] == metrics.by("subject", "blocks").keys()
    assert documented["problem"] == metrics.by("problem", "records_ignored_total").keys()
    assert documented["window"] == set(MEASURES)
    served = defaultdict(set)
    for sample in (sample for family in metrics.families for sample in family.samples):
        for label in sample.labels.keys() & {"event", "result"}:
            served[sample.name].add(sample.labels[label])
    assert {name: quoted(values) for name, (values, _) in table("Counter").items()} == served


async def test_a_feature_that_is_not_configured_has_no_series(start_gateway):
    gateway = await start_gateway()
    await gateway.call()
    optional = re.findall(r"^\| `(sidecar_\w+)`", REFERENCE.split("\n| Metric |")[2].split("\n\n")[0], re.M)
    assert optional
    assert not re.findall(f"^(?:{'|'.join(optional)})", (await scrape(gateway)).text, re.M)


def test_the_reference_has_every_reason_for_a_refusal():
    raised = set(COMPUTED)
    for source in (CHECKOUT / "sidecar").rglob("*.py"):
        for node in ast.walk(ast.parse(source.read_text())):
            match node:
                case ast.Call(
                    ast.Name("Refusal" | "HookRefusal" | "AnsweredByGateway")
                    | ast.Attribute(attr="__init__"),
                    [ast.Constant(int(status)), ast.Constant(reason), *_],
                ):
                    raised.add((reason, status))
                case ast.Call(ast.Name(name), [ast.Constant(reason), *_]) if name in FIXED_STATUSES:
                    raised.add((reason, FIXED_STATUSES[name]))
    raised.remove(("cancelled", 499))  # Its outcome is not `refused`.
    rows = table("Reason").items()
    assert {(reason, int(each)) for reason, (statuses, _) in rows for each in statuses.split(",")} == raised
