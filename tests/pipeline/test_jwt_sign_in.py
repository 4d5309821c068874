"""The official TypeScript clients, given only the gateway's URL, sign in at a real OpenID provider."""

import asyncio
import json
import subprocess

import pytest

from tests.support.gateway import SERVER
from tests.support.npm_servers import npm_server
from tests.support.openid_provider import OpenIdProvider
from tests.support.processes import PATIENCE, free_port


@pytest.fixture(scope="module")
def provider():
    with OpenIdProvider() as process:
        yield process


@pytest.fixture
def sign_in(start_gateway, provider, access_log):
    async def sign_in(version, path, tool, **settings):
        servers, address = {"search": npm_server("everything")}, f"127.0.0.1:{free_port()}"
        jwt = {"issuer": provider.url, "audience": f"http://{address}", "userClaim": "email", **settings}
        gateway = await start_gateway(
            mcpServers=servers, listen=address, jwt=jwt, access_log=access_log, accessLog=True
        )
        command = ["node", provider.directory / "sign-in.mjs", version, gateway.url + path, tool]
        return await asyncio.to_thread(
            subprocess.run, command, capture_output=True, text=True, timeout=PATIENCE
        )

    return sign_in


@pytest.mark.parametrize(("version", "path", "tool"), [("1", SERVER, "echo"), ("2", "/mcp", "search_echo")])
async def test_the_client_signs_in_and_calls_a_tool(sign_in, access_log, version, path, tool):
    client = await sign_in(version, path, tool, scopes=["openid", "mcp"])
    assert client.returncode == 0, client.stderr
    assert json.loads(client.stdout)["content"][0]["text"] == "Echo: hello"
    assert {record.user for record in access_log if record.status == 200} >= {"carol@example.com"}


async def test_the_provider_refuses_a_client_that_was_told_no_scope(sign_in):
    client = await sign_in("2", SERVER, "echo")
    assert "The provider refused: error=access_denied" in client.stderr
