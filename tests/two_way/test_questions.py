"""A server's questions, and the calls that wait for their answers."""

import asyncio

import pytest
from aiohttp import web

from sidecar.frontends.sessions import answers, background_calls, request_state
from tests.support import rpc
from tests.support.combined import ONE
from tests.support.fake_mcp_server import answer
from tests.support.gateway import BOB
from tests.support.reply import Reply
from tests.support.two_way import ACCEPT, FORM, TwoWayServer, messages_in, open_session, retry, send_stateless
from tests.support.waiting import wait_until

ECHO = rpc.call("search_echo")
URL = {"mode": "url", "message": "Sign in", "url": "https://example.com/sign-in"}


def reason(response):
    return response["error"]["data"]["reason"]


async def test_a_server_is_offered_just_what_the_client_has(gateway, target):
    await gateway.post(ONE, ECHO, headers=await open_session(gateway, {"sampling": {"tools": {}}}))
    await gateway.post(ONE, ECHO)

    hellos = {str(each.json["params"]["capabilities"]) for each in target.received("initialize")}
    assert hellos == {"{'sampling': {'tools': {}}}", "{}"}
    assert len({each.headers["Mcp-Session-Id"] for each in target.received("tools/call")}) == 2


async def test_only_the_session_that_was_asked_can_answer(pair, target):
    one, two = pair
    target.asks()
    own, other, bobs = await open_session(one), await open_session(one), await open_session(one, key=BOB)
    stream = await one.stream(ONE, ECHO, headers=own)
    question = (await stream.next()).json
    forged = rpc.result({"action": "decline"}, question["id"])

    assert (await two.post(ONE, forged, headers=own, key=BOB)).status == 404
    await two.post(ONE, forged, headers=bobs, key=BOB)
    await two.post(ONE, forged, headers=other)
    await two.post(ONE, rpc.result(ACCEPT, question["id"]), headers=own)

    assert (question["params"], (await stream.next()).json["result"]["heard"]) == (FORM, [{"result": ACCEPT}])


@pytest.mark.parametrize("is_stateless", [False, True])
async def test_a_question_and_an_answer_above_the_size_of_a_bus_message_pass(pair, target, is_stateless):
    one, two = pair
    params, said = {"messages": ["é" * 400_000], "maxTokens": 1}, {"content": ["ü" * 400_000]}
    target.asks("sampling/createMessage", params)

    if is_stateless:
        asked = await send_stateless(one, ECHO)
        (question,) = asked["result"]["inputRequests"].values()
        response = await retry(two, ECHO, asked, said)
    else:
        stream = await one.stream(ONE, ECHO, headers=(session := await open_session(one)))
        question = (await stream.next()).json
        await two.post(ONE, rpc.result(said, question["id"]), headers=session)
        response = (await stream.next()).json

    assert (question["params"], response["result"]["heard"]) == (params, [{"result": said}])


async def test_a_question_that_the_client_cannot_take_gets_an_error(gateway, target):
    target.asks(params=URL)
    stream = await gateway.stream(ONE, ECHO, headers=await open_session(gateway, {"elicitation": {}}))

    (heard,) = await last_result(stream)

    assert heard["error"]["data"] == {"requiredCapabilities": {"elicitation": {"url": {}}}}


async def last_result(stream):
    body = await stream.response.read()
    reply = Reply(200, stream.response.headers, body)
    return messages_in(reply)[-1]["result"]["heard"]


async def test_the_wait_for_a_user_is_bounded_and_is_not_the_servers_silence(
    start_gateway, target, monkeypatch
):
    monkeypatch.setattr(answers, "ANSWER_SECONDS", 0.7)
    gateway = await start_gateway(server={"requestTimeout": "500ms"})
    target.asks()

    stream = await gateway.stream(ONE, ECHO, headers=await open_session(gateway))

    assert "did not answer within" in (await last_result(stream))[0]["error"]["message"]


async def test_a_client_that_hangs_up_leaves_the_server_with_an_error_and_a_cancel(gateway, target):
    target.asks()
    stream = await gateway.stream(ONE, ECHO, headers=await open_session(gateway))
    await stream.next()

    stream.hang_up()

    await wait_until(lambda: target.received("notifications/cancelled"))
    await wait_until(lambda: [each for each in target.arrivals if b"went away before" in each.body])


async def test_a_parked_call_runs_once_over_rounds_on_both_replicas(pair, target):
    one, two = pair
    target.asks(rounds=2)

    first = await send_stateless(one, ECHO)
    again = await send_stateless(two, ECHO, requestState=first["result"]["requestState"])
    second = await retry(two, ECHO, again)
    done = await retry(one, ECHO, second, {"action": "decline"})

    assert again["result"]["inputRequests"] == first["result"]["inputRequests"]
    assert done["result"]["heard"] == [{"result": ACCEPT}, {"result": {"action": "decline"}}]
    assert len(target.received("tools/call")) == 1
    assert reason(await retry(two, ECHO, second)) == "bad_request_state"
    assert [each.replica._pipeline.budget.held_by("user:alice") for each in pair] == [0, 0]


async def test_a_state_is_sealed_to_its_user_its_request_and_a_time(gateway, target, clock):
    target.asks()
    asked = await send_stateless(gateway, ECHO)

    assert reason(await retry(gateway, ECHO, asked, key=BOB)) == "bad_request_state"
    assert reason(await retry(gateway, rpc.call("search_echo", {"all": 1}), asked)) == "bad_request_state"
    assert reason(await retry(gateway, rpc.call("search_other"), asked)) == "bad_request_state"
    clock.advance(request_state.VALID_SECONDS + 1)
    assert "expired" in (await retry(gateway, ECHO, asked))["error"]["message"]


