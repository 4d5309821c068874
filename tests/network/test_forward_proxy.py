"""Targets and issuers behind a real forward proxy."""

import asyncio
import signal

import pytest

from sidecar.config import ConfigError, from_mapping
from sidecar.protocol.address import TargetUrl
from sidecar.upstream.fetch import Fetcher
from sidecar.upstream.proxies import proxy_for, warn_of_unused_variables
from tests.check.command import check
from tests.check.scripted import ScriptedServer
from tests.support import combined, rpc
from tests.support.fake_mcp_server import FakeMcpServer
from tests.support.forward_proxy import Tinyproxy
from tests.support.gateway import AGENT, SERVER, configuration
from tests.support.issuer import Issuer
from tests.support.raw_target import CLOSE
from tests.support.refusals import assert_rpc_refusal
from tests.support.served import served

PASSWORD = "proxy-password"


@pytest.fixture(scope="module")
def proxy():
    with Tinyproxy(f"BasicAuth me {PASSWORD}") as proxy:
        proxy.url = f"http://me:{PASSWORD}@{proxy.address}"
        yield proxy


@pytest.fixture(params=["http", "https"])
def behind(request, target, secure):
    """A target, and a function that gives the request that the proxy should see for a path of it."""
    if request.param == "https":
        return secure, lambda method, path: f"CONNECT localhost:{secure.port}"
    return target, lambda method, path: f"{method} {target.url}{path}"


async def test_a_call_goes_through_the_proxy_which_keeps_its_password(start_gateway, proxy, behind, ca):
    target, expected = behind
    gateway = await start_gateway(target.url, proxy=proxy.url, server={"caFile": ca.file})
    assert (await gateway.call(f"{SERVER}?a=b")).json == rpc.result()
    assert proxy.requests_to(target.port) == [expected("POST", "/mcp?a=b")]
    assert target.last.path == "/mcp?a=b"
    assert target.last.headers["Host"] == target.url.partition("//")[2]
    assert "Proxy-Authorization" not in target.last.headers
    assert await gateway.statuses(3) == [200] * 3


async def test_a_stream_passes_chunk_by_chunk(start_gateway, proxy, behind, ca):
    target, first_was_read = behind[0], asyncio.Event()
    target.streams(rpc.progress(), first_was_read.wait, rpc.result())
    gateway = await start_gateway(target.url, proxy=proxy.url, server={"caFile": ca.file})
    events = await gateway.stream(body=rpc.call())
    assert (await events.next()).json == rpc.progress()
    first_was_read.set()
    assert (await events.next()).json == rpc.result()
    assert proxy.requests_to(target.port)


async def test_a_document_is_fetched_through_the_proxy(proxy, behind, ca):
    target, expected = behind
    target.answers({"keys": []})
    setting = from_mapping({"proxy": proxy.url}).config.proxy
    keys = await Fetcher(setting, ca.path, timeout=30, max_bytes=100).get_json(f"{target.url}/jwks")
    assert (keys, proxy.requests_to(target.port)) == ({"keys": []}, [expected("GET", "/jwks")])


async def test_a_tokens_keys_are_fetched_through_the_proxy(start_gateway, proxy, issuer):
    gateway = await start_gateway(proxy=proxy.url, jwt=issuer.config)
    assert (await gateway.call(key=issuer.token())).status == 200
    assert len(proxy.requests_to(issuer.port)) == len(issuer.arrivals) > 0


async def test_an_https_issuer_is_reached_by_connect(start_gateway, start_target, proxy, localhost, ca):
    issuer = await start_target(Issuer, tls=localhost.server_context())
    issuer.url = f"https://localhost:{issuer.port}"
    gateway = await start_gateway(proxy=proxy.url, jwt=issuer.config | {"caFile": ca.file})
    assert (await gateway.call(key=issuer.token())).status == 200
    assert proxy.requests_to(issuer.port) == [f"CONNECT localhost:{issuer.port}"]


async def test_check_goes_through_the_configured_proxy(proxy, target, tmp_path):
    server = ScriptedServer(target)
    (file := tmp_path / "sidecar.yaml").write_text(
        f"proxy: {proxy.url}\nmcpServers: {{s: {{url: '{server.url}'}}}}"
    )
    assert (await check("s", "--config", str(file))).exit_code == 0
    assert len(proxy.requests_to(target.port)) == len(target.arrivals) > 0


