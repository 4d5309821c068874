"""A real Prometheus scrapes two replicas under mixed traffic with faults, and answers every panel."""

import asyncio
import collections
import contextlib
import itertools
import math
import re
import time
from dataclasses import dataclass

import aiohttp
import pytest
import yaml
from aiohttp import web

from tests.deploy.support.chart import CHART
from tests.deploy.support.dashboards import FLEET, TARGET, interpolated, panels
from tests.deploy.support.prometheus import Prometheus
from tests.support import rpc
from tests.support.fake_command import fake_command
from tests.support.fake_target import FakeTarget, succeed
from tests.support.processes import PATIENCE, GatewayProcess, free_port, running
from tests.support.redis_server import RedisServer
from tests.support.waiting import forever, wait_until
from tests.telemetry.optional_features import optional_features

OURS = {"namespace": "prod", "job": "edge"}
WHOLE_FLEET = OURS | {"kind": ".*", "target": ".*"}
ONE_TARGET = OURS | {"kind": "mcp", "target": "search"}
ROUNDS = 2  # A rate needs a series to grow between two scrapes.

# A request, and the target and outcome under which it must be counted.
TRAFFIC = [
    ("/mcp/search", "app", rpc.call("find"), "search", "ok"),
    ("/mcp/search", "app", rpc.request("tools/list"), "search", "ok"),
    ("/mcp/search", "app", rpc.call("find", {"do": "reject"}), "search", "tool_error"),
    ("/mcp/search", "app", rpc.call("find", {"do": "crash"}), "search", "upstream_error"),
    ("/mcp/search", "app", rpc.call("find"), "search", "ok"),
    ("/mcp/search", "spent", rpc.call("find"), "search", "refused"),
    ("/mcp/search", "nobody", rpc.call("find"), "search", "refused"),
    ("/mcp/silent", "app", rpc.call("find", {"do": "hang"}), "silent", "upstream_error"),
    ("/mcp/dead", "app", rpc.call("find"), "dead", "refused"),
    ("/a2a/planner", "app", rpc.request("SendMessage"), "planner", "ok"),
]


def configuration(target_url, directory, **more):
    users = {"app": {}, "spent": {"limits": {"requestsPerMonth": 1}}}
    roomy = {"requestsPerMonth": 100}
    servers = {
        "search": {"url": target_url, "limits": roomy, "toolLimits": {"find": roomy}},
        "silent": {"url": target_url, "requestTimeout": "50ms"},
        "dead": {"url": f"http://127.0.0.1:{free_port()}"},
        "browser": fake_command(isolation="user"),
    }
    return {
        **optional_features(servers, target_url, directory),
        "agents": {"planner": {"url": target_url}},
        "groups": {"all": {"limits": roomy}, "team": {}},
        "users": {
            "inline": [{"name": name, "apiKey": name, "group": "all", **users[name]} for name in users]
        },
        "targetBreaker": {"openDuration": "10m", "maxOpenDuration": "10m"},
        **more,
    }


async def behave(arrival):
    if arrival.path == "/check":
        return web.json_response({"action": "allow"})
    match arrival.json.get("params", {}).get("arguments", {}).get("do"):
        case "reject":
            return web.json_response(rpc.result({"content": [], "isError": True}))
        case "crash":
            return web.Response(status=500)
        case "hang":
            await forever()
    return await succeed(arrival)


@dataclass
class Recording:
    prometheus: Prometheus
    sent: collections.Counter
    ended: float

    def query(self, expression, variables):
        return self.prometheus.query(interpolated(expression, variables), self.ended)

    def panel(self, dashboard, title, variables):
        """What a panel shows, by legend."""
        [panel] = [panel for panel in panels(dashboard) if panel["title"] == title]
        return {
            target["legendFormat"].replace("{{", "{").replace("}}", "}").format_map(labels): value
            for target in panel["targets"]
            for labels, value in self.query(target["expr"], variables)
        }


async def play(http, prometheus, replicas, neighbour):
    sent = collections.Counter()

    async def send(gateway, path, key, body, *counted_as):
        async with http.post(gateway.url + path, json=body, headers={"x-api-key": key}) as reply:
            await reply.read()
        if gateway in replicas:
            sent[counted_as] += 1

    async def next_scrape():
        since = time.time()
        await wait_until(lambda: len(prometheus.query(f"up == 1 and timestamp(up) > {since}")) == 4, PATIENCE)

    async def both_see_the_breaker_open():
        pages = [await (await http.get(f"{each.url}/metrics")).text() for each in replicas]
        return all('sidecar_breaker_state{kind="mcp",target="dead"} 2' in page for page in pages)

    await send(replicas[0], "/mcp/search", "spent", rpc.call("find"), "search", "ok")
    for _ in range(5):
        await send(replicas[0], "/mcp/dead", "app", rpc.call("find"), "dead", "upstream_error")
    await wait_until(both_see_the_breaker_open)
    for _ in range(ROUNDS):
        for gateway, request in itertools.product([*replicas, neighbour], TRAFFIC):
            await send(gateway, *request)
        await next_scrape()
    return Recording(prometheus, sent, time.time())


