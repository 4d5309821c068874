"""Where an embedded gateway listens, who gets in, and what it leaves behind."""

import asyncio
import contextlib
import errno
import gc
import os
import re
import socket
import subprocess
import sys
import threading

import pytest
from mcp import Client
from yarl import URL

from sidecar import Gateway
from tests.support import rpc
from tests.support.fake_command import fake_command
from tests.support.process_table import children_of, is_running
from tests.support.processes import accepts_connections
from tests.support.waiting import PATIENCE, wait_until

STUBBORN = {"mcpServers": {"cmd": fake_command("stubborn")}}


def add(a: int, b: int):
    return a + b


@contextlib.asynccontextmanager
async def no_leaks():
    def held():
        descriptors = {name for name in os.listdir("/dev/fd") if os.path.exists(f"/dev/fd/{name}")}
        return {*asyncio.all_tasks(), *threading.enumerate(), *descriptors, *children_of(os.getpid())}

    gc.collect()
    gc.disable()  # Or a socket that was dropped and not closed would go unseen.
    try:
        before = held()
        yield
        await wait_until(lambda: held() <= before)
    finally:
        gc.enable()


def has_ipv6():
    with contextlib.suppress(OSError), socket.create_server(("::1", 0), family=socket.AF_INET6):
        return True
    return False


async def test_the_url_is_on_loopback_with_a_new_random_path_for_each_start():
    gateway, urls = Gateway([add]), []
    for _ in range(2):
        assert gateway.url is None
        async with gateway:
            urls.append(gateway.url)

    assert all(re.fullmatch(r"http://127\.0\.0\.1:\d+/mcp/[\w-]{43}", url) for url in urls)
    assert URL(urls[0]).path != URL(urls[1]).path


async def test_only_the_secret_path_answers(embed, post):
    url = URL((await embed(add, config={"mcpServers": {"cmd": fake_command()}})).url)
    others = [
        "/",
        "/mcp",
        "/mcp/",
        "/mcp/cmd",
        "/healthz",
        "/metrics",
        "/v1/mcp/servers",
        "/admin/api/targets",
    ]
    near_misses = [
        url.path[:-1],
        f"{url.path}x",
        f"{url.path}/cmd",
        f"{url.path}//",
        url.path.swapcase(),
        "/mcp/é",
    ]

    assert [(await post(each))[0] for each in (url, f"{url}/")] == [200, 200]
    assert {(await post(url.with_path(path)))[0] for path in others + near_misses} == {404}


@pytest.mark.parametrize(
    ("host", "in_url"),
    [
        ("::1", "[::1]"),
        ("[::1]", "[::1]"),
        ("::", "[::1]"),
        ("0.0.0.0", "127.0.0.1"),
        ("localhost", "localhost"),
    ],
)
async def test_the_url_works_on_ipv6_and_on_a_wildcard_address(embed, host, in_url):
    if ":" in host and not has_ipv6():
        pytest.skip("needs IPv6 on the loopback interface")
    gateway = await embed(add, host=host)

    assert gateway.url.startswith(f"http://{in_url}:")
    async with Client(gateway.url) as client:
        assert (await client.call_tool("add", {"a": 1, "b": 2})).content[0].text == "3"


async def test_a_foreign_host_or_origin_is_refused_even_on_a_wildcard_address(embed, post):
    url = (await embed(add, host="0.0.0.0")).url

    statuses = [
        (await post(url, Host=host))[0] for host in ("evil.example", "192.0.2.1", "localhost:1", "[::1]")
    ]

    assert statuses == [421, 421, 200, 200]
    assert (await post(url, Origin="https://evil.example"))[0] == 403


async def test_a_gateway_bound_by_name_answers_to_that_name(embed, post, monkeypatch):
    resolve = socket.getaddrinfo
    monkeypatch.setattr(socket, "getaddrinfo", lambda _, *rest, **keys: resolve("127.0.0.1", *rest, **keys))
    url = URL((await embed(add, host="app.test")).url)

    assert url.host == "app.test"
    assert (await post(url.with_host("127.0.0.1"), Host=url.authority))[0] == 200


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"port": 70000}, "port must be"),
        ({"close_timeout": 0}, "close_timeout must be"),
        ({"config": {"mcpServers": {"x": {"comand": "y"}}}}, r"mcpServers\.x\.comand"),
    ],
)
def test_bad_options_are_refused_at_once(options, words):
    with pytest.raises(ValueError, match=words):
        Gateway(**options)


async def test_a_taken_port_raises_at_start_leaks_nothing_and_can_be_tried_again(post):
    async with no_leaks():
        with socket.create_server(("127.0.0.1", 0)) as taken:
            port = taken.getsockname()[1]
            gateway = Gateway([add], port=port)
            with pytest.raises(OSError, match=f"127.0.0.1:{port}: Address already in use") as raised:
                await gateway.start()
        assert (raised.value.errno, gateway.url) == (errno.EADDRINUSE, None)

    async with gateway:
        assert (URL(gateway.url).port, (await post(gateway.url))[0]) == (port, 200)


