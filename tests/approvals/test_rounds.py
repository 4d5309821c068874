"""A call that a person has agreed to can answer its server's questions, and do no more."""

import pytest
from aiohttp import web

from sidecar.auth.approvals import MAX_ROUNDS
from tests.approvals.people import decide, listed, pending_id
from tests.support import rpc
from tests.support.gateway import SERVER
from tests.support.two_way import ACCEPT, FORM, open_session, send_stateless

ROUTES = [(SERVER, ""), ("/mcp", "search_")]


class AskingServer:
    """Stateless. It asks until it has had `rounds` answers, with a state if `has_state`."""

    def __init__(self, target):
        self.calls, self.rounds, self.has_state = [], 2, True
        target.handler = self._serve

    async def _serve(self, arrival):
        message = arrival.json
        result = {"supportedVersions": ["2026-07-28"], "capabilities": {"tools": {}}}
        if message["method"] == "initialize":
            return web.Response(status=400)
        if message["method"] == "tools/list":
            result = {"tools": [{"name": "delete"}, {"name": "append"}]}
        if message["method"] == "tools/call":
            self.calls.append(message["params"])
            result = {"resultType": "complete", "content": []}
            if len(self.calls) <= self.rounds:
                question = {"name": {"method": "elicitation/create", "params": FORM}}
                result = {"resultType": "input_required", "inputRequests": question}
                result |= {"requestState": "the same each time"} if self.has_state else {}
        return web.json_response(rpc.result(result, message["id"]))


@pytest.fixture
def server(target):
    return AskingServer(target)


def answering(asked):
    result = asked["result"]
    state = {"requestState": result["requestState"]} if "requestState" in result else {}
    return {"inputResponses": dict.fromkeys(result["inputRequests"], ACCEPT), **state}


@pytest.mark.parametrize("has_state", [True, False])
@pytest.mark.parametrize(("path", "prefix"), ROUTES)
@pytest.mark.parametrize("tool", ["delete", "append"])
async def test_it_finishes_on_any_replica_and_no_state_runs_more(
    start_fleet, server, tool, path, prefix, has_state
):
    first, second = await start_fleet()
    message, server.has_state = rpc.call(prefix + tool, {"n": 1}), has_state
    held = await send_stateless(first, message, path)
    if tool == "delete":
        await decide(first, pending_id(held))
    asked = await send_stateless(second, message, path, **({} if tool == "delete" else answering(held)))
    assert server.calls[0].keys() == {"name", "arguments", "_meta"}

    await send_stateless(first, message, path, **answering(asked) | {"requestState": "forged"})
    await send_stateless(first, rpc.call(prefix + tool, {"n": 2}), path, **answering(asked))
    await send_stateless(first, message, path)
    assert len(server.calls) == 1

    again = await send_stateless(first, message, path, **answering(asked))
    done = await send_stateless(second, message, path, **answering(again))
    assert done["result"] == {"resultType": "complete", "content": []}
    assert server.calls[-1]["inputResponses"] == {"name": ACCEPT}

    for earlier in (asked, again):
        await send_stateless(first, message, path, **answering(earlier))
    assert len(server.calls) == 3


@pytest.mark.parametrize(("seconds", "rounds"), [(500, 2), (0, MAX_ROUNDS)])
async def test_rounds_cannot_keep_an_approval_for_ever(start, server, clock, seconds, rounds):
    gateway = await start(approvals={"expiresIn": 500})
    message, server.rounds = rpc.call("delete"), 1000
    await decide(gateway, pending_id(await send_stateless(gateway, message, SERVER)))
    response = await send_stateless(gateway, message, SERVER)
    for _ in range(rounds + 1):
        clock.advance(seconds)
        response = await send_stateless(gateway, message, SERVER, **answering(response))
    assert pending_id(response)
    assert len(server.calls) == 1 + rounds


async def test_a_later_round_that_could_not_connect_does_not_give_back_the_first(start, server, target):
    """For a client with a session, the gateway makes the rounds itself, within one request."""
    gateway = await start()
    session = await open_session(gateway, path="/mcp")
    message = rpc.call("search_delete")
    await decide(gateway, pending_id((await gateway.post("/mcp", message, headers=session)).json))
    stream = await gateway.stream("/mcp", message, headers=session)
    question = (await stream.next()).json
    await target.close()
    await gateway.post("/mcp", rpc.result(ACCEPT, question["id"]), headers=session)
    assert "error" in (await stream.next()).json
    assert [each["state"] for each in await listed(gateway)] == ["used"]
