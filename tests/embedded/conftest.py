import aiohttp
import pytest

from sidecar import Gateway
from tests.support import rpc


@pytest.fixture
def embed(cleanup):
    return lambda *tools, **options: cleanup.enter_async_context(Gateway(tools, **options))


@pytest.fixture
def post():
    """One request on a connection of its own. Gives the status and the JSON."""

    async def post(url, message=None, **headers):
        message = message or rpc.request("ping")
        async with aiohttp.request("POST", url, json=message, headers=headers) as response:
            return response.status, await response.json()

    return post
