"""A person's browser without the rendering: it keeps the gateway's cookies, and follows no redirect."""

import itertools
import re
from urllib.parse import urlencode, urlsplit

SIGN_IN = "/console/sign-in"


class Visitor:
    """Each request goes to the next of the gateways, as behind an Ingress at `public_url`."""

    def __init__(self, gateways, public_url="", cookies=()):
        self.cookies = dict(cookies)
        self._gateways = itertools.cycle(gateways)
        self._public_url = public_url

    async def open(self, url, headers=None, *, key=None, form=None):
        path = url.removeprefix(self._public_url)
        assert path.startswith("/"), f"{url} is not the gateway's"
        own = {"Cookie": "; ".join(map("=".join, self.cookies.items()))}
        if self._public_url:
            own["Host"] = urlsplit(self._public_url).netloc
        if form:
            own["Content-Type"] = "application/x-www-form-urlencoded"
        method, body = ("POST", urlencode(form).encode()) if form else ("GET", None)
        reply = await next(self._gateways).request(method, path, body, key=key, headers=own | (headers or {}))
        for cookie in reply.headers.getall("Set-Cookie", ()):
            name, _, value = cookie.partition(";")[0].partition("=")
            self.cookies[name] = value
            if not value:
                del self.cookies[name]
        return reply

    async def token(self):
        """The one that the gateway's pages give this browser for its forms."""
        return re.search(r'name="csrf" value="(\w+)"', (await self.open(SIGN_IN)).text)[1]

    async def post(self, path, headers=None, **fields):
        if "csrf" not in fields:
            fields["csrf"] = await self.token()
        return await self.open(path, headers, form=fields)

    async def sign_in(self, key):
        reply = await self.post(SIGN_IN, key=key)
        assert reply.status == 303, reply.status
        return self

    async def is_signed_in(self):
        reply = await self.open("/console")
        assert reply.status in (200, 303), reply.status
        return reply.status == 200
