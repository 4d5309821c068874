"""Python functions as tools, called by the official client."""

import asyncio
import contextlib
import contextvars
import dataclasses
import datetime
import enum
import functools
import json
import sys
import threading
from typing import TYPE_CHECKING, Annotated, Literal

import pytest
from mcp import Client, MCPError
from pydantic import AfterValidator, BaseModel, Field

from sidecar import Gateway, Image, ToolError
from tests.support import rpc
from tests.support.fake_command import fake_command
from tests.support.fake_mcp_server import FakeMcpServer
from tests.support.waiting import PATIENCE, forever

if TYPE_CHECKING:
    from sqlite3 import Connection


@contextlib.asynccontextmanager
async def client_of(*tools, mode="auto", **options):
    async with Gateway(tools, **options) as gateway, Client(gateway.url, mode=mode) as client:
        yield client


async def outcome(tool, **arguments):
    async with client_of(tool) as client:
        (listed,) = (await client.list_tools()).tools
        return await client.call_tool(listed.name, arguments)


def text(result):
    return result.content[0].text


def add(a: int, b: int = 1) -> int:
    """Add two numbers.

    Both are whole.
    """
    return a + b


class Unit(enum.Enum):
    KILO = "kg"


class Parcel(BaseModel):
    weight: float
    unit: Unit


async def ship(parcels: "list[Parcel]", day: datetime.date, speed: Literal["slow", "fast"] = "slow"):
    return f"{parcels[0].weight} {parcels[0].unit.name} on a {day:%A}, {speed}"


@pytest.mark.parametrize("mode", ["auto", "legacy"])
async def test_sync_and_async_functions_get_typed_arguments(mode):
    async with client_of(add, ship, mode=mode) as client:
        order = {"parcels": [{"weight": 2, "unit": "kg"}], "day": "2031-03-14"}

        assert text(await client.call_tool("add", {"a": 2, "b": 3})) == "5"
        assert text(await client.call_tool("ship", order)) == "2.0 KILO on a Friday, slow"


async def test_the_schema_and_description_come_from_the_function():
    async with client_of(add) as client:
        (tool,) = (await client.list_tools()).tools

    assert (tool.name, tool.description) == ("add", "Add two numbers.\n\nBoth are whole.")
    assert tool.input_schema["required"] == ["a"]
    assert tool.input_schema["properties"] == {
        "a": {"title": "A", "type": "integer"},
        "b": {"title": "B", "type": "integer", "default": 1},
    }


async def test_a_field_describes_and_bounds_its_parameter():
    def page(size: Annotated[int, Field(description="How many", le=5)], start: int = Field(3, ge=0)):
        return [size, start]

    async with client_of(page) as client:
        (tool,) = (await client.list_tools()).tools
        assert tool.input_schema["properties"]["size"]["description"] == "How many"
        assert text(await client.call_tool("page", {"size": 5})) == "[5,3]"
        assert "size: Input should be less" in text(await client.call_tool("page", {"size": 6}))


async def test_parameters_may_have_any_name_and_kind():
    def odd(_private, /, model_config: int, *, json: bool, schema=None):
        return [_private, model_config, json, schema]

    assert text(await outcome(odd, _private="p", model_config=1, json=True)) == '["p",1,true,null]'


class Shelf:
    def count(self, n: "int"):
        return n

    async def __call__(self, n: "int"):
        return n


def query(n: "int", database: "Connection") -> "Connection":
    return n


@pytest.mark.parametrize(
    "tool", [Shelf().count, Shelf(), functools.partial(query, database=None), functools.cache(Shelf().count)]
)
async def test_methods_callables_partials_and_decorated_functions_are_tools(tool):
    assert text(await outcome(tool, n="4")) == "4"


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({}, "a: Field required"),
        ({"a": "x"}, "a: Input should be a valid integer"),
        ({"a": 1, "c": 1}, "c: Extra"),
    ],
)
async def test_wrong_arguments_come_back_as_a_readable_tool_error(arguments, words):
    result = await outcome(add, **arguments)

    assert (result.is_error, text(result).startswith(f"Wrong arguments for add. {words}")) == (True, True)


@dataclasses.dataclass
class Sighting:
    day: datetime.date


@pytest.mark.parametrize(
    ("value", "expected_text", "structured"),
    [
        ('"quoted" é', '"quoted" é', None),
        (None, "null", None),
        ([1, 2**70], f"[1,{2**70}]", None),
        ({"a": {1}}, '{"a":[1]}', {"a": [1]}),
        (Sighting(datetime.date(2031, 3, 14)), '{"day":"2031-03-14"}', {"day": "2031-03-14"}),
    ],
)
async def test_a_string_is_text_and_anything_else_is_json(value, expected_text, structured):
    def give():
        return value

    result = await outcome(give)

    assert (text(result), result.structured_content, result.is_error) == (expected_text, structured, False)


async def test_an_image_is_an_image_alone_or_beside_text():
    def draw(caption: str = ""):
        image = Image(b"\x89PNG\x00\xff", "image/png")
        return [caption, image] if caption else image

    (image,) = (await outcome(draw)).content

    assert (image.data, image.mime_type) == ("iVBORwD/", "image/png")
    assert [block.type for block in (await outcome(draw, caption="Look")).content] == ["text", "image"]


async def test_a_tool_error_gives_the_agent_its_message():
    def refuse():
        raise ToolError("Out of paper")

    result = await outcome(refuse)

    assert (result.is_error, text(result)) == (True, "Out of paper")


def raises():
    raise ValueError("private")


def exits():
    sys.exit("private")


def runs_dry():
    next(iter(()))


