"""The README's first gateway, and the manual's commands beside it, with real processes."""

import asyncio
import json
import re
import shutil
import urllib.request

import pytest

from tests.manual.terminal import Terminal, example
from tests.support import rpc
from tests.support.collector import Collector
from tests.support.gateway import BOB
from tests.support.processes import accepts_connections, block_until, free_port
from tests.support.waiting import wait_until

CONFIG = example("README", "Your first gateway", "yaml").text
KEY = "change-me"


@pytest.fixture(scope="module")
def server_port():
    return free_port()


@pytest.fixture(scope="module")
def first_gateway(server_port):
    with Terminal("start", files={"sidecar.yaml": CONFIG}, addresses={"8101": str(server_port)}) as terminal:
        block_until(lambda: accepts_connections(server_port))
        yield terminal


@pytest.fixture
def beside(first_gateway, server_port):
    """Opens a terminal in which the README's gateway and server have the manual's addresses."""

    def terminal(name, config=CONFIG, addresses=None, env=None):
        moved = {
            "127.0.0.1:8080": first_gateway.address,
            "8101": str(server_port),
            "localhost:8000": f"127.0.0.1:{server_port}",
            **(addresses or {}),
        }
        keys = {"MY_KEY": KEY, "OPS_KEY": KEY}
        return Terminal(name, files={"sidecar.yaml": config}, addresses=moved, env=keys | (env or {}))

    return terminal


def forecast(gateway):
    body = json.dumps(rpc.call("weather_forecast", {"city": "Oslo"})).encode()
    with urllib.request.urlopen(
        urllib.request.Request(f"{gateway.url}/mcp", body, {"x-api-key": KEY})
    ) as reply:
        return json.load(reply)["result"]["content"][0]["text"]


def test_the_readmes_call_gets_a_forecast(beside):
    if not shutil.which("curl"):
        pytest.skip("needs curl on the PATH")
    assert json.loads(beside("call").output())["result"]["content"][0]["text"] == "snow, -3 C"


def test_status_shows_the_readmes_user_their_server(beside, first_gateway):
    forecast(first_gateway)
    assert re.search(r"weather .*\bhealthy", beside("status").output())


def test_check_writes_a_pin_and_then_finds_no_change(beside):
    output = beside("check", CONFIG.replace("weather:", "files:")).output()
    assert re.search("Wrote files.pin.json.*The tools match files.pin.json", output, re.S)


def test_a_validated_file_is_served(beside):
    with beside("serve") as gateway:
        assert forecast(gateway) == "snow, -3 C"


async def test_a_call_reaches_the_collector_as_a_span(beside, start_target):
    collector = await start_target(Collector)
    addresses = {"http://collector:4318": collector.url}
    with beside("trace", addresses=addresses, env={"OTEL_BSP_SCHEDULE_DELAY": "50"}) as gateway:
        await asyncio.to_thread(forecast, gateway)
        [span] = await wait_until(lambda: collector.spans)
    assert span.name == "tools/call weather"


async def test_a_key_moves_from_a_data_directory_to_redis(redis, start_gateway, tmp_path):
    stores = {"data-dir": {"dataDir": str(tmp_path)}, "redis": {"redis": {"address": redis.address}}}
    old = await start_gateway(bob={"admin": "write"}, **stores["data-dir"])
    key = (await old.post("/admin/api/keys", {"user": "nightly", "groups": ["team"]}, key=BOB)).json["key"]
    await old.close()

    files = {f"with-{name}.yaml": json.dumps(store) for name, store in stores.items()}
    await asyncio.to_thread(Terminal("transfer", files=files).output)

    new = await start_gateway(**stores["redis"])
    assert (await new.call(key=key)).status == 200
