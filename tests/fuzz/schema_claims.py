"""What must hold for anything in a tool's schemas."""

import json
import subprocess
from functools import cache
from pathlib import Path

from sidecar.protocol import jsonrpc, mcp, mcp_checks, mcp_compat, mcp_entries, output_schema
from sidecar.protocol.headers import Headers
from sidecar.protocol.json_skim import finish
from tests.fuzz.message_claims import parsed
from tests.support.npm_servers import PROGRAMS, npm_server

OUTPUT = {
    "type": "object",
    "$id": "https://a.example/s",
    "$schema": "http://json-schema.org/draft-07/schema#",
    "properties": {
        "a": {"$ref": "#/$defs/n", "description": "A"},
        "b": {"type": ["string", "null"], "nullable": True, "pattern": "^a$", "format": "date"},
        "c": {"type": "array", "items": [{"enum": [1]}, {"const": 2}], "minItems": 1},
    },
    "required": ["a"],
    "dependencies": {"a": ["b"]},
    "$defs": {"n": {"anyOf": [{"$ref": "#"}, {"$ref": "#/properties/b"}]}, "m": {"$ref": "#/$defs/n"}},
}
PATTERN = r"^(?<a>[a-z\d_-]{1,3}|\p{Lu}+?)(?!\.)(?<=\x41)[\u0041-Z]\p{Script=Greek}\b$"
INPUT = {"properties": {"a": {"x-mcp-header": "A"}, "b": {"properties": {"c": {"x-mcp-header": "C"}}}}}


@cache
def typescript_client():
    """It ends with its input, and so with this process."""
    npm_server("everything")  # Skips unless Node and the packages are there.
    command = ["node", Path(__file__).with_name("compile_schemas.mjs"), PROGRAMS.parents[1]]
    return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)


def the_typescript_client_compiles_a_schema_that_is_kept(schema):
    tool = mcp_entries.mend_tool({"name": "a", "outputSchema": schema})
    if output_schema.suits_handshake_clients(tool.get("outputSchema")):
        client = typescript_client()
        client.stdin.write(jsonrpc.dump(tool) + b"\n")
        client.stdin.flush()
        fault = json.loads(client.stdout.readline())
        assert fault is None, fault


def as_schema(body):
    the_typescript_client_compiles_a_schema_that_is_kept(parsed(body, parse_constant=lambda name: None))


def as_pattern(text):
    the_typescript_client_compiles_a_schema_that_is_kept(
        {"type": "object", "propertyNames": {"pattern": text}}
    )


def the_headers_that_repeat_arguments_are_accepted(body):
    """So a replica can be in front of another, or of any server that checks them."""
    match parsed(body):
        case [schema, arguments]:
            params = {"name": "a", "arguments": arguments}
            headers = finish(mcp_compat.routing_headers("tools/call", params, schema))
            for name, value in headers.items():
                assert f"{name}{value}".isascii()
                assert f"{name}{value}".isprintable()
                assert value == value.strip()
                assert mcp.decode_header(value) is not None
            if len(Headers(headers)) == len({name.lower() for name in headers}):
                finish(mcp_checks.check_parameter_headers(params, schema, Headers(headers)))
