"""Gateways that sign people in through one real OpenID provider, at which registration is off."""

import secrets

import pytest

from tests.support.balancer import Balancer
from tests.support.oauth_client import OAuthClient
from tests.support.openid_provider import OpenIdProvider
from tests.support.processes import free_port

SECRET = "a client secret: with + and %"


@pytest.fixture(scope="package")
def provider_process():
    with OpenIdProvider(registration=False) as process:
        yield process


@pytest.fixture
def provider(provider_process):
    yield provider_process
    provider_process.reset()


class Site:
    """One public URL, with the replicas behind it."""

    def __init__(self, url, keys, provider, cleanup):
        self.url = url
        self.keys = keys
        self.replicas = []
        self.balancer = None
        self._provider = provider
        self._cleanup = cleanup

    def client(self):
        client = OAuthClient(self.url, self._provider)
        self._cleanup.push_async_callback(client.session.close)
        return client


@pytest.fixture
def start_site(start_gateway, provider, cleanup):
    """One replica with no Redis. With `redis`, several, of which each request reaches the next."""

    async def start(*, login=None, redis=None, replicas=2, prefix="", **keys):
        port = free_port()
        url = f"http://127.0.0.1:{port}{prefix}"
        provider.add_client("gateway", SECRET, f"{url}/oauth/login/callback")
        login = {"issuer": provider.url, "clientId": "gateway", "clientSecret": SECRET, **(login or {})}
        keys = {"publicUrl": url, "encryptionKey": "k" * 32, "login": login, **keys}
        site = Site(url, keys, provider, cleanup)
        if redis:
            keys["redis"] = {"address": redis.address, "keyPrefix": secrets.token_hex(4), "timeout": "10s"}
            site.replicas = [await start_gateway(**keys) for _ in range(replicas)]
            balancer = Balancer([each.url for each in site.replicas], port=port)
            site.balancer = await cleanup.enter_async_context(balancer)
        else:
            keys["listen"] = f"127.0.0.1:{port}"
            site.replicas = [await start_gateway(**keys)]
        return site

    return start


@pytest.fixture
async def site(start_site):
    return await start_site()


@pytest.fixture
async def client(site):
    return site.client()
