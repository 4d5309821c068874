"""A server that wants the provider's tokens, and replicas whose users connect to it without a browser."""

import asyncio
import secrets
from urllib.parse import parse_qs, urlencode, urlsplit

import aiohttp
import jwt
from aiohttp import web
from authlib.oauth2.rfc7636 import create_s256_code_challenge

from sidecar.credentials.oauth.callback import Callback
from tests.support.fake_mcp_server import FakeMcpServer, answer
from tests.support.waiting import wait_until

KEY = "a-key-that-encrypts-grants-0123456789"
PUBLIC_URL = "http://127.0.0.1:1"
CALLBACK = f"{PUBLIC_URL}/oauth/callback"
LINK = f"{PUBLIC_URL}/connect/search"
CLIENT = {"clientId": "gateway", "clientSecret": "secret of+the/gateway"}
HOUR = 3600


class ProtectedServer(FakeMcpServer):
    """A call's result says whose token it had. `seen` has the token of each request."""

    def __init__(self):
        super().__init__()
        self.issuer = ""
        self.seen = []
        self.rejected = set()
        self.rejects_all = False
        self.rejects_next_get = False
        self.is_sse = False
        self.needs_scope = ""
        self._stream = None
        self.streams_open = []
        self.on_call = self._say_who

    def recovers(self):
        self.handler = self._guard

    def reject_tokens_so_far(self):
        self.rejected.update(self.seen)

    async def _guard(self, arrival):
        if arrival.path.startswith("/.well-known/oauth-protected-resource"):
            metadata = {"resource": self.entry["url"], "authorization_servers": [self.issuer]}
            return web.json_response(metadata | {"scopes_supported": ["mcp"]})
        if token := token_of(arrival):
            self.seen.append(token)
        if arrival.method == "GET" and self.rejects_next_get:
            self.rejects_next_get = False
            self.rejected.add(token)
        if not token or token in self.rejected or self.rejects_all:
            return web.Response(status=401, headers={"WWW-Authenticate": "Bearer"})
        if self.needs_scope:
            challenge = f'Bearer error="insufficient_scope", scope="{self.needs_scope}"'
            return web.Response(status=403, headers={"WWW-Authenticate": challenge})
        if arrival.method == "GET":
            return await self._hold_stream(arrival)
        if self.is_sse:
            return await self._answer_on_stream(arrival)
        if "Mcp-Session-Id" not in arrival.headers and b"tools/call" in arrival.body:
            return await self.on_call(arrival)
        return await self._serve(arrival)

    async def _hold_stream(self, arrival):
        stream = self._stream = await arrival.start_stream()
        await stream.write(b"event: endpoint\ndata: /mcp?session=1\n\n" if self.is_sse else b": open\n\n")
        self.streams_open.append(arrival)
        await wait_until(lambda: arrival.disconnected, timeout=HOUR)
        return stream

    async def _answer_on_stream(self, arrival):
        if "id" in arrival.json:
            results = {
                "initialize": {"protocolVersion": "2024-11-05", "capabilities": {"tools": {}}},
                "tools/list": self.lists,
            }
            result = results.get(arrival.json["method"])
            reply = answer(arrival, result) if result else await self.on_call(arrival)
            await self._stream.write(b"data: " + reply.body + b"\n\n")
        return web.Response(status=202)

    async def _say_who(self, arrival):
        token = token_of(arrival)
        claims = jwt.decode(token, options={"verify_signature": False}) if "." in token else {}
        return answer(arrival, {"content": [], "user": claims.get("sub"), "audience": claims.get("aud")})


def token_of(arrival):
    return arrival.headers.get("Authorization", "").removeprefix("Bearer ")


def settings(oauth=CLIENT, **keys):
    """Keys for `configuration`."""
    return {"server": {"oauth": oauth}, "publicUrl": PUBLIC_URL, "encryptionKey": KEY} | keys


def credentials(gateway):
    return gateway.replica.snapshot.servers["search"].credentials


async def account(gateway, user="alice"):
    return await credentials(gateway).account(gateway.replica.snapshot.authenticator.configured(user))


async def connect(gateway, provider, user="alice", scopes=("mcp",), login=None, kind="user"):
    """What the connect routes do, from the authorization request to the stored grant."""
    own, verifier = credentials(gateway), secrets.token_urlsafe(48)
    issuer, resource, _ = await own.discovery.protection()
    client = await own.clients.configured(own.discovery, issuer)
    client = client or await own.clients.own(own.discovery.server_url, issuer, Callback(PUBLIC_URL), scopes)
    query = {
        "response_type": "code",
        "client_id": client.id,
        "redirect_uri": CALLBACK,
        "code_challenge": create_s256_code_challenge(verifier),
        "code_challenge_method": "S256",
        **(
            {"scope": " ".join(scopes), "resource": resource}
            if own.settings.send_resource
            else {"scope": "openid"}
        ),
    }
    async with aiohttp.ClientSession(cookie_jar=aiohttp.CookieJar(unsafe=True)) as browser:
        start = f"{issuer.authorization_endpoint}?{urlencode(query)}"
        (code,) = parse_qs(urlsplit(await provider.sign_in(browser, start, login or user)).query)["code"]
    await own.connect(
        f"{kind}:{user}",
        issuer,
        client,
        code=code,
        verifier=verifier,
        redirect_uri=CALLBACK,
        resource=resource,
        scopes=scopes,
    )


async def outcome(gateway, path="/mcp/search", **options):
    """Whose token the server got for a call, or the reason for the gateway's refusal."""
    call = {"jsonrpc": "2.0", "id": 1, "method": "tools/call"}
    params = {"name": "search_echo" if path == "/mcp" else "echo", "arguments": options.pop("arguments", {})}
    response = (await gateway.post(path, call | {"params": params}, **options)).json
    if "result" in response:
        return response["result"]["user"]
    data = response["error"]["data"]
    return data["error"]["code"] if "error" in data else data["reason"]


async def reaches(gateway, expected, **options):
    async def has_it():
        return await outcome(gateway, **options) == expected

    await wait_until(has_it)


def race(gateways, count=100):
    """Calls that start at once, spread over the replicas."""
    return asyncio.gather(*(outcome(gateways[n % len(gateways)]) for n in range(count)))


def refreshes(provider):
    """The status of each refresh that the provider has answered."""
    return [request["status"] for request in provider.token_requests("refresh_token")]