async def test_limits_hold_on_a_retry_and_a_refused_one_can_be_repeated(start_gateway, target, clock):
    gateway = await start_gateway(alice={"limits": {"requestsPerMinute": 1}})
    target.asks()
    asked = await send_stateless(gateway, ECHO)

    assert reason(await retry(gateway, ECHO, asked)) == "rate_limited"
    clock.advance(60)
    assert (await retry(gateway, ECHO, asked))["result"]["heard"] == [{"result": ACCEPT}]


async def test_parked_calls_are_bounded_in_number_for_each_user(gateway, target, monkeypatch):
    monkeypatch.setattr(background_calls, "MAX_CALLS_PER_USER", 1)
    target.asks()
    await send_stateless(gateway, ECHO)

    assert reason(await send_stateless(gateway, ECHO)) == "too_many_parked_calls"
    await wait_until(lambda: len(target.received("notifications/cancelled")) == 1)
    assert "inputRequests" in (await send_stateless(gateway, ECHO, key=BOB))["result"]


async def test_a_parked_call_that_nobody_resumes_is_cancelled(gateway, target, monkeypatch):
    monkeypatch.setattr(background_calls, "PARKED_SECONDS", 0)
    target.asks()

    asked = await send_stateless(gateway, ECHO)

    await wait_until(lambda: target.received("notifications/cancelled"))
    assert reason(await retry(gateway, ECHO, asked)) == "bad_request_state"


async def test_a_parked_call_ends_with_its_replica(pair, target):
    one, two = pair
    target.asks()
    asked = await send_stateless(one, ECHO)

    await one.replica.close()

    assert reason(await retry(two, ECHO, asked)) == "call_lost"
    assert target.received("notifications/cancelled")


async def test_a_retry_that_hangs_up_cancels_the_call_on_the_other_replica(pair, target, monkeypatch):
    monkeypatch.setattr(background_calls, "FOLLOWED_SECONDS", 600)
    one, two = pair
    heard = asyncio.Event()

    async def on_call(arrival):
        await target.ask(await arrival.start_stream(), "elicitation/create", FORM)
        heard.set()
        await asyncio.Future()

    target.on_call = on_call
    retrying = asyncio.create_task(retry(two, ECHO, await send_stateless(one, ECHO)))
    await heard.wait()

    retrying.cancel()

    await wait_until(lambda: target.received("notifications/cancelled"))


async def test_an_error_that_asks_for_a_url_becomes_input_required(gateway, target):
    async def need_sign_in(arrival):
        error = rpc.error(-32042, "Sign in", arrival.json["id"])
        error["error"]["data"] = {"elicitations": [URL | {"elicitationId": "e"}]}
        return web.json_response(error)

    target.on_call = need_sign_in
    asked = await send_stateless(gateway, ECHO)
    target.on_call = target.echo

    assert [each["params"] for each in asked["result"]["inputRequests"].values()] == [URL]
    assert "has not agreed" in (await retry(gateway, ECHO, asked, {"action": "decline"}))["error"]["message"]
    assert (await retry(gateway, ECHO, asked))["result"]["params"] == {"name": "echo", "arguments": {}}


async def test_a_state_and_a_session_return_to_the_endpoint_that_began_them(start_pair, start_target):
    servers = [await start_target(TwoWayServer) for _ in range(3)]
    pair = await start_pair(mcpServers={"search": {"urls": [each.entry["url"] for each in servers]}})

    for _ in servers:
        session = await open_session(pair[0])
        replies = [await each.post(ONE, ECHO, headers=session) for each in pair * 2]
        assert len({messages_in(each)[-1]["result"]["port"] for each in replies}) == 1

    async def two_rounds(arrival):
        port = str(arrival.connection.get_extra_info("sockname")[1])
        if state := arrival.json["params"].get("requestState"):
            return answer(arrival, {"content": [], "isBack": state == port})
        return answer(arrival, {"resultType": "input_required", "requestState": port})

    for each in servers:
        each.on_call = two_rounds
    for first, second, key in [(*pair, None), (*pair[::-1], None), (*pair, BOB), (*pair[::-1], BOB)]:
        asked = await send_stateless(first, ECHO, key=key)
        assert (await retry(second, ECHO, asked, key=key))["result"]["isBack"]


async def test_a_change_of_roots_reaches_the_server_which_may_then_ask_outside_a_call(pair, target):
    one, two = pair
    stream = await two.stream(ONE, headers=(session := await open_session(one)))
    await one.post(ONE, ECHO, headers=session)

    await two.post(ONE, rpc.notification("notifications/roots/list_changed"), headers=session)
    (told,) = await wait_until(lambda: target.received("notifications/roots/list_changed"))
    asking = asyncio.create_task(
        target.ask(target.listening[told.headers["Mcp-Session-Id"]], "roots/list", {})
    )
    await two.post(ONE, rpc.result({"roots": []}, (await stream.next()).json["id"]), headers=session)

    assert await asking == {"result": {"roots": []}}


@pytest.mark.parametrize("bob", [{"name": "carol"}, {"groups": ["outside"]}])
async def test_a_reload_cancels_only_the_parked_calls_that_cannot_be_retried(gateway, target, bob):
    target.asks()
    alices, _ = await send_stateless(gateway, ECHO), await send_stateless(gateway, ECHO, key=BOB)
    groups, new_key = {"team": {}, "outside": {"mcpServers": ["other"]}}, "another-key-0123456789"
    servers = {"search": target.entry, "other": target.entry}

    gateway.reload(target.url, alice={"apiKey": new_key}, bob=bob, groups=groups, mcpServers=servers)

    await wait_until(lambda: target.received("notifications/cancelled"))
    assert (await retry(gateway, ECHO, alices, key=new_key))["result"]["heard"] == [{"result": ACCEPT}]
