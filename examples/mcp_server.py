"""An ordinary MCP server on the official SDK. It knows nothing about the gateway.

Usage: python examples/mcp_server.py [PORT]
"""

import asyncio
import sys

from mcp.server.mcpserver import Context, MCPServer
from mcp.server.mcpserver.exceptions import ToolError

FORECASTS = {"Lisbon": "sunny, 24 C", "Oslo": "snow, -3 C", "Quito": "showers, 17 C", "Seoul": "clear, 9 C"}

server = MCPServer("weather")


@server.tool()
def forecast(city: str) -> str:
    """Tomorrow's weather in one city."""
    if city not in FORECASTS:
        raise ToolError(f"no station in {city}")
    return FORECASTS[city]


@server.tool()
async def survey(context: Context) -> str:
    """Ask every station in turn, which takes a while."""
    for done, (city, weather) in enumerate(FORECASTS.items(), start=1):
        await context.report_progress(done, len(FORECASTS), f"{city}: {weather}")
        await asyncio.sleep(0.4)
    return f"{len(FORECASTS)} stations answered"


@server.tool()
def storm_warning(city: str) -> str:
    """Sound the sirens in one city."""
    return f"the sirens are sounding in {city}"


if __name__ == "__main__":
    server.run("streamable-http", port=int(sys.argv[1]) if len(sys.argv) > 1 else 8101)
