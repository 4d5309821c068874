"""What an approval lets run, for how long, and when it is not used up."""

import json

import pytest

from sidecar.credentials.static import Credentials, NoToken
from sidecar.protocol.refusal import Refusal
from tests.approvals.people import approved, call, decide, listed, pending_id, settings
from tests.control.admin_client import reason_of
from tests.support import rpc
from tests.support.gateway import SERVER
from tests.support.two_way import ACCEPT, send_stateless

ROUTES = [(SERVER, ""), ("/mcp", "search_")]


@pytest.mark.parametrize("pad", ["", "x" * 100_000])
async def test_the_server_gets_the_arguments_as_the_approver_saw_them(start, target, pad):
    gateway = await start()
    body = json.dumps(rpc.call("delete", {"n": 0, "pad": pad, "path": "?"})).encode()
    body = body.replace(b'"n": 0', b'"n": 9007199254740993.0').replace(b"?", b"a\xc0\xafb")
    await decide(gateway, pending_id((await gateway.post(SERVER, body)).json))
    [shown] = await listed(gateway)
    await gateway.post(SERVER, body)
    sent = json.loads(target.last.body, parse_float=str)
    assert sent["params"]["arguments"] == shown["arguments"] | {"n": "9007199254740992.0"}


@pytest.mark.parametrize(("path", "prefix"), ROUTES)
async def test_a_call_that_could_not_connect_keeps_its_approval(
    start, server, target, dead_url, path, prefix
):
    gateway, options = await start(), {"path": path, "tool": f"{prefix}delete"}
    id = await approved(gateway, {"n": 1}, **options)
    gateway.reload(dead_url, **settings())
    assert reason_of(await call(gateway, {"n": 1})) == "upstream_failed"
    assert reason_of(await call(gateway, {"n": 1}, **options)) == "upstream_failed"
    assert [(each["state"], each["arguments"]) for each in await listed(gateway)] == [("approved", {"n": 1})]
    gateway.reload(target.url, **settings())
    await call(gateway, {"n": 1}, **options)
    assert pending_id(await call(gateway, {"n": 1}, **options)) != id
    assert server.called == ["delete"]


async def test_a_call_that_had_no_token_keeps_its_approval(start, server, monkeypatch):
    async def prepare(self, caller):
        raise NoToken(Refusal(503, "issuer_unavailable", "The issuer is down."))

    gateway = await start()
    await approved(gateway)
    with monkeypatch.context() as patch:
        patch.setattr(Credentials, "prepare", prepare)
        patch.setattr(Credentials, "fetches_tokens", True)
        assert reason_of(await call(gateway)) == "issuer_unavailable"
    await call(gateway)
    assert server.called == ["delete"]


async def test_a_confirmed_call_that_could_not_connect_needs_no_second_answer(
    start, server, target, dead_url
):
    gateway, message = await start(), rpc.call("append")
    state = (await send_stateless(gateway, message, SERVER))["result"]["requestState"]
    for url in (dead_url, target.url, target.url):
        gateway.reload(url, **settings())
        await send_stateless(gateway, message, SERVER, requestState=state, inputResponses={"confirm": ACCEPT})
    assert server.called == ["append"]


@pytest.mark.parametrize(("path", "prefix"), ROUTES)
async def test_a_call_that_may_have_run_has_used_its_approval(start, server, target, path, prefix):
    gateway, options = await start(), {"path": path, "tool": f"{prefix}delete"}
    id, handle = await approved(gateway, **options), target.handler

    async def hang_up_on_calls(arrival):
        reply = await handle(arrival)
        if server.calls:
            arrival.request.transport.abort()
        return reply

    target.handler = hang_up_on_calls
    assert reason_of(await call(gateway, **options)) == "upstream_failed"
    assert pending_id(await call(gateway, **options)) != id
    assert server.called == ["delete"]
