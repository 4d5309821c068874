"""Rules and hooks in an embedded gateway, where functions are the server `(functions)`."""

import pytest

from sidecar import Gateway
from tests.guards.hook_server import SECRET, HookServer, redact
from tests.support import rpc


async def test_rules_and_hooks_apply_to_functions(embed, post, start_target):
    hook, ran = HookServer(await start_target()), []
    hook.answer = redact

    def deploy(env: str) -> str:
        ran.append(env)
        return SECRET

    rules = [
        {"tools": ["(functions)/deploy"], "when": 'args.env == "prod"', "action": "deny"},
        {"tools": ["*/deploy"], "when": 'args.env == "staging"', "action": "confirm"},
    ]
    gateway = await embed(deploy, config={"rules": rules, "hooks": [hook.config("response")]})
    prod, staging, dev = [
        (await post(gateway.url, rpc.call("deploy", {"env": env})))[1] for env in ("prod", "staging", "dev")
    ]
    assert [each["error"]["data"]["reason"] for each in (prod, staging)] == [
        "tool_denied",
        "confirmation_unavailable",
    ]
    assert (dev["result"]["content"][0]["text"], ran) == ("***", ["dev"])


def test_a_rule_that_nobody_could_approve_is_an_error():
    rule = {"tools": ["*/*"], "action": "approve", "approvers": ["ops"]}
    with pytest.raises(ValueError, match=r"rules\[0\].*nobody could approve"):
        Gateway(config={"rules": [rule], "groups": {"ops": {}}, "encryptionKey": "0123456789abcdef" * 2})