async def test_a_targets_own_setting_wins(start_gateway, proxy, target, dead_url):
    gateway = await start_gateway(proxy=dead_url, server={"proxy": False}, agent={"proxy": proxy.url})
    assert [(await gateway.call(path)).status for path in (SERVER, AGENT)] == [200, 200]
    assert proxy.requests_to(target.port) == [f"POST {target.url}/planner"]


async def test_a_session_follows_a_reload_that_sets_a_proxy(start_gateway, start_target, proxy):
    server = await start_target(FakeMcpServer)
    server.offers("add")
    gateway = await start_gateway(server.url)
    await combined.result_of(gateway, "search_add")
    gateway.reload(server.url, proxy=proxy.url)
    await combined.result_of(gateway, "search_add")
    assert "Via" in [each for each in server.arrivals if b"tools/call" in each.body][-1].headers


async def test_env_sends_a_name_to_the_proxy_and_loopback_directly(
    start_gateway, raw_target, target, monkeypatch
):
    proxy = raw_target  # A real one would look the name up.
    monkeypatch.setenv("HTTP_PROXY", f"me:p%40ss@127.0.0.1:{proxy.port}")
    gateway = await start_gateway(proxy="env", server={"url": "http://tools.test/mcp"})
    assert [(await gateway.call(path)).status for path in (SERVER, AGENT)] == [200, 200]
    [request] = proxy.requests
    assert request.startswith(b"POST http://tools.test/mcp HTTP/1.1\r\n")
    assert b"\r\nProxy-Authorization: Basic bWU6cEBzcw==\r\n" in request
    assert target.paths == ["/planner"]


@pytest.mark.parametrize(("header", "connections"), [({}, 3), ({"Connection": "keep-alive"}, 1)])
async def test_a_connection_to_a_proxy_is_reused_only_if_it_says_so(
    start_gateway, target, dead_url, header, connections
):
    target.answers(b"ok", headers=header)
    await (await start_gateway(dead_url, proxy=target.url)).statuses(3)
    assert len({each.connection for each in target.arrivals}) == connections


def assert_blames_the_proxy(reply, words):
    assert_rpc_refusal(reply, 502, 1)
    assert f"is behind a proxy that {words}" in reply.error["message"]
    assert not [each for each in ("127.0.0.1", "localhost", "password@", PASSWORD) if each in reply.text]


@pytest.mark.parametrize("login", ["", "me:wrong-password@"])
async def test_a_refused_login_is_the_proxys(start_gateway, proxy, behind, login):
    gateway = await start_gateway(behind[0].url, proxy=f"http://{login}{proxy.address}")
    assert_blames_the_proxy(await gateway.call(), "wants a valid user name and password")


async def test_a_proxy_that_is_down_is_not_gone_around(start_gateway, behind, dead_url):
    gateway = await start_gateway(behind[0].url, proxy=dead_url)
    assert_blames_the_proxy(await gateway.call(), "refused the connection")


@pytest.mark.parametrize("scheme", ["http", "https"])
async def test_the_proxys_error_page_does_not_reach_the_client(start_gateway, proxy, dead_url, scheme):
    gateway = await start_gateway(dead_url.replace("http", scheme), proxy=proxy.url)
    assert_blames_the_proxy(await gateway.call(), "could not reach it")


@pytest.mark.parametrize("mark", [{"X-Squid-Error": "ERR_ACCESS_DENIED 0"}, {"Proxy-Status": "p; error=x"}])
async def test_other_proxies_error_pages_are_recognised(start_gateway, target, dead_url, mark):
    target.answers(dead_url.encode(), 403, mark)
    gateway = await start_gateway(dead_url, proxy=target.url)
    assert_blames_the_proxy(await gateway.call(), "refused the request (HTTP 403)")


async def test_a_targets_own_error_passes_through_the_proxy(start_gateway, proxy, target):
    target.answers(b"busy", 503)
    reply = await (await start_gateway(proxy=proxy.url)).call()
    assert (reply.status, reply.body) == (503, b"busy")


@pytest.mark.parametrize(
    "answer", [[CLOSE], [b"SSH-2.0\r\n", CLOSE], [b"HTTP/1.1 200 OK\r\n" + b"a: b\r\n" * 9999]]
)
async def test_a_bad_answer_to_connect_is_the_proxys(start_gateway, raw_target, secure, answer):
    raw_target.plays(answer)
    gateway = await start_gateway(secure.url, proxy=raw_target.url)
    assert_blames_the_proxy(await gateway.call(), "gave no valid answer")
    assert b"\r\nUser-Agent: sidecar/" in raw_target.requests[0]


