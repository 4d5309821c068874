"""Files written for the Go gateway, for Traefik and for desktop clients."""

from pathlib import Path

import pytest
import yaml

from sidecar.config import Limits, from_mapping, load

SAMPLES = Path(__file__).parent / "samples"
GO = yaml.safe_load((SAMPLES / "go-gateway.yaml").read_text())
PLUGIN = {"plugin": {"llmgateway": GO}}
MIDDLEWARE = {"apiVersion": "traefik.io/v1alpha1", "kind": "Middleware", "metadata": {}, "spec": PLUGIN}


def test_a_go_file_keeps_its_targets_callers_and_limits():
    config = load(SAMPLES / "go-gateway.yaml").config
    assert (list(config.mcp_servers), config.agents["planner"].card) == (
        ["search", "wiki"],
        "/.well-known/agent.json",
    )
    assert config.groups["research"].mcp_servers == ("search",)
    assert config.groups["research"].member_limits == Limits(requests_per_minute=60)
    assert [user.all_groups for user in config.users.inline] == [("research",), ("staff", "research")]
    assert (config.redis.address, config.redis.db, config.redis.fail_open) == (("redis", 6379), 2, False)


def test_gos_zero_values_mean_the_default():
    config = from_mapping(GO).config
    assert (config.redis.password, config.redis.pool_size, config.target_health.failure_threshold) == (
        None,
        None,
        3,
    )


def test_one_warning_lists_the_ignored_go_keys():
    [warning] = from_mapping(GO).warnings
    assert set(warning.split(": ")[1].split(", ")) == {
        "passthroughUnknown",
        "maxRequestBytes",
        "limitExemptKinds",
        "providers",
        "modelAliases",
        "cache",
        "groups.research.models",
        "groups.research.limits.costPerMonthUSD",
        "groups.research.memberLimits.tokensPerDay",
        "groups.research.memberLimits.pacing",
        "users.inline[0].providers",
        "metrics.modelLabel",
        "admin.stats",
    }


def test_warns_where_a_go_users_zero_now_lifts_a_limit():
    user = {
        "name": "bot",
        "group": "research",
        "apiKey": "k",
        "limits": {"requestsPerMinute": 0, "requestsPerDay": 0},
    }
    _, warning = from_mapping({**GO, "users": {"inline": [user]}}).warnings
    assert "bot has requestsPerMinute: 0, which here lifts the limit" in warning


@pytest.mark.parametrize(
    "documents",
    [
        [{"http": {"routers": {"r": {"rule": "Host(`a`)"}}, "middlewares": {"gateway": PLUGIN}}, "tls": {}}],
        [MIDDLEWARE],
        [{"kind": "Secret", "stringData": {"a": "b"}}, MIDDLEWARE, {"kind": "IngressRoute", "spec": {}}],
    ],
    ids=["dynamic file", "middleware", "several manifests"],
)
def test_a_traefik_wrapper_changes_nothing(documents, write):
    assert load(write(yaml.safe_dump_all(documents))).config == from_mapping(GO).config


def test_a_key_beside_the_wrapper_applies():
    assert from_mapping({"listen": ":9", "http": {"middlewares": {"gateway": PLUGIN}}}).config.listen == (
        "",
        9,
    )


def test_warns_that_another_middleware_no_longer_guards_the_gateway():
    others = {
        "office": {"ipAllowList": {"sourceRange": ["10.0.0.0/8"]}},
        "geo": {"plugin": {"geo": {"a": "b"}}},
    }
    warning = from_mapping({"http": {"middlewares": {**others, "gateway": PLUGIN}}}).warnings[0]
    assert warning.endswith("no longer applies: http.middlewares.office, http.middlewares.geo")


def test_does_not_guess_between_two_gateways(problems):
    found = problems({"http": {"middlewares": {"blue": PLUGIN, "green": PLUGIN}}})
    assert "http.middlewares.blue, http.middlewares.green" in found["config"]


def test_a_desktop_file_loads_without_its_disabled_servers():
    loaded = load(SAMPLES / "mcp.json")
    servers = loaded.config.mcp_servers
    assert {name: server.type for name, server in servers.items()} == {"docs": "http", "events": "sse"}
    assert servers["docs"].headers["Authorization"].get_secret_value() == "Bearer docs-token"
    for mention in (
        "mcpServers.docs.autoApprove",
        "disabled servers: mcpServers.retired",
        "no way to authenticate",
    ):
        assert mention in "\n".join(loaded.warnings)


def test_other_clients_names_for_a_key_work():
    loaded = from_mapping(
        {"servers": {"s": {"serverUrl": "http://s", "transport": "streamableHttp"}}, "inputs": []}
    )
    assert loaded.config == from_mapping({"mcpServers": {"s": {"url": "http://s", "type": "http"}}}).config


@pytest.mark.parametrize(("key", "harmless"), [("disabledTools", []), ("includeTools", ["*"])])
def test_a_clients_tool_filter_is_never_dropped(key, harmless, problems):
    assert from_mapping({"mcpServers": {"s": {"url": "http://s", key: harmless}}}).config.mcp_servers
    assert (
        "group's tools"
        in problems({"mcpServers": {"s": {"url": "http://s", key: ["x"]}}})[f"mcpServers.s.{key}"]
    )
