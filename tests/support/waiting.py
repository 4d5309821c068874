"""Waiting for something to become true."""

import asyncio
import inspect

# Only a failing test waits this long, so it can be generous to a busy machine.
PATIENCE = 10.0


async def wait_until(condition, timeout=PATIENCE):
    """Poll a plain or async function, and return its first true value."""
    deadline = asyncio.get_running_loop().time() + timeout
    while True:
        value = condition()
        if inspect.isawaitable(value):
            value = await value
        if value:
            return value
        if asyncio.get_running_loop().time() > deadline:
            raise AssertionError(f"Still false after {timeout} s: {inspect.getsource(condition).strip()}")
        await asyncio.sleep(0.005)


async def forever():
    """Wait until cancelled, as a stuck target does."""
    await asyncio.Event().wait()
