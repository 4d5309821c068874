"""Runs SDK clients for a test in another process: one client for each connection, one JSON line a step.

The first line names a client module and gives the options of its `connect`. Each later one calls a method
of the session that `connect` yields, until "close".
"""

import asyncio
import contextlib
import functools
import importlib
import json
import ssl
import sys


def describe(error):
    if isinstance(error, BaseExceptionGroup):
        return "; ".join(describe(inner) for inner in error.exceptions)
    return f"{type(error).__name__}: {error}"


async def drive(reader, writer):
    def say(**message):
        writer.write(json.dumps(message).encode() + b"\n")

    async def next_step():
        line = await reader.readline()
        return json.loads(line) if line else ("close", {})

    with contextlib.closing(writer):
        try:
            module, options = await next_step()
            if module != "close":
                connect = importlib.import_module(f"tests.support.{module}").connect
                async with connect(lambda event: say(event=event), **options) as session:
                    say(result=None)
                    await follow(session, next_step, say)
            say(result=None)
        except Exception as error:
            say(lost=describe(error))


async def follow(session, next_step, say):
    while (step := await next_step())[0] != "close":
        method, arguments = step
        try:
            say(result=await getattr(session, method)(**arguments))
        except Exception as error:
            say(error=describe(error))


async def main(port):
    server = await asyncio.start_server(drive, "127.0.0.1", port, limit=2**26)
    await server.serve_forever()


if __name__ == "__main__":
    # Each new HTTP client would read all of the system's certificates again.
    ssl.create_default_context = functools.cache(ssl.create_default_context)
    asyncio.run(main(int(sys.argv[1])))
