"""A person's browser without the rendering: it keeps the gateway's cookies, and follows no redirect."""

import itertools
import re
from urllib.parse import urlencode, urlsplit


class Visitor:
    """Each request for a URL under `public_url` goes to the next of the gateways, as behind an Ingress."""

    def __init__(self, gateways, public_url):
        self.cookies = {}
        self._gateways = itertools.cycle(gateways)
        self._public_url = public_url

    async def open(self, url, *, key=None, form=None):
        path = url.removeprefix(self._public_url)
        assert path.startswith("/"), f"{url} is not the gateway's"
        headers = {"Host": urlsplit(self._public_url).netloc}
        headers["Cookie"] = "; ".join(f"{name}={value}" for name, value in self.cookies.items())
        if form:
            headers["Content-Type"] = "application/x-www-form-urlencoded"
        method, body = ("POST", urlencode(form).encode()) if form else ("GET", None)
        reply = await next(self._gateways).request(method, path, body, key=key, headers=headers)
        for cookie in reply.headers.getall("Set-Cookie", ()):
            name, _, value = cookie.partition(";")[0].partition("=")
            self.cookies[name] = value
        return reply

    async def post(self, path, **fields):
        """Post a form, with the token that the gateway's pages give this browser."""
        page = await self.open("/console/sign-in")
        token = re.search(r'name="csrf" value="(\w+)"', page.text)[1]
        return await self.open(path, form=fields | {"csrf": token})

    async def sign_in(self, key):
        assert (await self.post("/console/sign-in", key=key)).status == 303
