"""The sessions that the gateway keeps with servers on its callers' behalf."""

import asyncio

import pytest
from aiohttp import web

from sidecar.backends import registry
from sidecar.config import from_mapping
from tests.support import rpc
from tests.support.combined import ONE, call, result_of, stateless
from tests.support.fake_mcp_server import FakeMcpServer
from tests.support.gateway import ALICE, BOB, configuration, wire
from tests.support.sse import EVENT_STREAM, event
from tests.support.waiting import forever, wait_until


@pytest.fixture(autouse=True)
def sweeps_often(monkeypatch):
    monkeypatch.setattr(registry, "SWEEP_SECONDS", 0.01)


async def call_in_new_conversation(gateway):
    request = rpc.initialize()
    request["params"]["capabilities"] = {"roots": {}}
    session = (await gateway.post(ONE, request)).headers["Mcp-Session-Id"]
    await result_of(gateway, "search_echo", headers={"Mcp-Session-Id": session})
    return {"Mcp-Session-Id": session}


async def listen(arrival):
    await web.StreamResponse(headers={"Content-Type": EVENT_STREAM}).prepare(arrival.request)
    await forever()


def sessions_of_calls(server):
    return [arrival.headers.get("Mcp-Session-Id") for arrival in server.received("tools/call")]


async def test_a_user_has_one_session_which_no_other_user_shares(gateway, target):
    await asyncio.gather(*(result_of(gateway, "search_echo") for _ in range(10)))
    await result_of(gateway, "search_echo", key=BOB)

    *alices, bobs = sessions_of_calls(target)
    assert (len(set(alices)), bobs in alices, len(target.sessions)) == (1, False, 2)


@pytest.mark.parametrize(
    ("status", "body"),
    [
        (404, None),
        (404, rpc.error(-32600, "Session not found", "server-error")),
        (400, rpc.error(-32000, "Bad Request: No valid session ID provided", None)),
        (400, rpc.error(-32000, "Bad Request: Server not initialized", None)),
        (400, rpc.error(-32022, "Unsupported protocol version", None)),
    ],
)
async def test_calls_work_after_a_server_restarts_and_forgets_its_sessions(gateway, target, status, body):
    target.unknown_session = lambda: web.json_response(body, status=status)
    await result_of(gateway, "search_echo")
    target.sessions.clear()

    await asyncio.gather(*(result_of(gateway, "search_echo") for _ in range(5)))

    assert len(target.sessions) == 1


async def test_a_server_that_forgets_at_once_is_not_asked_for_ever(gateway, target):
    async def forget(arrival):
        return target.unknown_session()

    target.on_call = forget

    assert "keeps forgetting its session" in (await call(gateway, "search_echo")).error["message"]
    assert len(target.received("tools/call")) == 2


@pytest.mark.parametrize("status", [400, 404])
async def test_a_tools_own_error_about_some_session_does_not_run_it_twice(gateway, target, status):
    async def fail(arrival):
        return web.json_response(rpc.error(-32602, "No such session", arrival.json["id"]), status=status)

    target.on_call = fail

    assert (await call(gateway, "search_echo")).json == rpc.error(-32602, "No such session")
    assert len(target.received("tools/call")) == 1


async def test_past_the_bound_the_least_recently_used_session_is_closed(gateway, target, monkeypatch):
    monkeypatch.setattr(registry, "MAX_SESSIONS", 1)
    await result_of(gateway, "search_echo")
    await result_of(gateway, "search_echo", key=BOB)

    await wait_until(lambda: target.sessions == {sessions_of_calls(target)[1]})


async def test_past_the_bound_a_session_that_was_used_again_stays(gateway, target, monkeypatch):
    monkeypatch.setattr(registry, "MAX_SESSIONS", 2)
    for key in (ALICE, BOB, ALICE):
        await result_of(gateway, "search_echo", key=key)
    await gateway.post(ONE, stateless(rpc.call("search_echo")))

    alices, _, _, newest = sessions_of_calls(target)
    await wait_until(lambda: target.sessions == {alices, newest})


async def test_one_users_many_clients_close_only_that_users_sessions(gateway, target, monkeypatch):
    monkeypatch.setattr(registry, "MAX_SESSIONS_PER_USER", 2)
    await result_of(gateway, "search_echo", key=BOB)
    for _ in range(4):
        await call_in_new_conversation(gateway)

    bobs, *alices = sessions_of_calls(target)
    await wait_until(lambda: target.sessions == {bobs, *alices[-2:]})


