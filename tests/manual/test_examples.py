"""Every fenced example in the manual is run or validated. One of a new kind fails until it is."""

import asyncio
import json
import os
import re
import shutil

import click
import pytest
import yaml

from sidecar.check import calls
from sidecar.config import load
from sidecar.telemetry.access_log import fields
from tests.deploy.support.chart import CHART, render
from tests.deploy.support.programs import run
from tests.guards.hook_server import HookServer
from tests.manual import shell
from tests.manual.examples import EXAMPLES, PAGES, README, prose
from tests.manual.terminal import IN_A_TERMINAL
from tests.support import rpc
from tests.support.gateway import BOB, SERVER
from tests.support.processes import CHECKOUT
from tests.support.waiting import wait_until

_FEDERATION = "tests/e2e/test_federation_docs.py"
# By page and language: the test file that runs them, and how many it runs.
RUN_ELSEWHERE = {
    ("architecture", "python"): ("tests/guards/test_adding_a_guard.py", 1),
    ("clients", "js"): ("tests/agents/test_official_sdks.py", 1),
    ("clients", "json"): (_FEDERATION, 6),
    ("clients", "python"): ("tests/agents/test_official_sdks.py", 1),
    ("clients", "sh"): (_FEDERATION, 1),
    ("clients", "toml"): (_FEDERATION, 1),
    ("command-servers", "json"): (_FEDERATION, 1),
    ("command-servers", "sh"): (_FEDERATION, 1),
    ("embedding", "python"): (_FEDERATION, 2),
    ("embedding", "text"): (_FEDERATION, 2),
    ("one-endpoint", "json"): (_FEDERATION, 1),
    ("one-endpoint", "python"): (_FEDERATION, 1),
    ("redis", "redis"): ("tests/store/test_redis_access.py", 1),
}
CHART_KEYS = yaml.safe_load((CHART / "values.yaml").read_text()).keys()
# What a fragment of configuration may name without defining it.
GROUPS = {name: {} for name in ("research", "planning", "pipelines")}


def kind(example):
    if (example.page, example.language) in RUN_ELSEWHERE:
        return "run elsewhere"
    match example.language, example.language == "yaml" and yaml.safe_load(example.text):
        case "yaml", list():
            return "calls"
        case "yaml", {"scrape_configs": _}:
            return "prometheus"
        case "yaml", keys if example.page in ("deploying", "monitoring") and keys.keys() <= CHART_KEYS:
            return "values"
        case "sh", _ if example in IN_A_TERMINAL.values() and example.text.startswith("curl"):
            return "run elsewhere"
        case "sh", _ if example.text.startswith("curl"):
            return "curl"
        case "yaml" | "sh" | "json" | "promql" | "diagram", _:
            return example.language


def of_kind(name):
    return [example for example in EXAMPLES if kind(example) == name]


def each(name):
    assert of_kind(name)
    return pytest.mark.parametrize("example", of_kind(name), ids=str)


def test_every_example_is_of_a_kind_that_is_checked():
    assert [str(example) for example in of_kind(None)] == []
    assert len(EXAMPLES) * 2 == sum(page.read_text().count("```") for page in [README, *PAGES])
    for (page, language), (file, count) in RUN_ELSEWHERE.items():
        assert sum((each.page, each.language) == (page, language) for each in EXAMPLES) == count, page
        assert page in (CHECKOUT / file).read_text()