async def test_a_silent_proxy_is_cut_by_the_connect_timeout(start_gateway, raw_target, secure):
    raw_target.plays([])
    gateway = await start_gateway(secure.url, proxy=raw_target.url, connectTimeout="50ms")
    assert_blames_the_proxy(await gateway.call(), "did not accept a connection")


@pytest.mark.parametrize(
    ("no_proxy", "direct", "proxied"),
    [
        ("", ["localhost", "app.localhost", "127.0.0.2", "[::1]"], ["a.test", "10.0.0.1"]),
        ("*", ["a.test", "10.0.0.1"], []),
        ("corp.test", ["corp.test", "a.b.CORP.test", "corp.test."], ["notcorp.test", "corp.test.org"]),
        (".corp.test, *.Lab.test", ["corp.test", "a.corp.test", "a.lab.test"], ["a.test"]),
        ("a.test:8443 b.test:443", ["a.test:8443", "b.test"], ["a.test", "b.test:8443"]),
        ("10.0.0.0/8,192.168.1.5,0.1", ["10.2.3.4", "192.168.1.5"], ["11.0.0.1", "192.168.1.50", "10.test"]),
        (
            "fd00::/8,2001:db8::1,[2001:db8::2]:443",
            ["[fd12::1]", "[2001:db8::1]", "[2001:db8::2]"],
            ["[fe00::1]"],
        ),
        (",,.,10.0.0.0/99,a.test:x,[", [], ["a.test", "10.0.0.1"]),
    ],
)
@pytest.mark.parametrize("spell", [str.lower, str.upper])
def test_no_proxy_names_the_hosts_that_are_reached_directly(monkeypatch, spell, no_proxy, direct, proxied):
    monkeypatch.setenv(spell("https_proxy"), "http://proxy.test:3128")
    monkeypatch.setenv(spell("no_proxy"), no_proxy)
    assert [host for host in direct + proxied if proxy_for(TargetUrl(f"https://{host}"), "env")] == proxied


def test_each_scheme_has_its_own_variable_and_lower_case_wins(monkeypatch):
    monkeypatch.setenv("HTTPS_PROXY", "http://upper.test")
    assert proxy_for(TargetUrl("http://a.test"), "env") is None
    monkeypatch.setenv("https_proxy", "http://lower.test")
    assert proxy_for(TargetUrl("https://a.test"), "env").host == "lower.test"


@pytest.mark.parametrize(
    "value", ["socks5://me:secret@proxy.test:1080", "https://proxy.test", "proxy.test:x"]
)
async def test_an_unusable_variable_is_named_without_its_value(start_gateway, monkeypatch, value):
    monkeypatch.setenv("HTTPS_PROXY", value)
    with pytest.raises(ConfigError, match=r"^HTTPS_PROXY must be a URL that starts with http://") as raised:
        await start_gateway("https://tools.test", proxy="env")
    assert "proxy.test" not in str(raised.value)


@pytest.mark.parametrize(("keys", "lines"), [({}, 1), ({"proxy": "env"}, 0), ({"proxy": False}, 0)])
def test_variables_that_are_set_and_unused_get_a_warning(monkeypatch, caplog, keys, lines):
    config = from_mapping(keys).config
    warn_of_unused_variables(config)
    monkeypatch.setenv("HTTPS_PROXY", "http://me:secret@proxy.test")
    warn_of_unused_variables(config)
    assert ["ignores HTTPS_PROXY. Set `proxy: env`" in line for line in caplog.messages] == [True] * lines


async def test_the_warning_comes_at_start_up_and_not_at_a_reload(target, dead_url):
    async with served(configuration(target.url), env={"HTTPS_PROXY": dead_url}) as gateway:
        gateway.process.send_signal(signal.SIGHUP)
        await gateway.logged("was reloaded")
        assert gateway.process.stderr.count("ignores HTTPS_PROXY") == 1


async def test_check_follows_the_variables_for_a_bare_url(raw_target):
    await check("http://tools.test/mcp", HTTP_PROXY=raw_target.url)
    assert raw_target.requests[0].startswith(b"POST http://tools.test/mcp ")
    unusable = await check("http://tools.test/mcp", HTTP_PROXY="socks5://127.0.0.1:1")
    assert (unusable.exit_code, "HTTP_PROXY must be a URL" in unusable.stderr) == (2, True)