@pytest.fixture(scope="module")
def recording(tmp_path_factory):
    directory = tmp_path_factory.mktemp("pins")

    async def record(redis):
        target = FakeTarget()
        target.handler = behave
        await target.start()
        shared = configuration(target.url, directory, redis={"address": redis.address, "timeout": "10s"})
        *replicas, neighbour = map(GatewayProcess, [shared, shared, configuration(target.url, directory)])
        # The neighbour stands for two other releases: one shares our namespace, and one our name.
        fleets = {
            ("prod", "edge"): [each.address for each in replicas],
            ("prod", "other"): [neighbour.address],
            ("staging", "edge"): [neighbour.address],
        }
        prometheus = stack.enter_context(contextlib.closing(Prometheus(fleets))).launch()
        with running(*replicas, neighbour):
            prometheus.wait_ready()
            async with aiohttp.ClientSession() as http, contextlib.AsyncExitStack() as cleanup:
                cleanup.push_async_callback(target.close)
                return await play(http, prometheus, replicas, neighbour)

    with contextlib.ExitStack() as stack:
        yield asyncio.run(record(stack.enter_context(RedisServer())))


every_panel = pytest.mark.parametrize(
    ("panel", "variables"),
    [
        pytest.param(panel, variables, id=f"{dashboard['uid']}: {panel['title']}")
        for dashboard, variables in ((FLEET, WHOLE_FLEET), (TARGET, ONE_TARGET))
        for panel in panels(dashboard)
    ],
)


@every_panel
def test_every_query_returns_data_with_the_labels_of_its_legend(recording, panel, variables):
    for target in panel["targets"]:
        series = recording.query(target["expr"], variables)
        assert any(math.isfinite(value) for _, value in series), target["expr"]
        for labels, _ in series:
            assert labels.keys() == set(re.findall(r"{{(\w+)}}", target["legendFormat"]))


@every_panel
def test_no_query_sees_another_release(recording, panel, variables):
    absent = variables | {"namespace": "staging", "job": "other"}  # Each of the two exists, but not the pair.
    for target in panel["targets"]:
        assert recording.query(target["expr"].removesuffix(" or vector(0)"), absent) == []


def test_the_request_totals_equal_what_was_sent(recording):
    totals = recording.query(
        'sum by (target, outcome) (sidecar_requests_total{namespace="$namespace", job="$job"})', OURS
    )
    assert {(labels["target"], labels["outcome"]): value for labels, value in totals} == recording.sent


def test_fleet_wide_counts_are_shown_once_and_not_once_a_replica(recording):
    admitted, idle = collections.Counter(), {"mcp/browser": 0, "mcp/tracker": 0}
    for (target, outcome), count in recording.sent.items():
        if outcome != "refused":
            admitted["agent/planner" if target == "planner" else f"mcp/{target}"] += count
    assert recording.panel(FLEET, "Admitted this month", WHOLE_FLEET) == idle | admitted
    limits = recording.panel(FLEET, "Limits in use", WHOLE_FLEET)
    assert limits["mcp search (month)"] == admitted["mcp/search"] / 100
    assert limits["group all (month)"] == admitted.total() / 100


def test_the_faults_show_where_an_operator_looks(recording):
    def shown(title):
        return recording.panel(FLEET, title, WHOLE_FLEET)

    assert shown("Replicas") == {"replicas": 2}
    assert shown("Replicas without Redis") == {"cut off": 0}
    assert shown("Health") == {"mcp/search": 1, "mcp/silent": 0, "mcp/dead": 0, "agent/planner": 1}
    assert shown("Unhealthy targets") == {"unhealthy": 2}
    assert shown("Unhealthy endpoints") == {
        "mcp/search": 0,
        "mcp/silent": 1,
        "mcp/dead": 1,
        "mcp/tracker": 0,
        "agent/planner": 0,
    }
    assert shown("Open breakers") == {"open": 1}
    assert shown("Refusals by reason").keys() == {"breaker_open", "rate_limited", "unauthenticated"}
    failed = shown("Failed by target")
    assert (failed["agent/planner"], failed["mcp/silent"], failed["mcp/dead"]) == pytest.approx((0, 1, 1))
    assert 0 < failed["mcp/search"] < 0.5


@pytest.mark.parametrize("dashboard", [FLEET, TARGET], ids=["fleet", "target"])
def test_the_filters_offer_what_exists(recording, dashboard):
    offered = {}
    for variable in dashboard["templating"]["list"][1:]:
        series, label = re.fullmatch(r"label_values\((.+), (\w+)\)", variable["query"]).groups()
        offered[variable["name"]] = {labels[label] for labels, _ in recording.query(series, ONE_TARGET)}
    assert offered == {
        "namespace": {"prod", "staging"},
        "job": {"edge", "other"},
        "kind": {"agent", "mcp"},
        "target": {"browser", "dead", "search", "silent", "tracker"},
    }


def test_the_alerts_select_series_that_the_gateway_really_has(recording):
    [group] = yaml.safe_load((CHART / "files/alerts.yaml").read_text())["groups"]
    for rule in group["rules"]:
        selectors = re.findall(r"sidecar_\w+{.*?}", rule["expr"])
        assert selectors
        for selector in selectors:
            assert recording.query(selector, {}), selector
