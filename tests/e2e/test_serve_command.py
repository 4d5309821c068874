"""`sidecar serve`: its flags, its exit statuses and its first words."""

import asyncio
import os
import re
import signal
import socket
from contextlib import closing

import pytest
from click.testing import CliRunner

from sidecar.cli import main
from sidecar.config import Address
from sidecar.server.connection import DownstreamTimeouts
from sidecar.server.listener import CannotListen, HttpListener
from tests.support.gateway import configuration
from tests.support.processes import COMMAND, GatewayProcess, accepts_connections, block_until


def launched(config, *flags):
    """In a new interpreter and not a fork, because the start is what these tests are about."""
    return closing(GatewayProcess(config, *flags, program=COMMAND, may_fork=False).launch())


@pytest.mark.parametrize(
    ("flags", "advice"),
    [
        (["--drain-delay", "soon"], "must be a duration such as"),
        (["--shutdown-timeout", "-1s"], "must not be negative"),
        (["--log-level", "loud"], "'debug', 'info', 'warning', 'error'"),
        (["--lisen", ":8080"], "--listen"),
        (["sidecar.yaml"], "unexpected extra argument"),
    ],
)
def test_a_bad_flag_is_named_and_exits_2(flags, advice):
    result = CliRunner().invoke(main, ["serve", *flags])
    assert result.exit_code == 2
    assert flags[0] in result.stderr
    assert advice in result.stderr


def test_a_bad_configuration_exits_2_with_every_problem():
    with launched({"mcpServer": {}}, "--listen", "127.0.0.1:99999") as gateway:
        assert gateway.wait() == 2
        heading, *problems = gateway.stderr.splitlines()
    assert heading == "Error: The configuration has 2 problems:"
    assert sorted(problem.split()[0] for problem in problems) == ["listen:", "mcpServer:"]


def test_a_taken_port_exits_1_and_is_told_from_the_free_one(dead_url):
    with socket.create_server(("127.0.0.1", 0)) as holder:
        taken = f"127.0.0.1:{holder.getsockname()[1]}"
        config = configuration(dead_url, metrics={"listen": "127.0.0.1:0"})
        with launched(config, "--listen", taken) as gateway:
            assert gateway.wait() == 1
            assert gateway.stderr == f"Error: Cannot listen on {taken}: Address already in use\n"


async def test_a_host_that_cannot_be_a_name_is_told():
    with pytest.raises(CannotListen, match=r"a\.\.b:0: the host name does not resolve"):
        await HttpListener(None, DownstreamTimeouts(), asyncio.Event()).open(Address("a..b", 0))


def test_every_interface_and_a_free_port_are_announced_at_the_quietest_level(dead_url):
    config = configuration(dead_url, metrics={"listen": "127.0.0.1:0"})
    with launched(config, "--listen", ":0", "--log-level", "error") as gateway:
        block_until(lambda: "metrics at" in gateway.stderr)
        ports = re.findall(
            r"(?:listening on http://0\.0\.0\.0|metrics at http://127\.0\.0\.1):(\d+)", gateway.stderr
        )
        assert [accepts_connections(int(port)) for port in ports] == [True, True]
        assert gateway.stop() == 0
        assert len(gateway.stderr.splitlines()) == 2


def test_while_it_starts_sighup_is_ignored_and_sigterm_exits_0(tmp_path):
    os.mkfifo(pipe := tmp_path / "sidecar.json")
    # Opening returns once the gateway is reading, and it reads until the pipe is closed.
    with launched({}, "--config", pipe) as gateway, pipe.open("w"):
        gateway.send_signal(signal.SIGHUP)
        assert gateway.stop() == 0
        assert gateway.stderr == ""
