"""Two gateway processes on one Redis admit exactly as many requests as one would."""

import asyncio
import collections
import itertools

import aiohttp
import pytest
from aiohttp import web

from tests.support import rpc
from tests.support.processes import GatewayProcess, free_port, running

# Each race runs into a tight limit while also drawing on a wider one, whose remainder is then counted.
TIGHT = {"limits": {"requestsPerMonth": 100}}
WIDE = {"limits": {"requestsPerMonth": 150}}
USERS = {
    "tight": {"group": "open", **TIGHT},
    "wide": {"group": "open", **WIDE},
    "free": {"group": "open"},
    "member-1": {"group": "tight"},
    "member-2": {"group": "tight"},
}
TARGETS = {"wide-1": WIDE, "wide-2": WIDE, "tight": TIGHT, "free": {}}


@pytest.fixture(scope="module")
def target_port():
    return free_port()


@pytest.fixture(scope="module")
def replicas(shared_store, target_port):
    config = {
        "mcpServers": {
            name: {"url": f"http://127.0.0.1:{target_port}/{name}", **limits}
            for name, limits in TARGETS.items()
        },
        "groups": {"open": {}, "tight": TIGHT},
        "users": {
            "inline": [{"name": name, "apiKey": f"{name}-key", **user} for name, user in USERS.items()]
        },
        "redis": shared_store,
    }
    with running(GatewayProcess(config), GatewayProcess(config)) as replicas:
        yield replicas


@pytest.fixture
async def arrivals(aiohttp_raw_server, target_port):
    """How many requests reached each target."""
    counts = collections.Counter()

    async def answer(request):
        await request.read()
        counts[request.path.strip("/")] += 1
        return web.json_response(rpc.result())

    await aiohttp_raw_server(answer, port=target_port)
    return counts


async def race(replicas, count, users, target):
    """Send all the requests at once, spread over the replicas and the users, and count the statuses."""

    async def send(user, replica):
        url = f"{replica.url}/mcp/{target}"
        async with http.post(url, json=rpc.call(), headers={"x-api-key": f"{user}-key"}) as reply:
            await reply.read()
            return reply.status

    senders = itertools.islice(itertools.cycle(itertools.product(users, replicas)), count)
    async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)) as http:
        return collections.Counter(await asyncio.gather(*itertools.starmap(send, senders)))


@pytest.mark.parametrize(
    ("users", "target", "later_user", "later_target"),
    [
        pytest.param(["tight"], "wide-1", "free", "wide-1", id="user"),
        pytest.param(["member-1", "member-2"], "wide-2", "free", "wide-2", id="group"),
        pytest.param(["wide"], "tight", "wide", "free", id="target"),
    ],
)
async def test_exactly_the_limit_passes_and_the_refused_use_no_quota(
    replicas, arrivals, users, target, later_user, later_target
):
    assert await race(replicas, 500, users, target) == {200: 100, 429: 400}
    assert arrivals == {target: 100}

    arrivals.clear()
    assert await race(replicas, 80, [later_user], later_target) == {200: 50, 429: 30}
    assert arrivals == {later_target: 50}
