"""What the official MCP clients show when a server wants the user's consent."""

import json

import pytest

from tests.support.gateway import ALICE, SERVER
from tests.support.sdk_processes import SdkError

PORTAL = "https://portal.example.com/connect"


@pytest.mark.parametrize(
    ("generation", "options"),
    [("current", {"mode": "auto"}), ("current", {"mode": "legacy"}), ("legacy", {})],
    ids=["2.x", "2.x-session", "1.x"],
)
@pytest.mark.parametrize(
    ("credentials", "status", "code", "query"),
    [
        ({}, 200, "mcp_consent_required", ""),
        ({"search": "stale"}, 401, "mcp_consent_required", "&scopes=read+write"),
        ({"search": "narrow"}, 403, "mcp_insufficient_scope", "&scopes=read+write"),
    ],
    ids=["none", "stale", "narrow"],
)
async def test_the_error_message_is_json_for_tools_resources_and_prompts(
    start_gateway, target, sdk_clients, generation, options, credentials, status, code, query
):
    cause = "insufficient_scope" if status == 403 else "invalid_token"
    target.answers(status=status, headers={"WWW-Authenticate": f'Bearer error="{cause}", scope="read write"'})
    gateway = await start_gateway(
        server={"perUserAuth": {"consentUrl": PORTAL}}, alice={"credentials": credentials}
    )
    requests = {
        "list_tools": {},
        "call_tool": {"name": "add", "arguments": {}},
        "read_resource": {"uri": "note://greeting"},
        "get_prompt": {"name": "review", "arguments": {}},
    }
    async with sdk_clients[generation].connect(
        "mcp", url=gateway.url + SERVER, key=ALICE, **options
    ) as client:
        for method, arguments in requests.items():
            with pytest.raises(SdkError) as failure:
                await client.ask(method, **arguments)
            _exception_name, _, message = str(failure.value).partition(": ")
            error = json.loads(message)["error"]
            assert (error["code"], error["consent_url"]) == (code, f"{PORTAL}?server=search{query}")
