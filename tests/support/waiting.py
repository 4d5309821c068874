"""Waiting for something to become true."""

import asyncio
import inspect

# Only a failing test waits this long, so it can be generous to a busy machine.
PATIENCE = 10.0


async def wait_until(condition, timeout=PATIENCE):
    """Poll a plain or async function, and return its first true value."""
    now = asyncio.get_running_loop().time
    start = now()
    while True:
        value = condition()
        if inspect.isawaitable(value):
            value = await value
        if value:
            return value
        waited = now() - start
        if waited > timeout:
            raise AssertionError(f"Still false after {timeout} s: {inspect.getsource(condition).strip()}")
        await asyncio.sleep(min(0.005 + waited / 20, 0.03))  # Many conditions make a request.


async def forever():
    """Wait until cancelled, as a stuck target does."""
    await asyncio.Event().wait()
