"""Alice and Carol call, and Bob and Dave approve. `delete` needs approval, and `append` confirmation."""

from tests.guards.tool_server import payload_of
from tests.support import rpc
from tests.support.gateway import ALICE, BOB, SERVER
from tests.support.two_way import EITHER, messages_in
from tests.support.waiting import wait_until

CAROL = "key-of-carol-0123456789"
DAVE = "key-of-dave-0123456789"
API = "/v1/approvals"
RULES = [
    {"tools": ["*/delete"], "action": "approve", "approvers": ["ops"]},
    {"tools": ["*/append"], "action": "confirm"},
]


def users(alice=None, **others):
    entries = [
        {"name": "alice", "groups": ["team"], "apiKey": ALICE, **(alice or {})},
        {"name": "bob", "groups": ["ops"], "apiKey": BOB, "admin": "write"},
        {"name": "carol", "groups": ["team"], "apiKey": CAROL},
        {"name": "dave", "groups": ["ops"], "apiKey": DAVE},
    ]
    return {"inline": entries, **others}


def settings(wait=0, approvals=None, **keys):
    return {
        "encryptionKey": "a-key-for-these-tests-0123456789",
        "groups": {"team": {}, "ops": {}},
        "users": users(),
        "rules": RULES,
        "approvals": {"wait": wait, **(approvals or {})},
        **keys,
    }


def with_progress(message, token="t"):
    return message | {"params": message["params"] | {"_meta": {"progressToken": token}}}


async def call(gateway, arguments=None, *, tool="delete", path=SERVER, key=ALICE):
    return messages_in(await gateway.post(path, rpc.call(tool, arguments), key=key, headers=EITHER))[-1]


def pending_id(response):
    payload = payload_of(response)
    assert payload["error"] == "approval_pending", payload
    return payload["id"]


async def listed(gateway, key=BOB):
    reply = await gateway.get(API, key=key)
    assert reply.status == 200, reply.body
    return reply.json["approvals"]


async def next_pending(gateway):
    async def pending():
        return [each["id"] for each in await listed(gateway) if each["state"] == "pending"]

    return (await wait_until(pending))[0]


async def decide(gateway, id, decision="approve", *, key=BOB, status=200, **fields):
    reply = await gateway.post(f"{API}/{id}", {"decision": decision, **fields}, key=key)
    assert reply.status == status, reply.body
    return reply


async def approved(gateway, arguments=None, **options):
    """Make a request and approve it. The call has not run."""
    await decide(gateway, id := pending_id(await call(gateway, arguments, **options)))
    return id


def held_by(gateway):
    return gateway.replica._pipeline.holding.waiting
