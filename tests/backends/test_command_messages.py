"""What passes between many callers and the one process of a command server."""

import asyncio
import logging

import pytest

from tests.support import rpc
from tests.support.combined import names, result_of, stateless, with_progress
from tests.support.fake_command import fake_command
from tests.support.monitoring import breaker_of
from tests.support.waiting import wait_until

UNREADABLE = '{"jsonrpc": "2.0", "id": null, "error": {"code": -32700, "message": "Parse error"}}\n'


async def test_the_handshake_tells_of_the_server_and_settings_need_a_session(command):
    reply = await command.post(rpc.initialize())

    assert reply.json["result"] == {
        "protocolVersion": "2025-06-18",
        "capabilities": {"tools": {"listChanged": True}, "logging": {}},
        "serverInfo": {"name": "fake", "version": "1"},
        "instructions": "Be kind.",
    }
    assert (await command.post(rpc.request("logging/setLevel", {"level": "debug"}))).error["code"] == -32601
    assert (await command.gateway.get(command.path)).status == 405
    assert (await command.gateway.post(f"{command.path}/beneath", rpc.initialize())).status == 404


async def test_it_is_served_under_the_one_endpoint_by_the_same_process(command):
    assert "cmd_about" in await names(command.gateway)
    assert (await result_of(command.gateway, "cmd_about"))["pid"] == await command.pid()


async def test_a_server_of_the_stateless_revision_serves_clients_of_both_eras(start_command):
    command = await start_command(fake_command("stateless"))

    assert (await command.post(rpc.initialize())).json["result"]["serverInfo"]["name"] == "fake"
    for request in (rpc.call("about"), stateless(rpc.call("about"))):
        meta = (await command.post(request)).json["result"]["received"][-1]["params"]["_meta"]
        assert meta["io.modelcontextprotocol/clientInfo"]["name"] == "sidecar"


async def test_fifty_callers_with_one_id_and_one_token_each_get_their_own(command):
    texts = [f"caller {number}" for number in range(50)]
    requests = (with_progress(rpc.call("wait", {"text": text}, id=1), token=1) for text in texts)
    streams = await asyncio.gather(*map(command.stream, requests))
    first_events = [await stream.next() for stream in streams]

    await command.call("release")

    for text, stream, progress in zip(texts, streams, first_events, strict=True):
        assert progress.json["params"] == {"progressToken": 1, "progress": 1, "message": text}
        assert [each.json for each in await stream.rest()] == [rpc.result({"content": [], "text": text}, 1)]


async def test_a_notification_that_names_no_call_reaches_no_caller(command):
    stream = await command.stream(with_progress(rpc.call("wait")))
    await stream.next()
    private = '{"jsonrpc": "2.0", "method": "notifications/message", "params": {"data": "private"}}\n'

    await command.call("write", out=private)
    await command.call("release")

    assert ["result" in each.json for each in await stream.rest()] == [True]


async def test_a_batch_is_answered_member_by_member(command):
    batch = [
        rpc.call("release", id="a"),
        rpc.notification("notifications/initialized"),
        7,
        rpc.request("ping"),
    ]

    released, invalid, pong = (await command.post(batch)).json

    assert (released, invalid["error"]["code"], pong) == (
        rpc.result({"content": []}, "a"),
        -32600,
        rpc.result(),
    )


async def test_only_a_caller_who_hangs_up_cancels_and_only_its_own_call(command):
    leaving, staying = [await command.stream(with_progress(rpc.call("wait", {"text": t}))) for t in "ab"]
    await command.post(rpc.notification("notifications/cancelled", {"requestId": 2}))

    leaving.hang_up()

    async def cancelled():
        received = (await command.result("about"))["received"]
        return [each["params"]["requestId"] for each in received if each["method"].endswith("cancelled")]

    assert await wait_until(cancelled) == [1]
    await command.call("release")
    assert (await staying.rest())[-1].json["result"]["text"] == "b"


async def test_a_silent_call_is_cut_off_and_the_process_goes_on(command):
    pid = await command.pid()
    command.reload({"cmd": fake_command(requestTimeout=0.05)})

    assert "sent nothing for 0.05 s" in (await command.call("wait")).error["message"]
    command.reload({"cmd": fake_command()})
    assert await command.pid() == pid


