"""An OAuth issuer and OpenID provider with short-lived tokens. A reused refresh token ends its grant."""

import asyncio
import secrets
import time
from contextlib import asynccontextmanager

import jwt
from aiohttp import web
from yarl import URL

from benchmarks.soak.plan import CLIENT_ID, TOKEN_SECONDS
from benchmarks.soak.records import Grant
from tests.support.issuer import SigningKey
from tests.support.processes import free_port

# A refresh token is used up at once and answered up to this much later, so that faults fall in between.
ANSWER_SECONDS = 0.5


class Issuer:
    """A grant's id is its authorization code."""

    def __init__(self, random):
        self.grants = {}
        self._port = free_port()
        self.url = f"http://127.0.0.1:{self._port}"
        self._random = random
        self._key = SigningKey()
        self._nonces = {}

    @asynccontextmanager
    async def running(self):
        app = web.Application()
        app.router.add_get("/.well-known/{document}", self._describe)
        app.router.add_get("/keys", self._keys)
        app.router.add_post("/token", self._token)
        runner = web.AppRunner(app, access_log=None)
        await runner.setup()
        try:
            await web.TCPSite(runner, "127.0.0.1", self._port).start()
            yield self
        finally:
            await runner.cleanup()

    def authorize(self, link, user):
        """The new grant, and where the browser goes once `user` has agreed to the request at `link`."""
        query = URL(link).query
        grant = Grant(secrets.token_hex(8), user)
        self.grants[grant.id], self._nonces[grant.id] = grant, query.get("nonce")
        return grant, str(URL(query["redirect_uri"]).with_query(code=grant.id, state=query["state"]))

    async def _describe(self, request):
        paths = {"authorization_endpoint": "/authorize", "token_endpoint": "/token", "jwks_uri": "/keys"}
        endpoints = {name: self.url + path for name, path in paths.items()}
        return web.json_response(
            {"issuer": self.url, "code_challenge_methods_supported": ["S256"]} | endpoints
        )

    async def _keys(self, request):
        return web.json_response({"keys": [self._key.public_jwk]})

    async def _token(self, request):
        form = await request.post()
        id, _, number = (form.get("code") or form["refresh_token"]).partition(".")
        grant, number = self.grants[id], int(number or 0)
        if number < len(grant.uses) and grant.reused is None:
            grant.reused = grant.uses[number]
        if grant.reused is not None:
            return web.json_response({"error": "invalid_grant"}, status=400)
        grant.uses.append(time.time())
        await asyncio.sleep(self._random.uniform(0, ANSWER_SECONDS))
        tokens = {
            "access_token": f"{grant.user}:{time.time() + TOKEN_SECONDS}",
            "token_type": "Bearer",
            "expires_in": TOKEN_SECONDS,
            "refresh_token": f"{id}.{number + 1}",
        }
        return web.json_response(tokens | self._id_token(grant))

    def _id_token(self, grant):
        if not (nonce := self._nonces.pop(grant.id, None)):
            return {}
        now = int(time.time())
        claims = {"iss": self.url, "aud": CLIENT_ID, "sub": grant.user, "groups": ["people"], "nonce": nonce}
        claims |= {"iat": now, "exp": now + 600}
        return {"id_token": jwt.encode(claims, self._key.private, self._key.algorithm, self._key.header)}
