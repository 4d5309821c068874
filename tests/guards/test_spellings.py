"""Where a tool has a rule or a limit, no way of writing a request gets round it."""

import gzip
import json
import random
import zlib
from collections import Counter

import pytest

from tests.support import rpc
from tests.support.gateway import SERVER

RULE = {"group": {"tools": {"deny": ["search/delete"]}}}
LIMIT = {"server": {"toolLimits": {"delete": {"requestsPerHour": 1}}}}
guarded = pytest.mark.parametrize("guard", [RULE, LIMIT], ids=["rule", "limit"])

MEDIA_TYPES = [
    "application/json",
    "APPLICATION/JSON; charset=UTF-8",
    "application/json-rpc",
    "application/x-www-form-urlencoded",
    "text/plain",
    "",
]
CODINGS = {"identity": bytes, "gzip": gzip.compress, "deflate": zlib.compress}
CHARSETS = ["utf-8"] * 4 + ["utf-8-sig", "utf-16", "utf-16-be", "utf-32-le"]
PATHS = [SERVER, SERVER, f"{SERVER}/", f"{SERVER}?method=ping", f"{SERVER}/x", "/mcp", "/mcp/"]


class Members(list):
    """A JSON object as pairs, so that a key can come twice."""


def write(value, chance):
    """JSON with escapes, blanks and the order of keys left to chance."""
    blank = chance.choice(["", "", " ", "\n", "\t\r"])
    if isinstance(value, Members):
        pairs = chance.sample(value, len(value))
        return (
            "{" + ",".join(f"{write(key, chance)}{blank}:{write(each, chance)}" for key, each in pairs) + "}"
        )
    if isinstance(value, list):
        return f"[{blank}{','.join(write(each, chance) for each in value)}]"
    if isinstance(value, str):
        letters = (f"\\u{ord(letter):04x}" if chance.random() < 0.2 else letter for letter in value)
        return f'{blank}"{"".join(letters).replace("/", chance.choice(["/", chr(92) + "/"]))}"'
    return json.dumps(value)


def some_request(tool, chance):
    """A path, a body and headers that call `tool`, often in a way that a careless reader would miss."""
    path = chance.choice(PATHS)
    prefix = "" if path.startswith(SERVER) else "search_"

    def member(key, value, decoy):
        recased = chance.choice([key.upper(), key.title(), key.replace("s", "\u017f")])
        tricks = [[(key, value), (key, decoy)], [(recased, value), (key, decoy)], [(recased, value)]]
        return chance.choice(tricks) if chance.random() < 0.1 else [(key, value)]

    params = Members(member("name", prefix + tool, prefix + "read"))
    message = Members(member("method", "tools/call", "ping") + member("params", params, Members()))
    message += chance.sample([("jsonrpc", "2.0"), ("id", 1)], chance.choice([1, 2, 2]))
    ping = Members([("jsonrpc", "2.0"), ("method", "ping"), ("id", 2)])
    document = chance.choice([message, message, [message], [ping, message]])

    coding = chance.choice(list(CODINGS))
    headers = {"Content-Type": chance.choice(MEDIA_TYPES), "Content-Encoding": coding}
    headers |= chance.choice([{}] * 8 + [{"Mcp-Name": f"{prefix}read"}, {"Mcp-Method": "ping"}])
    return path, CODINGS[coding](write(document, chance).encode(chance.choice(CHARSETS))), headers


def strings_in(body):
    """Every value that any reader could take from it, whichever of two keys it prefers."""
    return json.dumps(json.loads(body, object_pairs_hook=list))


@guarded
async def test_no_spelling_of_a_forbidden_call_reaches_the_target(start_gateway, server, target, guard):
    gateway, chance = await start_gateway(**guard), random.Random(13)
    await gateway.post(SERVER, rpc.call("delete"))  # Uses the limit up.
    target.arrivals.clear()
    statuses = Counter()
    for _ in range(250):
        path, body, headers = some_request("delete", chance)
        statuses[(await gateway.post(path, body, headers=headers)).status] += 1
        assert not any("delete" in strings_in(each.body) for each in target.arrivals), (path, body, headers)
    assert statuses[400] > 25 and statuses[403 if guard is RULE else 429] > 25 and max(statuses) < 500


@guarded
async def test_the_same_spellings_of_another_call_do_reach_it(start_gateway, server, guard):
    gateway, chance = await start_gateway(**guard), random.Random(13)
    for _ in range(50):
        path, body, headers = some_request("append", chance)
        await gateway.post(path, body, headers=headers)
    assert server.called.count("append") > 10


UNREADABLE = [
    b"method=tools/call&name=delete",
    b'{"tool": "delete"}',
    b"[]",
    b'/**/{"method":"tools/call","params":{"name":"delete"}}',
    b'{"method":"tools/call","params":{"name":"delete",}}',
    rpc.request("tools/call", ["delete"]),
    rpc.request("tools/call", {"name": ["delete"]}),
    rpc.request(["tools/call"], {"name": "delete"}),
    [rpc.request("ping"), [rpc.call("delete")]],
]


@guarded
async def test_a_body_that_is_not_json_rpc_is_400(start_gateway, target, guard):
    gateway = await start_gateway(**guard)
    assert [(await gateway.post(SERVER, body)).status for body in UNREADABLE] == [400] * len(UNREADABLE)
    assert not target.arrivals


@guarded
async def test_a_path_beneath_the_server_is_403(start_gateway, target, guard):
    gateway = await start_gateway(**guard)
    assert (await gateway.post(f"{SERVER}/messages", rpc.call("read"))).status == 403
    assert (await gateway.get(f"{SERVER}/tools/delete")).status == 403
    assert not target.arrivals


@pytest.mark.parametrize("method", ["GET", "PUT", "DELETE"])
async def test_a_call_is_judged_whatever_the_http_method(start_gateway, target, method):
    gateway = await start_gateway(**RULE)
    assert (await gateway.request(method, SERVER, rpc.call("delete"))).status == 403
    assert not target.arrivals


@guarded
async def test_responses_notifications_and_leaving_still_pass(start_gateway, guard):
    gateway = await start_gateway(**guard)
    for message in (rpc.result(), rpc.error(-1, "no"), rpc.notification("notifications/initialized")):
        assert (await gateway.post(SERVER, message)).status == 202
    assert (await gateway.request("DELETE", SERVER, headers=await gateway.session())).status == 200


async def test_a_rule_for_another_server_changes_nothing(start_gateway, target):
    gateway = await start_gateway(group={"tools": {"deny": ["other/*"]}})
    assert (await gateway.post(f"{SERVER}/upload", b"anything")).status == 200
    assert (target.last.path, target.last.body) == ("/mcp/upload", b"anything")
