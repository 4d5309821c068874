"""Which certificates the gateway accepts and shows. `make test-tls` runs these on the image's Python too."""

import asyncio
import socket
import ssl

import pytest
from click.testing import CliRunner

from sidecar.cli import main
from sidecar.upstream.fetch import Fetcher
from sidecar.version import USER_AGENT
from tests.support import combined, rpc
from tests.support.certificates import Authority
from tests.support.fake_mcp_server import FakeMcpServer
from tests.support.redis_server import RedisServer
from tests.support.refusals import assert_rpc_refusal


@pytest.fixture(scope="module", params=["a plain root", "an intermediate"])
def anchor(request, ca, tmp_path_factory):
    """An authority that curl takes as its only trust anchor, and that some Python does not by default."""
    return ca if request.param == "a plain root" else Authority(tmp_path_factory.mktemp("sub"), "sub", ca)


@pytest.fixture
async def anchored(start_target, anchor):
    target = await start_target(tls=anchor.issue().server_context())
    target.url = f"https://localhost:{target.port}"
    return target


async def status(*flags):
    arguments = ["status", *flags]
    return await asyncio.to_thread(CliRunner().invoke, main, arguments, env={"SIDECAR_ADMIN_KEY": "key"})


def tls_lines(caplog):
    return [line for line in caplog.messages if line.startswith("TLS with")]


async def test_a_private_ca_is_trusted_for_a_target(start_gateway, anchor, anchored):
    gateway = await start_gateway(anchored.url, server={"caFile": anchor.file})
    assert (await gateway.call()).json == rpc.result()
    anchored.streams(rpc.progress(), rpc.result())
    assert [each.json for each in (await gateway.call()).events] == [rpc.progress(), rpc.result()]


async def test_a_private_ca_is_trusted_for_an_issuer(anchor, anchored):
    anchored.answers({"keys": []})
    keys = await Fetcher(None, anchor.path, timeout=30, max_bytes=100).get_json(anchored.url)
    assert keys == {"keys": []}


async def test_a_private_ca_is_trusted_for_redis(start_gateway, anchor):
    with RedisServer(tls=anchor.issue()) as redis:
        settings = {"url": f"rediss://localhost:{redis.port}", "caFile": anchor.file, "timeout": "10s"}
        gateway = await start_gateway(redis=settings | {"failOpen": False})
        assert (await gateway.call()).status == 200


async def test_a_private_ca_is_trusted_for_a_sentinel_and_its_master(start_gateway, cleanup, anchor):
    pair = anchor.issue("127.0.0.1", "IP")
    master = cleanup.enter_context(RedisServer(tls=pair))
    watch = f"sentinel monitor main 127.0.0.1 {master.port} 1"
    watch += f"\ntls-replication yes\ntls-ca-cert-file {anchor.file}"
    sentinel = cleanup.enter_context(RedisServer("--sentinel", config=watch, tls=pair))
    settings = {"sentinel": {"master": "main", "addresses": [sentinel.address]}, "tls": True}
    gateway = await start_gateway(
        redis=settings | {"caFile": anchor.file, "timeout": "10s", "failOpen": False}
    )
    assert (await gateway.call()).status == 200


async def test_a_private_ca_is_trusted_by_status(anchor, anchored):
    anchored.answers({"mcpServers": [], "agents": []})
    assert "certificate verify failed" in (await status("--url", anchored.url)).stderr
    assert (await status("--url", anchored.url, "--ca-file", anchor.file)).exit_code == 0
    assert anchored.last.headers["User-Agent"] == USER_AGENT


async def test_status_names_a_ca_file_that_holds_no_certificate(localhost):
    result = await status("--ca-file", str(localhost.key_file))
    assert (result.exit_code, "holds no certificate" in result.stderr) == (2, True)


async def test_a_ca_file_is_trusted_only_for_its_own_target(start_gateway, ca, secure):
    servers = {"search": {"url": secure.url, "caFile": ca.file}, "other": {"url": secure.url}}
    gateway = await start_gateway(mcpServers=servers)
    await gateway.call()
    reply = await gateway.call("/mcp/other")
    assert_rpc_refusal(reply, 502, 1)
    assert "certificate" in reply.error["message"]
    assert "localhost" not in reply.text
    assert len(secure.arrivals) == 1


