"""The gateway in each configuration that is measured. `prepare` fails unless its feature is really on."""

import asyncio
import secrets
import time
from contextlib import contextmanager
from typing import NamedTuple

import aiohttp
import jwt

from benchmarks.cost.clients import HEADERS, Called, tool_call
from benchmarks.cost.proxies import NEVER_REACHED, Target
from tests.support import rpc
from tests.support.oauth_client import OAuthClient
from tests.support.openid_provider import OpenIdProvider
from tests.support.processes import CHECKOUT, GatewayProcess, running
from tests.support.redis_server import RedisServer
from tests.support.waiting import wait_until

USERS_IN_A_GROUP = 100
CLIENT_SECRET = "the secret of every client"


class Services(NamedTuple):
    redis: RedisServer
    provider: OpenIdProvider
    targets: list[Target]


@contextmanager
def services():
    with running(RedisServer(), OpenIdProvider(), Target(), Target(), Target()) as (
        redis,
        provider,
        *targets,
    ):
        yield Services(redis, provider, targets)


class Key(Called, GatewayProcess):
    """API keys, user and group limits in Redis, metrics, and the access log written to a file.

    `build` is the directory from which the package is imported.
    """

    servers = 10

    def __init__(self, services, build=CHECKOUT, env=None, program=None):
        super().__init__({}, env={"PYTHONPATH": str(build)} | (env or {}), program=program)
        self.services = services
        self.write_config(self.config())

    def config(self):
        groups = range(-(-self.users // USERS_IN_A_GROUP))
        people = [
            {"name": f"user-{n}", "apiKey": f"key-of-user-{n}", "group": f"group-{n % len(groups)}"}
            for n in range(self.users)
        ]
        return {
            "mcpServers": {f"server-{n}": self.server() for n in range(self.servers)},
            "groups": {f"group-{n}": self.group() for n in groups},
            "users": {"inline": people},
            "redis": {"address": self.services.redis.address, "keyPrefix": secrets.token_hex(4)},
        }

    def server(self):
        return {"url": f"{self.services.targets[0].url}/mcp"}

    def group(self):
        limits = {"requestsPerMinute": NEVER_REACHED, "requestsPerDay": NEVER_REACHED}
        return {"limits": limits, "memberLimits": limits}

    def route(self, user):
        return f"/mcp/server-{user % self.servers}", "echo"

    async def prepare(self):
        assert (await self.call(0, bearer="a-wrong-key"))[0] == 401

    async def keep_fresh(self):
        """Renew what would expire in a long run."""

    async def call(self, user, tool=None, bearer=None, **arguments):
        """The status and the reply."""
        path, echo = self.route(user)
        headers = HEADERS | {"Authorization": f"Bearer {bearer or self.bearer(user)}"}
        request = tool_call(tool or echo, **arguments)
        async with aiohttp.request("POST", self.url + path, json=request, headers=headers) as reply:
            return reply.status, await reply.json()

    async def describe(self, user):
        """What the target saw of a call."""
        _, reply = await self.call(user, describe=True, text="hello")
        assert "result" in reply, reply
        return reply["result"]

    async def assert_denied(self, **call):
        _, reply = await self.call(0, **call)
        assert reply["error"]["data"]["reason"] == "tool_denied", reply


class Large(Key):
    users, servers = 10_000, 1000


class Combined(Key):
    def route(self, user):
        return "/mcp", f"server-{user % self.servers}_echo"


class CombinedSession(Combined):
    """Each user has a session, and a client that can be asked, as most real ones can."""

    async def prepare(self):
        await super().prepare()
        self._sessions = [await self._initialize(user) for user in range(self.users)]

    def own_headers(self, user):
        return super().own_headers(user) | {"Mcp-Session-Id": self._sessions[user]}

    async def _initialize(self, user):
        request, headers = rpc.initialize(), HEADERS | super().own_headers(user)
        request["params"]["capabilities"] = {"elicitation": {}, "roots": {}}
        async with aiohttp.request("POST", f"{self.url}/mcp", json=request, headers=headers) as reply:
            return reply.headers["Mcp-Session-Id"]


class Policy(Key):
    def group(self):
        return super().group() | {"tools": {"allow": ["server-*/*"], "deny": ["*/delete_*"]}}

    async def prepare(self):
        await super().prepare()
        await self.assert_denied(tool="delete_all", text="hello")


class Rule(Key):
    def config(self):
        rule = {"tools": ["*/echo"], "when": 'args.text == "secret"', "action": "deny"}
        return super().config() | {"rules": [rule]}

    async def prepare(self):
        await super().prepare()
        await self.assert_denied(text="secret")


class Audit(Key):
    def config(self):
        config = super().config()
        admin = {"name": "admin", "apiKey": "key-of-admin", "group": "group-0", "admin": True}
        config["users"]["inline"].append(admin)
        return config | {"audit": {"calls": True}}

    async def prepare(self):
        async def is_recorded():
            url, headers = f"{self.url}/admin/api/calls?tool=echo", {"Authorization": "Bearer key-of-admin"}
            async with aiohttp.request("GET", url, headers=headers, raise_for_status=True) as reply:
                return (await reply.json())["calls"]

        await super().prepare()
        await self.describe(0)
        await wait_until(is_recorded)


class Pool(Key):
    def server(self):
        server = super().server()
        path = server.pop("url").removeprefix(self.services.targets[0].url)
        return server | {"urls": [target.url + path for target in self.services.targets]}

    async def prepare(self):
        await super().prepare()
        seen = await asyncio.gather(*(self.describe(0) for _ in range(60)))
        assert {each["port"] for each in seen} == {target.port for target in self.services.targets}


class _WithTokens(Key):
    """No user has a key, so a call is answered only if its token was accepted."""

    RENEW_SECONDS = 12 * 60

    def config(self):
        return super().config() | {"users": {"inline": []}}

    def bearer(self, user):
        return self._tokens[user]

    async def prepare(self):
        await self._renew()
        await super().prepare()

    async def keep_fresh(self):
        if time.monotonic() - self._renewed_at > self.RENEW_SECONDS:
            await self._renew()
            del self.requests

    async def _renew(self):
        self._renewed_at = time.monotonic()
        self._tokens = [await self.new_token(user) for user in range(self.users)]


class Jwt(_WithTokens):
    """Each user has an RS256 token of the provider's."""

    def config(self):
        issuer = {"issuer": self.services.provider.url, "audience": self.url, "defaultGroups": ["group-0"]}
        return super().config() | {"jwt": issuer}

    async def new_token(self, user):
        provider, name = self.services.provider, f"user-{user}"
        provider.add_client(name, CLIENT_SECRET)
        form = {"grant_type": "client_credentials", "resource": self.url}
        form |= {"client_id": name, "client_secret": CLIENT_SECRET}
        async with aiohttp.request(
            "POST", f"{provider.url}/token", data=form, raise_for_status=True
        ) as reply:
            return (await reply.json())["access_token"]


class SignIn(_WithTokens):
    """Each user has signed in through `login`, and has connected their account at their server."""

    def config(self):
        provider, name = self.services.provider, self._client()["clientId"]
        provider.add_client(
            name, CLIENT_SECRET, f"{self.url}/oauth/login/callback", f"{self.url}/oauth/callback"
        )
        login = self._client() | {"groupMap": {"team": "group-0"}}
        return super().config() | {
            "publicUrl": self.url,
            "encryptionKey": secrets.token_hex(),
            "login": login,
        }

    def server(self):
        oauth = self._client() | {"scopes": ["mcp"]}
        return {"url": f"{self.services.targets[0].url}/protected", "oauth": oauth}

    def _client(self):
        issuer = self.services.provider.url
        return {"issuer": issuer, "clientId": f"gateway-{self.port}", "clientSecret": CLIENT_SECRET}

    async def new_token(self, user):
        provider, name = self.services.provider, f"user-{user}"
        client = OAuthClient(self.url, provider)
        async with client.session:
            token = (await client.sign_in(name, resource=self.url))["access_token"]
            link, headers = f"/connect/server-{user % self.servers}", {"Authorization": f"Bearer {token}"}
            redirect = await client.send("GET", link, headers=headers)
            assert "Location" in redirect.headers, redirect.text
            callback = await provider.sign_in(client.session, redirect.headers["Location"], name)
            assert (await client.send("GET", callback)).status == 200
        return token

    async def prepare(self):
        await super().prepare()
        keys = jwt.PyJWKClient(self.services.provider.jwks_url)
        for user in range(self.users):
            token = (await self.describe(user))["token"]
            claims = jwt.decode(token, keys.get_signing_key_from_jwt(token), options={"verify_aud": False})
            assert claims["sub"] == f"user-{user}"


class Everything(Audit, Rule, Pool, SignIn):
    pass


VARIANTS = {
    "key": Key,
    "jwt": Jwt,
    "policy": Policy,
    "combined": Combined,
    "session": CombinedSession,
    "large": Large,
    "sign-in": SignIn,
    "rule": Rule,
    "audit": Audit,
    "everything": Everything,
}
