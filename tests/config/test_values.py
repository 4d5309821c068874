"""What each key accepts, and what it refuses."""

from ipaddress import ip_network

import pytest
from hypothesis import given, seed, settings
from hypothesis import strategies as st
from pydantic import ValidationError

from sidecar.config import Address, Config, ConfigError, Limits, from_mapping
from sidecar.config.shapes import Items, Keys, Named, keys_of

URL = "http://search.internal/mcp"


def config(**keys):
    return from_mapping(keys).config


def server(**keys):
    return {"mcpServers": {"s": {"url": URL, **keys}}}


def test_nothing_at_all_gives_the_defaults():
    assert config() == Config()
    assert (config().listen, config().request_timeout, config().redis) == (("127.0.0.1", 8080), 300, None)


def test_a_config_is_frozen():
    with pytest.raises(ValidationError):
        config().request_timeout = 1


def test_two_loads_are_equal_until_a_secret_changes():
    assert config(**server(authorizationToken="a")) == config(**server(authorizationToken="a"))
    assert config(**server(authorizationToken="a")) != config(**server(authorizationToken="b"))


@pytest.mark.parametrize(
    ("written", "address"),
    [(":8080", ("", 8080)), ("[::1]:0", ("::1", 0)), ("gateway.internal:65535", ("gateway.internal", 65535))],
)
def test_a_listen_address_prints_as_it_was_written(written, address):
    listen = config(listen=written).listen
    assert (listen, str(listen)) == (Address(*address), written)


@pytest.mark.parametrize("written", [1000000, "1000000", "1e+06", 1e6, "1_000_000"])
def test_a_count_may_be_quoted_or_rendered_as_a_float(written):
    assert config(maxBodyBytes=written).max_body_bytes == 1_000_000


def test_a_limit_of_zero_differs_from_no_limit():
    limits = config(**server(limits={"requestsPerDay": 0, "requestsPerHour": None})).mcp_servers["s"].limits
    assert limits == Limits(requests_per_day=0) != Limits()


def test_zero_turns_keep_alives_off():
    assert config(sseKeepAlive=0).sse_keep_alive == 0


def test_hosts_origins_and_the_public_url_take_the_form_that_requests_have():
    loaded = config(
        publicUrl="https://example.com/gateway/",
        allowedHosts=["Gateway.Example.com:8443", "[::1]"],
        allowedOrigins=["HTTPS://App.example.com:443/", "http://localhost:3000", "vscode-file://vscode-app"],
    )
    assert loaded.public_url == "https://example.com/gateway"
    assert loaded.allowed_hosts == ("gateway.example.com", "::1")
    assert loaded.allowed_origins == (
        "https://app.example.com",
        "http://localhost:3000",
        "vscode-file://vscode-app",
    )


def test_a_target_url_stays_as_written_and_out_of_repr():
    url = "https://me:hunter2@Search.internal:443/a%2Fb/?token=hunter2"
    loaded = config(mcpServers={"x": {"url": url}}, agents={"x": {"url": url}})
    assert loaded.mcp_servers["x"].url == loaded.agents["x"].url == url
    assert "hunter2" not in repr(loaded)


def test_a_command_server_keeps_its_arguments_as_text(tmp_path):
    keys = {
        "command": "npx",
        "args": ["-p", 80, "a,b", ""],
        "env": {"DEBUG": True, "NONE": ""},
        "cwd": "work",
    }
    files = from_mapping({"mcpServers": {"files": keys}}, tmp_path).config.mcp_servers["files"]
    assert (files.url, files.args, files.cwd) == (None, ("-p", "80", "a,b", ""), tmp_path / "work")
    assert {name: value.get_secret_value() for name, value in files.env.items()} == {
        "DEBUG": "true",
        "NONE": "",
    }


def test_sentinels_and_metrics_ranges_are_parsed():
    loaded = config(
        redis={"sentinel": {"master": "main", "addresses": ["s1:26379", "[::1]:26380"]}},
        metrics={"allowedCIDRs": ["10.1.2.3/8", "::1"]},
    )
    assert loaded.redis.sentinel.addresses == (("s1", 26379), ("::1", 26380))
    assert loaded.metrics.allowed_cidrs == (ip_network("10.0.0.0/8"), ip_network("::1/128"))


@pytest.mark.parametrize("name", ["v1", "mcp", "a2a", "admin", "..", "a b", "a/b", "naïve"])
def test_refuses_a_bad_target_name(name, problems):
    assert "rename" in problems({"agents": {name: {"url": URL}}})[f"agents.{name}"]


@pytest.mark.parametrize(
    "url",
    [
        "ftp://h",
        "h:80/mcp",
        "http://",
        "http://h:0",
        "http://h:99999",
        "http://h/\r\nx",
        "http://[::1",
        "http://a..b",
    ],
)
def test_refuses_a_bad_url(url, problems):
    assert list(problems(server(url=url))) == ["mcpServers.s.url"]