async def test_the_cause_of_a_failure_is_logged_sparingly_and_kept_from_the_client(
    start_gateway, ca, secure, caplog
):
    gateway = await start_gateway(f"https://127.0.0.1:{secure.port}", server={"caFile": ca.file})
    replies = [await gateway.call() for _ in range(4)]
    assert ({reply.status for reply in replies}, secure.arrivals) == ({502}, [])
    assert "mismatch" not in replies[0].text
    assert f"TLS with 127.0.0.1:{secure.port} failed: IP address mismatch" in tls_lines(caplog)[0]
    assert len(tls_lines(caplog)) <= 2  # A minute may have turned.


async def test_a_target_that_speaks_no_tls_is_logged_as_such(start_gateway, target, caplog):
    gateway = await start_gateway(f"https://127.0.0.1:{target.port}")
    assert "failed the TLS handshake" in (await gateway.call()).error["message"]
    assert tls_lines(caplog)[0].endswith(("wrong version number", "record layer failure"))


@pytest.fixture
async def demanding(start_target, ca, localhost):
    """An MCP server that wants a client certificate, and the keys that lead to it."""
    server = await start_target(FakeMcpServer, tls=localhost.server_context(client_ca=ca))
    server.offers("add")
    return server, {"url": f"https://localhost:{server.port}/mcp", "caFile": ca.file}


def showing(pair):
    return {"certFile": str(pair.cert_file), "keyFile": str(pair.key_file)}


def client_name(arrival):
    return arrival.connection.get_extra_info("peercert")["subjectAltName"][0][1]


async def test_a_client_certificate_is_shown_only_to_its_own_target(start_gateway, ca, demanding):
    server, keys = demanding
    gateway = await start_gateway(mcpServers={"search": keys | showing(ca.issue("gateway")), "other": keys})
    assert (await gateway.post("/mcp/search", rpc.initialize())).status == 200
    assert (await gateway.post("/mcp/other", rpc.initialize())).status == 502
    assert [client_name(each) for each in server.arrivals] == ["gateway"]


async def test_a_target_that_wants_a_certificate_and_gets_none_is_logged(
    start_gateway, cleanup, ca, localhost, caplog
):
    listening = cleanup.enter_context(socket.create_server(("127.0.0.1", 0)))
    gateway = await start_gateway(
        f"https://localhost:{listening.getsockname()[1]}", server={"caFile": ca.file}
    )

    def demand_a_certificate():  # asyncio's servers close without sending the alert.
        accepted, context = listening.accept()[0], localhost.server_context(client_ca=ca)
        connection = context.wrap_socket(accepted, server_side=True, do_handshake_on_connect=False)
        with pytest.raises(ssl.SSLError):
            cleanup.enter_context(connection).do_handshake()

    reply, _ = await asyncio.gather(gateway.call(), asyncio.to_thread(demand_a_certificate))
    assert (reply.status, "TLS" in reply.error["message"]) == (502, True)
    assert tls_lines(caplog)[0].endswith("certificate required")


async def test_the_key_may_be_in_the_certificates_file(start_gateway, ca, demanding, tmp_path):
    (both := tmp_path / "both.pem").write_bytes(b"".join(file.read_bytes() for file in ca.issue("gateway")))
    gateway = await start_gateway(server=demanding[1] | {"certFile": str(both)})
    assert await combined.names(gateway) == ["search_add"]


async def test_a_session_takes_up_a_renewed_client_certificate_at_a_reload(start_gateway, ca, demanding):
    server, keys = demanding
    pair = ca.issue("before")
    gateway = await start_gateway(server=keys | showing(pair))
    await combined.result_of(gateway, "search_add")
    gateway.reload(server.url, server=keys | showing(pair))
    await combined.result_of(gateway, "search_add")
    assert len(server.received("initialize")) == 1

    for renewed, file in zip(ca.issue("after"), pair, strict=True):
        renewed.replace(file)
    gateway.reload(server.url, server=keys | showing(pair))
    await combined.result_of(gateway, "search_add")
    assert client_name([each for each in server.arrivals if b"tools/call" in each.body][-1]) == "after"