async def test_close_is_idempotent_and_frees_the_port():
    gateway = Gateway([add])
    await gateway.close()
    await gateway.start()
    port = URL(gateway.url).port
    with pytest.raises(RuntimeError, match="already running"):
        await gateway.start()

    await asyncio.gather(gateway.close(), gateway.close())
    await gateway.close()

    assert gateway.url is None
    socket.create_server(("127.0.0.1", port)).close()


async def test_a_call_in_flight_may_finish_during_close(embed, post):
    began, may_end = asyncio.Event(), asyncio.Event()

    async def work():
        began.set()
        return await may_end.wait()

    gateway = await embed(work, close_timeout=60)
    port, calling = URL(gateway.url).port, asyncio.create_task(post(gateway.url, rpc.call("work")))
    await began.wait()
    closing = asyncio.create_task(gateway.close())
    await wait_until(lambda: not accepts_connections(port))
    may_end.set()

    assert (await calling)[1]["result"]["content"][0]["text"] == "true"
    await closing


@pytest.mark.parametrize("tool", ["blocks", "resists"])
@pytest.mark.parametrize("accept", ["application/json", "application/json, text/event-stream"])
async def test_close_returns_with_a_stuck_call(embed, post, tool, accept):
    began, released = threading.Event(), threading.Event()

    def blocks():
        began.set()
        released.wait()

    async def resists():
        began.set()
        while not released.is_set():
            with contextlib.suppress(asyncio.CancelledError):
                await asyncio.sleep(0.01)

    async with no_leaks():
        gateway = await embed(blocks, resists, close_timeout=0.1)
        calling = asyncio.create_task(post(gateway.url, rpc.call(tool), Accept=accept))
        await wait_until(began.is_set)
        try:
            await asyncio.wait_for(gateway.close(), 1.5)
        finally:
            released.set()
        await asyncio.gather(calling, return_exceptions=True)


async def test_close_goes_on_when_its_caller_is_cancelled(post):
    async with no_leaks():
        gateway = Gateway(config=STUBBORN, close_timeout=0.2)
        await gateway.start()
        await post(gateway.url, rpc.call("cmd_about"))
        closing = asyncio.create_task(gateway.close())
        await asyncio.sleep(0)

        closing.cancel()

        with pytest.raises(asyncio.CancelledError):
            await closing
        assert gateway.url is None


async def test_a_cancelled_block_closes_its_gateway():
    gateway = Gateway([add])

    async with no_leaks():
        with pytest.raises(TimeoutError):
            async with asyncio.timeout(0.05), gateway:
                await asyncio.sleep(PATIENCE)

    assert gateway.url is None


async def test_a_hundred_starts_and_closes_leak_no_task_thread_or_socket(post):
    async with no_leaks():
        for number in range(100):
            async with Gateway([add], {"mcpServers": {"cmd": fake_command()}}) as gateway:
                request = rpc.call("add", {"a": 1, "b": 2}) if number % 20 else rpc.call("cmd_about")
                assert "result" in (await post(gateway.url, request))[1]


async def test_two_gateways_in_one_process_are_apart(embed, post):
    def other():
        pass

    first, second = await embed(add), await embed(other)
    assert (await post(URL(second.url).with_path(URL(first.url).path)))[0] == 404
    await first.close()

    assert (await post(second.url, rpc.request("tools/list")))[1]["result"]["tools"][0]["name"] == "other"


APPLICATION = """
import asyncio, logging, os, signal, sys, threading, time
import aiohttp, prometheus_client

def globals_now():
    handlers = [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)]
    loggers = [(log.level, log.handlers[:]) for log in (logging.root, logging.getLogger("sidecar"))]
    return handlers, loggers, [family.name for family in prometheus_client.REGISTRY.collect()]

async def main():
    before, began = globals_now(), threading.Event()
    from sidecar import Gateway

    def stuck():
        began.set()
        time.sleep(600)

    async def call(name):
        request = {"id": 1, "method": "tools/call", "params": {"name": name, "arguments": {}}}
        async with aiohttp.request("POST", gateway.url, json=request) as response:
            return await response.json()

    async with Gateway([stuck], CONFIG, close_timeout=1.6) as gateway:
        print((await call("cmd_about"))["result"]["pid"], flush=True)
        calling = asyncio.create_task(call("stuck"))
        await asyncio.to_thread(began.wait)
        assert globals_now() == before
    assert "shutting down" in (await calling)["error"]["message"]

asyncio.run(main())
print("The loop has ended", flush=True)
sys.stdin.read()
"""


def test_an_application_keeps_its_globals_and_exits_cleanly_past_a_stuck_call_and_a_stubborn_server():
    command = [sys.executable, "-X", "dev", "-c", APPLICATION.replace("CONFIG", repr(STUBBORN))]
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen(command, text=True, **pipes) as application:
        try:
            server, ending = application.stdout.readline(), application.stdout.readline()
            outlived_the_loop = is_running(server.strip())
            _, errors = application.communicate(timeout=30)
        finally:
            application.kill()

    # In this mode asyncio also reports steps that were slow, as they are on a busy machine.
    assert [line for line in errors.splitlines() if not line.startswith("Executing <")] == []
    assert (ending, outlived_the_loop, application.returncode) == ("The loop has ended\n", False, 0)
