"""The official MCP server, 2.x or 1.x, with tools for every kind of result, on every transport.

With `stdio` as its argument it is a command. With a port it serves /{stateful,stateless}/mcp and /old/sse;
and on 2.x /paged/mcp, and /newest/mcp, which speaks only the stateless revision.
"""

import sys
from typing import Annotated

from pydantic import BaseModel, Field
from starlette.responses import JSONResponse

from tests.support.sdk_mcp_server import IS_LEGACY, add, greeting, mounted, open_gate, review, wait_at_gate
from tests.support.sdk_serving import serve

if IS_LEGACY:
    from mcp.server.fastmcp import FastMCP as Server
    from mcp.server.fastmcp import Image
    from mcp.server.fastmcp.exceptions import ToolError
else:
    from mcp import MCPError
    from mcp.server.mcpserver import Image
    from mcp.server.mcpserver import MCPServer as Server
    from mcp.server.mcpserver.exceptions import ToolError


class Point(BaseModel):
    x: int
    tags: list[str]


async def picture():
    return Image(data=b"\x89PNG\x00\xff", format="png")


async def locate() -> Point:
    return Point(x=2**70, tags=["é", "\n"])


async def fail() -> str:
    raise ToolError("Out of paper")


async def refuse() -> str:
    raise MCPError(-32050, "Over quota", {"left": 0, "plans": ["a", None]})


async def route(region: Annotated[str, Field(json_schema_extra={"x-mcp-header": "Region"})]) -> str:
    return region


class PagedServer(Server):
    async def _handle_list_tools(self, context, params):
        whole = await super()._handle_list_tools(context, params)
        start = int((params and params.cursor) or 0)
        cursor = str(start + 2) if start + 2 < len(whole.tools) else None
        return whole.model_copy(update={"tools": whole.tools[start : start + 2], "next_cursor": cursor})


def build_server(kind=Server, **options):
    server = kind("variety", **options)
    for tool in (
        add,
        wait_at_gate,
        open_gate,
        picture,
        locate,
        fail,
        *(() if IS_LEGACY else (refuse, route)),
    ):
        server.add_tool(tool)
    server.resource("note://greeting")(greeting)
    server.prompt()(review)
    return server


def only_newest(app):
    async def guarded(scope, receive, send):
        if (b"mcp-protocol-version", b"2026-07-28") in scope["headers"]:
            return await app(scope, receive, send)
        error = {"code": -32022, "message": "Unsupported protocol version"}
        return await JSONResponse({"jsonrpc": "2.0", "id": None, "error": error}, 400)(scope, receive, send)

    return guarded


def build_app(address):
    apps = {"/stateful": build_server().streamable_http_app(), "/old": build_server().sse_app()}
    if IS_LEGACY:
        apps["/stateless"] = build_server(stateless_http=True).streamable_http_app()
    else:
        apps["/stateless"] = build_server().streamable_http_app(stateless_http=True)
        apps["/paged"] = build_server(PagedServer).streamable_http_app()
        apps["/newest"] = build_server().streamable_http_app()
        apps["/newest"].add_middleware(only_newest)
    return mounted(apps)


if __name__ == "__main__":
    if sys.argv[1] == "stdio":
        build_server().run()
    else:
        serve(build_app)
