"""Asking the caller's own user."""

import pytest

from sidecar.guards import confirmation
from sidecar.protocol import mcp_confirm
from tests.approvals.people import CAROL
from tests.control.admin_client import reason_of
from tests.guards.tool_server import DONE, payload_of
from tests.support import rpc
from tests.support.gateway import SERVER
from tests.support.two_way import ACCEPT, ASKABLE, EITHER, TwoWayServer, open_session, retry, send_stateless

ROUTES = [(SERVER, "append"), ("/mcp", "search_append")]
MAIL = {"to": "eve@example.com"}
REFUSALS = [{"action": "decline"}, {"action": "cancel"}, {"action": "Accept"}]


@pytest.mark.parametrize(("path", "tool"), ROUTES)
async def test_a_stateless_client_confirms_that_call_once(start_fleet, server, clock, path, tool):
    first, second = await start_fleet()
    message = rpc.call(tool, MAIL)
    asked = await send_stateless(first, message, path)
    [question] = asked["result"]["inputRequests"].values()
    assert all(word in question["params"]["message"] for word in ("append", "search", "eve@example.com"))

    for answer in REFUSALS:
        declined = await retry(second, message, asked, answer, path=path)
        assert payload_of(declined)["error"] == "confirmation_declined"
    others = [
        await retry(second, rpc.call(tool, {"to": "all@example.com"}), asked, path=path),
        await retry(second, message, asked, path=path, key=CAROL),
        await send_stateless(second, message, path, inputResponses={"confirm": ACCEPT}),
    ]
    assert [each["result"]["resultType"] for each in others] == ["input_required"] * 3
    assert server.calls == []

    assert (await retry(second, message, asked, path=path))["result"]["content"] == DONE["result"]["content"]
    assert reason_of(await retry(first, message, asked, path=path)) == "bad_request_state"
    clock.advance(601)
    assert (await retry(first, message, asked, path=path))["result"]["resultType"] == "input_required"
    [sent] = server.calls
    assert (sent["arguments"], sent.keys() & {"requestState", "inputResponses"}) == (MAIL, set())


@pytest.mark.parametrize(("path", "tool"), ROUTES)
async def test_a_client_with_a_session_answers_on_any_replica(start_fleet, server, target, path, tool):
    first, second = await start_fleet()
    headers = await open_session(first, path=path)
    for answer in (*REFUSALS, ACCEPT):
        assert server.calls == []
        stream = await first.stream(path, rpc.call(tool, MAIL), headers=headers)
        question = (await stream.next()).json
        assert "eve@example.com" in question["params"]["message"]
        assert (await second.post(path, rpc.result(answer, question["id"]), headers=headers)).status == 202
        result = (await stream.next()).json["result"]
        assert result.get("isError", False) == (answer is not ACCEPT)
    assert server.called == ["append"]
    assert not any(
        b"sidecar-confirm" in each.body or "Mcp-Session-Id" in each.headers for each in target.arrivals
    )


async def test_a_proxied_server_gets_its_own_session_id(start, start_target):
    stateful = await start_target(TwoWayServer)
    gateway = await start(mcpServers={"search": stateful.entry})
    headers = await open_session(gateway, path=SERVER)
    stream = await gateway.stream(SERVER, rpc.call("append"), headers=headers)
    id = (await stream.next()).json["id"]
    await gateway.post(SERVER, rpc.result({"action": "accept"}, id), key=CAROL)
    assert stateful.received("tools/call") == []
    await gateway.post(SERVER, rpc.result(ACCEPT, id), headers=headers)
    assert "error" not in (await stream.next()).json
    assert {each.headers["Mcp-Session-Id"] for each in stateful.received("tools/call")} == stateful.sessions


@pytest.mark.parametrize("way", ["http+sse"])
@pytest.mark.parametrize("capabilities", [ASKABLE, {}])
async def test_an_http_sse_client_is_asked_on_its_stream(start_fleet, server, way, capabilities):
    first, second = await start_fleet()
    stream = await first.stream()
    path = (await stream.next()).data
    await first.post(path, rpc.request("initialize", {"capabilities": capabilities}))
    await stream.next()
    await second.post(path, rpc.call("append"))
    message = (await stream.next()).json
    if capabilities:
        await first.post(path, rpc.result(ACCEPT, message["id"]))
        assert (await stream.next()).json == rpc.result(DONE["result"])
    else:
        assert (reason_of(message), server.calls) == ("confirmation_unavailable", [])


@pytest.mark.parametrize(("path", "tool"), ROUTES)
async def test_a_client_that_cannot_ask_is_told_why(start, server, path, tool):
    gateway, message = await start(), rpc.call(tool)
    headers = await open_session(gateway, path=path)
    stream = await gateway.stream(path, message, headers=headers)
    failure = rpc.error(-32600, "Nobody is at the keyboard", (await stream.next()).json["id"])
    await gateway.post(path, failure, headers=headers)
    told = {
        "keyboard": (await stream.next()).json,
        "event stream": (await gateway.post(path, message, headers=headers | {"Accept": "*/*"})).json,
        "not declared elicitation": (await gateway.post(path, message, headers=EITHER)).json,
        "has not declared": await send_stateless(
            gateway, message, path, capabilities={"elicitation": {"url": {}}}
        ),
    }
    for cause, response in told.items():
        assert reason_of(response) == "confirmation_unavailable"
        assert cause in response["error"]["message"]
    assert server.calls == []


async def test_a_question_that_nobody_answers_is_withdrawn(start, server, monkeypatch):
    monkeypatch.setattr(confirmation, "ANSWER_SECONDS", 0.02)
    gateway = await start()
    stream = await gateway.stream(
        SERVER, rpc.call("append"), headers=await open_session(gateway, path=SERVER)
    )
    question, withdrawal, response = [each.json for each in await stream.rest()]
    assert withdrawal["params"]["requestId"] == question["id"]
    assert (payload_of(response)["error"], server.calls) == ("confirmation_declined", [])


async def test_a_large_call_is_shown_shortened_and_bound_whole(start, server):
    size = 500_000
    gateway, arguments = await start(), {"body": "x" * size, "to": "eve\u202e"}
    asked = await send_stateless(gateway, message := rpc.call("append", arguments), SERVER)
    shown = asked["result"]["inputRequests"]["confirm"]["params"]["message"]
    assert "496,000 more characters" in shown
    assert '"to": "eve\\u202e"' in shown
    await retry(gateway, rpc.call("append", arguments | {"body": "x" * (size - 1) + "y"}), asked, path=SERVER)
    await retry(gateway, message, asked, path=SERVER)
    assert [each["arguments"] for each in server.calls] == [arguments]


async def test_a_server_behind_the_combined_url_never_gets_a_state_that_it_did_not_give(start, server):
    await send_stateless(await start(), rpc.call("search_read"), requestState=f"{mcp_confirm.PREFIX}forged")
    assert "requestState" not in server.calls[0]
