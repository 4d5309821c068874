"""One set of tools on the official MCP server, 2.x or 1.x, served in each of its ways.

The endpoints are /{json,streamed}-{stateful,stateless}/mcp, and /redirecting/mcp, which redirects to
/redirecting/mcp/. All of them refuse any Host but their own.
"""

import asyncio
import collections
import contextlib
from importlib.metadata import version

from mcp.server.transport_security import TransportSecuritySettings
from starlette.applications import Starlette
from starlette.routing import Mount

from tests.support.sdk_serving import serve

IS_LEGACY = version("mcp").startswith("1.")
if IS_LEGACY:
    from mcp.server.fastmcp import Context, FastMCP
else:
    from mcp.server.mcpserver import Context, MCPServer

ENDPOINTS = {
    "/json-stateful": {"json_response": True},
    "/json-stateless": {"json_response": True, "stateless_http": True},
    "/streamed-stateful": {},
    "/streamed-stateless": {"stateless_http": True},
    "/redirecting/mcp": {"streamable_http_path": "/"},
}

gates = collections.defaultdict(asyncio.Event)


async def add(a: int, b: int) -> int:
    """Add two numbers."""
    return a + b


async def wait_at_gate(gate: str, context: Context) -> str:
    """Report progress once, then say nothing until the gate is opened."""
    await context.report_progress(0, message="waiting")
    await gates[gate].wait()
    return "passed"


async def open_gate(gate: str) -> str:
    """Let the calls that wait at this gate finish."""
    gates[gate].set()
    return "opened"


async def keep_talking(seconds: float, context: Context) -> str:
    """Report progress ten times a second."""
    for step in range(round(seconds * 10)):
        await context.report_progress(step, message="talking")
        await asyncio.sleep(0.1)
    return "finished"


def greeting() -> str:
    return "Hello from a resource"


def review(code: str) -> str:
    return f"Please review {code}"


def build_endpoint(**options):
    server = FastMCP("tools", **options) if IS_LEGACY else MCPServer("tools")
    for tool in (add, wait_at_gate, open_gate, keep_talking):
        server.add_tool(tool)
    server.resource("note://greeting")(greeting)
    server.prompt()(review)
    return server.streamable_http_app() if IS_LEGACY else server.streamable_http_app(**options)


def build_app(address):
    own_host_only = TransportSecuritySettings(allowed_hosts=[address])
    apps = {path: build_endpoint(transport_security=own_host_only, **way) for path, way in ENDPOINTS.items()}
    return mounted(apps)


def mounted(apps):
    # Starlette does not run the lifespan of a mounted application.
    @contextlib.asynccontextmanager
    async def lifespan(_):
        async with contextlib.AsyncExitStack() as stack:
            for app in apps.values():
                await stack.enter_async_context(app.router.lifespan_context(app))
            yield

    return Starlette(routes=[Mount(path, app) for path, app in apps.items()], lifespan=lifespan)


if __name__ == "__main__":
    serve(build_app)