async def test_past_a_users_bound_a_session_with_a_call_in_flight_stays(gateway, target, monkeypatch):
    monkeypatch.setattr(registry, "MAX_SESSIONS_PER_USER", 2)
    serve = target.handler
    target.handler = lambda arrival: listen(arrival) if arrival.method == "GET" else serve(arrival)
    oldest = await call_in_new_conversation(gateway)
    await call_in_new_conversation(gateway)
    done = asyncio.Event()

    async def work(arrival):
        target.on_call = target.echo
        await done.wait()
        return await target.echo(arrival)

    target.on_call = work
    working = asyncio.create_task(result_of(gateway, "search_echo", headers=oldest))
    await wait_until(lambda: len(sessions_of_calls(target)) == 3)
    await call_in_new_conversation(gateway)
    done.set()
    await working

    await result_of(gateway, "search_echo", headers=oldest)
    assert sessions_of_calls(target)[-1] == sessions_of_calls(target)[0]


async def test_an_idle_session_is_closed_but_not_one_with_a_call_in_flight(gateway, target, monkeypatch):
    await result_of(gateway, "search_echo", key=BOB)
    done = asyncio.Event()

    async def work(arrival):
        await done.wait()
        return await target.echo(arrival)

    target.on_call = work
    working = asyncio.create_task(result_of(gateway, "search_echo"))
    await wait_until(lambda: len(sessions_of_calls(target)) == 2)
    monkeypatch.setattr(registry, "IDLE_SECONDS", 0)

    await wait_until(lambda: target.sessions == {sessions_of_calls(target)[1]})
    done.set()
    await working
    await wait_until(lambda: not target.sessions)


async def test_sessions_are_closed_at_exit(gateway, target):
    await result_of(gateway, "search_echo")
    await result_of(gateway, "search_echo", key=BOB)

    await gateway.close()

    assert target.sessions == set()


async def test_a_reload_keeps_a_session_and_applies_the_new_timeout_to_it(gateway, target):
    await result_of(gateway, "search_echo")
    gateway.reload(target.url, requestTimeout=0.05)
    target.hangs()

    assert "sent nothing for 0.05 s" in (await call(gateway, "search_echo")).error["message"]
    assert len(target.received("initialize")) == 1
    target.recovers()


async def test_a_request_that_outlives_a_reload_does_not_pin_the_old_address(gateway, target, start_target):
    moved = await start_target(FakeMcpServer)
    request, slow = wire(path=ONE, body=rpc.call("search_echo")), await gateway.connect()
    slow.send(request[:-1])
    await result_of(gateway, "search_echo")
    gateway.reload(moved.url)

    assert (await slow.ask(request[-1:])).json["result"]["port"] == target.port
    assert (await result_of(gateway, "search_echo"))["port"] == moved.port
    await wait_until(lambda: not target.sessions)


async def test_a_tools_own_talk_of_a_session_does_not_run_it_twice(gateway, target):
    async def reject(arrival):
        return web.json_response(
            rpc.error(-32000, "Checkout session cs_1 has expired", arrival.json["id"]), status=400
        )

    target.on_call = reject

    assert (await call(gateway, "search_echo")).error["code"] == -32000
    assert len(target.received("tools/call")) == 1


async def test_a_changed_credential_gets_a_new_session(start_gateway, target):
    server = {"perUserAuth": {"consentUrl": "https://portal.example.com"}}
    gateway = await start_gateway(server=server, alice={"credentials": {"search": "old"}})
    await result_of(gateway, "search_echo")

    changed = configuration(target.url, server=server, alice={"credentials": {"search": "new"}})
    gateway.replica.reload(from_mapping(changed).config)
    await result_of(gateway, "search_echo")

    assert len(set(sessions_of_calls(target))) == 2


async def test_a_stalled_handshake_is_given_up_long_before_the_request_timeout(gateway, target, monkeypatch):
    monkeypatch.setattr(registry, "HANDSHAKE_SECONDS", 0.3)
    target.hangs()
    assert (await call(gateway, "search_echo")).status == 502

    target.recovers()
    assert (await call(gateway, "search_echo")).status == 200


async def test_a_configured_header_may_begin_with_mcp(start_gateway, target):
    await result_of(await start_gateway(server={"headers": {"MCP-API-Key": "secret"}}), "search_echo")

    assert {arrival.headers.get("MCP-API-Key") for arrival in target.arrivals} == {"secret"}


async def test_a_long_call_is_polled_until_it_has_its_answer(gateway, target):
    await result_of(gateway, "search_echo")
    bodies = [b"id: 1\ndata:\n\n", b"", event(rpc.result({"content": [], "done": True}))]

    async def next_body(arrival):
        return web.Response(body=bodies.pop(0), content_type=EVENT_STREAM)

    target.handler = next_body

    assert (await result_of(gateway, "search_echo"))["done"]
    assert target.last.headers["Last-Event-ID"] == "1"