@pytest.mark.parametrize(
    "noise", ["Listening...\n", "\r\n\n", '{"level": "info"}\n', "[1]\n", "\x00\x1b[1mé\n", "no newline "]
)
async def test_noise_on_its_output_is_skipped(command, noise):
    assert await command.result("write", out=noise) == {"content": []}


async def test_its_errors_go_to_the_log_without_its_secrets(start_command, caplog):
    caplog.set_level(logging.INFO, "sidecar")
    command = await start_command(fake_command(env={"KEY": "first-line-of-it\nsecond-line-of-it"}))

    await command.call("write", err="Using first-line-of-it\nsecond-line-of-it\n")
    await command.call("write", err="long", repeat=50_000)
    await command.call("write", err="\nlast words", then_exit=0)

    await wait_until(lambda: "MCP server cmd: last words" in caplog.messages)
    said = [line.removeprefix("MCP server cmd: ") for line in caplog.messages if "cmd: " in line]
    assert said == ["Using [hidden]", "[hidden]", "long" * 1000, "last words"]


@pytest.mark.parametrize(
    ("method", "field"), [("sampling/createMessage", "error"), ("roots/list", "error"), ("ping", "result")]
)
async def test_its_own_requests_are_answered_by_the_gateway(command, method, field):
    heard = (await command.result("ask_client", method=method))["heard"]

    assert (heard["id"], field in heard) == ("from-the-server", True)


async def test_messages_of_several_megabytes_pass_both_ways(command):
    text = "é" * 1_000_000 + "\n"
    await command.call("write", out=text)

    assert (await command.result("about"))["received"][-2]["params"]["arguments"] == {"out": text}


@pytest.mark.parametrize(
    "answer",
    [
        '{"jsonrpc": "2.0", "id": ID, "result": {"text": "FILL", "id": 1}}\n',
        '{"result":{"id":1,"text":"FILL"},"jsonrpc":"2.0","id":ID}\r\n',
    ],
)
async def test_an_answer_above_the_body_limit_fails_only_its_own_call(start_command, answer):
    command = await start_command(maxBodyBytes=10_000, targetBreaker={"failureThreshold": 1})
    bystander = await command.stream(with_progress(rpc.call("wait")))

    reply = await command.call("write", out=answer, repeat=500_000, then_answer=False)

    assert "maxBodyBytes of 10000" in reply.error["message"]
    assert await breaker_of(command.gateway, "cmd") == "closed"
    await command.call("release")
    assert "result" in (await bystander.rest())[-1].json


async def test_an_oversized_request_from_the_server_fails_no_call_with_the_same_id(start_command):
    command = await start_command(maxBodyBytes=10_000)
    question = '{"jsonrpc": "2.0", "id": ID, "method": "sampling/createMessage", "params": {"a": "FILL"}}\n'

    assert await command.result("write", out=question, repeat=20_000) == {"content": []}

    [refusal] = [each for each in (await command.result("about"))["received"] if "error" in each]
    assert "maxBodyBytes of 10000" in refusal["error"]["message"]


async def test_an_oversized_line_of_unknown_owner_leaves_no_call_waiting(start_command):
    command = await start_command(maxBodyBytes=10_000)

    reply = await command.call("write", out="FILL\n", repeat=20_000, then_answer=False)

    assert (reply.status, "maxBodyBytes" in reply.error["message"]) == (502, True)


async def test_an_error_without_an_id_fails_the_one_call_that_it_can_be_about(command):
    await command.pid()

    reply = await command.call("write", out=UNREADABLE, then_answer=False)

    assert reply.json == rpc.error(-32700, "Parse error")


async def test_an_error_without_an_id_is_not_pinned_on_a_call_by_guesswork(command):
    await command.pid()
    bystander = await command.stream(with_progress(rpc.call("wait")))

    assert await command.result("write", out=UNREADABLE) == {"content": []}
    await command.call("release")
    assert "result" in (await bystander.rest())[-1].json