@pytest.fixture
def write(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def write(name, text):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
        return tmp_path / name

    return write


@each("yaml")
def test_a_configuration_loads(example, write):
    keys = yaml.safe_load(example.text)
    for number, name in enumerate(keys.get("mcpServersFrom", [])):
        write(name, json.dumps({"mcpServers": {f"server-{number}": {"command": "true"}}}))
    groups = "" if "groups" in keys else f"groups: {json.dumps(GROUPS)}\n"
    load(write("sidecar.yaml", example.text + groups), secrets=False, pins=False)


@each("values")
def test_helm_values_render_a_configuration_that_loads(example, write):
    config = render(yaml.safe_load(example.text)).config
    load(write("sidecar.yaml", json.dumps(config)), secrets=False)


@each("calls")
def test_a_file_of_calls_loads(example, write):
    assert calls.read(write("calls.yaml", example.text))


@each("prometheus")
def test_prometheus_accepts_its_configuration(example, write):
    write("alerts.yaml", (CHART / "files/alerts.yaml").read_text())
    run("promtool", "check", "config", write("prometheus.yaml", example.text))


@each("promql")
def test_queries_parse_and_name_documented_metrics(example, write):
    rules = [{"record": f"query_{n}", "expr": query} for n, query in enumerate(example.text.split("\n\n"))]
    run(
        "promtool",
        "check",
        "rules",
        write("rules.yaml", json.dumps({"groups": [{"name": "a", "rules": rules}]})),
    )
    reference = prose(CHECKOUT / "docs/monitoring.md")
    assert [name for name in re.findall(r"sidecar_\w+", example.text) if f"`{name}`" not in reference] == []


@each("sh")
def test_commands_exist_with_their_flags(example):
    shell.check(example.text)


def test_every_example_that_calls_sidecar_is_run():
    unrun = [
        str(example)
        for example in of_kind("sh")
        if re.search(r"^(\w+=(\$\(|\S+ ))?sidecar ", example.text, re.M)
        and example not in IN_A_TERMINAL.values()
    ]
    # tests/audit/test_runbook.py runs these.
    incidents = ["A key leaked"] * 2 + ["A tool is doing harm"] * 2 + ["Who called this?"]
    assert unrun == [f"runbook: {heading} (sh)" for heading in incidents]


@pytest.mark.parametrize("page", [README, *PAGES], ids=lambda page: page.name)
def test_commands_in_the_text_exist_with_their_flags(page):
    for command in re.findall(r"`((?:sidecar|make|pip) [a-z][^`]*)`", prose(page)):
        shell.check(command)


@pytest.mark.parametrize(
    "script",
    [
        "sidecar serve --port 1",
        "ID=$(sidecar keys remove 1)",
        "make nothing",
        "pip install '.[nothing]'",
        "docker push mcp-a2a-sidecar:0.0.1",
        "kubectl -n a exec pod -- sh -c 'read a && sidecar nothing'",
        "wget nothing",
    ],
)
def test_a_wrong_command_is_noticed(script):
    with pytest.raises((AssertionError, KeyError, click.UsageError)):
        shell.check(script)


@each("curl")
async def test_a_request_succeeds(example, start_gateway):
    if not shutil.which("curl"):
        pytest.skip("needs curl on the PATH")
    gateway = await start_gateway(
        groups={"team": {}, "research": {}},
        alice={"name": "report-bot"},
        bob={"admin": "write"},
        encryptionKey="k" * 32,
        rules=[{"tools": ["search/echo"], "action": "approve", "approvers": ["team"]}],
        approvals={"wait": 0},
    )
    pending = json.loads((await gateway.call()).json["result"]["content"][0]["text"])
    variables = {"OPS_KEY": BOB, "KEY": BOB, "GATEWAY": gateway.url, "ID": pending["id"]}
    strict = 'set -eu; curl() { command curl --disable --fail --silent --show-error "$@"; }\n'
    script = strict + example.text.replace("http://127.0.0.1:8080", gateway.url)
    assert not re.search("://(?!127.0.0.1)", script)
    process = await asyncio.create_subprocess_shell(script, env=variables | {"PATH": os.environ["PATH"]})
    assert await process.wait() == 0


def shape(value):
    """The keys and types of a JSON value. A list goes by its first item."""
    if isinstance(value, dict):
        return {key: shape(child) for key, child in value.items()}
    if isinstance(value, list):
        return [shape(child) for child in value[:1]]
    return "number" if type(value) in (int, float) else type(value).__name__


async def test_each_json_example_has_the_shape_of_a_real_one(start_gateway, start_target, target, access_log):
    hook = HookServer(await start_target())
    gateway = await start_gateway(
        mcpServers={
            "search": {"url": target.url},
            "tracker": {"url": target.url, "perUserAuth": {"consentUrl": "https://example.com/connect"}},
        },
        agents={},
        groups={"team": {}, "outsiders": {"mcpServers": False}},
        alice={"limits": {"requestsPerMinute": 2}},
        bob={"admin": True},
        hooks=[hook.config("response")],
        loopBreaker={"enabled": True, "limit": 1},
        access_log=access_log,
        accessLog=True,
    )
    target.answers(rpc.result({"content": [{"type": "text", "text": "Notes"}]}))
    await gateway.post(SERVER, rpc.call("read_file", {"path": "notes.txt"}))
    await wait_until(lambda: access_log)
    rejection = json.dumps({"error": "tracing_gap", "task_id": "t1", "correlation_id": "c1"})
    target.answers(rpc.result({"isError": True, "content": [{"type": "text", "text": rejection}]}))
    circuit_open = (await gateway.call()).json["result"]["content"][0]["text"]
    real = [
        (await gateway.get("/admin/api/targets", key=BOB)).json,
        (await gateway.get("/admin/api/usage", key=BOB)).json,
        (await gateway.call("/mcp/tracker")).json["error"]["data"],
        json.loads(json.dumps(fields(access_log[0], "2026-12-25T10:00:00Z"))),
        (await gateway.post(SERVER, rpc.call("another"))).json,
        hook.questions[0],
        json.loads(circuit_open),
    ]
    assert [shape(json.loads(example.text)) for example in of_kind("json")] == [shape(each) for each in real]
