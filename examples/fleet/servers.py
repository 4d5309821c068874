"""Three MCP servers on the official SDK, at /files/mcp, /search/mcp and /deploy/mcp. They only pretend."""

import asyncio
import contextlib
import random
from collections.abc import AsyncIterator

import uvicorn
from mcp.server.mcpserver import MCPServer
from mcp.server.mcpserver.exceptions import ToolError
from starlette.applications import Starlette
from starlette.routing import Mount

SERVERS = files, search, deploy = [
    MCPServer(name, log_level="WARNING") for name in ("files", "search", "deploy")
]


@files.tool()
def read_file(path: str) -> str:
    """The text of a file."""
    if not path.startswith("docs/"):
        raise ToolError(f"there is no file {path}")
    return f"The text of {path}"


@files.tool()
def delete_file(path: str) -> str:
    """Delete a file."""
    return f"Deleted {path}"


@search.tool()
async def find(query: str) -> str:
    """The documents that match a query."""
    await asyncio.sleep(random.uniform(0.02, 0.12))
    return f"3 documents mention {query}"


@deploy.tool()
def release(service: str, version: str, env: str) -> str:
    """Roll a version of a service out."""
    return f"{service} {version} is live in {env}"


@contextlib.asynccontextmanager
async def lifespan(_: Starlette) -> AsyncIterator[None]:
    async with contextlib.AsyncExitStack() as running:
        for server in SERVERS:
            await running.enter_async_context(server.session_manager.run())
        yield


if __name__ == "__main__":
    apps = {each.name: each.streamable_http_app(stateless_http=True, json_response=True) for each in SERVERS}
    app = Starlette(routes=[Mount(f"/{name}", each) for name, each in apps.items()], lifespan=lifespan)
    uvicorn.run(app, host="127.0.0.1", port=0, access_log=False)
