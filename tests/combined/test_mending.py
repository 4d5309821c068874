"""An entry that an official client would reject is mended or left out, and costs the client no other."""

import pytest
from mcp import Client
from mcp.client.oauth import BearerAuth

from sidecar.protocol import output_schema
from tests.combined.fake_full_server import FakeFullServer
from tests.support.combined import ONE, call, listing
from tests.support.fake_mcp_server import tool
from tests.support.gateway import ALICE


def having(schema):
    return {"type": "object", "properties": {"x": schema}}


COMPILED = [
    having({"$ref": "#/$defs/n"}) | {"$defs": {"n": having({"$ref": "#/$defs/n"})}},
    having(
        {"type": ["string", "null"], "pattern": r"^(?!\.)[A-Za-z0-9_'+\-\.]*@(?:[a-z-]+\.){1,3}\p{L}{2,}$"}
    ),
    having({"pattern": r"^(?<year>\d{2,4})(?<!0)[\0-\x1f\t-\r\--9\u00e0-ÿ\w-]\p{Script=Greek}\P{Lu}$"}),
    having(True) | {"$id": "https://example.com/s.json", "dependencies": {"x": ["y"], "y": having({})}},
    having({"$ref": "#/$defs/Page[A%20B]"}) | {"$defs": {"Page[A B]": {"properties": {"$id": {}}}}},
    having({"$ref": "#/$defs/Alias"}) | {"$defs": {"Alias": {"$ref": "#/$defs/n"}, "n": having({})}},
    {"type": "object", "properties": {"id": {"enum": [{"id": 1}]}, "pattern": {"type": "string"}}},
]
NOT_COMPILED = [
    {"type": "array"},
    having({"$ref": "#/$defs/a"}) | {"$defs": {"a": {"$ref": "#/$defs/b"}, "b": {"$ref": "#/$defs/a"}}},
    *map(
        having,
        [{"$ref": "#/$defs/missing"}, {"$ref": "https://example.com/s"}, {"type": "str"}, {"enum": []}],
    ),
    *map(having, [{"required": True}, {"exclusiveMinimum": True}, {"nullable": True}, {"id": "x"}]),
    *(
        having({"pattern": each})
        for each in ["(?P<n>a)", "(?i)a", r"[\w-.]", r"a\-b", "a{", "a++", "(a", r"\Z"]
    ),
]
MENDED = [
    {"inputSchema": None},
    {"inputSchema": {"type": ["object", "null"]}},
    {"inputSchema": {"properties": {"a": True, "b": False, "c": "string"}, "required": None}},
    {"inputSchema": {"type": "object", "properties": [], "required": [1, "a"], "$schema": 7}},
    {"description": None, "title": 5, "_meta": [], "outputSchema": None},
    {"annotations": {"readOnlyHint": "yes", "title": None}, "execution": {"taskSupport": "maybe"}},
    {
        "annotations": None,
        "icons": [{}, {"src": "https://example.com/i.png", "sizes": "48x48", "theme": "x"}],
    },
    {"description": "x" * 2_000_000, "annotations": {"readOnlyHint": 1}},
    *({"outputSchema": schema} for schema in COMPILED + NOT_COMPILED),
]
EXPECTED = [[f"odd_t{number}" for number in range(len(MENDED))], ["odd_p"], ["odd+x://1"], ["odd+x://{n}"]]


@pytest.fixture
async def gateway(start_target, federate):
    server = await start_target(FakeFullServer)
    sloppy = {"size": "1", "mimeType": None, "annotations": {"priority": 5, "lastModified": "2026-01-01"}}
    server.lists |= {
        "tools": [
            tool("text", inputSchema={"type": "string"}),
            *(tool(f"t{n}", **each) for n, each in enumerate(MENDED)),
        ],
        "prompts": [
            {"name": "p", "description": None, "arguments": [{"name": "a", "required": None}, {}]},
            {},
        ],
        "resources": [{"uri": "x://1", **sloppy}, {"uri": "no scheme"}, {"name": "no uri"}],
        "resourceTemplates": [{"uriTemplate": "x://{n}", **sloppy}, 7],
    }
    return await federate({"odd": server})


async def test_the_typescript_client_lists_all_that_can_be_mended(gateway, typescript):
    script = """
        const client = await connect(argument);
        return [
          (await client.listTools()).tools.map((each) => each.name),
          (await client.listPrompts()).prompts.map((each) => each.name),
          (await client.listResources()).resources.map((each) => each.uri),
          (await client.listResourceTemplates()).resourceTemplates.map((each) => each.uriTemplate),
        ];"""

    assert await typescript(script, {"url": gateway.url + ONE, "key": ALICE}) == EXPECTED


@pytest.mark.parametrize("mode", ["auto", "legacy"])
async def test_the_python_client_lists_all_that_can_be_mended(gateway, mode):
    async with Client(gateway.url + ONE, auth=BearerAuth(ALICE), mode=mode) as client:
        assert [
            [each.name for each in (await client.list_tools()).tools],
            [each.name for each in (await client.list_prompts()).prompts],
            [each.uri for each in (await client.list_resources()).resources],
            [each.uri_template for each in (await client.list_resource_templates()).resource_templates],
        ] == EXPECTED


async def test_what_is_left_out_is_logged_and_what_is_mended_keeps_its_meaning(start_gateway, target, caplog):
    target.lists["tools"] = [tool("only_text", inputSchema={"type": "string"}), tool("t", **MENDED[2])]

    (listed,) = (await listing(await start_gateway()))["tools"]

    assert listed["inputSchema"] == {"type": "object", "properties": {"a": {}, "b": {"not": {}}, "c": {}}}
    assert "'only_text' in its tools is left out: the type of its inputSchema is not object" in caplog.text


def test_an_output_schema_is_kept_if_it_compiles():
    assert all(map(output_schema.suits_handshake_clients, COMPILED))


async def test_rules_still_know_the_annotations_of_a_tool_that_is_left_out(start_gateway, target):
    target.lists["tools"] = [tool("t", inputSchema={"type": "string"}, annotations={"readOnlyHint": True})]
    gateway = await start_gateway(group={"tools": {"readOnly": True}})

    assert (await call(gateway, "search_t")).status == 200
