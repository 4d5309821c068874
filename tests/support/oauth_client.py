"""An MCP client and its user's browser, taking each step of a sign-in at the gateway by plain HTTP."""

import hashlib
import html
import re
import secrets
from base64 import urlsafe_b64encode
from urllib.parse import parse_qsl, urlencode, urljoin, urlsplit

import aiohttp
from multidict import CIMultiDict
from yarl import URL

from tests.support import rpc
from tests.support.gateway import SERVER
from tests.support.reply import Reply

REDIRECT_URI = "http://127.0.0.1:1/callback"  # Never requested.


def query_of(url):
    return dict(parse_qsl(urlsplit(url).query))


def _given(fields):
    return {name: value for name, value in fields.items() if value is not None}


class OAuthClient:
    """`url` is the gateway's public one. A field that a method is given as None is left out."""

    def __init__(self, url, provider):
        self.url = url
        self.id = None
        self.verifier = secrets.token_urlsafe(32)
        self.session = aiohttp.ClientSession(cookie_jar=aiohttp.CookieJar(unsafe=True))
        self._provider = provider

    async def send(self, method, link, **options):
        url = URL(self.url + link if link.startswith("/") else link, encoded=True)
        async with self.session.request(method, url, allow_redirects=False, **options) as reply:
            return Reply(reply.status, CIMultiDict(reply.headers), await reply.read())

    async def register(self, **metadata):
        usual = {"client_name": "Test client", "redirect_uris": [REDIRECT_URI]}
        reply = await self.send("POST", "/oauth/register", json=_given(usual | metadata))
        self.id = reply.json.get("client_id", self.id)
        return reply

    async def consent_page(self, **changes):
        if self.id is None:
            await self.register()
        challenge = urlsafe_b64encode(hashlib.sha256(self.verifier.encode()).digest()).rstrip(b"=").decode()
        usual = {
            "response_type": "code",
            "client_id": self.id,
            "redirect_uri": REDIRECT_URI,
            "state": "the client's state",
            "code_challenge": challenge,
            "code_challenge_method": "S256",
            "resource": self.url + SERVER,
        }
        return await self.send("GET", f"/oauth/authorize?{urlencode(_given(usual | changes))}")

    async def decide(self, decision="allow", **changes):
        return await self.submit(await self.consent_page(**changes), decision)

    async def submit(self, page, decision):
        assert page.status == 200, page.text
        action = html.unescape(re.search(r'action="([^"]+)"', page.text)[1])
        form = {"decision": decision, "csrf": re.search(r'name="csrf" value="(\w+)"', page.text)[1]}
        return await self.send("POST", urljoin(self.url, action), data=form)

    async def callback_url(self, login="carol", **changes):
        """Where the provider sends the browser, once the user has consented and signed in."""
        reply = await self.decide(**changes)
        assert reply.status == 303, reply.text
        return await self._provider.sign_in(self.session, reply.headers["Location"], login)

    async def code(self, login="carol", **changes):
        reply = await self.send("GET", await self.callback_url(login, **changes))
        assert reply.status == 303, reply.text
        return query_of(reply.headers["Location"])["code"]

    async def post(self, path, headers=None, **form):
        return await self.send("POST", path, data=_given({"client_id": self.id} | form), headers=headers)

    async def redeem(self, code, **changes):
        usual = {"code": code, "code_verifier": self.verifier, "redirect_uri": REDIRECT_URI}
        return await self.post("/oauth/token", grant_type="authorization_code", **usual | changes)

    async def sign_in(self, login="carol", **changes):
        reply = await self.redeem(await self.code(login, **changes))
        assert reply.status == 200, reply.text
        return reply.json

    async def refresh(self, tokens, **changes):
        form = {"grant_type": "refresh_token", "refresh_token": tokens["refresh_token"]}
        return await self.post("/oauth/token", **form | changes)

    async def call(self, tokens, path=SERVER):
        headers = {"Authorization": f"Bearer {tokens['access_token']}"}
        return await self.send("POST", path, json=rpc.call(), headers=headers)
