"""Real clients, given only a URL, sign in through Chromium. Each request reaches the next replica."""

import asyncio
import contextlib
import json
import os
from asyncio.subprocess import PIPE

import pytest
from mcp import Client
from mcp.client.oauth import BrowserAuth

from tests.support import rpc
from tests.support.browser import chromium, new_page, page  # noqa: F401
from tests.support.gateway import SERVER
from tests.support.openid_provider import PACKAGES
from tests.support.processes import free_port
from tests.support.sdk_processes import SdkServer


@pytest.fixture(scope="module")
def server():
    with SdkServer("mcp") as process:
        yield process


@pytest.fixture
def start_fleet(start_site, redis, server, access_log):
    async def start(prefix=""):
        servers = {"search": {"url": f"{server.url}/json-stateless/mcp"}}
        keys = {"mcpServers": servers, "access_log": access_log, "accessLog": True}
        return await start_site(redis=redis, replicas=3, prefix=prefix, **keys)

    return start


@pytest.fixture
def browse(page, provider):  # noqa: F811
    async def browse(url):
        await page.goto(url)
        await page.get_by_role("button", name="Allow").click()
        await provider.sign_in_page(page, "carol")

    return browse


@pytest.fixture
def start_node(cleanup, browse):
    async def start(*arguments, **env):
        """Returns once a browser has been through the sign-in that it prints."""
        process = await asyncio.create_subprocess_exec(
            "node", *map(str, arguments), stdin=PIPE, stdout=PIPE, stderr=PIPE, env=os.environ | env
        )
        cleanup.push_async_callback(end, process)
        printed = ""
        while not (line := (await process.stderr.readline()).decode()).startswith("http"):
            assert line, printed
            printed += line
        await browse(line.strip())
        return process

    return start


async def end(process):
    with contextlib.suppress(ProcessLookupError):
        process.kill()
    await process.communicate()


def tool_callers(access_log):
    return {record.user for record in access_log if record.method == "tools/call"}


async def test_the_python_client(start_fleet, browse, access_log):
    site = await start_fleet()
    async with Client(f"{site.url}/mcp", auth=BrowserAuth("Python client", open_url=browse)) as client:
        assert (await client.call_tool("search_add", {"a": 2, "b": 3})).content[0].text == "5"
    assert tool_callers(access_log) == {"carol"}
    assert len(site.balancer.served) == 3


@pytest.mark.parametrize(("version", "prefix"), [("1", "/gateway"), ("2", "")])
async def test_the_typescript_client(start_fleet, start_node, provider, access_log, version, prefix):
    site = await start_fleet(prefix)
    process = await start_node(provider.directory / "browser-sign-in.mjs", version, site.url + SERVER)
    output, errors = await process.communicate()
    assert process.returncode == 0, errors.decode()
    assert json.loads(output)["content"][0]["text"] == "5"
    assert tool_callers(access_log) == {"carol"}
    assert len(provider.token_requests("refresh_token")) == 1


async def test_mcp_remote(start_fleet, start_node, access_log, tmp_path):
    site = await start_fleet()
    no_desktop = {"BROWSER": "true", "DISPLAY": "", "WAYLAND_DISPLAY": "", "XDG_CURRENT_DESKTOP": "X-Generic"}
    process = await start_node(
        PACKAGES / ".bin/mcp-remote",
        site.url + SERVER,
        free_port(),
        MCP_REMOTE_CONFIG_DIR=str(tmp_path),
        **no_desktop,
    )

    async def ask(message):
        process.stdin.write(json.dumps(message).encode() + b"\n")
        line = await process.stdout.readline()
        assert line, (await process.stderr.read()).decode()
        return json.loads(line)["result"]

    await ask(rpc.initialize())
    process.stdin.write(b'{"jsonrpc": "2.0", "method": "notifications/initialized"}\n')
    call = rpc.call(id=2) | {"params": {"name": "add", "arguments": {"a": 2, "b": 3}}}
    assert (await ask(call))["content"][0]["text"] == "5"
    assert tool_callers(access_log) == {"carol"}
