"""The tool calls of a request with their arguments, for the guards that judge, show or replace them."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from sidecar.pipeline.call import Call
from sidecar.pipeline.catalog import Catalog, settled
from sidecar.pipeline.list_entries import TOOLS
from sidecar.pipeline.mcp_server import McpServer
from sidecar.protocol import json_skim, jsonrpc, mcp, mcp_checks, mcp_compat, tool_arguments
from sidecar.protocol.headers import Headers
from sidecar.protocol.jsonrpc import Json, Message
from sidecar.protocol.refusal import Refusal
from sidecar.resources import pacing
from sidecar.resources.memory import Reservation

_is_parameter_header = re.compile("mcp[-_]param[-_]", re.IGNORECASE).match  # CGI reads `_` as `-`.


class ToolCall(NamedTuple):
    message: Message
    arguments: Json  # In large ones, long strings are `Raw`.

    @property
    def tool(self) -> str:
        return str(self.message.name)


class Arguments(NamedTuple):
    """Use it after `require_visible_tools`."""

    server: McpServer
    catalog: Catalog

    def memory(self, call: Call) -> Reservation:
        """For `read`. Resize it to 0 when the arguments are no longer needed."""
        return Reservation(self.server.connections.backends.budget, call.caller.id)

    async def read(self, call: Call, messages: Sequence[Message], memory: Reservation) -> list[ToolCall]:
        """These tool calls of the request. Refuses what a server could read in another way."""
        members, params = members_of(call), []
        for message in messages:
            if message.repeats_arguments:
                raise jsonrpc.ambiguous('"arguments" is given twice')
            params.append(members[id(message)]["params"])
        found = await pacing.run(tool_arguments.read(params, memory.resize))
        calls = list(map(ToolCall, messages, found))
        if names := _parameter_headers(call):
            for each in calls:
                expected = await self._headers_for(call, each, names)
                for name in names:
                    mcp_checks.check_parameter_header(name, call.headers, expected.get(name))
                await pacing.checkpoint()
        return calls

    async def replace(self, call: Call, replacements: Sequence[ToolCall]) -> Call:
        """Put these arguments in the body. Returns the call with the headers that repeat them."""
        await replace_in_body(call, replacements)
        headers, names = Headers(call.headers), _parameter_headers(call)
        needs_headers = (
            headers.get(mcp.VERSION_HEADER) == mcp.STATELESS_VERSION and len(call.body.messages) == 1
        )
        for name in names:
            headers.popall(name, None)
        for each in replacements if names or needs_headers else ():
            headers.update(await self._headers_for(call, each, names))
        return call._replace(headers=headers)

    async def _headers_for(self, call: Call, each: ToolCall, given: Sequence[str]) -> Headers:
        """What the tool's schema asks for. Any other `given` header goes by the argument of its name."""
        schema = await self._input_schema(call, each.tool)
        declared = {name.lower() for name in mcp_compat.parameter_header_names(schema)}
        headers = Headers(mcp_compat.parameter_headers(schema, each.arguments))
        if undeclared := {
            _letters(name[len("mcp-param-") :]): name for name in given if name not in declared
        }:
            for key, value in each.arguments.items():
                if (name := undeclared.get(_letters(key))) and name.replace("_", "-") not in declared:
                    named = {"x-mcp-header": name[len("mcp-param-") :]}
                    headers.update(list(mcp_compat.parameter_headers(named, value)))
        return headers

    async def _input_schema(self, call: Call, tool: str) -> object:
        key = self.catalog.keys.of(self.server, call.caller, TOOLS, call.client, call.conversation)
        tools = await settled(self.catalog.lookup(self.server, call.caller, key, wanted=tool))
        if isinstance(tools, Refusal):
            raise tools
        if tool not in tools or b"x-mcp-header" not in tools[tool].text:
            return None
        entry = await pacing.run(json_skim.expand(json_skim.Raw(tools[tool].text), mcp.ENTRY_SHAPE))
        return entry.get("inputSchema")


async def replace_in_body(call: Call, replacements: Sequence[ToolCall]) -> None:
    is_batch, members = isinstance(await call.body.document(), list), members_of(call)
    for each in replacements:
        member = members[id(each.message)]
        members[id(each.message)] = member | {"params": member["params"] | {"arguments": each.arguments}}
    call.body.replace(list(members.values()) if is_batch else members.popitem()[1])


def members_of(call: Call) -> dict[int, Json]:
    """The JSON of each message of the body, by the identity of its `Message`."""
    rpc = call.body.rpc
    assert rpc
    if rpc.is_batch:
        return dict(zip(map(id, rpc.messages), rpc.document, strict=True))
    return {id(rpc.messages[0]): rpc.document}


def _parameter_headers(call: Call) -> list[str]:
    if "param" not in "".join(call.headers).lower():  # Far cheaper than looking at each.
        return []
    return [name.lower() for name in filter(_is_parameter_header, call.headers)]


def _letters(name: str) -> str:
    return name.lower().replace("-", "").replace("_", "")
