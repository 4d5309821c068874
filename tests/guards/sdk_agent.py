"""An agent stuck in a loop, on the official MCP client of this environment. Prints what it was told.

Usage: python -m tests.guards.sdk_agent KEY '{"task": ["URL", "tool prefix", is HTTP+SSE], ...}'
"""

import asyncio
import contextlib
import json
import sys
from importlib.metadata import version

from mcp import ClientSession
from mcp.client.sse import sse_client

from tests.support.sdk_driver import describe
from tests.support.sdk_mcp_session import Session

if version("mcp").startswith("1."):
    from tests.support.sdk_mcp_client_legacy import connect
else:
    from tests.support.sdk_mcp_client import connect


@contextlib.asynccontextmanager
async def connect_over_sse(report, url, key):
    async with (
        sse_client(url, headers={"Authorization": f"Bearer {key}"}) as streams,
        ClientSession(*streams) as client,
    ):
        await client.initialize()
        yield Session(client, None, report)


async def work_on(task, key, url, prefix, is_sse):
    async with (connect_over_sse if is_sse else connect)(None, url, key) as session:

        async def call(tool, **arguments):
            try:
                return await session.call_tool(prefix + tool, {"task_id": task, **arguments})
            except Exception as error:
                return describe(error)

        return {
            "denied": await call("delete"),
            "repeated": [await call("review") for _ in range(4)],
            "changed": await call("review", plan="ready"),
            "listed": [name for name in await session.list_tools() if name.startswith(prefix)],
        }


async def main(key, routes):
    told = await asyncio.gather(*(work_on(task, key, *route) for task, route in routes.items()))
    print(json.dumps(dict(zip(routes, told, strict=True))))


if __name__ == "__main__":
    asyncio.run(main(sys.argv[1], json.loads(sys.argv[2])))