def gives_no_json():
    return object()


async def times_out():
    raise TimeoutError("private")


async def awaits_something_cancelled():
    raise asyncio.CancelledError


def has_a_broken_validator(
    n: Annotated[int, AfterValidator(lambda n: 1 / 0), Field(validate_default=True)] = 0,
):
    pass


@pytest.mark.parametrize(
    "tool",
    [raises, exits, runs_dry, gives_no_json, times_out, awaits_something_cancelled, has_a_broken_validator],
)
async def test_any_other_failure_is_logged_and_the_agent_learns_only_that_it_failed(tool, caplog):
    result = await outcome(tool)

    assert (result.is_error, text(result)) == (True, f"The tool {tool.__name__} failed.")
    (record,) = [record for record in caplog.records if record.name.startswith("sidecar")]
    assert record.exc_info


async def test_sync_functions_block_neither_the_loop_nor_each_other():
    everyone = threading.Barrier(40, timeout=PATIENCE)

    def meet():
        return everyone.wait()

    async with client_of(meet) as client:
        results = await asyncio.gather(*(client.call_tool("meet", {}) for _ in range(40)))

    assert sorted(json.loads(text(result)) for result in results) == list(range(40))


async def test_a_function_sees_the_context_in_which_the_gateway_started():
    tenant = contextvars.ContextVar("tenant")
    tenant.set("acme")

    def whose():
        return tenant.get()

    assert text(await outcome(whose)) == "acme"


async def test_a_client_that_hangs_up_cancels_an_async_function(embed, post, caplog):
    began, ended = asyncio.Event(), asyncio.Event()

    async def work():
        began.set()
        try:
            await forever()
        finally:
            ended.set()

    calling = asyncio.create_task(post((await embed(work)).url, rpc.call("work")))
    await began.wait()
    calling.cancel()

    await asyncio.wait_for(ended.wait(), PATIENCE)
    assert "failed" not in caplog.text


async def test_a_function_is_cut_off_at_the_request_timeout():
    async with client_of(forever, config={"requestTimeout": 0.05}) as client:
        with pytest.raises(MCPError, match=r"sent nothing for 0\.05 s"):
            await client.call_tool("forever", {})


@pytest.mark.parametrize("params", [{"name": "nothing"}, {"name": 5}, {}, None])
async def test_a_call_of_no_known_tool_is_an_invalid_params_error(embed, post, params):
    _, answer = await post((await embed(add)).url, rpc.request("tools/call", params))

    assert (answer["error"]["code"], "Unknown tool" in answer["error"]["message"]) == (-32602, True)


async def test_functions_keep_their_names_beside_configured_servers_and_win_a_clash(start_target):
    def web_echo():
        return "mine"

    web = await start_target(FakeMcpServer)
    web.offers("echo", "other")

    async with client_of(
        web_echo, config={"mcpServers": {"web": web.entry, "cmd": fake_command()}}
    ) as client:
        assert text(await client.call_tool("web_echo", {})) == "mine"
        assert not (await client.call_tool("cmd_release", {})).is_error
        names = [tool.name for tool in (await client.list_tools()).tools]

    assert [name for name in names if not name.startswith("cmd_")] == ["web_echo", "web_other"]
    assert web.received("tools/call") == []


async def test_either_argument_may_be_left_out(post):
    async with Gateway() as empty, Gateway(config={"mcpServers": {"cmd": fake_command()}}) as commands:
        assert (await post(empty.url, rpc.request("tools/list")))[1]["result"]["tools"] == []
        assert "result" in (await post(commands.url, rpc.call("cmd_release")))[1]


async def test_an_anonymous_group_sets_what_the_agent_may_do(embed, post):
    agent = {"tools": {"deny": ["cmd/*"]}, "limits": {"requestsPerMonth": 1}}
    config = {
        "mcpServers": {"cmd": fake_command()},
        "groups": {"agent": agent},
        "users": {"anonymousGroup": "agent"},
    }
    gateway = await embed(add, config=config)

    statuses = [
        (await post(gateway.url, rpc.call(tool, {"a": 1})))[0] for tool in ("cmd_about", "add", "add")
    ]

    assert statuses == [403, 200, 429]


def takes_anything(*things):
    pass


def takes_a_lock(lock: threading.Thread):
    pass


@pytest.mark.parametrize(
    ("tools", "error", "words"),
    [
        ([add, add], ValueError, "Two tools are named add"),
        ([lambda: 1], TypeError, "a function with a name"),
        (["add"], TypeError, "a function with a name"),
        ([takes_anything], TypeError, r"takes_anything .* \*things"),
        ([takes_a_lock], TypeError, "takes_a_lock give no JSON Schema"),
        ([query], TypeError, "query .* 'Connection' is not defined"),
    ],
)
def test_a_function_that_cannot_be_a_tool_is_refused_at_once(tools, error, words):
    with pytest.raises(error, match=words):
        Gateway(tools)


async def test_a_failure_inside_a_tools_task_group_is_a_tool_error():
    async def fail():
        raise KeyError

    async def fan_out():
        async with asyncio.TaskGroup() as group:
            group.create_task(fail())

    assert text(await outcome(fan_out)) == "The tool fan_out failed."


async def test_a_generator_runs_off_the_loop():
    def threads():
        yield threading.current_thread().name

    assert json.loads(text(await outcome(threads))) == ["sidecar-tool"]


async def test_a_strict_model_takes_what_json_can_say():
    class Trip(BaseModel, strict=True):
        day: datetime.date

    def year(trip: Trip):
        return trip.day.year

    assert text(await outcome(year, trip={"day": "2030-01-02"})) == "2030"