@pytest.mark.parametrize(
    ("keys", "path", "cause"),
    [
        ({"listen": 8080}, "listen", "HOST:PORT"),
        ({"listen": "::1:80"}, "listen", "[::1]:8080"),
        ({"listen": ":65536"}, "listen", "65535"),
        ({"requestTimeout": 0}, "requestTimeout", "more than 0"),
        ({"maxBodyBytes": "32MB"}, "maxBodyBytes", "whole number"),
        ({"maxBodyBytes": True}, "maxBodyBytes", "whole number"),
        ({"rateLimitHeaders": "maybe"}, "rateLimitHeaders", "true or false"),
        ({"publicUrl": "https://example.com/?a=b"}, "publicUrl", "at most a path"),
        ({"allowedHosts": ["https://example.com"]}, "allowedHosts[0]", "no scheme"),
        ({"allowedOrigins": ["example.com"]}, "allowedOrigins[0]", "scheme"),
        ({"mcpServers": ["s"]}, "mcpServers", "block"),
        ({"mcpServers": {"s": None}}, "mcpServers.s", "no value"),
        ({"mcpServers": {"s": {}}}, "mcpServers.s.url", "unless command"),
        ({"mcpServers": {"s": {"command": "x", "args": "-y z"}}}, "mcpServers.s.args", "list"),
        ({"mcpServers": {"s": {"command": "x", "headers": {"A": "b"}}}}, "mcpServers.s.headers", "url"),
        (server(command="x"), "mcpServers.s.command", "together with url"),
        (server(env={"A": "b"}), "mcpServers.s.env", "command"),
        (server(type="stdio"), "mcpServers.s.type", "command"),
        (server(type="ws"), "mcpServers.s.type", "'http', 'sse' or 'stdio'"),
        (server(limits={"requestsPerDay": -1}), "mcpServers.s.limits.requestsPerDay", "negative"),
        (server(limits={"requestsPerDay": 1.5}), "mcpServers.s.limits.requestsPerDay", "whole"),
        (server(limits={"requestsPerDay": "1e30"}), "mcpServers.s.limits.requestsPerDay", "at most"),
        (server(headers={"X Y": "z"}), "mcpServers.s.headers.X Y", "header name"),
        (server(headers={"Content-Length": "1"}), "mcpServers.s.headers.Content-Length", "remove"),
        (server(headers={"X-A": "1", "x-a": "2"}), "mcpServers.s.headers", "twice"),
        (server(headers={"X-A": "a\r\nX-B: b"}), "mcpServers.s.headers.X-A", "line break"),
        (server(authorizationToken="a\nb"), "mcpServers.s.authorizationToken", "line break"),
        (server(perUserAuth={}), "mcpServers.s.perUserAuth.consentUrl", "required"),
        ({"agents": {"a": {"url": URL, "card": "/../x"}}}, "agents.a.card", "under the agent"),
        ({"groups": {"g": {"tools": {"deny": ["rm_*"]}}}}, "groups.g.tools.deny[0]", "*/rm_*"),
        ({"jwt": {"issuer": URL, "jwksUrl": URL}}, "jwt.audience", "required"),
        ({"redis": {}}, "redis.address", "unless url or sentinel"),
        ({"redis": {"address": "redis"}}, "redis.address", "HOST:PORT"),
        ({"redis": {"url": "http://redis"}}, "redis.url", "rediss://"),
        ({"redis": {"url": "redis://redis/main"}}, "redis.url", "database number"),
        ({"redis": {"url": "redis://redis", "tls": True}}, "redis.tls", "rediss://"),
        ({"redis": {"address": "r:1", "cluster": True, "db": 1}}, "redis.db", "Cluster"),
        ({"redis": {"address": "r:1", "keyPrefix": "{a}"}}, "redis.keyPrefix", "brace"),
        ({"redis": {"sentinel": {"master": "m", "addresses": []}}}, "redis.sentinel.addresses", "at least"),
        ({"targetBreaker": {"openDuration": "2m"}}, "targetBreaker", "maxOpenDuration"),
        ({"metrics": {"path": "/mcp/metrics"}}, "metrics.path", "own routes"),
        ({"metrics": {"allowedCIDRs": ["office"]}}, "metrics.allowedCIDRs[0]", "range"),
        ({"requestTimout": 1}, "requestTimout", "nearest known key is requestTimeout"),
        (server(ca_file="x"), "mcpServers.s.ca_file", "nearest known key is caFile"),
    ],
)
def test_a_mistake_gives_its_path_and_its_cause(keys, path, cause, problems):
    found = problems(keys)
    assert list(found) == [path]
    assert cause in found[path]


ANYTHING = st.sampled_from(
    [None, True, -1, 0, 1e400, "", "g", "env:", "file:\0", URL, [], [[]], [{}], {}, {1: None}]
)


def documents(shape):
    """Known keys, with any kind of value at any depth."""
    match shape:
        case Keys(_, shapes):
            pairs = st.one_of(st.tuples(st.just(key), documents(child)) for key, child in shapes.items())
            return ANYTHING | st.lists(pairs, max_size=5).map(dict)
        case Named(each):
            return ANYTHING | st.dictionaries(st.sampled_from(["g", "", 7]), documents(each), max_size=2)
        case Items(each):
            return ANYTHING | st.lists(documents(each), max_size=2)
    return ANYTHING


@seed(1)
@settings(max_examples=150)
@given(documents(keys_of(Config)))
def test_any_document_loads_or_gives_a_config_error(document):
    try:
        assert isinstance(from_mapping(document).config, Config)
    except ConfigError as error:
        assert error.problems
